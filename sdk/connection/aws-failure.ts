import { TaskberthError } from "../../shared/protocol/errors.ts";
import { quote, trim } from "../../shared/protocol/text.ts";
import type { Target } from "./target.ts";

/** An AWS call, in the words of a policy. */
export interface Attempted {
  permission: string;
  resource: string;
  /** The construct's grant that has the permission, such as `grantWork()`. */
  grant: string;
}

const BAD_CREDENTIALS = /^(CredentialsProviderError|ExpiredToken|UnrecognizedClient|InvalidClientTokenId)/;
/** The same name also covers a signature that has expired, which passes once the AWS SDK has corrected its clock. */
const BAD_SIGNATURE = /^(InvalidSignature|SignatureDoesNotMatch|IncompleteSignature)/;
const CLOCK_SKEW = /Signature (expired|not yet current)/;
/** Lambda spells these `KMSDisabledException`, and SQS `KmsDisabled` or `KMS.DisabledException`. Throttling passes. */
const UNUSABLE_KEY = /^KMS\.?(AccessDenied|Disabled|InvalidState|InvalidKeyUsage|NotFound|OptInRequired)/i;
/** Lambda's API reference has the first name, and the service itself answers with the second. */
const TOO_LARGE = /^(RequestTooLarge|RequestEntityTooLarge)/;

/** Says what an AWS SDK error means for the caller, and what to do about it. */
export function explainAwsFailure(
  cause: unknown,
  target: Target & { proxy?: string },
  attempted: Attempted,
): TaskberthError {
  if (cause instanceof TaskberthError) return cause;
  const error: NodeJS.ErrnoException = cause instanceof Error ? cause : new Error(String(cause));
  const { permission, resource, grant } = attempted;
  const said = trim(`${error.name}: ${error.message || error.code}`, 500);
  const options = { cause, details: { permission, resource } };

  if (error.name.startsWith("AccessDenied")) {
    const advice = `Give this identity the construct's ${grant}.`;
    return new TaskberthError("ACCESS_DENIED", `${permission} on ${resource} is denied. ${advice} (${said})`, options);
  }
  if (BAD_CREDENTIALS.test(error.name)) {
    const advice = "Sign in to AWS, or name a local runtime with the endpoint option or TASKBERTH_ENDPOINT.";
    return new TaskberthError("NO_CREDENTIALS", `There are no usable AWS credentials. ${advice} (${said})`, { cause });
  }
  if (BAD_SIGNATURE.test(error.name) && !CLOCK_SKEW.test(error.message)) {
    const message = `AWS refused the request's signature. Check the secret access key. (${said})`;
    return new TaskberthError("NO_CREDENTIALS", message, { cause });
  }
  if (UNUSABLE_KEY.test(error.name)) {
    const message = `The KMS key of ${resource} cannot be used. Check the key's state and its policy. (${said})`;
    return new TaskberthError("ACCESS_DENIED", message, { cause, details: { permission: "kms:Decrypt", resource } });
  }
  if (error.name === "ResourceNotFoundException") {
    const message =
      `There is no deployment ${quote(target.deployment)} ${target.endpoint ? `at ${target.endpoint}` : "here"}: ` +
      `${resource} does not exist. Check the deployment's name, the region and the account. (${said})`;
    return new TaskberthError("DEPLOYMENT_NOT_FOUND", message, options);
  }
  if (error.message === "Region is missing") {
    const message =
      "No AWS region is set. Set AWS_REGION or the region option, " +
      "or name a local runtime with the endpoint option or TASKBERTH_ENDPOINT.";
    return new TaskberthError("INVALID_REQUEST", message, { cause, details: { field: "region" } });
  }
  if (TOO_LARGE.test(error.name)) {
    return new TaskberthError("PAYLOAD_TOO_LARGE", `The request is over the 6 MB of a Lambda invoke.`, options);
  }
  const route = target.proxy ? ` through the proxy ${new URL(target.proxy).host}` : "";
  const message =
    error.code === "ECONNREFUSED" && target.endpoint && !target.proxy
      ? `Nothing is listening at ${target.endpoint}. Start a local runtime with "npx taskberth dev", or check the endpoint.`
      : `${permission} on ${resource} failed${route} (${said}).`;
  return new TaskberthError("UNAVAILABLE", message, { ...options, retryable: true });
}
