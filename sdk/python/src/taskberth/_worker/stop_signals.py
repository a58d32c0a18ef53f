import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A terminal signals the whole process group, and a launcher may forward the signal too, so one Ctrl-C can come twice.
_ECHO = 0.5


@contextmanager
def on_stop_signal(listener: Callable[[], None]) -> Iterator[None]:
    """Calls `listener` at each SIGINT or SIGTERM. Python gives signals to the main thread alone.

    asyncio's own signal handlers are not used: before Python 3.12, they also hear signals sent to a forked child.
    """
    worker_pid = os.getpid()
    heard_at: dict[int, float] = {}

    def hear(number: int, _frame: object) -> None:
        if os.getpid() != worker_pid:
            # A child that a handler has forked inherits this function, and must still end when it is told to.
            signal.signal(number, previous[number])
            signal.raise_signal(number)
        elif time.monotonic() - heard_at.get(number, -math.inf) > _ECHO:
            heard_at[number] = time.monotonic()
            listener()

    numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
    previous = {int(number): signal.signal(number, hear) or signal.SIG_DFL for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
