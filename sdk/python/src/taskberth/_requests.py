"""The shapes of a client's requests, and their translation to the protocol. The control plane checks the values."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any, Literal, TypedDict

from ._durations import Duration, milliseconds
from ._errors import invalid
from ._packing.pack import pack
from ._payloads import ABSENT, snapshot
from ._records import TaskState

Label = str | float


class Bounds(TypedDict, total=False):
    min: float
    max: float


Retry = TypedDict(
    "Retry",
    {"max_attempts": int, "initial_delay": Duration, "max_delay": Duration, "factor": float, "for": Duration},
    total=False,
)


class RateLimit(TypedDict, total=False):
    per_second: float
    burst: int


class Group(TypedDict, total=False):
    key: str
    concurrency: int
    rate_limit: RateLimit
    ordered: bool


class Unique(TypedDict):
    key: str


class Debounce(TypedDict, total=False):
    key: str
    window: Duration
    max_wait: Duration


class _AffinityKey(TypedDict):
    key: str


class Affinity(_AffinityKey, total=False):
    """Prefers a worker that has lately run this key, and waits up to `wait` for a busy one; by default, not at all."""

    wait: Duration


class Placement(TypedDict, total=False):
    node: str | None
    requires: Mapping[str, Label | Sequence[Label] | Bounds] | None
    needs: Mapping[str, int] | None


class Move(Placement, total=False):
    """What a move changes. None clears an option."""

    queue: str
    priority: int | None


class TaskOptions(Placement, total=False):
    priority: int | None
    fairness_key: str | None
    fairness_weight: float | None
    timeout: Duration | None
    progress_timeout: Duration | None
    schedule_to_start_timeout: Duration | None
    retry: Retry | None
    max_worker_losses: int | None
    tags: Mapping[str, str] | None
    group: Group | None
    affinity: Affinity | None


class ContinuationOptions(TaskOptions, total=False):
    queue: str | None
    delay: Duration | None


class _Activity(TypedDict):
    activity: str


class Cleanup(_Activity, total=False):
    """A task that runs once if the job fails for good or is cancelled."""

    input: Any
    queue: str | None


class SubmitOptions(TaskOptions, total=False):
    id: str | None
    namespace: str | None
    headers: Mapping[str, str] | None
    delay: Duration | None
    run_at: datetime | str | None
    unique: Unique | None
    debounce: Debounce | None
    cleanup: Cleanup | None
    retention: Duration | None


class CallOptions(Placement, total=False):
    namespace: str | None
    headers: Mapping[str, str] | None
    tags: Mapping[str, str] | None
    group: Group | None
    affinity: Affinity | None


class _Address(_Activity):
    queue: str


class Continuation(_Activity, ContinuationOptions, total=False):
    """A child or a join. It inherits the queue and the options that it does not give, and None clears an option."""

    input: Any


class SubmitRequest(_Address, SubmitOptions, total=False):
    """One task for `submit_many`, with the arguments of `submit` as its keys."""

    input: Any


class CallRequest(_Address, CallOptions, total=False):
    input: Any
    timeout: Duration


class TaskFilter(TypedDict, total=False):
    namespace: str | None
    queue: str | None
    state: TaskState | None
    activity: str | None
    fairness_key: str | None
    error_code: str | None
    group: str | None
    root: str | None
    parent: str | None
    tags: Mapping[str, str] | None
    since: datetime | str | None
    until: datetime | str | None
    order: Literal["newest", "oldest"] | None


_NESTED = {
    "retry": Retry,
    "group": Group,
    "rate_limit": RateLimit,
    "unique": Unique,
    "debounce": Debounce,
    "cleanup": Cleanup,
    "affinity": Affinity,
}
_DURATIONS = {
    *("delay", "timeout", "progress_timeout", "schedule_to_start_timeout", "retention"),
    *("initial_delay", "max_delay", "for", "window", "max_wait", "wait"),
}


def request_of(queue: str, activity: str, input: Any, options: Mapping[str, object]) -> dict[str, Any]:
    request = {"queue": queue, "activity": activity, **options}
    return request if input is ABSENT else request | {"input": input}


def list_of(requests: Iterable[object]) -> list[object]:
    if isinstance(requests, Mapping | str):
        raise invalid("requests", f"must be a list of tasks; got {requests!r:.80}")
    return list(requests)


def to_wire(request: object, shape: type, path: str = "") -> dict[str, Any]:
    """The request as the protocol spells it. `path` leads to it, for errors."""
    if not isinstance(request, Mapping):
        raise invalid(path or "A task", f"must be a dict; got {request!r:.80}")
    wire = {}
    for key, value in request.items():
        field = f"{path}.{key}" if path else str(key)
        if key not in shape.__annotations__:
            valid = list(shape.__annotations__)
            [nearest] = difflib.get_close_matches(str(key), valid, n=1, cutoff=0)
            raise invalid(field, f"is not a known key; the nearest is {nearest!r} (valid keys: {', '.join(valid)})")
        none_has_meaning = key == "input" or (shape in (Continuation, Move) and key in TaskOptions.__annotations__)
        if value is not None or none_has_meaning:
            wire[_camel_case(key)] = _value_to_wire(key, value, field, shape)
    return wire


def _value_to_wire(key: str, value: object, field: str, shape: type) -> Any:
    if value is None:
        return None
    if key == "input":
        return pack(value, field, is_compared=shape is SubmitRequest)
    # A filter names a group by its key alone.
    if key in _NESTED and shape is not TaskFilter:
        return to_wire(value, _NESTED[key], field)
    if key in _DURATIONS:
        return milliseconds(value, field)
    if key in ("run_at", "since", "until") and isinstance(value, datetime):
        if value.utcoffset() is None:
            raise invalid(field, f"must have a time zone; got {value!r}")
        return value.astimezone(timezone.utc).isoformat(timespec="milliseconds")
    return snapshot(value, field)


def _camel_case(name: str) -> str:
    return re.sub("_(.)", lambda letter: letter[1].upper(), name)
