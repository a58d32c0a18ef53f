import asyncio
import contextvars
import time
from collections.abc import Callable
from typing import Any

from .batch import Batch, item_of
from .batch_call import BatchCall, Raised
from .batch_member import Member
from .context import Context
from .logs import log
from .raised import errors_within
from .signal import Signal
from .threads import Tasks, Threads

# Within so many seconds, tasks that arrived together all join, overdue ones time out, and those of the last call end.
_TURN = 0.001


class Gatherer:
    """Gathers the tasks of one activity on one worker into batches, and runs one batch at a time."""

    def __init__(
        self, batch: Batch[Any], threads: Threads, stopping: Signal, new_variables: Callable[[], contextvars.Context]
    ) -> None:
        self._batch = batch
        self._threads = threads
        self._stopping = stopping
        self._new_variables = new_variables
        self._waiting: list[Member] = []
        self._changed = asyncio.Event()
        self._tasks = Tasks()
        self._is_serving = False

    async def join(self, input: Any, ctx: Context) -> object:
        """The handler of a single task, as its run and its middleware see it."""
        member = Member(item_of(input, ctx), due_at=time.monotonic() + self._batch.wait)
        self._waiting.append(member)
        self._changed.set()
        if not self._is_serving:
            self._is_serving = True
            self._new_variables().run(self._tasks.start, self._serve())
        try:
            return await member.result()
        finally:
            if member in self._waiting:
                self._waiting.remove(member)
                self._changed.set()

    async def _serve(self) -> None:
        watching = self._tasks.start(self._wake_at_stop())
        try:
            while self._waiting:
                await asyncio.sleep(_TURN)
                if members := self._next_batch():
                    await self._run(members)
                elif self._waiting:
                    await self._until_change(self._waiting[0].due_at)
        finally:
            self._is_serving = False
            watching.cancel()

    async def _wake_at_stop(self) -> None:
        await self._stopping
        self._changed.set()

    async def _until_change(self, latest: float) -> None:
        self._changed.clear()
        timer = asyncio.get_running_loop().call_later(latest - time.monotonic(), self._changed.set)
        await self._changed.wait()
        timer.cancel()

    def _next_batch(self) -> list[Member]:
        """The members of one affinity key that are enough or have waited enough. The oldest member's key goes first."""
        by_key: dict[str | None, list[Member]] = {}
        for member in self._waiting:
            by_key.setdefault(member.item.ctx.affinity, []).append(member)
        for members in by_key.values():
            if len(members) >= self._batch.size or members[0].due_at <= time.monotonic() or self._stopping.aborted:
                return members[: self._batch.size]
        return []

    async def _run(self, members: list[Member]) -> None:
        for member in members:
            self._waiting.remove(member)
        if await self._answer(members):
            return
        for member in members:
            await asyncio.sleep(_TURN)
            member.start_over()
            await self._answer([member])

    async def _answer(self, members: list[Member]) -> bool:
        """Calls the handler once. False where it raised for several members, since any of them may be at fault."""
        live = [member for member in members if not member.is_over]
        if not live:
            return True
        # A batch must not see the context variables of any member, nor those that an earlier batch has set.
        ending = await self._new_variables().run(self._tasks.start, BatchCall(self._batch, live, self._threads).run())
        if not isinstance(ending, Raised):
            for member, result in zip(live, ending, strict=True):
                member.answer(result)
            return True
        if len(live) == 1:
            live[0].answer(ending.error)
            return True
        if not all(member.is_over for member in live):
            message = "A batch of %d tasks of %r raised an exception. They are being run singly."
            log.warning(message, len(live), live[0].item.ctx.activity, exc_info=ending.error)
        # A traceback holds the handler's variables, and the single calls may need that memory of the GPU.
        for error in errors_within(ending.error, suppressed=True):
            error.with_traceback(None)
        return False
