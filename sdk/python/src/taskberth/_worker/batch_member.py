import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .batch import BatchItem, value_of


class Member:
    """A task on its way through a batch. Only the worker's event loop may use it."""

    def __init__(self, item: BatchItem[Any], due_at: float) -> None:
        self.item = item
        self.due_at = due_at
        """When it has waited long enough for its batch to fill."""
        self._outcomes_of_middleware = len(item.ctx._made)
        self._restart_stream = item.ctx._requests.restart_point()
        self._has_left = False
        self._on_leaving: Callable[[], None] = lambda: None
        self._results: list[object] = []
        self._answered = asyncio.Event()
        self._released = asyncio.Event()
        self._released.set()

    @property
    def is_over(self) -> bool:
        """Whether the task has been cancelled, has timed out or has been handed back."""
        return self._has_left or self.item.ctx.signal.aborted

    async def result(self) -> object:
        """Gives or raises the task's own result. If it is cancelled, it ends once no call holds the item."""
        try:
            await self._answered.wait()
        except asyncio.CancelledError:
            self._has_left = True
            self._on_leaving()
            while not self._released.is_set():
                with suppress(asyncio.CancelledError):
                    await self._released.wait()
            raise
        return value_of(self._results.pop(), self.item)

    def answer(self, result: object) -> None:
        self._results.append(result)
        self._answered.set()

    def hold(self, on_leaving: Callable[[], None]) -> None:
        """While the handler works on the item, the task keeps its slot and its permits, even if its run is over."""
        self._on_leaving = on_leaving
        self._released.clear()

    def release(self) -> None:
        self._on_leaving = lambda: None
        self._released.set()

    def start_over(self) -> None:
        """After a call has raised, marks what it emitted as unfinished, and forgets the outcomes that it made."""
        self._restart_stream()
        del self.item.ctx._made[self._outcomes_of_middleware :]
