import os
import re
from dataclasses import dataclass

from ._errors import invalid


@dataclass(frozen=True)
class Target:
    """Where a deployment is, and the way to it."""

    deployment: str
    endpoint: str | None
    namespace: str
    region: str | None
    proxy: str | None


def resolve_target(
    deployment: str | None, endpoint: str | None, namespace: str, region: str | None, proxy: str | None
) -> Target:
    """Fills in from the environment. Either of `deployment` and `endpoint` beats both of their variables."""
    if deployment is None and endpoint is None:
        endpoint = os.environ.get("TASKBERTH_ENDPOINT") or None
        deployment = None if endpoint else os.environ.get("TASKBERTH_DEPLOYMENT") or None
    deployment = "taskberth" if deployment is None else deployment
    proxy = proxy or os.environ.get("TASKBERTH_PROXY") or None
    if not re.fullmatch("[a-zA-Z][a-zA-Z0-9-]{0,31}", deployment):
        rule = "must be 1 to 32 letters, digits and hyphens, starting with a letter"
        raise invalid("deployment", f"{rule}; got {deployment!r:.80}")
    if endpoint is not None and not re.fullmatch(r"https?://\S+", endpoint):
        raise invalid("endpoint", f'must be a URL such as "http://127.0.0.1:4570"; got {endpoint!r:.80}')
    if proxy is not None and not re.fullmatch(r"https?://\S+", proxy):
        # The value is not quoted, since it may hold a password.
        raise invalid("proxy", 'must be an HTTP or HTTPS URL, such as "http://proxy.internal:3128"')
    return Target(deployment, endpoint, namespace, region, proxy)
