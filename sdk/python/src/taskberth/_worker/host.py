import contextvars
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from .._connection import REQUEST_TIMEOUT, Connection
from .._errors import SETUP_FAULTS, TaskberthError
from .._packing.bulk import is_bulky
from .capacity import Capacity
from .gatherer import Gatherer
from .layers import Layer
from .logs import log
from .protection import ScaleInProtection
from .signal import Signal
from .standby import Standby
from .threads import Threads

# The seconds that stand in for the lease until the first registration has told it.
_LEASE_AT_FIRST = 10.0

T = TypeVar("T")


@dataclass(frozen=True)
class Setup:
    """A worker as its program has described it."""

    connection: Connection
    profile: Mapping[str, Any]
    """The arguments of `register`, less the worker's id."""
    handlers: Mapping[str, Layer]
    middleware: Sequence[Layer]
    new_variables: Callable[[], contextvars.Context]
    """Makes the context variables that one run starts with."""


class Host:
    """What a worker lends to its registrations and runs, and keeps from one registration to the next."""

    def __init__(self, setup: Setup, standby: Standby, give_up: Callable[[TaskberthError], None]) -> None:
        self.setup = setup
        self.standby = standby
        self.capacity = Capacity(setup.profile["concurrency"])
        self.handler_threads = Threads("taskberth-handler")
        self.batch_threads = Threads("taskberth-batch")
        self.request_threads = Threads("taskberth-request")
        self.protection = ScaleInProtection(self.request_threads)
        self.stopping = Signal()
        self.handlers = {name: self._gathered(handler) for name, handler in setup.handlers.items()}
        self.lease = _LEASE_AT_FIRST
        self.last_busy_at = time.monotonic()
        self.has_handed_back_work = False
        """Whether a handler was cut short by the stop, so that what it started may still be going on."""
        self._give_up = give_up
        # For each permission that has worked: since when it has been refused, or None while it works.
        self._refused_since: dict[str, float | None] = {}

    @property
    def timeout(self) -> float:
        """For any request, so that none outlasts a lease."""
        return min(REQUEST_TIMEOUT, self.lease)

    async def call(self, op: str, args: Mapping[str, Any]) -> Any:
        invoke = partial(self.setup.connection.invoke, "census", op, args, self.timeout)
        return await self.attempt("lambda:InvokeFunction", invoke)

    async def attempt(self, permission: str, request: Callable[[], T]) -> T:
        """Makes one request, and logs its failure. A failure that is permanent also stops the worker."""
        try:
            answer = await self.request_threads.run(request)
        except TaskberthError as error:
            if self._is_permanent(permission, error):
                self._give_up(error)
            else:
                log.warning("%s", error)
            raise
        except RuntimeError as cause:
            # Handlers may have used up the threads that the process is allowed.
            log.warning("A request could not be made: %s", cause)
            raise TaskberthError("UNAVAILABLE", f"A request could not be made: {cause}", retryable=True) from cause
        self._refused_since[permission] = None
        return answer

    async def packing(self, value: object, work: Callable[[], T]) -> T:
        """Does the work of packing a value: on a thread if it is bulky, so that the event loop goes on meanwhile."""
        return await self.request_threads.run(work) if is_bulky(value) else work()

    def _gathered(self, handler: Layer) -> Layer:
        if handler.batch is None:
            return handler
        gatherer = Gatherer(handler.batch, self.batch_threads, self.stopping, self.setup.new_variables)
        return replace(handler, function=gatherer.join, is_async=True)

    def _is_permanent(self, permission: str, error: TaskberthError) -> bool:
        """A permission that has worked is given a lease to come back, since policies take a moment to change."""
        if error.code not in SETUP_FAULTS:
            return False
        if permission not in self._refused_since:
            return True
        since = self._refused_since[permission] = self._refused_since[permission] or time.monotonic()
        return time.monotonic() - since >= self.lease
