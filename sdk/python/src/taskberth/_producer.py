"""A client's requests, with retries and a limit on the caller's wait."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

from ._connection import Connection
from ._durations import Duration, backoff_after, seconds
from ._errors import TaskberthError, is_transient
from ._routes import FunctionName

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

    def sleep(self, duration: float) -> None:
        time.sleep(min(duration, self.left))

    def passed(self, explanation: str, **details: object) -> TaskberthError:
        message = f"Gave up waiting after {self.seconds:g}s. {explanation}"
        details["timeout_ms"] = round(self.seconds * 1000)
        return TaskberthError("WAIT_TIMEOUT", message, retryable=True, details=details)


def retrying(attempt: Callable[[], T], deadline: Deadline, attempts: float = _ATTEMPTS) -> T:
    """Repeats `attempt`, with backoff, while it fails in a way that may pass."""
    failures = 0
    while True:
        try:
            return attempt()
        except TaskberthError as error:
            failures += 1
            if error.code == "WAIT_TIMEOUT" or not is_transient(error) or failures >= attempts:
                raise
            deadline.sleep(backoff_after(error, failures, 2))
            if deadline.left == 0:
                raise deadline.passed(error.message) from error


def ask_once(
    connection: Connection,
    op: str,
    args: Mapping[str, Any],
    deadline: Deadline,
    namespace: str,
    least: float = 0,
    function: FunctionName = "submit",
) -> Any:
    """One request, which is given until the deadline, and at least `least` seconds."""
    invoke = partial(connection.invoke, function, op, args, namespace=namespace)
    if deadline.left == math.inf:
        return invoke()

    # boto3 cannot be interrupted, so the request has a thread that can be left behind.
    answer: Future[Any] = Future()

    def send() -> None:
        try:
            answer.set_result(invoke())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=send, name="taskberth-request", daemon=True).start()
    if not wait([answer], max(deadline.left, least)).done:
        raise deadline.passed("No answer had come.")
    return answer.result()
