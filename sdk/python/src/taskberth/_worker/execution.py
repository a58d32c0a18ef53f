"""Calls a handler within its middleware, where each may be a `def` or an `async def`."""

import asyncio
import inspect
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from .._process import Process
from .context import Context
from .layers import Layer
from .raised import errors_within
from .steps import Steps
from .threads import Threads


class NotStartedError(Exception):
    """The run was over before its thread had a turn."""


class Execution:
    """One pass through the layers. An `async def` runs on the loop, and neighbouring `def`s share one thread."""

    def __init__(
        self, layers: Sequence[Layer], ctx: Context, steps: Steps, threads: Threads, may_start: Callable[[], bool]
    ) -> None:
        self.ended_at: float | None = None
        """When the outermost layer ended. The loop may hear of that much later, if another handler holds the GIL."""
        self._layers = layers
        self._ctx = ctx
        self._steps = steps
        self._threads = threads
        self._may_start = may_start
        self._loop = asyncio.get_running_loop()
        self._process = Process()
        self._inner_tasks: list[asyncio.Task[Any]] = []
        self._thread_calls: list[asyncio.Future[Any]] = []
        self._errors: list[BaseException] = []

    async def run(self, input: Any) -> Any:
        """Ends only once every thread has left the layers, even if it is cancelled, since they still use the slot."""
        try:
            with self._process.keeping_children_in():
                return await self._enter(0, input)
        except BaseException as error:
            self._errors.append(error)
            raise
        finally:
            await self._outwait(self._thread_calls)

    def drop_tracebacks(self) -> None:
        """A traceback holds the handler's variables, and a GPU's memory must not wait for the garbage collector."""
        self._inner_tasks.clear()
        # These hold what the handler returned, which may be large.
        self._thread_calls.clear()
        while self._errors:
            for error in errors_within(self._errors.pop(), suppressed=True):
                error.with_traceback(None)

    async def _outwait(self, calls: Sequence["asyncio.Future[Any]"]) -> None:
        """A thread cannot be cancelled, but an `async def` layer that it is waiting for can."""
        while busy := [call for call in calls if not call.done()]:
            while self._ctx.signal.aborted and self._inner_tasks:
                self._inner_tasks.pop().cancel()
            with suppress(asyncio.CancelledError):
                await asyncio.wait(busy)

    async def _enter(self, depth: int, input: Any) -> Any:
        if self._layers[depth].is_async:
            value = self._call(depth, input)
        else:
            call = self._threads.run(partial(self._call_and_catch, depth, input))
            self._thread_calls.append(call)
            try:
                await asyncio.wait([call])
            finally:
                # The middleware around a layer does not end before it.
                await self._outwait([call])
            value, error = call.result()
            if error is not None:
                raise error
        # A plain decorator makes an `async def` look like a `def` that returns a coroutine.
        return await value if inspect.iscoroutine(value) else value

    def _call_and_catch(self, depth: int, input: Any) -> tuple[Any, BaseException | None]:
        """The exception is not left to a future, which would refuse StopIteration and keep the traceback."""
        try:
            with self._process.keeping_children_in():
                return self._call(depth, input), None
        except BaseException as error:
            self._errors.append(error)
            return None, error

    def _enter_from_thread(self, depth: int, input: Any) -> Any:
        value = self._call(depth, input)
        if not inspect.iscoroutine(value):
            return value

        async def on_loop() -> Any:
            if self._ctx.signal.aborted:
                value.close()
                self._ctx.signal.raise_if_aborted()
            task = asyncio.create_task(value)
            self._inner_tasks.append(task)
            return await task

        return asyncio.run_coroutine_threadsafe(on_loop(), self._loop).result()

    def _call(self, depth: int, input: Any) -> Any:
        layer = self._layers[depth]
        if depth == 0 and not self._may_start():
            raise NotStartedError
        proceed = partial(self._enter if layer.is_async else self._enter_from_thread, depth + 1)
        call = partial(layer.function, *(layer.convert(input), self._ctx, proceed)[: layer.arity])
        is_handler = depth == len(self._layers) - 1
        value = self._steps.around(call) if is_handler else call()
        if depth == 0 and not inspect.iscoroutine(value):
            self.ended_at = time.monotonic()
        return value
