"""A handler's steps. The control plane stores named results, and a wait has two: its deadline and its answer.

The rules are written once, as coroutines. Off the event loop they block in place of suspending, as the client's do.
"""

import asyncio
import inspect
import math
import re
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timezone
from functools import partial
from typing import Any, NoReturn, Protocol

from .._blocking import complete
from .._durations import LONGEST_SECONDS, Duration, milliseconds
from .._errors import TaskberthError, invalid
from .._packing.bulk import is_bulky
from .._packing.pack import pack
from .._packing.unpack import is_elsewhere, unpack
from .._payloads import encode
from .._records import WaitAnswer, snake_case
from .._threads import Latch
from .emitter import too_late
from .outcomes import Outcome, Wire, unusable
from .threads import Answer, Tasks

MOST_STEPS = 10_000
MOST_BYTES = 32 * 1024 * 1024
_NAME_BYTES = 200
_UNFIT_FOR_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]|^[\s\ufeff]|[\s\ufeff]$")
# A step that directly follows another begins within so many seconds.
_TURN = 0.01

_working: ContextVar["Steps | None"] = ContextVar("taskberth_steps", default=None)
"""The steps of the run whose step's work is under way."""


class StepStore(Protocol):
    """Where a run's steps are kept. It takes and gives results packed."""

    def is_on_loop(self) -> bool: ...
    def raise_if_over(self) -> None: ...
    def now(self) -> float:
        """The control plane's time, in milliseconds."""

    def load_steps(self) -> Answer[dict[str, Any]]:
        """The results that earlier runs have stored, with the answer to a wait that has just ended."""

    def save_step(self, name: str, result: object) -> Answer[Any]:
        """Gives the result that stands, which may be an earlier run's."""

    def fetch(self, wire: object) -> Answer[Any]:
        """The value of a result that is kept elsewhere."""


class Unwinding(BaseException):
    """Leaves a handler whose steps have ended its run. Raise it on: catching it does not change how the run ends."""


class Step:
    """A `def` handler is blocked by each of these and given its value. An `async def` handler awaits them.

    Code outside a step, `finally` blocks and `emit` included, runs again after each wait and in each retry.
    """

    def __init__(self, steps: "Steps") -> None:
        self._steps = steps

    def __call__(self, name: str, work: Callable[[], Any]) -> Any:
        """Runs `work` and stores its result. Every later run is then given that result, and skips the work."""
        return self._steps.begin(name, partial(self._steps.work, name, work))

    def sleep(self, name: str, duration: Duration) -> Any:
        """Frees the slot for `duration`, and uses no attempt. The handler then runs again from its first line."""
        return self._steps.begin(name, partial(self._steps.sleep, name, duration))

    def wait_for(self, key: str, *, timeout: Duration | None = None) -> Any:
        """Frees the slot until `task.resume(value, key=key)` or the timeout. Its answer has `timed_out` and `value`."""
        return self._steps.begin(key, partial(self._steps.wait_for, key, timeout))


