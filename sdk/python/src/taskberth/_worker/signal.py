import asyncio
import threading
from collections.abc import Generator
from typing import Any

from .._errors import TaskberthError


class Signal(threading.Event):
    """An event that tells a handler to stop. A `def` handler can `wait` on it, and an `async def` one can await it."""

    def __init__(self) -> None:
        super().__init__()
        self.reason: TaskberthError | None = None
        self._on_loop = asyncio.Event()

    @property
    def aborted(self) -> bool:
        return self.is_set()

    def raise_if_aborted(self) -> None:
        if self.reason:
            # Each raise has an error of its own, since threads would otherwise write to one traceback.
            raise TaskberthError(self.reason.code, self.reason.message, details=self.reason.details)

    def __await__(self) -> Generator[Any, None, Any]:
        return self._on_loop.wait().__await__()


def abort(signal: Signal, reason: TaskberthError) -> None:
    """Only the worker's event loop may call this."""
    signal.reason = reason
    signal.set()
    signal._on_loop.set()
