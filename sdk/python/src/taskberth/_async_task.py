import copy
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, cast

from ._connection import random_id
from ._descriptions import read_description
from ._durations import Duration
from ._errors import revive
from ._packing.pack import payload_field
from ._packing.unpack import unpack
from ._payloads import ABSENT, snapshot, without_none
from ._producer import Deadline, Producer
from ._records import Chunk, Deletion, TaskDescription, TaskState
from ._requests import Move, to_wire
from ._waiting.follower import Follower
from ._waiting.results import result_of
from ._worker.logs import log

if TYPE_CHECKING:
    from typing_extensions import Unpack

Resumed = Literal["woken", "kept", "repeated"]


@dataclass(frozen=True)
class AsyncTask:
    """A `Task` of an `AsyncClient`, whose methods are awaited. Cancelling an `await` leaves the task alone."""

    id: str
    namespace: str
    created: bool
    """False where the task was already there."""
    _producer: Producer = field(repr=False, compare=False)

    async def result(self, timeout: Duration | None = None) -> Any:
        """Waits for the task's value, or raises its error. It waits through outages too."""
        return await result_of(self._producer, self.id, self.namespace, Deadline(timeout))

    async def describe(
        self, *, follow: bool = False, whole: bool = False, upcoming: bool = False, timeout: Duration | None = None
    ) -> TaskDescription:
        """The task as it stands, with the reason if it is parked. With `follow`, the task that its job has reached."""
        deadline = Deadline(timeout)
        sent = await self._ask("describe", {"follow": follow, "whole": whole, "upcoming": upcoming}, deadline)
        return await read_description(self._producer, sent, deadline)

    async def watch(self, timeout: Duration | None = None) -> AsyncIterator[TaskDescription]:
        """What `describe(follow=True)` gives, at once and then at each change, until the job has ended in any way."""
        follower = Follower(self._producer, self.id, self.namespace, timeout)
        task_id = self.id
        last = None
        while True:
            latest = await follower.read("describe", {"id": task_id, "follow": True})
            task_id = latest["id"]
            # The census describes the workers, and moves with them while the job stands still.
            standing = {**latest, "census": None}
            has_changed = standing != last
            if has_changed:
                last = copy.deepcopy(standing)
                yield await read_description(self._producer, latest, Deadline(None))
            if "finishedAt" in latest and "continuedAs" not in latest:
                return
            # A reason follows from the workers, and a parent's counts from its children.
            may_change_unseen = "reason" in latest or "waitsForChildren" in latest
            await follower.pause(has_changed=has_changed, may_change_unseen=may_change_unseen)

    async def stream(self, *, after: str | None = None, timeout: Duration | None = None) -> AsyncIterator[Chunk]:
        """What the job's handlers emit, from the start or `after` a cursor. It ends only if the job completes."""
        follower = Follower(self._producer, self.id, self.namespace, timeout)
        cursor = snapshot(after, "after")
        while True:
            part = await follower.read("stream", without_none(id=self.id, after=cursor))
            for chunk in part["chunks"]:
                cursor = chunk["cursor"]
                yield Chunk(chunk, value=unpack(chunk.get("value")))
            if part["status"] == "failed":
                raise revive(part["error"])
            if part["status"] == "completed":
                return
            if part["status"] == "more":
                follower.check_time()
            else:
                await follower.pause(has_changed=bool(part["chunks"]))

    async def cancel(self, *, timeout: Duration | None = None) -> TaskState:
        """Cancels the task in any state, and gives the state that it is left in: one that had ended keeps its own."""
        answer = await self._ask("cancel", {}, Deadline(timeout))
        return cast(TaskState, answer["state"])

    async def resume(
        self,
        value: Any = ABSENT,
        *,
        key: str | None = None,
        suspension: str | None = None,
        timeout: Duration | None = None,
    ) -> Resumed:
        """Wakes a suspended task with `ctx.resume_value`. An early resume is kept, and the first of each `key` wins."""
        names = snapshot(without_none(key=key, suspension=suspension), "resume")
        deadline = Deadline(timeout)
        payload = await self._producer.packing(value, partial(payload_field, "value", value))
        answer = await self._ask("resume", {"requestId": random_id(), **names, **payload}, deadline)
        if "suspension" in answer:
            log.warning(
                "Task %r was not woken, since this resume repeats one that it has heard. "
                "To answer the suspend that it is in now, resume it with suspension=%r.",
                self.id,
                answer["suspension"],
            )
        return cast(Resumed, answer["outcome"])

    async def retry(self, *, input: Any = ABSENT, fresh: bool = False, timeout: Duration | None = None) -> None:
        """Runs a failed or cancelled task again, with all its attempts. `fresh` forgets its progress and steps."""
        deadline = Deadline(timeout)
        payload = await self._producer.packing(input, partial(payload_field, "input", input))
        await self._ask("retry", {"requestId": random_id(), "fresh": fresh, **payload}, deadline)

    async def run_now(self, *, timeout: Duration | None = None) -> None:
        """Ends the wait of a task that is delayed, asleep or between attempts. In any other state it is refused."""
        await self._ask("runNow", {"requestId": random_id()}, Deadline(timeout))

    async def move(self, *, timeout: Duration | None = None, **changes: "Unpack[Move]") -> bool:
        """Changes the queue, node, requires, needs or priority of a task that waits, and of what it starts.

        None clears an option. It gives False where the task asked for all that already.
        """
        answer = await self._ask("move", to_wire(changes, Move), Deadline(timeout))
        return bool(answer["moved"])

    async def delete(self, *, timeout: Duration | None = None) -> Deletion:
        """Erases the whole job, with its payloads, steps, stream and tags. An unfinished one is cancelled first."""
        deadline = Deadline(timeout)
        while True:
            answer = await self._ask("delete", {}, deadline)
            if not answer.get("more"):
                return Deletion(pending=answer["state"] == "deleting")

    async def _ask(self, op: str, args: Mapping[str, Any], deadline: Deadline) -> Any:
        return await self._producer.ask("submit", op, {"id": self.id, **args}, self.namespace, deadline)
