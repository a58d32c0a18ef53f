"""The requests that a handler makes through its context, from the event loop or from any thread."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from .._durations import backoff_after
from .._errors import TaskberthError
from .._packing.pack import pack, uploads_in
from .._packing.unpack import is_elsewhere, unpack
from .emitter import Emitter, too_late
from .host import Host
from .run_payloads import RunPayloads
from .signal import Signal
from .threads import Answer, Tasks

# The seconds to wait for the abort that says why a token is stale.
_EXPLANATION = 1.0
# These take about a minute. After that the task is handed back, since another worker may be able to reach S3.
_DOWNLOAD_TRIES = 20
# After a download of more than so many seconds, the control plane is told to count the attempt's time afresh.
_SLOW_DOWNLOAD = 1.0
# The answer to a wait adds this to its resume value, which may be of the greatest size already.
_ANSWER_BYTES = len('{"timedOut":false,"value":}')

T = TypeVar("T")


class Requester(Protocol):
    """The run that the requests are about."""

    token: str
    task_id: str
    is_call: bool
    signal: Signal
    assignment: Mapping[str, Any]
    payloads: RunPayloads

    def now(self) -> float: ...
    def heard_from(self, moment: float, extend_to: float | None) -> None: ...
    def restart_progress_limit(self, moment: float) -> None: ...
    def abort(self, code: str) -> None: ...


class RunRequests:
    """Stores one run's progress, chunks and steps, and reads its children. Each waits out an outage until it ends."""

    def __init__(self, host: Host, run: Requester, worker: str) -> None:
        self.holding_up = 0
        """How many requests the handler may be waiting for. It is not silent while there is one."""
        self.emitter = Emitter(self._store_chunks)
        self._host = host
        self._run = run
        self._worker = worker
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._tasks = Tasks()
        self._turn = asyncio.Lock()
        self._unsent: dict[str, Any] | None = None
        self._extended_to: float | None = None
        self._is_finished = False
        self._resume_value: object = None

    def is_on_loop(self) -> bool:
        return threading.get_ident() == self._loop_thread

    async def open_assignment(self) -> tuple[Any, Any]:
        """The values of the input and the resume value. Fetching them takes none of the attempt's time."""
        sent = self._run.assignment
        wires = [sent.get("input"), sent.get("resumeValue")]
        input, resume_value = await self._download(wires) if any(map(is_elsewhere, wires)) else map(unpack, wires)
        if "waited" in sent:
            self._resume_value = resume_value
        return input, resume_value

    def progress(self, checkpoint: Mapping[str, Any], extend_to: float | None = None) -> Awaitable[None]:
        answer = self._start(partial(self._store, checkpoint, time.monotonic(), extend_to))
        if not self.is_on_loop():
            answer.result()
        return answer

    def extend(self, duration: float) -> Awaitable[None]:
        if self._run.is_call:
            message = "A call or a query cannot be extended, since its caller has set its deadline."
            raise TaskberthError("INVALID_STATE", message, details={"task_id": self._run.task_id})
        return self.progress({}, time.monotonic() + duration)

    def emit(self, value: object) -> Awaitable[None]:
        self.raise_if_over()
        self.emitter.take(value)
        # The handler goes on at once, and may keep the loop from running a task before a limit's timer.
        self._on_loop(partial(self._run.heard_from, time.monotonic(), None))
        answer = self._start(self._make_room)
        if self.emitter.is_full and not self.is_on_loop():
            answer.result()
        return answer

    def restart_point(self) -> Callable[[], None]:
        return self.emitter.restart_point()

    def children(self, start: int) -> Answer[Any]:
        return self._start(partial(self._read_children, start))

    def fetch(self, wire: object) -> Answer[Any]:
        return self._start(partial(self._fetch, wire, time.monotonic()))

    def now(self) -> float:
        return self._run.now()

    def load_steps(self) -> Answer[dict[str, Any]]:
        return self._start(self._load_steps)

    def save_step(self, name: str, result: object) -> Answer[Any]:
        return self._start(partial(self._save_step, name, result, time.monotonic()))

    async def finish(self) -> None:
        """Chunks, and a checkpoint that was not awaited, must land before the outcome makes the token stale."""
        self._is_finished = True
        await self.emitter.finish()
        if self._tasks.running:
            await asyncio.wait(self._tasks.running)
        self._resume_value = None

    def abandon(self) -> None:
        self.emitter.abandon()
        self._tasks.cancel()

    def _start(self, request: Callable[[], Coroutine[Any, Any, T]]) -> Answer[T]:
        self.raise_if_over()
        answer: Answer[T] = Answer()
        # A handler that stops awaiting the answer does not cancel the request.
        answer.set_running_or_notify_cancel()

        def settle(task: asyncio.Task[T]) -> None:
            try:
                answer.set_result(task.result())
            except asyncio.CancelledError:
                answer.set_exception(self._run.signal.reason or too_late())
            except Exception as error:
                answer.set_exception(error)

        def start() -> None:
            task = self._tasks.start(request())
            task.add_done_callback(settle)
            if self._run.signal.aborted:
                task.cancel()

        self._on_loop(start)
        return answer

    def _on_loop(self, action: Callable[[], None]) -> None:
        if self.is_on_loop():
            action()
        else:
            self._loop.call_soon_threadsafe(action)

    def raise_if_over(self) -> None:
        self._run.signal.raise_if_aborted()
        if self._is_finished:
            raise too_late()

    async def _store(self, checkpoint: Mapping[str, Any], made_at: float, extend_to: float | None) -> None:
        """A report that waits for its turn is merged with the others that wait, and the newest details stand."""
        self._run.heard_from(made_at, extend_to)
        self._unsent = {**(self._unsent or {}), **checkpoint}
        if extend_to is not None:
            self._extended_to = max(extend_to, self._extended_to or extend_to)
        async with self._turn:
            if self._unsent is None:
                return
            sending, extended_to = self._unsent, self._extended_to
            self._unsent = self._extended_to = None

            def args() -> dict[str, Any]:
                if extended_to is None:
                    return {"worker": self._worker, **sending}
                left_ms = max(1, math.ceil((extended_to - time.monotonic()) * 1000))
                return {"worker": self._worker, **sending, "extendBy": left_ms}

            with self.holding():
                answer = await self._persist("progress", args)
            if not answer["stored"]:
                await self._end_stale_run()

    async def _download(self, wires: list[Any]) -> list[Any]:
        began = time.monotonic()
        with self.holding():
            values = [await self._run.payloads.open(wire, _DOWNLOAD_TRIES) for wire in wires]
            if time.monotonic() - began > _SLOW_DOWNLOAD and not self._run.is_call:
                extension = {"worker": self._worker, "extendBy": self._run.assignment["timeoutMs"]}
                answer = await self._persist("progress", extension.copy)
                if not answer["stored"]:
                    await self._end_stale_run()
        return values

    async def _fetch(self, wire: object, made_at: float) -> Any:
        self._run.heard_from(made_at, None)
        with self.holding():
            return await self._run.payloads.open(wire)

    async def _make_room(self) -> None:
        with self.holding():
            await self.emitter.make_room()

    async def _store_chunks(self, fields: dict[str, Any]) -> bool:
        answer = await self._persist("emit", lambda: {"worker": self._worker, **fields})
        if not answer["stored"]:
            await self._end_stale_run()
        return bool(answer["stored"])

    async def _load_steps(self) -> dict[str, Any]:
        sent = self._run.assignment
        stored = await self._read_steps() if sent.get("hasSteps") else {}
        waited = sent.get("waited")
        # The answer is stored whichever step comes first, since the next wait would replace it.
        if waited and waited["step"] not in stored:
            answer = {"timedOut": waited.get("timedOut", False)}
            if not answer["timedOut"] and "resumeValue" in sent:
                answer["value"] = self._resume_value
            with self.holding():
                wire = await self._host.packing(answer, partial(pack, answer, "value", slack=_ANSWER_BYTES))
            stored[waited["step"]] = await self._save_step(waited["step"], wire, time.monotonic())
        return stored

    async def _read_steps(self) -> dict[str, Any]:
        self._run.heard_from(time.monotonic(), None)
        stored: dict[str, Any] = {}
        args = {"worker": self._worker}
        with self.holding():
            while True:
                page = await self._persist("steps", args.copy)
                stored |= {step["name"]: step.get("result") for step in page["steps"]}
                if "next" not in page:
                    return stored
                args["after"] = page["next"]

    async def _save_step(self, name: str, result: object, made_at: float) -> Any:
        self._run.heard_from(made_at, None)
        args = {"worker": self._worker, "name": name, "result": result}
        uploads = uploads_in(args)
        is_taken = False
        with self.holding():
            try:
                await self._run.payloads.upload(uploads)
                answer = await self._persist("step", args.copy)
                is_taken = answer["stored"] and "earlier" not in answer
            finally:
                if not is_taken:
                    await self._run.payloads.release(uploads)
        if not answer["stored"]:
            await self._end_stale_run()
        self._run.signal.raise_if_aborted()
        return answer["earlier"].get("result") if "earlier" in answer else result

    @contextmanager
    def holding(self) -> Iterator[None]:
        """A handler that waits for one request cannot make another, so its silence counts afresh from the end."""
        self.holding_up += 1
        try:
            yield
        finally:
            self.holding_up -= 1
            self._run.restart_progress_limit(time.monotonic())

    async def _end_stale_run(self) -> None:
        await asyncio.sleep(_EXPLANATION)
        self._run.abort("WORKER_LOST")

    async def _read_children(self, start: int) -> Any:
        return await self._persist("children", lambda: {"worker": self._worker, "from": start})

    async def _persist(self, op: str, args: Callable[[], Mapping[str, Any]]) -> Any:
        """An outage is no fault of the handler's, and must not cost it an attempt."""
        failures = 0
        while True:
            try:
                return await self._host.call(op, {"token": self._run.token, "taskId": self._run.task_id, **args()})
            except TaskberthError as error:
                if error.code in ("INVALID_REQUEST", "INVALID_STATE", "PAYLOAD_TOO_LARGE", "NOT_FOUND"):
                    raise
                failures += 1
                await asyncio.sleep(backoff_after(error, failures, 5))
