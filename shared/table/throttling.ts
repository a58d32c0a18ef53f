// DynamoDB's throttling is retried by `Requests` and not by the AWS SDK, which would hide it until its last attempt.

import { StandardRetryStrategy } from "@smithy/core/retry";

const THROTTLES = ["ThrottlingException", "ProvisionedThroughputExceededException", "RequestLimitExceeded"];

/** Whether DynamoDB refused a call for want of capacity. Such a call has not been applied. */
export const isThrottle = (error: unknown): boolean => error instanceof Error && THROTTLES.includes(error.name);

/** The AWS SDK's usual retries for DynamoDB, but for those of a throttled call. */
export class RetriesWithoutThrottles extends StandardRetryStrategy {
  constructor() {
    super({ maxAttempts: Number(process.env.AWS_MAX_ATTEMPTS ?? 4), baseDelay: 25 });
  }

  override async refreshRetryTokenForRetry(
    ...[token, info]: Parameters<StandardRetryStrategy["refreshRetryTokenForRetry"]>
  ) {
    if (isThrottle(info.error)) throw info.error;
    return super.refreshRetryTokenForRetry(token, info);
  }
}
