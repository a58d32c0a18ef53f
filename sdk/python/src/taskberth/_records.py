"""What the control plane describes, with its names in snake_case."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar

RunEnding = Literal[
    "completed", "continued", "forked", "slept", "suspended", "failed", "lost", "handedBack", "cancelled"
]
TaskState = Literal["delayed", "parked", "running", "suspended", "completed", "failed", "cancelled"]

# The keys within these fields are the user's own, and keep their spelling.
_USER_DATA = {"input", "result", "progress", "headers", "tags", "requires", "needs", "labels", "resources"}


def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


class Record(dict[str, Any]):
    """A dict whose keys can be read as attributes too. A declared field that was left out reads as None."""

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in self or name in type(self).__annotations__:
                return self.get(name)
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")


class ErrorData(Record):
    code: str
    message: str
    retryable: bool
    details: dict[str, Any]


class ChildCounts(Record):
    total: int
    completed: int
    failed: int
    cancelled: int


class ChildOutcome(Record):
    """How one child of a fork ended. Where it was continued, that is how its last task did."""

    index: int
    id: str
    state: Literal["completed", "failed", "cancelled"]
    result: Any
    error: ErrorData | None


class Chunk(Record):
    """One value that a handler gave to `ctx.emit`."""

    value: Any
    cursor: str
    """Give it as `after` to go on from the next chunk."""
    restarted: bool
    """A run has failed or been lost since the chunk before this one, so what that run emitted may come again."""


class WaitAnswer(Record):
    """How a `ctx.step.wait_for` ended."""

    timed_out: bool
    value: Any
    """What the task was resumed with, or None."""


class JobEnding(Record):
    """How a job ended, as its cleanup is told."""

    id: str
    """That of the job's first task."""
    state: Literal["failed", "cancelled"]
    error: ErrorData


class Deletion(Record):
    pending: bool
    """Whether the job is erased only later, once its cleanup or its handlers have ended."""


class LargePayloads(Record):
    """The sizes in bytes of the payloads that a description leaves out. `describe(whole=True)` fetches them."""

    input: int | None
    result: int | None


class StoredStep(Record):
    name: str
    stored_at: str


class CleanupDescription(Record):
    activity: str
    queue: str | None
    id: str | None
    """Once the job has ended badly, the task that carries the cleanup out."""
    has_ended: bool | None


class RunDescription(Record):
    """One hand-over of a task to a worker. The run that is going on has no `ended_at` and no `outcome`."""

    run: int
    attempt: int
    ready_at: str
    started_at: str
    ended_at: str | None
    worker: str
    node: str | None
    outcome: RunEnding | None
    error: ErrorData | None


class TaskDescription(Record):
    """A task as it stands. Times are ISO 8601 text, and the durations in `options` are milliseconds."""

    id: str
    namespace: str
    queue: str
    activity: str
    state: TaskState
    root: str
    parent: str | None
    child_index: int | None
    children: ChildCounts | None
    waits_for_children: list[str] | None
    upcoming: list[dict[str, Any]] | None
    more_upcoming: bool | None
    reason: str | None
    census: dict[str, Any] | None
    nearest_queue: str | None
    gap: str | None
    waits_for_group: bool | None
    waits_for_warm_until: str | None
    packed_payloads: bool | None
    unique_key: str | None
    debounce_key: str | None
    waits_for_task: str | None
    attempt: int
    run: int
    worker_losses: int
    options: dict[str, Any]
    tags: dict[str, str] | None
    created_at: str
    parked_at: str | None
    parked_under: dict[str, Any] | None
    started_at: str | None
    finished_at: str | None
    next_run_at: str | None
    retry_until: str | None
    extended_to: str | None
    worker: str | None
    avoids: list[str] | None
    suspended_on: str | None
    times_out_at: str | None
    suspension: str | None
    continued_as: str | None
    input: Any
    headers: dict[str, str] | None
    result: Any
    large: LargePayloads | None
    progress: Any
    steps: list[StoredStep] | None
    more_steps: bool | None
    waits_in_step: str | None
    cleanup: CleanupDescription | None
    ended: JobEnding | None
    waits_for_handlers: bool | None
    streamed: bool | None
    error: ErrorData | None
    attempts: list[dict[str, Any]]
    runs: list[RunDescription]
    runs_dropped: int
    ended_waits: list[dict[str, str]] | None
    schedule: str | None
    scheduled_time: str | None
    sequence: str | None
    index: int | None
    skipped: bool | None


class HealthProblem(Record):
    code: str
    message: str


class Health(Record):
    """Whether a worker can be given tasks. One that is busy or cordoned is healthy."""

    ok: bool
    problems: list[HealthProblem]


R = TypeVar("R", bound=Record)


# These have declared fields that may be left out.
_NESTED: dict[str, type[Record]] = {"cleanup": CleanupDescription, "large": LargePayloads, "runs": RunDescription}


def read_record(kind: type[R], sent: Mapping[str, Any]) -> R:
    return kind({snake_case(key): value if key in _USER_DATA else _read(key, value) for key, value in sent.items()})


def _read(key: str, sent: Any) -> Any:
    if isinstance(sent, list):
        return [_read(key, item) for item in sent]
    return read_record(_NESTED.get(key, Record), sent) if isinstance(sent, dict) else sent
