import asyncio
import math
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from .._errors import TaskberthError
from .._packing.unpack import unpack
from .._records import JobEnding, read_record
from .batch import BatchMistakeError
from .context import Context, outcome_of
from .control_time import ControlTime
from .execution import Execution, NotStartedError
from .host import Host
from .logs import task_log
from .outcomes import Wire, handed_back, unusable
from .raised import describe_error
from .run_payloads import RunPayloads
from .run_requests import RunRequests
from .signal import Signal, abort
from .steps import Step, Steps
from .typed_input import InputRefusedError

_ABORT_MESSAGES = {
    "CANCELLED": "The task was cancelled.",
    "TIMED_OUT": "The attempt timed out.",
    "WORKER_LOST": "The task is no longer this worker's.",
    "WORKER_STOPPING": "The worker is stopping, and has handed the task back.",
}
# A handler that heeds its signal within so many seconds costs no second report, to release its slot.
_PROMPT = 0.05
_HUNG_AFTER = 5.0


class Run:
    """One assignment, from its arrival until its handler has let go of its slot."""

    def __init__(self, host: Host, assignment: Mapping[str, Any], worker: str, control_time: ControlTime) -> None:
        self.token: str = assignment["token"]
        self.task_id: str = assignment["taskId"]
        self.is_call = "deadline" in assignment
        self.signal = Signal()
        self.is_reported = False
        self._host = host
        self.assignment = assignment
        self._time = control_time
        self._loop = asyncio.get_running_loop()
        self._name = f"The {assignment['activity']!r} handler of task {self.task_id!r}"
        self._root: str = assignment.get("root", self.task_id)
        self._log = task_log(
            self.task_id, self._root, assignment["queue"], assignment["activity"], assignment["attempt"]
        )
        self.payloads = RunPayloads(host)
        self._requests = RunRequests(host, self, worker)
        self._steps = Steps(self._requests, self._end_without_handler)
        self._execution: Execution | None = None
        self._is_cut_short = False
        self._limits: dict[str, tuple[float, asyncio.TimerHandle]] = {}
        self._outcome: asyncio.Future[Wire] = self._loop.create_future()
        if self.is_call:
            self._limit("deadline", time.monotonic() + control_time.seconds_until(assignment["deadline"]))
        self.handling = host.setup.new_variables().run(self._loop.create_task, self._handle())
        """Ends when the slot and the units are free."""

    @property
    def is_waiting(self) -> bool:
        return self._execution is None

    @property
    def has_unsent_news(self) -> bool:
        """Whether the run has ended or is waiting for AWS, unknown to the control plane."""
        is_storing = self._requests.holding_up > 0 or self._requests.emitter.is_sending
        return not self.is_reported and (self._outcome.done() or is_storing)

    async def outcome(self) -> Wire:
        """The outcome, once it may be reported. After an abort, `handling` can go on beyond it."""
        outcome = await asyncio.shield(self._outcome)
        if not self.handling.done():
            await asyncio.wait([self.handling], timeout=_PROMPT)
        await self._requests.finish()
        return await self.payloads.send(outcome if self._is_cut_short else self._after_chunks(outcome))

    async def vacated(self) -> None:
        await asyncio.wait([self.handling], timeout=_HUNG_AFTER)
        if not self.handling.done():
            self._log.error("HANDLER_HUNG: %s ignores its signal. It keeps its slot until it ends.", self._name)
            await asyncio.wait([self.handling])

    def abort(self, code: str, outcome: Wire | None = None) -> None:
        """Ends the run, and ignores whatever its handler does next. One that has finished keeps its outcome."""
        if not self.signal.aborted:
            message = _ABORT_MESSAGES.get(code, "The run is over.")
            abort(self.signal, TaskberthError(code, message, details={"task_id": self.task_id}))
        self._requests.abandon()
        self.payloads.abandon()
        self._steps.tasks.cancel()
        if not self._outcome.done():
            self._is_cut_short = True
            self._end(outcome or handed_back(started=not self.is_waiting))
            self.handling.cancel()

    def now(self) -> float:
        """The control plane's time, in milliseconds."""
        return max(self._time.earliest, float(self.assignment["readyAt"]))

    def heard_from(self, moment: float, extend_to: float | None) -> None:
        """Moves the limits for a progress report, at once, so that a slow request cannot use up the time left."""
        self._enforce_limits(moment)
        if self._outcome.done():
            return
        self.restart_progress_limit(moment)
        if extend_to is not None:
            self._limit("timeout", max(extend_to, self._limits["timeout"][0]))

    def restart_progress_limit(self, moment: float) -> None:
        if "progressTimeoutMs" in self.assignment and not self._outcome.done():
            self._limit("progressTimeout", moment + self.assignment["progressTimeoutMs"] / 1000)

    async def _handle(self) -> None:
        while (wait := self._time.seconds_until(self.assignment.get("notBefore", 0))) > 0:
            await asyncio.sleep(wait)
        async with (
            self._host.capacity.holding(self.assignment.get("resources", {})),
            self._host.protection.holding(self.assignment["timeoutMs"] / 1000),
        ):
            outcome = await self._execute()
            if not self._outcome.done():
                self._end(outcome)

    async def _execute(self) -> Wire:
        setup = self._host.setup
        try:
            input, resume_value = await self._requests.open_assignment()
        except TaskberthError as error:
            return self._not_opened(error)
        ctx = self._context(resume_value)
        self._limit("timeout", time.monotonic() + self.assignment["timeoutMs"] / 1000)
        self.restart_progress_limit(time.monotonic())
        try:
            layers = [*setup.middleware, self._host.handlers[ctx.activity]]
            self._execution = Execution(layers, ctx, self._steps, self._host.handler_threads, self._may_start)
            value = await self._execution.run(input)
            self._enforce_limits(self._execution.ended_at or time.monotonic())
            self._lift_limits()
            with self._requests.holding():
                return await self._host.packing(value, partial(self._returned, value, ctx))
        except NotStartedError:
            self._enforce_limits(time.monotonic())
            self._time_out("deadline")
            return self._outcome.result()
        except BaseException as error:
            # This takes in SystemExit, which in a handler fails the attempt and leaves the worker running.
            self._enforce_limits(time.monotonic())
            return self._outcome.result() if self._outcome.done() else self._raised(error)
        finally:
            if self._execution:
                self._execution.drop_tracebacks()

    def _not_opened(self, error: TaskberthError) -> Wire:
        self._log.warning("%s was not run. %s", self._name, error.message)
        return unusable(error) if error.code == "PAYLOAD_LOST" else handed_back(started=False)

    def _may_start(self) -> bool:
        """The handler's own thread asks, since native code may have held the GIL from the moment it was dispatched."""
        is_overdue = any(due_at < time.monotonic() for due_at, _ in self._limits.values())
        is_past_deadline = self._time.latest >= self.assignment.get("deadline", math.inf)
        return not (self.signal.aborted or is_overdue or is_past_deadline)

    def _returned(self, value: object, ctx: Context) -> Wire:
        return self._noted(self._steps.ending or outcome_of(value, ctx))

    def _noted(self, outcome: Wire) -> Wire:
        if outcome["type"] == "unusable":
            self._log.warning("%s gave an answer that cannot be used. %s", self._name, outcome["message"])
        return outcome

    def _after_chunks(self, outcome: Wire) -> Wire:
        """A handler's outcome stands only once all that it emitted has been stored."""
        emitter = self._requests.emitter
        if emitter.refusal:
            self._log.warning("%s emitted a chunk that was refused. %s", self._name, emitter.refusal.message)
            return unusable(emitter.refusal)
        return handed_back(started=True) if emitter.has_unstored else outcome

    def _raised(self, error: BaseException) -> Wire:
        """A shutdown kills child processes and closes connections, so an exception during one uses no attempt.

        A call is not run again, so its caller is given the error, unless that is the stop itself.
        """
        if self._steps.ending:
            return self._noted(self._steps.ending)
        if isinstance(error, TaskberthError) and error is self.payloads.loss:
            self._log.warning("%s cannot go on. %s", self._name, error.message)
            return unusable(error)
        if isinstance(error, InputRefusedError):
            self._log.warning("%s was not run. %s", self._name, error.message)
            return {"type": "unusable", "code": error.code, "message": error.message}
        if isinstance(error, BatchMistakeError):
            return self._noted({"type": "unusable", "code": error.code, "message": error.message})
        is_stopping = self._host.stopping.aborted
        if is_stopping and isinstance(error, TaskberthError) and error.code == "WORKER_STOPPING":
            return handed_back(started=True)
        if is_stopping and not self.is_call:
            self._log.warning("%s raised during the stop. Its task is handed back.", self._name, exc_info=error)
            return handed_back(started=True)
        self._log.warning("%s raised an exception.", self._name, exc_info=error)
        return {"type": "threw", **describe_error(error)}

    def _context(self, resume_value: object) -> Context:
        sent = self.assignment
        return Context(
            task_id=self.task_id,
            root=self._root,
            namespace=sent["namespace"],
            queue=sent["queue"],
            activity=sent["activity"],
            attempt=sent["attempt"],
            max_attempts=sent.get("maxAttempts", math.inf),
            run=sent["run"],
            headers=sent.get("headers", {}),
            tags=sent.get("tags", {}),
            affinity=sent.get("affinity"),
            labels=dict(self._host.setup.profile.get("labels", {})),
            resources=sent.get("resources", {}),
            last_progress=unpack(sent.get("lastProgress")),
            resume_value=resume_value,
            sequence=sent.get("sequence"),
            index=sent.get("index"),
            scheduled_time=sent.get("scheduledTime"),
            ended=read_record(JobEnding, sent["ended"]) if "ended" in sent else None,
            step=Step(self._steps),
            log=self._log,
            signal=self.signal,
            stopping=self._host.stopping,
            _requests=self._requests,
            _child_count=sent.get("children"),
        )

    def _limit(self, name: str, due_at: float) -> None:
        if name in self._limits:
            self._limits[name][1].cancel()
        self._limits[name] = due_at, self._loop.call_later(due_at - time.monotonic(), self._on_limit, name, due_at)

    def _on_limit(self, name: str, due_at: float) -> None:
        if name == "progressTimeout" and self._requests.holding_up > 0:
            return
        ended_at = self._execution.ended_at if self._execution else None
        if ended_at is None or ended_at > due_at:
            self._time_out(name)

    def _enforce_limits(self, moment: float) -> None:
        """A handler that held the GIL or the loop may have passed a limit whose timer has had no chance to fire."""
        for name, (due_at, _) in self._limits.items():
            if due_at < moment:
                self._time_out(name)

    def _time_out(self, limit: str) -> None:
        if not self._outcome.done():
            self._log.warning("%s timed out.", self._name)
            self.abort("TIMED_OUT", {"type": "timedOut", "clock": "timeout" if limit == "deadline" else limit})

    def _end_without_handler(self, ending: Wire) -> None:
        """Any thread may call this. The handler keeps its slot until it ends, as after a timeout."""

        def end() -> None:
            if not self._outcome.done():
                self._end(self._noted(ending))

        self._loop.call_soon_threadsafe(end)

    def _end(self, outcome: Wire) -> None:
        self._outcome.set_result(outcome)
        if self._host.stopping.aborted and outcome == handed_back(started=True):
            self._host.has_handed_back_work = True
        self._lift_limits()

    def _lift_limits(self) -> None:
        for _, timer in self._limits.values():
            timer.cancel()
