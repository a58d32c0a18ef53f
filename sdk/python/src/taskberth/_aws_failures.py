"""Says what an error of boto3's means for the caller, and what to do about it."""

import re
from typing import NamedTuple

from botocore import exceptions

from ._errors import TaskberthError


class Attempted(NamedTuple):
    """An AWS call, in the words of a policy."""

    permission: str
    resource: str
    grant: str
    """The construct's grant that has the permission, such as `grantWork()`."""


_NO_CREDENTIALS = (
    "NoCredentials|PartialCredentials|ProfileNotFound|UnauthorizedSSOToken|SSOTokenLoad|TokenRetrieval"
    "|InvalidConfig|ConfigParse|LoginRefreshRequired|LoginTokenLoad|LoginInsufficientPermissions"
    "|ExpiredToken|UnrecognizedClient|InvalidClientTokenId|InvalidSignature|SignatureDoesNotMatch|IncompleteSignature"
)
# A request that a held GIL kept from leaving for five minutes is refused in these words, and the next one is not.
_STALE_SIGNATURE = "Signature (expired|not yet current)"
_UNUSABLE_KEY = r"(?i)KMS\.?(AccessDenied|Disabled|InvalidState|InvalidKeyUsage|NotFound|OptInRequired)"
_OR_LOCAL = "or name a local runtime with the endpoint argument or TASKBERTH_ENDPOINT"


def error_name(cause: BaseException | None) -> str:
    if isinstance(cause, exceptions.ClientError):
        return str(cause.response.get("Error", {}).get("Code"))
    return type(cause).__name__


def explain(cause: Exception, attempted: Attempted, endpoint: str | None) -> TaskberthError:
    permission, resource, grant = attempted
    name = error_name(cause)
    # The text of this one error has the proxy's URL, which may hold a password.
    said = name if isinstance(cause, exceptions.ProxyConnectionError) else f"{name}: {cause}"[:500]

    def error(code: str, message: str, permission: str = permission) -> TaskberthError:
        details = {"permission": permission, "resource": resource}
        return TaskberthError(code, f"{message} ({said})", retryable=code == "UNAVAILABLE", details=details)

    if name.startswith("AccessDenied") and getattr(cause, "operation_name", "").startswith("AssumeRole"):
        return error("ACCESS_DENIED", "sts:AssumeRole is denied for the role of this profile.", "sts:AssumeRole")
    if name.startswith("AccessDenied"):
        advice = f"Give this identity the construct's {grant}."
        return error("ACCESS_DENIED", f"{permission} on {resource} is denied. {advice}")
    if re.match(_NO_CREDENTIALS, name) and not re.search(_STALE_SIGNATURE, said):
        return error("NO_CREDENTIALS", f"There are no usable AWS credentials. Sign in to AWS, {_OR_LOCAL}.")
    if re.match(_UNUSABLE_KEY, name):
        message = f"kms:Decrypt failed for the key of {resource}. Check the key's state and its policy."
        return error("ACCESS_DENIED", message, "kms:Decrypt")
    if name == "ResourceNotFoundException":
        advice = "Check the deployment's name, the region and the account."
        return error("DEPLOYMENT_NOT_FOUND", f"There is no such deployment: {resource} does not exist. {advice}")
    if name in ("NoRegionError", "InvalidRegionError"):
        return error("INVALID_REQUEST", f"No valid AWS region is set. Set AWS_REGION or pass region, {_OR_LOCAL}.")
    if re.match("Request(Entity)?TooLarge", name):
        return error("PAYLOAD_TOO_LARGE", "The request is over the 6 MB of a Lambda invoke.")
    if name == "EndpointConnectionError" and endpoint:
        return error(
            "UNAVAILABLE", f'Nothing is listening at {endpoint}. Start a local runtime with "npx taskberth dev".'
        )
    return error("UNAVAILABLE", f"{permission} on {resource} failed.")
