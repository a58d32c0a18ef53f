from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ._async_task import AsyncTask, Resumed
from ._blocking import complete, iterate
from ._durations import Duration
from ._payloads import ABSENT
from ._producer import Producer
from ._records import Chunk, Deletion, TaskDescription, TaskState
from ._requests import Move

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Task:
    """A handle on one task. All but a plain `describe` follow it through every `continue_with` and `fork`.

    Each method's `timeout` limits the caller's wait, and raises WAIT_TIMEOUT. It leaves the task alone.
    """

    id: str
    namespace: str
    created: bool
    """False where the task was already there."""
    _producer: Producer = field(repr=False, compare=False)

    def result(self, timeout: Duration | None = None) -> Any:
        """Waits for the task's value, or raises its error. It waits through outages too."""
        return complete(self._shared.result(timeout))

    def describe(
        self, *, follow: bool = False, whole: bool = False, upcoming: bool = False, timeout: Duration | None = None
    ) -> TaskDescription:
        """The task as it stands, with the reason if it is parked. With `follow`, the task that its job has reached.

        An input or a result over 256 KiB is fetched only with `whole`. Otherwise `large` has its size.
        With `upcoming`, it says where the children, join and cleanup that it has yet to start would go.
        """
        return complete(self._shared.describe(follow=follow, whole=whole, upcoming=upcoming, timeout=timeout))

    def watch(self, timeout: Duration | None = None) -> Iterator[TaskDescription]:
        """What `describe(follow=True)` gives, at once and then at each change, until the job has ended in any way.

        It outlasts outages. A state that is over by the time it is read is missed.
        """
        return iterate(self._shared.watch(timeout))

    def stream(self, *, after: str | None = None, timeout: Duration | None = None) -> Iterator[Chunk]:
        """What the job's handlers give to `ctx.emit`, in order, from the first chunk or the one `after` a cursor.

        It outlasts outages, and ends only if the job completes. Otherwise it raises the error after the last chunk.
        """
        return iterate(self._shared.stream(after=after, timeout=timeout))

    def cancel(self, *, timeout: Duration | None = None) -> TaskState:
        """Cancels the task in any state, and gives the state that it is left in: one that had ended keeps its own."""
        return complete(self._shared.cancel(timeout=timeout))

    def resume(
        self,
        value: Any = ABSENT,
        *,
        key: str | None = None,
        suspension: str | None = None,
        timeout: Duration | None = None,
    ) -> Resumed:
        """Wakes a suspended task with `ctx.resume_value`. An early resume is kept, and the first of each `key` wins.

        With the `suspension` of a description, it answers that suspend alone, and is refused once that is over.
        A repeat of a used key logs a warning with the `suspension` to pass, if the task waits on that key again.
        """
        return complete(self._shared.resume(value, key=key, suspension=suspension, timeout=timeout))

    def retry(self, *, input: Any = ABSENT, fresh: bool = False, timeout: Duration | None = None) -> None:
        """Runs a failed or cancelled task again, with all its attempts. `fresh` forgets its progress and steps."""
        complete(self._shared.retry(input=input, fresh=fresh, timeout=timeout))

    def run_now(self, *, timeout: Duration | None = None) -> None:
        """Ends the wait of a task that is delayed, asleep or between attempts. In any other state it is refused."""
        complete(self._shared.run_now(timeout=timeout))

    def move(self, *, timeout: Duration | None = None, **changes: "Unpack[Move]") -> bool:
        """Changes the queue, node, requires, needs or priority of a task that waits, and of what it starts.

        None clears an option. It gives False where the task asked for all that already.
        """
        return complete(self._shared.move(timeout=timeout, **changes))

    def delete(self, *, timeout: Duration | None = None) -> Deletion:
        """Erases the whole job, with its payloads, steps, stream and tags. An unfinished one is cancelled first.

        The answer's `pending` is true where the job goes only once its cleanup or its handlers have ended.
        """
        return complete(self._shared.delete(timeout=timeout))

    @property
    def _shared(self) -> AsyncTask:
        return AsyncTask(self.id, self.namespace, self.created, self._producer)
