"""A client's requests, with retries and a limit on the caller's wait."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from ._connection import Connection
from ._durations import Duration, backoff_after, seconds
from ._errors import TaskberthError, is_transient
from ._packing.bucket import Bucket, Persist
from ._packing.bulk import is_bulky
from ._packing.pack import Upload, uploads_in
from ._process import PerProcess
from ._routes import FunctionName
from ._threads import Latch, Line
from ._waiting.waitlist import Waitlist

_ATTEMPTS = 6

T = TypeVar("T")


class Deadline:
    """The end of a caller's patience, which has none where `timeout` is None."""

    def __init__(self, timeout: Duration | None, field: str = "timeout") -> None:
        self.seconds = math.inf if timeout is None else seconds(timeout, field)
        self._at = time.monotonic() + self.seconds

    @property
    def left(self) -> float:
        return max(0.0, self._at - time.monotonic())

    def passed(self, explanation: str, **details: object) -> TaskberthError:
        message = f"Gave up waiting after {self.seconds:g}s. {explanation}"
        details["timeout_ms"] = round(self.seconds * 1000)
        return TaskberthError("WAIT_TIMEOUT", message, retryable=True, details=details)


@dataclass(eq=False)
class _Request:
    send: Callable[[], Any]
    answer: Future[Any] = field(default_factory=Future)
    answered: Latch = field(default_factory=Latch)


def _send(requests: list[_Request]) -> None:
    for request in requests:
        try:
            request.answer.set_result(request.send())
        except Exception as error:
            request.answer.set_exception(error)
        request.answered.set()


class Producer:
    """All that a client shares with its tasks. This one blocks its caller's thread, and never suspends."""

    _request_threads = math.inf

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.namespace = connection.target.namespace
        self._waitlists = PerProcess[dict[str, Waitlist]](dict)
        self._requests = PerProcess(partial(Line, "taskberth-client", _send, self._request_threads))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.connection,)

    def waitlist(self, namespace: str) -> Waitlist:
        waitlists = self._waitlists.get()
        return waitlists.get(namespace) or waitlists.setdefault(namespace, Waitlist(self.connection, namespace))

    async def wait(self, latch: Latch, seconds: float) -> bool:
        return latch.block(seconds)

    async def attempt(self, send: Callable[[], T], deadline: Deadline, least: float = 0) -> T:
        """Makes one request, which is given until the deadline, and at least `least` seconds."""
        return send() if deadline.left == math.inf else await self._on_thread(send, deadline, least)

    async def retrying(self, attempt: Callable[[], Awaitable[T]], deadline: Deadline, attempts: float = _ATTEMPTS) -> T:
        """Repeats `attempt`, with backoff, while it fails in a way that may pass."""
        failures = 0
        while True:
            try:
                return await attempt()
            except TaskberthError as error:
                failures += 1
                if error.code == "WAIT_TIMEOUT" or not is_transient(error) or failures >= attempts:
                    raise
                await self.wait(Latch(), min(backoff_after(error, failures, 2), deadline.left))
                if deadline.left == 0:
                    raise deadline.passed(error.message) from error

    async def packing(self, value: object, work: Callable[[], T]) -> T:
        """Does the work of packing a value."""
        return work()

    async def ask(
        self, function: FunctionName, op: str, args: Mapping[str, Any], namespace: str, deadline: Deadline
    ) -> Any:
        send = partial(self.connection.invoke, function, op, args, namespace=namespace)
        return await self.sending(args, namespace, deadline, partial(self._persist(deadline), send))

    async def sending(
        self, args: Mapping[str, Any], namespace: str, deadline: Deadline, send: Callable[[], Awaitable[T]]
    ) -> T:
        """Sends a request once its large payloads are in the bucket, and then releases them."""
        uploads = uploads_in(args)
        try:
            await self.upload(uploads, namespace, deadline)
            answer = await send()
        except TaskberthError:
            await self.release(uploads, namespace, deadline)
            raise
        await self.release(uploads, namespace, deadline)
        return answer

    async def upload(self, uploads: Sequence[Upload], namespace: str, deadline: Deadline) -> None:
        await self._bucket(namespace).upload(uploads, self._persist(deadline))

    async def release(self, uploads: Sequence[Upload], namespace: str, deadline: Deadline) -> None:
        """A request that has run out of time may yet arrive, so its uploads are left to go after a day."""
        if uploads and deadline.left > 0:
            with suppress(TaskberthError):
                await self.attempt(partial(self._bucket(namespace).release, uploads), deadline)

    async def open(self, wire: object, namespace: str, deadline: Deadline, attempts: float = _ATTEMPTS) -> Any:
        """The value of a payload, wherever it is."""
        return await self._bucket(namespace).open(wire, self._persist(deadline, attempts))

    def _bucket(self, namespace: str) -> Bucket:
        return Bucket(self.connection, "submit", namespace)

    def _persist(self, deadline: Deadline, attempts: float = _ATTEMPTS) -> Persist:
        return lambda send: self.retrying(partial(self.attempt, send, deadline), deadline, attempts)

    async def _on_thread(self, send: Callable[[], T], deadline: Deadline, least: float) -> T:
        """boto3 cannot be interrupted, so the request has a thread that can be left behind."""
        request, line = _Request(send), self._requests.get()
        line.join(request)
        try:
            line.serve_soon()
            if not await self.wait(request.answered, max(deadline.left, least)):
                raise deadline.passed("No answer had come.")
        finally:
            line.leave(request)
        answer: T = request.answer.result()
        return answer


class AsyncProducer(Producer):
    """This one suspends its caller, on whichever event loop that runs."""

    # The GIL keeps more threads than this from making more requests.
    _request_threads = 16

    async def wait(self, latch: Latch, seconds: float) -> bool:
        return await latch.wait(seconds)

    async def attempt(self, send: Callable[[], T], deadline: Deadline, least: float = 0) -> T:
        return await self._on_thread(send, deadline, least)

    async def packing(self, value: object, work: Callable[[], T]) -> T:
        """A bulky value is packed on a thread, so that the event loop goes on meanwhile."""
        return await self.attempt(work, Deadline(None)) if is_bulky(value) else work()
