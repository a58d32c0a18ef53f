import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from .._connection import random_id
from .._durations import backoff, backoff_after
from .._errors import TaskberthError
from .._payloads import without_none
from .._records import HealthProblem
from .host import Host, Setup
from .leftovers import Leftovers
from .logs import log
from .outcomes import Wire
from .registration import Registration
from .signal import abort
from .standby import Standby
from .threads import Tasks

# The seconds for which an id is offered: no longer than the quickest expiry, which is two of the shortest lease.
_ID_LIFE = 4.0
# The seconds that stopping waits for any one answer from the control plane.
_PARTING_CALL = 5.0
# The seconds that an aborted handler has to clean up, before the process may end under it.
_CLEAN_UP = 1.0


class Lifecycle:
    """Keeps a worker registered from its start to its stop. Only `problems` may be called from another thread."""

    def __init__(self, setup: Setup, grace: float, idle_limit: float | None, on_ready: Callable[[], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.registration: Registration | None = None
        self._host = Host(setup, Standby(setup.connection, self._standby_answered), self._give_up)
        self._grace = grace
        self._idle_limit = idle_limit
        self._on_ready = on_ready
        self._tasks = Tasks()
        self._leftovers = Leftovers()
        self._grace_over: asyncio.Future[None] = self.loop.create_future()
        self._registering: asyncio.Task[Registration] | None = None
        self._failure: Exception | None = None

    async def run(self) -> None:
        """Returns once the worker has stopped. If it is cancelled, the worker stops with no grace."""
        self._tasks.start(self._stay_registered())
        self._tasks.start(self._host.protection.keep())
        try:
            await self._host.stopping
        except asyncio.CancelledError:
            self.stop(0)
            raise
        finally:
            await self._leave()
        if self._failure:
            raise self._failure

    def stop(self, grace: float | None = None) -> None:
        """A second call can shorten the grace."""
        self._tasks.start(self._end_grace_after(self._grace if grace is None else grace))
        if not self._host.stopping.aborted:
            log.info("The worker is stopping.")
            abort(self._host.stopping, TaskberthError("WORKER_STOPPING", "The worker is stopping."))

    def signalled(self) -> None:
        self.stop(0 if self._host.stopping.aborted else None)

    def problems(self) -> list[HealthProblem] | None:
        """What keeps tasks from the worker, or None where it is not registered."""
        registration = self.registration
        if self._host.stopping.aborted:
            message = str(self._failure or "The worker is stopping, or has stopped.")
            return [HealthProblem(code="WORKER_STOPPING", message=message)]
        return registration.problems() if registration and not registration.closed.is_set() else None

    def _give_up(self, error: Exception) -> None:
        if self._host.stopping.aborted:
            log.warning("%s", error)
            return
        log.error("The worker cannot go on. %s", error)
        self._failure = error
        self.stop()

    def _standby_answered(self, worker: str, answer: Wire) -> None:
        if self.registration and self.registration.id == worker:
            self.registration.obey(answer)

    async def _stay_registered(self) -> None:
        try:
            await self._host.standby.start()
            registration = await self._join()
            self._on_ready()
            if self._idle_limit is not None:
                self._tasks.start(self._stop_when_idle(self._idle_limit))
            while True:
                await registration.closed.wait()
                if self._host.stopping.aborted:
                    return
                log.error("WORKER_LOST: The worker was expired, and its tasks went to others. It registers afresh.")
                registration = await self._join()
        except Exception as error:
            if error is not self._failure and not self._host.stopping.aborted:
                self._give_up(error)

    async def _join(self) -> Registration:
        previous = self.registration
        worker, made_at = random_id(), time.monotonic()
        failures = 0
        while True:
            self._host.stopping.raise_if_aborted()
            try:
                registering = self._registering = self._tasks.start(self._register(worker))
                registration = await registering
            except TaskberthError as error:
                is_spent = error.code == "INVALID_STATE"
                if not (previous or error.retryable or is_spent):
                    raise
                # An unanswered registration may have been made and expired, and its id cannot be used again.
                if is_spent or time.monotonic() - made_at > _ID_LIFE:
                    worker, made_at = random_id(), time.monotonic()
                failures += 1
                await asyncio.sleep(backoff_after(error, failures, 5))
            else:
                self._host.stopping.raise_if_aborted()
                registration.open()
                log.info("The worker is registered as %s.", worker)
                return registration

    async def _register(self, worker: str) -> Registration:
        is_cordoned = self.registration and self.registration.is_cordoned
        fleet = self._host.protection.fleet
        args = without_none(worker=worker, cordoned=is_cordoned or None, fleet=fleet, **self._host.setup.profile)
        args["payloads"] = "packed"
        sent_at = time.monotonic()
        self.registration = Registration(self._host, worker, await self._host.call("register", args), sent_at)
        return self.registration

    async def _stop_when_idle(self, limit: float) -> None:
        self._host.last_busy_at = time.monotonic()
        while (left := self._host.last_busy_at + limit - time.monotonic()) > 0 or self.is_busy():
            await asyncio.sleep(left if left > 0 else limit)
        log.info("The worker has had no task for %gs.", limit)
        self.stop()

    def is_busy(self) -> bool:
        return self._host.capacity.slots_in_use > 0 or bool(self.registration and self.registration.held)

    async def _end_grace_after(self, grace: float) -> None:
        await asyncio.sleep(grace)
        if not self._grace_over.done():
            self._grace_over.set_result(None)

    async def _leave(self) -> None:
        host = self._host
        try:
            if self._registering:
                await asyncio.wait([self._registering], timeout=_PARTING_CALL)
            if registration := self.registration:
                await registration.leave(self._grace_over)
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._deregister(registration.id), _PARTING_CALL)
                if handlers := [run.handling for run in registration.held.values()]:
                    await asyncio.wait(handlers, timeout=_CLEAN_UP)
            await host.protection.leave()
        finally:
            if self.registration:
                self.registration.close("WORKER_STOPPING")
            if host.has_handed_back_work or host.capacity.slots_in_use > 0:
                self._leftovers.abandon_at_exit()
            self._tasks.cancel()
            host.standby.close()
            host.handler_threads.close()
            host.batch_threads.close()
            host.request_threads.close()
            host.setup.connection.close()

    async def _deregister(self, worker: str) -> None:
        for failures in (1, 2, 3):
            with suppress(TaskberthError):
                await self._host.call("deregister", {"worker": worker})
                return
            await asyncio.sleep(backoff(failures, 1))
