import asyncio
import inspect
from dataclasses import dataclass
from typing import Any

from .._callables import is_async
from .._process import Process
from .batch import Batch, results_of
from .batch_member import Member
from .threads import Threads


@dataclass(frozen=True)
class Raised:
    """An exception as a value. A future would refuse StopIteration, and SystemExit would leave the event loop."""

    error: BaseException


class BatchCall:
    """One call of a batch's handler: a `def` on a thread, and an `async def` on the loop."""

    def __init__(self, batch: Batch[Any], members: list[Member], threads: Threads) -> None:
        self._function = batch.function
        self._members = members
        self._items = [member.item for member in members]
        self._threads = threads
        self._process = Process()
        self._awaiting: asyncio.Task[Any] | None = None

    async def run(self) -> list[object] | Raised:
        """Gives one result for each member, or what the handler raised."""
        for member in self._members:
            member.hold(self._cancel_if_deserted)
        try:
            begun = self._begin() if is_async(self._function) else await self._threads.run(self._begin)
            # A plain decorator makes an `async def` look like a `def` that returns a coroutine.
            return begun if isinstance(begun, list | Raised) else await self._finish(begun)
        finally:
            for member in self._members:
                member.release()

    def _begin(self) -> Any:
        try:
            with self._process.keeping_children_in():
                # The handler may sort or empty the list that it is given.
                returned = self._function(list(self._items))
            return returned if inspect.iscoroutine(returned) else results_of(returned, self._items)
        except BaseException as error:
            return Raised(error)

    async def _finish(self, handling: Any) -> list[object] | Raised:
        if self._is_deserted():
            handling.close()
            return Raised(asyncio.CancelledError())
        self._awaiting = asyncio.current_task()
        try:
            with self._process.keeping_children_in():
                return results_of(await handling, self._items)
        except BaseException as error:
            return Raised(error)

    def _cancel_if_deserted(self) -> None:
        """An `async def` goes on for as long as any member wants its result."""
        if self._awaiting and self._is_deserted():
            self._awaiting.cancel()

    def _is_deserted(self) -> bool:
        return all(member.is_over for member in self._members)
