from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Protocol

from .._durations import Duration, milliseconds, seconds
from .._errors import TaskberthError, invalid
from .._packing.pack import pack, pack_small, payload_field, uploads_in
from .._packing.unpack import is_elsewhere, unpack
from .._payloads import ABSENT, BATCH_BYTES, encode, snapshot, too_large, without_none
from .._process import only_in_parent
from .._records import ChildOutcome, JobEnding, read_record
from .._requests import Continuation, ContinuationOptions, Label, to_wire
from .logs import Log
from .outcomes import Outcome, Wire, not_returned, usable
from .raised import describe_error
from .signal import Signal
from .steps import Step
from .threads import Answer

if TYPE_CHECKING:
    from typing_extensions import Unpack

_OBJECTS_IN_A_FORK = 1000


class Requests(Protocol):
    """What a context asks of whoever runs its handler."""

    def is_on_loop(self) -> bool: ...
    def progress(self, checkpoint: Mapping[str, Any]) -> Awaitable[None]: ...
    def extend(self, duration: float) -> Awaitable[None]: ...
    def emit(self, value: object) -> Awaitable[None]: ...
    def restart_point(self) -> Callable[[], None]: ...
    def children(self, start: int) -> Answer[Any]: ...
    def fetch(self, wire: object) -> Answer[Any]: ...


@dataclass(frozen=True, eq=False)
class Context:
    """What a handler is told about its task, and what it can do with it."""

    task_id: str
    root: str
    """The id of its job's first task, which is the one that was submitted. It may be this one."""
    namespace: str
    queue: str
    activity: str
    attempt: int
    """From 1. Only an exception, a timeout or `retry` uses one up."""
    max_attempts: float
    """The number of the last attempt, as an `int`. It is `math.inf` where only the retry's `for` limits them."""
    run: int
    """From 1. It rises every time that the task is handed to a worker, so it can fence your own writes."""
    headers: Mapping[str, str]
    tags: Mapping[str, str]
    affinity: str | None
    """The task's affinity key, if it has one. All the tasks of a batch have the same."""
    labels: Mapping[str, Label]
    """The worker's own."""
    resources: Mapping[str, Sequence[int]]
    """The numbers of the units that this run has to itself, from 0, by the name of the resource."""
    last_progress: Any
    """The last progress that an earlier run stored, or None."""
    resume_value: Any
    """The value that the task was last resumed with, or None."""
    sequence: str | None
    index: int | None
    scheduled_time: str | None
    """For an occurrence of a schedule: when it was due, in ISO 8601."""
    ended: JobEnding | None
    """In a cleanup: the `id`, `state` and `error` of the job that it undoes."""
    step: Step
    """`step(name, work)` stores a result for every later run. `step.sleep` and `step.wait_for` wait between steps."""
    log: Log
    signal: Signal
    """Set when the run is over. `reason.code` is CANCELLED, TIMED_OUT, WORKER_STOPPING or WORKER_LOST."""
    stopping: Signal
    """Set when the worker's grace period begins, which is the time to checkpoint."""
    _requests: Requests = field(repr=False)
    _child_count: int | None = field(repr=False)
    _made: list[Outcome] = field(repr=False, default_factory=list)

    def __reduce__(self) -> NoReturn:
        raise only_in_parent("A handler's context")

    def progress(self, details: Any = ABSENT) -> Awaitable[None]:
        """Stores `details`, and restarts the `progress_timeout`. It raises the signal's reason if the run is over.

        In a `def` handler it blocks until they are stored. An `async def` handler awaits it for the same.
        """
        checkpoint = {} if details is ABSENT else {"details": pack_small(details, "progress")}
        return self._requests.progress(checkpoint)

    def extend(self, duration: Duration) -> Awaitable[None]:
        """Lets this attempt run for `duration` from now, unless it had longer left. It waits as `progress` does."""
        return self._requests.extend(seconds(duration, "duration"))

    def emit(self, value: Any) -> Awaitable[None]:
        """Adds a chunk to the job's stream, and counts as progress. A chunk that is refused fails the task.

        It waits only while its buffer is full: a `def` handler is blocked then, and an `async def` one awaits it.
        """
        return self._requests.emit(value)

    def children(self) -> Children:
        """In the join of a fork: how each child ended, in order. Read it with `for`, or with `async for`."""
        if self._child_count is None:
            message = f"Task {self.task_id!r} is not the join of a fork, so it has no children to read."
            raise TaskberthError("INVALID_STATE", message, details={"task_id": self.task_id})
        return Children(self._requests, self._child_count)

    def retry(self, *, after: Duration | None = None, error: object = "The handler asked for a retry.") -> Outcome:
        """Return this to fail the attempt with `error`, and to wait `after` in place of the backoff."""
        return self._make("retry", lambda: {"type": "retried", **describe_error(error), **_span("after", after)})

    def sleep(self, duration: Duration, input: Any = ABSENT) -> Outcome:
        """Return this to run the task again later, with a new `input` if one is given."""
        return self._make(
            "sleep",
            lambda: {"type": "slept", "duration": milliseconds(duration, "duration"), **payload_field("input", input)},
        )

    def suspend(self, *, key: str | None = None, input: Any = ABSENT, timeout: Duration | None = None) -> Outcome:
        """Return this to wait for `task.resume`, with the same `key` if there is one. At `timeout` the task fails."""

        def build() -> Wire:
            named = without_none(type="suspended", key=snapshot(key, "key"))
            return named | payload_field("input", input) | _span("timeout", timeout)

        return self._make("suspend", build)

    def continue_with(self, activity: str, input: Any = ABSENT, **options: Unpack[ContinuationOptions]) -> Outcome:
        """Return this to complete the task and start another, which inherits the options that are not given."""
        request = {"activity": activity, **options} | ({} if input is ABSENT else {"input": input})
        return self._make("continue_with", lambda: {"type": "continued", "request": to_wire(request, Continuation)})

    def fork(
        self,
        children: Iterable[Continuation],
        *,
        join: Continuation | None = None,
        concurrency: int | None = None,
        on_failure: Literal["cancel", "continue"] = "cancel",
    ) -> Outcome:
        """Return this to start up to 10,000 children. The task holds no slot while it waits for them.

        `join` runs once they have all ended; without it, the job's result is the list of their results.
        """

        is_list = isinstance(children, Iterable) and not isinstance(children, Mapping | str)
        # What a generator raises is the handler's own exception, and is retried like any other.
        listed = list(children) if is_list else []

        def build() -> Wire:
            if not is_list:
                raise invalid("children", f"must be a list of tasks; got {children!r:.80}")
            fork = without_none(
                children=[to_wire(child, Continuation, f"children[{index}]") for index, child in enumerate(listed)],
                join=None if join is None else to_wire(join, Continuation, "join"),
                concurrency=snapshot(concurrency, "concurrency"),
                onFailure=snapshot(on_failure, "on_failure"),
            )
            _check_size(fork)
            return {"type": "forked", **fork}

        return self._make("fork", build)

    def reject(self, message: str) -> Outcome:
        """Return this to fail the task for good, as REJECTED."""
        return self._make("reject", lambda: {"type": "rejected", "message": describe_error(message)["message"]})

    def _make(self, method: str, build: Callable[[], Wire]) -> Outcome:
        outcome = Outcome(method, usable(build))
        self._made.append(outcome)
        return outcome


