import { SQSClient } from "@aws-sdk/client-sqs";

/** Four attempts of this length still end inside the shortest function timeout. */
const REQUEST_TIMEOUT_MS = 5000;

/** By default the AWS SDK waits for ever, and a `requestTimeout` alone only logs a warning. */
export function clientOptions() {
  return {
    // No middleware is added later, so each kind of command can keep its resolved stack.
    cacheMiddleware: true,
    requestHandler: {
      requestTimeout: REQUEST_TIMEOUT_MS,
      throwOnRequestTimeout: true,
      // The request timeout ends with the headers; this one covers a body that stalls.
      socketTimeout: REQUEST_TIMEOUT_MS,
      // Time spent waiting for a socket counts against the timeout. Lambda allows 1,024 descriptors in all.
      httpsAgent: { maxSockets: 200 },
    },
  };
}

/** Every queue is in the function's own region, so the client's endpoint holds whatever host a queue's URL names. */
export const sqsClient = (): SQSClient => new SQSClient({ ...clientOptions(), useQueueUrlAsEndpoint: false });
