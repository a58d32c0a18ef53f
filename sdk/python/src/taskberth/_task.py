import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from ._connection import Connection, random_id
from ._durations import Duration
from ._errors import TaskberthError, revive
from ._payloads import ABSENT, payload_field, snapshot, without_none
from ._producer import Deadline, ask_once, retrying
from ._records import TaskDescription, TaskState, read_record

# Seconds between two reads of a task, which grow while it stays as it is.
_FIRST_GAP = 0.02
_LONGEST_GAP = 1.0
# A wait whose time is up still allows this many seconds for its last read.
_LAST_READ = 1.0


@dataclass(frozen=True)
class Task:
    """A handle on one task. All but a plain `describe` follow it through every `continue_with` and `fork`.

    Each method's `timeout` limits the caller's wait, and raises WAIT_TIMEOUT. It leaves the task alone.
    """

    id: str
    namespace: str
    created: bool
    """False where the task was already there."""
    _connection: Connection = field(repr=False, compare=False)

    def result(self, timeout: Duration | None = None) -> Any:
        """Waits for the task's value, or raises its error. It waits through outages too."""
        deadline = Deadline(timeout)
        step = self.id
        gaps = _gaps()
        while True:
            is_last_read = deadline.left == 0
            [answer] = self._read("results", {"ids": [step]}, deadline)
            if answer["status"] == "completed":
                return answer.get("result")
            if answer["status"] == "failed":
                raise revive(answer["error"])
            step, state = answer["id"], answer["state"]
            if state == "completed":
                # The chain was too long for one read, and has further to go.
                continue
            if is_last_read:
                raise deadline.passed(f"Task {self.id!r} is {state}, and goes on.", id=self.id, state=state)
            deadline.sleep(next(gaps))

    def describe(self, *, follow: bool = False, timeout: Duration | None = None) -> TaskDescription:
        """The task as it stands, with the reason if it is parked. With `follow`, the step that its job has reached."""
        return read_record(TaskDescription, self._ask("describe", {"follow": follow}, timeout))

    def watch(self, timeout: Duration | None = None) -> Iterator[TaskDescription]:
        """What `describe(follow=True)` gives, at once and then at each change, until the job has ended in any way.

        It reads about once a second, through outages too, so a state that lasts less than that may be missed.
        """
        deadline = Deadline(timeout)
        step = self.id
        last = None
        gaps = _gaps()
        while True:
            latest = self._read("describe", {"id": step, "follow": True}, deadline)
            step = latest["id"]
            # The census describes the workers, and moves with them while the job stands still.
            standing = {**latest, "census": None}
            if standing != last:
                last, gaps = copy.deepcopy(standing), _gaps(first=0.25)
                yield read_record(TaskDescription, latest)
            if "finishedAt" in latest and "continuedAs" not in latest:
                return
            if deadline.left == 0:
                raise deadline.passed(f"The job of task {self.id!r} goes on.", id=self.id)
            deadline.sleep(next(gaps))

    def cancel(self, *, timeout: Duration | None = None) -> TaskState:
        """Cancels the task in any state, and gives the state that it is left in: one that had ended keeps its own."""
        return cast(TaskState, self._ask("cancel", {}, timeout)["state"])

    def resume(
        self,
        value: Any = ABSENT,
        *,
        key: str | None = None,
        suspension: str | None = None,
        timeout: Duration | None = None,
    ) -> Literal["woken", "kept", "repeated"]:
        """Wakes a suspended task with `ctx.resume_value`. An early resume is kept, and the first of each `key` wins.

        With the `suspension` of a description, it answers that suspend alone, and is refused once that is over.
        """
        names = snapshot(without_none(key=key, suspension=suspension), "resume")
        answer = self._ask("resume", {"requestId": random_id(), **names, **payload_field("value", value)}, timeout)
        return cast(Literal["woken", "kept", "repeated"], answer["outcome"])

    def retry(self, *, input: Any = ABSENT, fresh: bool = False, timeout: Duration | None = None) -> None:
        """Runs a failed or cancelled task again, with all its attempts. `fresh` forgets its progress."""
        args = {"requestId": random_id(), "fresh": fresh}
        self._ask("retry", args | payload_field("input", input), timeout)

    def run_now(self, *, timeout: Duration | None = None) -> None:
        """Ends the wait of a task that is delayed, asleep or between attempts. In any other state it is refused."""
        self._ask("runNow", {"requestId": random_id()}, timeout)

    def _ask(self, op: str, args: Mapping[str, Any], timeout: Duration | None) -> Any:
        deadline = Deadline(timeout)
        request = {"id": self.id, **args}
        return retrying(lambda: ask_once(self._connection, op, request, deadline, self.namespace), deadline)

    def _read(self, op: str, args: Mapping[str, Any], deadline: Deadline) -> Any:
        def attempt() -> Any:
            return ask_once(self._connection, op, args, deadline, self.namespace, least=_LAST_READ)

        try:
            return retrying(attempt, deadline, attempts=math.inf)
        except TaskberthError as error:
            error.details.setdefault("id", self.id)
            raise


def _gaps(first: float = _FIRST_GAP) -> Iterator[float]:
    gap = first
    while True:
        yield gap
        gap = min(_LONGEST_GAP, gap * 1.5)