def outcome_of(returned: object, ctx: Context) -> Wire:
    """How a run ends whose handler has returned this."""
    if isinstance(returned, Outcome):
        return returned._wire
    if ctx._made:
        return not_returned(ctx._made[0])
    return usable(lambda: {"type": "completed", "result": pack(returned, "result")})


def _check_size(fork: Wire) -> None:
    size = len(encode(fork))
    if size > BATCH_BYTES:
        raise too_large("fork", size, BATCH_BYTES, "Pass keys in place of data, or let each child fork a part.")
    count = len(uploads_in(fork))
    if count > _OBJECTS_IN_A_FORK:
        message = f"The fork has {count} inputs that are larger than 256 KiB; the limit is {_OBJECTS_IN_A_FORK}."
        raise TaskberthError("PAYLOAD_TOO_LARGE", f"{message} Split it.")


def _span(name: str, duration: Duration | None) -> Wire:
    return {} if duration is None else {name: milliseconds(duration, name)}


@dataclass(frozen=True)
class Children:
    """The outcomes of a join's children, fetched a page at a time as they are read."""

    _requests: Requests
    _count: int

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[ChildOutcome]:
        if self._requests.is_on_loop():
            raise TypeError('An "async def" handler reads ctx.children() with "async for".')
        start = 0
        while start < self._count:
            page = self._requests.children(start).result()
            for child in page["children"]:
                wire = child.get("result")
                yield _with_result(child, self._requests.fetch(wire).result() if is_elsewhere(wire) else unpack(wire))
            start = page.get("next", self._count)

    async def __aiter__(self) -> AsyncIterator[ChildOutcome]:
        start = 0
        while start < self._count:
            page = await self._requests.children(start)
            for child in page["children"]:
                wire = child.get("result")
                yield _with_result(child, await self._requests.fetch(wire) if is_elsewhere(wire) else unpack(wire))
            start = page.get("next", self._count)


def _with_result(child: Wire, result: object) -> ChildOutcome:
    return read_record(ChildOutcome, child | {"result": result} if "result" in child else child)
