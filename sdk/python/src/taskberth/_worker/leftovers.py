"""Keeps work that a stopped worker has handed back from holding up the end of the process.

Python has no public way to do this, so the private names that it takes are all in this file.
"""

import multiprocessing
import threading
from collections.abc import Iterator
from concurrent.futures import thread as thread_pools
from contextlib import contextmanager, suppress
from typing import Any

from .._process import Process


class Leftovers:
    """The threads of pools, and the child processes, that have been started since this was made."""

    def __init__(self) -> None:
        self._process = Process()
        self._earlier = {*threading.enumerate(), *multiprocessing.active_children()}

    def abandon_at_exit(self) -> None:
        """Python waits for pools before it runs `atexit` functions, so this uses the hooks that come before both."""
        children = set(multiprocessing.active_children()) - self._earlier
        # It is refused if the process is ending already.
        with suppress(RuntimeError):
            threading._register_atexit(self._abandon, children)  # type: ignore[attr-defined]

    def _abandon(self, children: set[Any]) -> None:
        if not self._process.is_current:
            return
        awaited: Any = thread_pools._threads_queues
        for thread in set(threading.enumerate()) - self._earlier:
            # The threads that handlers start are daemons, which Python waits for only because a pool lists them.
            if thread.daemon:
                awaited.pop(thread, None)
        for child in children:
            # multiprocessing ends its daemons itself.
            if not child.daemon:
                child.kill()


@contextmanager
def starting_daemons() -> Iterator[None]:
    """Within the block, the threads that this thread starts are daemons, as are those that a `def` handler starts."""
    thread: Any = threading.current_thread()
    was_daemon, thread._daemonic = thread.daemon, True
    try:
        yield
    finally:
        thread._daemonic = was_daemon