class Steps:
    """The steps of one run. Any thread may use them."""

    def __init__(self, store: StepStore, on_defiance: Callable[[Wire], None] = lambda ending: None) -> None:
        """`on_defiance` is told where a handler has caught its unwinding and gone round, which it might do for ever."""
        self.ending: Wire | None = None
        """How the run ends whatever its handler does: in a wait, or for a mistake that a retry would repeat."""
        self.tasks = Tasks()
        self._store = store
        self._on_defiance = on_defiance
        self._lock = threading.RLock()
        self._used: set[str] = set()
        self._running: set[Latch] = set()
        self._loading: Answer[dict[str, Any]] | None = None
        self._count = 0
        self._bytes = 0
        self._is_counted = False
        self._waits_for: str | None = None
        self._is_over = False

    def around(self, handler: Callable[[], Any]) -> Any:
        """Calls the handler and lets its steps finish. To middleware, a wait is then an outcome like any other."""
        self._is_over = False
        try:
            returned = handler()
        except BaseException:
            if not self._store.is_on_loop():
                complete(self._finish())
            if not self.ending:
                raise
            returned = None
        if inspect.iscoroutine(returned):
            return self._around_coroutine(returned)
        if not self._store.is_on_loop():
            complete(self._finish())
        return self._verdict(returned)

    async def _around_coroutine(self, handling: Awaitable[Any]) -> Any:
        try:
            returned = await handling
        except BaseException:
            await self._finish()
            if not self.ending:
                raise
            returned = None
        await self._finish()
        return self._verdict(returned)

    def _verdict(self, returned: object) -> object:
        if not self.ending:
            return returned
        if self.ending["type"] == "unusable":
            raise TaskberthError(self.ending["code"], self.ending["message"])
        return Outcome("step", self.ending)

    async def _finish(self) -> None:
        self._is_over = True
        if self.tasks.running:
            # One of them may be a step that has yet to have its first turn.
            await self._pause(Latch(), _TURN)
        await self._outwait_running()

    def begin(self, name: str, action: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        async def on_thread() -> Any:
            await self._take(name)
            return await action()

        async def on_loop() -> Any:
            await self._take(name)
            task = self.tasks.start(action())
            # A task group cancels its other members at a failure, and their steps must still be stored.
            return await asyncio.shield(task)

        return on_loop() if self._store.is_on_loop() else complete(on_thread())

    async def work(self, name: str, work: Callable[[], Any]) -> Any:
        if not callable(work):
            self._fail(invalid(f"The work of step {name!r}", f"must be a function, such as a lambda; got {work!r:.80}"))
        ended = Latch()
        self._running.add(ended)
        outer = _working.set(self)
        try:
            return await self._once(name, work)
        except BaseException:
            if not self.ending:
                # Nothing was stored, so the handler may try the step again.
                self._used.discard(name)
            raise
        finally:
            self._running.discard(ended)
            ended.set()
            _working.reset(outer)

    async def sleep(self, name: str, duration: Duration) -> None:
        with self._failing_once():
            span = milliseconds(duration, "duration")
        await self._wait(name, span, "slept", "duration")

    async def wait_for(self, key: str, timeout: Duration | None) -> WaitAnswer:
        with self._failing_once():
            span = None if timeout is None else milliseconds(timeout, "timeout")
        if span == 0:
            self._fail(invalid("timeout", "must be at least 1ms"))
        answer = await self._wait(key, span, "suspended", "timeout")
        if not isinstance(answer, dict):
            self._fail(invalid(f"The wait {key!r}", "has the name of a step that an earlier run stored. Rename it"))
        return WaitAnswer({snake_case(field): value for field, value in answer.items()})

    async def _wait(self, name: str, span: int | None, outcome_type: str, span_field: str) -> Any:
        """Gives the wait's answer if that is stored, and otherwise ends the run once no step is under way."""
        if _working.get() is self:
            self._fail(invalid(f"The wait {name!r}", "is inside a step. Put it between steps"))
        stored = await self._load()
        if name in stored:
            return await self._open(stored[name])
        with self._lock:
            if self._waits_for is not None:
                self._fail(invalid(f"The waits {self._waits_for!r} and {name!r}", "are at once. Make one at a time"))
            self._waits_for = name

        deadline = None if span is None else await self._deadline(f"{name} (deadline)", span)
        await self._pause(Latch(), _TURN)
        await self._outwait_running()
        if self._is_over and not self.ending:
            # A wait that the handler has left behind has no say in how the run ends.
            raise too_late()
        outcome: Wire = {"type": outcome_type, "step": name}
        if deadline is not None:
            left = math.ceil(deadline - self._store.now())
            outcome[span_field] = min(max(1, left), LONGEST_SECONDS * 1000)
        return self._end(outcome)

    async def _deadline(self, name: str, span: int) -> float:
        """The first run that reaches a wait fixes its end."""
        self._claim(name)
        end = datetime.fromtimestamp(math.ceil(self._store.now() + span) / 1000, timezone.utc)
        text = await self._once(name, lambda: end.isoformat(timespec="milliseconds").replace("+00:00", "Z"))
        return round(datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp() * 1000)

    async def _take(self, name: str) -> None:
        if not _is_name(name):
            rule = f"must be text of 1 to {_NAME_BYTES} bytes, with no control characters and no space at its ends"
            self._fail(invalid("The name of a step", f"{rule}; got {name!r:.80}"))
        if self.ending and (name in self._used or len(self._used) > MOST_STEPS):
            if _working.get() is not self:
                await self._outwait_running()
            self._on_defiance(self.ending)
            # Such a loop must not take the whole of the event loop, or of the GIL.
            await self._pause(Latch(), 10 * _TURN)
        if self.ending:
            self._used.add(name)
            self._end(self.ending)
        self._store.raise_if_over()
        if self._is_over and _working.get() is not self:
            raise too_late()
        self._claim(name)

    def _claim(self, name: str) -> None:
        with self._lock:
            if name in self._used:
                advice = "In a loop, put the index in it"
                self._fail(invalid(f"The step name {name!r}", f"is used twice in one run. {advice}"))
            self._used.add(name)

    async def _load(self) -> dict[str, Any]:
        with self._lock:
            loading = self._loading = self._loading or self._store.load_steps()
        stored: dict[str, Any] = await self._receive(loading)
        with self._lock:
            if not self._is_counted:
                self._is_counted = True
                self._count = len(stored)
                self._bytes = sum(len(encode(result)) for result in stored.values())
        return stored

    async def _once(self, name: str, work: Callable[[], Any]) -> Any:
        stored = await self._load()
        if name in stored:
            return await self._open(stored[name])
        self._check_room(name, self._count + 1)
        result = work()
        if self._store.is_on_loop() and inspect.isawaitable(result):
            result = await result
        with self._failing_once():
            wire = await self._pack(result, f"result of step {name!r}")
        with self._lock:
            self._count += 1
            self._bytes += len(encode(wire))
            self._check_room(name, self._count)
        with self._failing_once():
            standing = await self._receive(self._store.save_step(name, wire))
        return await self._open(standing)

    async def _pack(self, result: object, field: str) -> Any:
        if self._store.is_on_loop() and is_bulky(result):
            return await asyncio.to_thread(pack, result, field)
        return pack(result, field)

    async def _open(self, wire: object) -> Any:
        if not is_elsewhere(wire):
            return unpack(wire)
        with self._failing_once():
            return await self._receive(self._store.fetch(wire))

    def _check_room(self, name: str, count: int) -> None:
        if count > MOST_STEPS or self._bytes > MOST_BYTES:
            limit = f"{MOST_STEPS} steps" if count > MOST_STEPS else "32 MiB of results"
            message = f"The step {name!r} would take the task past its limit of {limit}. Go on with ctx.continue_with."
            self._fail(TaskberthError("PAYLOAD_TOO_LARGE", message))

    async def _outwait_running(self) -> None:
        while running := self._running.copy():
            for ended in running:
                await self._pause(ended, math.inf)
            await self._pause(Latch(), _TURN)

    async def _receive(self, answer: Answer[Any]) -> Any:
        return await answer if self._store.is_on_loop() else answer.result()

    async def _pause(self, until: Latch, seconds: float) -> None:
        if self._store.is_on_loop():
            await until.wait(seconds)
        else:
            until.block(seconds)

    @contextmanager
    def _failing_once(self) -> Iterator[None]:
        try:
            yield
        except TaskberthError as error:
            if error.code in ("INVALID_REQUEST", "PAYLOAD_TOO_LARGE", "PAYLOAD_LOST"):
                self._fail(error)
            raise

    def _fail(self, mistake: TaskberthError) -> NoReturn:
        self._end(unusable(mistake))

    def _end(self, ending: Wire) -> NoReturn:
        with self._lock:
            ending = self.ending = self.ending or ending
        raise Unwinding(ending.get("message", "The handler has reached a wait, and will run again after it."))


def _is_name(name: object) -> bool:
    return isinstance(name, str) and not _UNFIT_FOR_A_NAME.search(name) and 0 < len(name.encode()) <= _NAME_BYTES
