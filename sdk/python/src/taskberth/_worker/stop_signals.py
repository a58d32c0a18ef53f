"""Hears SIGINT and SIGTERM beside whoever else in the process wants them.

asyncio's own signal handlers are not used: before Python 3.12, they also hear signals sent to a forked child.
"""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from .._process import Process

# A terminal signals the whole process group, and a launcher may forward the signal too, so one Ctrl-C can come twice.
_ECHO = 0.5


@contextmanager
def on_stop_signal(listener: Callable[[], None]) -> Iterator[None]:
    """Calls `listener` at each signal, and passes the signal on. Only the main thread may use this.

    If the earlier handler raises, as with `sys.exit()`, that is held back until the block has ended.
    """
    raised: list[BaseException] = []
    handlers = [_Handler(number, listener, raised.append) for number in (signal.SIGINT, signal.SIGTERM)]
    try:
        yield
    finally:
        for handler in handlers:
            handler.retire()
    if raised:
        raise raised[0]


class _Handler:
    """One link in the chain of a signal's handlers. Links may retire in any order."""

    def __init__(self, number: int, listener: Callable[[], None], hold_back: Callable[[BaseException], None]) -> None:
        self._number = number
        self._listener = listener
        self._hold_back = hold_back
        self._process = Process()
        self._is_retired = False
        self._heard_at = -math.inf
        self._previous: Any = signal.getsignal(number) or signal.SIG_DFL
        signal.signal(number, self)

    def retire(self) -> None:
        """A handler that has been installed since then stays, and may later call this one or put it back."""
        self._is_retired = True
        if self._is_first:
            signal.signal(self._number, self._next)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._is_listening:
            self._hear(frame)
        elif self._is_first:
            signal.signal(number, self._next)
            signal.raise_signal(number)
        else:
            self._pass_on(frame)

    @property
    def _is_first(self) -> bool:
        return signal.getsignal(self._number) is self

    @property
    def _is_listening(self) -> bool:
        """A child that a handler has forked inherits the chain, and must still end when it is told to."""
        return not self._is_retired and self._process.is_current

    @property
    def _next(self) -> Any:
        handler = self._previous
        while isinstance(handler, _Handler) and not handler._is_listening:
            handler = handler._previous
        return handler

    def _hear(self, frame: FrameType | None) -> None:
        if time.monotonic() - self._heard_at > _ECHO:
            self._heard_at = time.monotonic()
            self._listener()
        try:
            self._pass_on(frame)
        except BaseException as error:
            self._hold_back(error)

    def _pass_on(self, frame: FrameType | None) -> None:
        handler = self._next
        if callable(handler) and not _is_pythons_default(handler):
            handler(self._number, frame)


def _is_pythons_default(handler: object) -> bool:
    """These would end the grace at once: one raises KeyboardInterrupt, and that of `asyncio.run` cancels its task."""
    module = getattr(getattr(handler, "func", None), "__module__", None)
    return handler is signal.default_int_handler or module == "asyncio.runners"
