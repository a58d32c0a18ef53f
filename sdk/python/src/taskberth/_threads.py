"""How a client's callers, which may be threads or coroutines, meet the threads that work for them."""

import asyncio
import contextvars
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")
Job = Callable[[], None]


class Latch:
    """Is set once, by any thread. Both ways to wait say whether it was set within so many seconds."""

    def __init__(self) -> None:
        self._event = threading.Event()
        self._wakers: set[Job] = set()

    @property
    def is_set(self) -> bool:
        return self._event.is_set()

    def set(self) -> None:
        self._event.set()
        for wake in self._wakers.copy():
            wake()

    def block(self, seconds: float) -> bool:
        return self._event.wait(None if seconds == math.inf else seconds)

    async def wait(self, seconds: float) -> bool:
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[None] = loop.create_future()

        def wake() -> None:
            # The loop may have been closed meanwhile.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(woken.set_result, None)

        self._wakers.add(wake)
        try:
            if not self.is_set:
                await asyncio.wait([woken], timeout=None if seconds == math.inf else seconds)
        finally:
            self._wakers.discard(wake)
        return self.is_set


class Crew:
    """Up to `size` threads, which last only while `next_job` gives them something to do. It is called under `lock`.

    They are daemons, since boto3 cannot be interrupted, and they have none of any caller's context variables.
    """

    def __init__(
        self, name: str, lock: threading.Condition, next_job: Callable[[], Job | None], size: float = 1
    ) -> None:
        self._name = name
        self._lock = lock
        self._next_job = next_job
        self._size = size
        self._running = 0

    def wake(self) -> None:
        with self._lock:
            if self._running < self._size:
                serve = partial(contextvars.Context().run, self._serve)
                threading.Thread(target=serve, name=self._name, daemon=True).start()
                self._running += 1

    def _serve(self) -> None:
        while job := self._take():
            job()

    def _take(self) -> Job | None:
        with self._lock:
            job = self._next_job()
            if job is None:
                self._running -= 1
            return job


class Line(Generic[T]):
    """Items that wait for one of `threads` threads. Each serves the first `at_once` of them, and must not raise."""

    def __init__(self, name: str, serve: Callable[[list[T]], None], threads: float, at_once: int = 1) -> None:
        self._serve = serve
        self._at_once = at_once
        self._items: dict[T, None] = {}
        self._lock = threading.Condition()
        self._crew = Crew(name, self._lock, self._next_job, threads)

    def join(self, item: T) -> None:
        with self._lock:
            self._items[item] = None

    def serve_soon(self) -> None:
        if self._items:
            self._crew.wake()

    def leave(self, item: T) -> None:
        with self._lock:
            self._items.pop(item, None)

    def _next_job(self) -> Job | None:
        first = list(islice(self._items, self._at_once))
        for item in first:
            del self._items[item]
        return partial(self._serve, first) if first else None
