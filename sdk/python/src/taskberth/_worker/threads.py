import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class Answer(Future[T]):
    """A thread waits for it with `result`, and a coroutine awaits it."""

    def __await__(self) -> Generator[Any, None, T]:
        return asyncio.wrap_future(self).__await__()


class Threads:
    """Runs blocking calls for an event loop, on as many threads as are needed at once.

    The standard library's pool joins its threads at exit, so a hung handler or a long poll would keep the process
    alive. These are daemons. They are reused, since GPU libraries keep costly state for each thread.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def run(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        context = contextvars.copy_context()

        def settle(setter: Callable[[Any], None], value: object) -> None:
            if not future.cancelled():
                setter(value)

        def job() -> None:
            ending: tuple[Callable[[Any], None], object]
            try:
                ending = future.set_result, context.run(work)
            except BaseException as error:
                ending = future.set_exception, error
            self._idle.release()
            # The loop is closed if the worker stopped meanwhile.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(settle, *ending)

        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        self._jobs.put(job)
        return future

    def close(self) -> None:
        """Each thread ends once it has nothing to do."""
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job
        self._jobs.put(None)


class Tasks:
    """Keeps background tasks, which an event loop holds only weakly, until they end or are cancelled together."""

    def __init__(self) -> None:
        self.running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work)
        self.running.add(task)
        task.add_done_callback(self.running.discard)
        return task

    def cancel(self) -> None:
        for task in self.running:
            task.cancel()
