"""A `call` or a `query`, from its request to its answer."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

from ._client_middleware import Kind
from ._connection import random_id
from ._durations import Duration, seconds
from ._errors import TaskberthError
from ._producer import Deadline, Producer
from ._requests import CallRequest, to_wire
from ._submitter import Accepted
from ._waiting.results import result_of

# The seconds past a call's deadline in which the control plane can still say why there was no answer.
_VERDICT = 3.0
# A read that comes this many seconds before its deadline, or later, fails a query that nobody could serve.
_QUERY_LEAD = 0.25


class Call:
    def __init__(self, producer: Producer, kind: Kind, timeout: Duration) -> None:
        self._producer = producer
        self._kind = kind
        self._timeout = timeout
        # Unlike other waits, this one cannot be endless.
        self._overdue_at = time.monotonic() + seconds(timeout, "timeout")
        self._deadline = Deadline(timeout)

    async def store(self, request: Any) -> Accepted:
        """Stores the request as it has left the middleware, which may have changed its timeout."""
        wire = await self._producer.packing(request, partial(to_wire, request, CallRequest))
        args = wire | {"kind": self._kind, "requestId": random_id()}
        namespace = args.pop("namespace", self._producer.namespace)
        if request.get("timeout") not in (None, self._timeout):
            self._deadline = Deadline(request["timeout"])
        attempt = partial(self._producer.attempt, partial(self._send, args, namespace), self._deadline, _VERDICT)
        send = partial(self._producer.retrying, attempt, self._deadline)
        return Accepted(await self._producer.sending(args, namespace, self._deadline, send), namespace, False)

    async def answer(self, id: str, namespace: str) -> Any:
        """Reading an overdue request is what fails it, so it is read at its deadline."""
        overdue_at = self._overdue_at
        read_at = [overdue_at - _QUERY_LEAD, overdue_at] if self._kind == "query" else [overdue_at]
        patience = timedelta(seconds=max(0, overdue_at - time.monotonic()) + _VERDICT)
        return await result_of(self._producer, id, namespace, Deadline(patience), read_at)

    @contextmanager
    def timing_out(self) -> Iterator[None]:
        """A call does not go on after its caller has given up, so the error is TIMED_OUT and not WAIT_TIMEOUT."""
        try:
            yield
        except TaskberthError as error:
            if error.code != "WAIT_TIMEOUT":
                raise
            allowed = self._deadline.seconds
            message = f"The {self._kind} had no answer in {allowed:g}s, and the control plane did not say why."
            raise TaskberthError("TIMED_OUT", message, details={"timeout_ms": round(allowed * 1000)}) from error

    def _send(self, args: dict[str, Any], namespace: str) -> str:
        """Each try asks only for the time that is left, so that a handler never starts after the caller's deadline."""
        left = self._deadline.left
        if left == 0 and self._deadline.seconds > 0:
            raise self._deadline.passed("The request had not been sent.")
        timed = args | {"timeout": math.ceil(left * 1000)}
        id: str = self._producer.connection.invoke("submit", "request", timed, namespace=namespace)["id"]
        # The control plane counts from some moment within the request.
        self._overdue_at = time.monotonic() + left
        return id
