from __future__ import annotations

import atexit
import contextvars
import decimal
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from .._connection import Connection
from .._durations import Duration, seconds
from .._errors import TaskberthError, invalid
from .._payloads import snapshot, without_none
from .._process import Process, check_main_guard
from .._records import Health, HealthProblem
from .._requests import Label
from .._target import resolve_target
from .batch import Batch
from .context import Context
from .event_loop import is_loop_running, run_on_new_loop
from .host import Setup
from .layers import Layer, handler_layer, middleware_layer, typed
from .leftovers import starting_daemons
from .lifecycle import Lifecycle
from .logs import log
from .stop_signals import on_stop_signal

if TYPE_CHECKING:
    import boto3
    from typing_extensions import Self

Handler = Callable[[Any, Context], Any] | Callable[[Any], Any]
Middleware = Callable[[Any, Context, Callable[[Any], Any]], Any]
H = TypeVar("H", bound=Handler)
Returned = TypeVar("Returned")

# The worker that the current code runs under, if it is a handler.
_serving: contextvars.ContextVar[Worker | None] = contextvars.ContextVar("taskberth_worker", default=None)


class Worker:
    """Runs the tasks of its `queues`, which are in priority order, up to `concurrency` at once.

    A `def` handler runs on a thread, and an `async def` one on the worker's event loop. The process is never forked.
    Each `middleware` takes `(input, ctx, next)`, and the first is the outermost. It connects as a `Client` does.
    It counts as warm for the last `warm_keys` affinity keys that it was given, which is one by default.
    """

    def __init__(
        self,
        queues: Sequence[str],
        *,
        concurrency: int = 10,
        activities: Mapping[str, Handler] | None = None,
        middleware: Sequence[Middleware] = (),
        node: str | None = None,
        labels: Mapping[str, Label] | None = None,
        resources: Mapping[str, int] | None = None,
        warm_keys: int | None = None,
        deployment: str | None = None,
        endpoint: str | None = None,
        namespace: str = "default",
        region: str | None = None,
        session: boto3.Session | None = None,
        proxy: str | None = None,
    ) -> None:
        self._connection = Connection(resolve_target(deployment, endpoint, namespace, region, proxy), session)
        offer = without_none(node=node, labels=labels, resources=resources, warmKeys=warm_keys)
        profile = without_none(queues=queues, concurrency=concurrency) | offer
        self._profile = {name: snapshot(value, name) for name, value in profile.items()}
        self._middleware = [middleware_layer(layer) for layer in middleware]
        self._handlers: dict[str, Layer] = {}
        self._lifecycle: Lifecycle | None = None
        self._process = Process()
        self._loop_thread: threading.Thread | None = None
        self._is_stopped = False
        self._ended = threading.Event()
        for name, handler in (activities or {}).items():
            self.activity(handler, name=name)

    @overload
    def activity(self, handler: H, /, *, name: str | None = None) -> H: ...
    @overload
    def activity(self, /, *, name: str | None = None) -> Callable[[H], H]: ...
    def activity(self, handler: H | None = None, /, *, name: str | None = None) -> H | Callable[[H], H]:
        """Offers a function of `(input, ctx)` or `(input)` as an activity, by its own name unless `name` is given."""

        def offer(handler: H) -> H:
            layer = handler_layer(handler)
            activity = name or getattr(handler, "__name__", None)
            if activity is None:
                raise invalid("name", f"must be given for {handler!r:.80}, which has none of its own")
            if activity in self._handlers:
                raise invalid("name", f"{activity!r} is taken by another activity of this worker")
            if self._lifecycle:
                raise TaskberthError("INVALID_STATE", f"The worker has started. Add the activity {activity!r} earlier.")
            if layer.batch:
                layer.batch.check_fits(activity, self._profile.get("concurrency"))
            self._handlers[activity] = layer
            return handler

        return offer if handler is None else offer(handler)

    def batch(
        self, *, size: int, wait: Duration = 0, name: str | None = None
    ) -> Callable[[Callable[[Any], Returned]], Batch[Returned]]:
        """Offers a function of `(items)`, which is given up to `size` tasks once the oldest has waited for `wait`.

        It returns one result for each `BatchItem`, in order: a value, an outcome of that item's context, or an
        exception, which fails that item's attempt.
        """
        return lambda function: self.activity(Batch(function, size, wait), name=name)

    @property
    def id(self) -> str | None:
        """The id that operators see. It is None before the worker has registered, and changes if it is expired."""
        registration = self._lifecycle.registration if self._lifecycle else None
        return registration.id if registration else None

    def health(self) -> Health:
        """Whether the worker can be given tasks, from what it last saw. It makes no request, and suits any thread."""
        self._check_process()
        problems = self._lifecycle.problems() if self._lifecycle else None
        if problems is None:
            problems = [HealthProblem(code="NOT_REGISTERED", message="The worker is not registered.")]
        return Health(ok=not problems, problems=problems)

    def run(self, *, grace: Duration = "25s", exit_when_idle: Duration | None = None) -> None:
        """Serves until SIGINT, SIGTERM, `stop` or `exit_when_idle` has stopped it. A second signal ends the grace.

        It waits out an outage, but raises where waiting would not help, as when a permission is missing.
        """
        if is_loop_running():
            message = 'run() would block the event loop that is running. Write "await worker.run_async()".'
            raise TaskberthError("INVALID_STATE", message)
        with starting_daemons():
            run_on_new_loop(self.run_async(grace=grace, exit_when_idle=exit_when_idle), self._is_busy)

    async def run_async(
        self, *, grace: Duration = "25s", exit_when_idle: Duration | None = None, handle_signals: bool = True
    ) -> None:
        """Like `run`, on your own event loop. Cancelling it stops the worker with no grace."""
        idle_limit = None if exit_when_idle is None else seconds(exit_when_idle, "exit_when_idle")
        if idle_limit is not None and idle_limit < 1:
            raise invalid("exit_when_idle", f"must be at least 1s; got {exit_when_idle!r}")
        if handle_signals and threading.current_thread() is not threading.main_thread():
            advice = "On another, use worker.start() or run_async(handle_signals=False), and call worker.stop()."
            log.warning("NO_SIGNALS: Only the main thread hears SIGTERM. %s", advice)
            handle_signals = False
        await self._serve(self._setup(), seconds(grace, "grace"), idle_limit, handle_signals, on_ready=lambda: None)

    def start(self, *, grace: Duration = "25s") -> None:
        """Serves on a background thread, and returns once the worker is registered. Call `stop` before exiting."""
        if is_loop_running() and any(layer.is_async for layer in self._handlers.values()):
            advice = "To share its connections with them, make a task of worker.run_async()."
            log.warning('SEPARATE_LOOP: start() does not run "async def" handlers on your event loop. %s', advice)
        ready: Future[None] = Future()
        setup = self._setup()
        serving = self._serve(setup, seconds(grace, "grace"), None, False, on_ready=lambda: ready.set_result(None))

        def serve() -> None:
            try:
                run_on_new_loop(serving, self._is_busy)
                raise TaskberthError("WORKER_STOPPING", "The worker was stopped before it had registered.")
            except Exception as error:
                # Once the caller has gone on, the log and `health` tell of a failure.
                if not ready.done():
                    ready.set_exception(error)
            finally:
                atexit.unregister(self._warn_of_exit)

        atexit.register(self._warn_of_exit)
        threading.Thread(target=serve, name="taskberth-worker", daemon=True).start()
        ready.result()

    def stop(self, *, grace: Duration | None = None) -> None:
        """Takes no new work, sets `ctx.stopping`, and gives handlers `grace` to finish before it hands them back.

        It returns once the worker has stopped, except in a handler or on the worker's loop, where it cannot wait.
        """
        allowed = None if grace is None else seconds(grace, "grace")
        self._check_process()
        self._is_stopped = True
        if self._lifecycle is None or self._ended.is_set():
            return
        # The loop is closed if the worker has stopped just now.
        with suppress(RuntimeError):
            self._lifecycle.loop.call_soon_threadsafe(self._lifecycle.stop, allowed)
        if _serving.get() is not self and threading.current_thread() is not self._loop_thread:
            self._ended.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _warn_of_exit(self) -> None:
        if self._process.is_current and not self._ended.is_set():
            advice = "Call worker.stop() first, or serve until SIGTERM with worker.run()."
            log.warning("NOT_STOPPED: The process is ending, since start() does not keep it alive. %s", advice)

    def _check_process(self) -> None:
        """A worker that has not started yet may be started in a forked child, and then belongs to that."""
        if self._lifecycle:
            self._process.check("A worker that has started")

    def _is_busy(self) -> bool:
        return self._lifecycle is not None and self._lifecycle.is_busy()

    def _setup(self) -> Setup:
        check_main_guard()
        if not self._handlers:
            raise invalid("activities", "must not be empty. Put @worker.activity on a function")
        profile = self._profile | {"activities": snapshot(list(self._handlers), "activities")}
        handlers = {name: typed(handler) for name, handler in self._handlers.items()}
        new_variables = partial(self._new_variables, decimal.getcontext().copy())
        return Setup(self._connection, profile, handlers, self._middleware, new_variables)

    def _new_variables(self, decimal_settings: decimal.Context) -> contextvars.Context:
        """A copy of the program's variables would share their values, and a task could change those for the others."""
        variables = contextvars.Context()
        variables.run(_serving.set, self)
        variables.run(decimal.setcontext, decimal_settings.copy())
        return variables

    async def _serve(
        self, setup: Setup, grace: float, idle_limit: float | None, handle_signals: bool, on_ready: Callable[[], None]
    ) -> None:
        if self._lifecycle or self._is_stopped:
            raise TaskberthError("INVALID_STATE", "This worker has already been started or stopped. Make a new one.")
        self._process = Process()
        self._loop_thread = threading.current_thread()
        lifecycle = self._lifecycle = Lifecycle(setup, grace, idle_limit, on_ready)
        if self._is_stopped:
            # Another thread called `stop` between the check above and now.
            lifecycle.stop()

        def signalled() -> None:
            lifecycle.loop.call_soon_threadsafe(lifecycle.signalled)

        try:
            with on_stop_signal(signalled) if handle_signals else nullcontext():
                await lifecycle.run()
        finally:
            self._ended.set()
