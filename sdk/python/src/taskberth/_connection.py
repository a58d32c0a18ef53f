import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import boto3

from ._aws_clients import AwsClients, Service, unlock_credentials
from ._aws_failures import Attempted, explain
from ._errors import TaskberthError, invalid, revive
from ._payloads import decode, encode
from ._routes import Errand, FunctionName, Routes
from ._target import Target

REQUEST_TIMEOUT = 35.0
"""Seconds; a little over the functions' own timeout."""

_WIRE_VERSION = 1


def random_id() -> str:
    return secrets.token_hex(12)


class Connection:
    """Makes single attempts at AWS calls, from any thread or process. Every failure is a TaskberthError."""

    def __init__(self, target: Target, session: boto3.Session | None = None) -> None:
        self.target = target
        self.given_session = None if target.endpoint else session
        self._routes = Routes()
        self._clients_by_process = {os.getpid(): AwsClients(target, self.given_session)}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy for another process has the same target, and opens sockets of its own."""
        if self.given_session:
            raise invalid("session", "cannot be sent to another process. Make a Client in that process instead")
        return Connection, (self.target,)

    @property
    def clients(self) -> AwsClients:
        """A forked child has its own, since it must share neither its parent's sockets nor its locks."""
        process = os.getpid()
        if process not in self._clients_by_process:
            if self.given_session:
                unlock_credentials(self.given_session)
            self._clients_by_process.setdefault(process, AwsClients(self.target, self.given_session))
        return self._clients_by_process[process]

    def invoke(
        self,
        function: FunctionName,
        op: str,
        args: Mapping[str, Any],
        timeout: float = REQUEST_TIMEOUT,
        namespace: str | None = None,
    ) -> Any:
        name = f"{self.target.deployment}-{function}"
        errand = Errand(function, op, namespace or self.target.namespace)
        request = {"v": _WIRE_VERSION, "op": op, "namespace": errand.namespace, "payloads": "packed", "args": args}
        attempted = Attempted("lambda:InvokeFunction", f"the function {name}", errand.grant)

        def send(route: str) -> tuple[bytes, bool]:
            with self._attempting(attempted, "lambda", timeout) as functions:
                response = functions.invoke(FunctionName=route, Payload=encode(request))
                return response["Payload"].read(), "FunctionError" in response

        body, has_failed = self._routes.take(name, errand, send)
        if has_failed:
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
        with self._attempting(
            Attempted("sqs:ReceiveMessage", f"the inbox {inbox}", "grantWork()"), "sqs", timeout
        ) as sqs:
            response = sqs.receive_message(QueueUrl=inbox, MaxNumberOfMessages=10, WaitTimeSeconds=wait)
        return list(response.get("Messages", []))

    def delete(self, inbox: str, receipts: list[str], timeout: float) -> None:
        entries = [{"Id": str(index), "ReceiptHandle": receipt} for index, receipt in enumerate(receipts)]
        with self._attempting(
            Attempted("sqs:DeleteMessage", f"the inbox {inbox}", "grantWork()"), "sqs", timeout
        ) as sqs:
            sqs.delete_message_batch(QueueUrl=inbox, Entries=entries)

    def close(self) -> None:
        self.clients.close()

    @contextmanager
    def _attempting(self, attempted: Attempted, service: Service, timeout: float) -> Iterator[Any]:
        try:
            with self.clients.using(service, timeout) as client:
                yield client
        except Exception as cause:
            raise explain(cause, attempted, self.target.endpoint) from cause
