import asyncio
import threading
from collections.abc import Generator
from typing import Any, NoReturn

from .._errors import TaskberthError, copy_of
from .._process import Process, only_in_parent

_NAME = "A handler's context"


class Signal(threading.Event):
    """An event that tells a handler to stop. A `def` handler can `wait` on it, and an `async def` one can await it."""

    def __init__(self) -> None:
        super().__init__()
        self.reason: TaskberthError | None = None
        self._on_loop = asyncio.Event()
        # A copy in another process would never be set.
        self._process = Process()

    @property
    def aborted(self) -> bool:
        return self.is_set()

    def is_set(self) -> bool:
        self._process.check(_NAME)
        return super().is_set()

    def set(self) -> None:
        super().set()
        self._on_loop.set()

    def wait(self, timeout: float | None = None) -> bool:
        self._process.check(_NAME)
        return super().wait(timeout)

    def raise_if_aborted(self) -> None:
        self._process.check(_NAME)
        if self.reason:
            raise copy_of(self.reason)

    def __await__(self) -> Generator[Any, None, Any]:
        self._process.check(_NAME)
        return self._on_loop.wait().__await__()

    def __reduce__(self) -> NoReturn:
        raise only_in_parent(_NAME)


def abort(signal: Signal, reason: TaskberthError) -> None:
    """Only the worker's event loop may call this."""
    signal.reason = reason
    signal.set()
