"""Runs a handler in a unit test, with no runtime."""

import copy
import dataclasses
import inspect
import time
from collections.abc import Awaitable, Callable, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

from ._errors import TaskberthError, invalid
from ._packing.pack import Upload, map_payloads, pack, pack_small
from ._packing.unpack import unpack
from ._payloads import decode, encode
from ._records import JobEnding, Record, read_record
from ._worker.context import Context, outcome_of
from ._worker.event_loop import is_loop_running
from ._worker.layers import handler_layer, typed
from ._worker.logs import task_log
from ._worker.signal import Signal
from ._worker.steps import Step, Steps
from ._worker.threads import Answer

__all__ = ["run_activity"]

_DEFAULT_MAX_ATTEMPTS = 3


def run_activity(
    handler: Callable[..., Any],
    input: Any = None,
    *,
    children: Sequence[Mapping[str, Any]] | None = None,
    steps: MutableMapping[str, Any] | None = None,
    progress: Callable[[Any], object] = lambda details: None,
    extend: Callable[[int], object] = lambda milliseconds: None,
    emit: Callable[[Any], object] = lambda value: None,
    **overrides: Any,
) -> Any:
    """Gives the handler's value, or its outcome as a dict, and raises what it raises. Await it for an `async def`.

    Payloads are packed and held to their limits, and a forgotten outcome is an error, as on a worker.
    `overrides` are any of the context's values. `children` makes the task a join, and `progress`, `extend` and
    `emit` are told what the handler reports. `steps` has stored results by name, and the handler's new ones are added
    to it. A wait gives its outcome, unless `steps` has its answer, such as `{"timed_out": True}`.
    A batch activity is given the input as a batch of one.
    """
    layer = typed(handler_layer(handler))
    values = _context_values(getattr(handler, "__name__", "test"), overrides)
    outcomes = [_child(values["task_id"], index, child) for index, child in enumerate(children or [])]
    requests = _StandIn(values["signal"], progress, extend, emit, outcomes, {} if steps is None else steps)
    run_steps = Steps(requests)
    ctx = Context(
        **values, step=Step(run_steps), _requests=requests, _child_count=None if children is None else len(outcomes)
    )
    returned = run_steps.around(
        partial(layer.function, *(layer.convert(_delivered(input, "input")), ctx)[: layer.arity])
    )
    if not inspect.iscoroutine(returned):
        return _answer(returned, ctx)

    async def finish() -> Any:
        requests.is_async = True
        return _answer(await returned, ctx)

    return finish()


@dataclasses.dataclass
class _StandIn:
    """Answers a context's requests at once."""

    signal: Signal
    on_progress: Callable[[Any], object]
    on_extend: Callable[[int], object]
    on_emit: Callable[[Any], object]
    child_outcomes: list[dict[str, Any]]
    steps: MutableMapping[str, Any]
    is_async: bool = False
    started_at: int = dataclasses.field(default_factory=lambda: round(time.time() * 1000))

    def is_on_loop(self) -> bool:
        return self.is_async and is_loop_running()

    def progress(self, checkpoint: Mapping[str, Any]) -> Awaitable[None]:
        self.signal.raise_if_aborted()
        self.on_progress(_received(checkpoint.get("details")))
        return _answered(None)

    def extend(self, duration: float) -> Awaitable[None]:
        self.signal.raise_if_aborted()
        self.on_extend(round(duration * 1000))
        return _answered(None)

    def emit(self, value: object) -> Awaitable[None]:
        self.signal.raise_if_aborted()
        self.on_emit(_received(pack_small(value, "chunk")))
        return _answered(None)

    def restart_point(self) -> Callable[[], None]:
        """A batch of one is never called again."""
        return lambda: None

    def raise_if_over(self) -> None:
        self.signal.raise_if_aborted()

    def now(self) -> float:
        return self.started_at

    def load_steps(self) -> Answer[dict[str, Any]]:
        return _answered({name: pack(result, "steps") for name, result in self.steps.items()})

    def save_step(self, name: str, result: object) -> Answer[Any]:
        # The handler may change the value that it is given.
        self.steps[name] = copy.deepcopy(_received(result))
        return _answered(result)

    def fetch(self, wire: object) -> Answer[Any]:
        return _answered(_received(wire))

    def children(self, start: int) -> Answer[Any]:
        return _answered({"children": self.child_outcomes[start:]})


def _context_values(activity: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {
        "task_id": "test",
        "root": overrides.get("task_id", "test"),
        "namespace": "default",
        "queue": "test",
        "activity": activity,
        "attempt": 1,
        "max_attempts": max(_DEFAULT_MAX_ATTEMPTS, overrides.get("attempt", 1)),
        "run": overrides.get("attempt", 1),
        **{name: {} for name in ("headers", "tags", "labels", "resources")},
        **dict.fromkeys(("last_progress", "resume_value", "sequence", "index", "scheduled_time", "ended", "log")),
        "affinity": None,
        "signal": Signal(),
        "stopping": Signal(),
    }
    for name, value in overrides.items():
        if name not in values:
            raise invalid(name, f"is not one of a context's values, which are {', '.join(values)}")
        values[name] = _delivered(value, name) if name in ("last_progress", "resume_value") else value
    if values["ended"] is not None:
        values["ended"] = read_record(JobEnding, values["ended"])
    logged = {name: values[name] for name in ("task_id", "root", "queue", "activity", "attempt")}
    values["log"] = values["log"] or task_log(**logged)
    return values


def _child(task_id: str, index: int, given: Mapping[str, Any]) -> dict[str, Any]:
    state = "failed" if given.get("error") else "completed"
    result = pack(given.get("result"), "result")
    return {"index": index, "id": f"{task_id}:{index}", "state": state, **given, "result": result}


def _delivered(value: object, field: str) -> Any:
    return _received(pack(value, field))


def _received(wire: object) -> Any:
    return unpack(wire if isinstance(wire, Upload) else decode(encode(wire)))


def _answered(value: Any) -> Answer[Any]:
    answer: Answer[Any] = Answer()
    answer.set_result(value)
    return answer


def _answer(returned: object, ctx: Context) -> Any:
    outcome = map_payloads(outcome_of(returned, ctx), _received)
    if outcome["type"] == "unusable":
        raise TaskberthError(outcome["code"], outcome["message"])
    return outcome["result"] if outcome["type"] == "completed" else read_record(Record, outcome)
