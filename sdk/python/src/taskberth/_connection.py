import os
import re
import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import NoCredentialsError

from ._aws_failures import Attempted, explain
from ._errors import TaskberthError, invalid, revive
from ._payloads import decode, encode

REQUEST_TIMEOUT = 35.0
"""Seconds; a little over the functions' own timeout."""

_WIRE_VERSION = 1
_CONNECT_TIMEOUT = 5.0
_SOCKETS = 50
_GRANTS = {"submit": "grantSubmit", "census": "grantWork"}

Service = Literal["lambda", "sqs"]


def random_id() -> str:
    return secrets.token_hex(12)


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


class Connection:
    """Makes single attempts at AWS calls, from any thread. Every failure is a TaskberthError."""

    def __init__(self, target: Target, session: boto3.Session | None = None) -> None:
        self.target = target
        self.given_session = None if target.endpoint else session
        self._session = self.given_session
        self._clients: dict[tuple[Service, float, int], Any] = {}
        # A boto3 client may be shared between threads, but a session may not.
        self._session_lock = threading.Lock()

    def invoke(
        self,
        function: Literal["submit", "census"],
        op: str,
        args: Mapping[str, Any],
        timeout: float = REQUEST_TIMEOUT,
        namespace: str | None = None,
    ) -> Any:
        name = f"{self.target.deployment}-{function}"
        request = {"v": _WIRE_VERSION, "op": op, "namespace": namespace or self.target.namespace, "args": args}
        with self._explaining(Attempted("lambda:InvokeFunction", f"the function {name}", _GRANTS[function])):
            response = self.client("lambda", timeout).invoke(FunctionName=name, Payload=encode(request))
            body = response["Payload"].read()
        if "FunctionError" in response:
            raise TaskberthError("UNAVAILABLE", f"The function {name} failed: {body!r:.500}", retryable=True)
        try:
            answer = decode(body)
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or answer.get("v") != _WIRE_VERSION:
            message = f"{name} did not answer in version {_WIRE_VERSION} of the Taskberth protocol: {body!r:.200}."
            raise TaskberthError("UNSUPPORTED_FORMAT", message)
        if not answer["ok"]:
            raise revive(answer["error"])
        return answer.get("value")

    def receive(self, inbox: str, wait: int, timeout: float) -> list[dict[str, str]]:
        with self._explaining(Attempted("sqs:ReceiveMessage", f"the inbox {inbox}", "grantWork")):
            sqs = self.client("sqs", timeout)
            response = sqs.receive_message(QueueUrl=inbox, MaxNumberOfMessages=10, WaitTimeSeconds=wait)
        return list(response.get("Messages", []))

    def delete(self, inbox: str, receipts: list[str], timeout: float) -> None:
        entries = [{"Id": str(index), "ReceiptHandle": receipt} for index, receipt in enumerate(receipts)]
        with self._explaining(Attempted("sqs:DeleteMessage", f"the inbox {inbox}", "grantWork")):
            self.client("sqs", timeout).delete_message_batch(QueueUrl=inbox, Entries=entries)

    def client(self, service: Service, timeout: float) -> Any:
        """boto3 sets timeouts by client, so each has its own. So has a forked process, which must not share sockets."""
        key = (service, timeout, os.getpid())
        with self._session_lock:
            if key not in self._clients:
                self._clients[key] = self._new_client(service, timeout)
            return self._clients[key]

    def close(self) -> None:
        with self._session_lock:
            for client in self._clients.values():
                client.close()
            self._clients.clear()

    def _new_client(self, service: Service, timeout: float) -> Any:
        endpoint, proxy = self.target.endpoint, self.target.proxy
        config = Config(
            connect_timeout=min(_CONNECT_TIMEOUT, timeout),
            read_timeout=timeout,
            retries={"total_max_attempts": 1, "mode": "standard"},
            max_pool_connections=_SOCKETS,
            proxies={"http": proxy, "https": proxy} if proxy else {} if endpoint else None,
        )
        if endpoint:
            self._session = self._session or _local_session()
            local = Config(use_fips_endpoint=False, use_dualstack_endpoint=False)
            return self._session.client(service, endpoint_url=endpoint, config=config.merge(local))
        # boto3 itself reads only AWS_DEFAULT_REGION, whereas ECS, Lambda and the other SDKs use AWS_REGION.
        self._session = self._session or boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
        return self._session.client(service, region_name=self.target.region, config=config)

    @contextmanager
    def _explaining(self, attempted: Attempted) -> Iterator[None]:
        try:
            yield
        except Exception as cause:
            if isinstance(cause, NoCredentialsError):
                # A client looks for credentials only when it is made.
                self.close()
            raise explain(cause, attempted, self.target.endpoint) from cause


def _local_session() -> boto3.Session:
    """A local runtime takes any credentials, so the user's own and their AWS settings are left out of it."""
    fixed = {"profile": None, "config_file": os.devnull, "defaults_mode": "standard"}
    # Each entry is a key of the settings file, an environment variable, a default and a conversion.
    bare = botocore.session.Session(session_vars={name: (None, None, value, None) for name, value in fixed.items()})
    return boto3.Session("local", "local", region_name="us-east-1", botocore_session=bare)
