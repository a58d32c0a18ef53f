"""Middleware that traces submits and runs by OpenTelemetry's messaging conventions. It needs `opentelemetry-api`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, overload

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider

from ._async_middleware import AsyncNext
from ._async_task import AsyncTask
from ._callables import is_async
from ._client_middleware import About, Next
from ._errors import TaskberthError
from ._task import Task
from ._worker.context import Context
from ._worker.outcomes import Outcome
from ._worker.raised import describe_error

__all__ = ["tracing"]

# This header marks a task that was submitted for later, whose run does not belong in the trace of its submit.
_DELAYED = "taskberth-delayed"


def tracing(*, tracer_provider: TracerProvider | None = None) -> "Tracing":
    """Gives `.client` and `.worker`, each for its `middleware`. They use the global propagator, as Node's do."""
    return Tracing(trace.get_tracer("taskberth", tracer_provider=tracer_provider))


class Tracing:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    @overload
    def client(self, request: dict[str, Any], next: Next, about: About) -> Task: ...
    @overload
    def client(self, request: dict[str, Any], next: AsyncNext, about: About) -> Awaitable[AsyncTask]: ...
    def client(self, request: dict[str, Any], next: Callable[[Any], Any], about: About) -> Task | Awaitable[AsyncTask]:
        """It suits a `Client` and an `AsyncClient` alike."""
        if is_async(next):
            return self._async_client(request, next, about)
        with self._submitting(request, about) as (span, traced):
            task: Task = next(traced)
            span.set_attribute("messaging.message.id", task.id)
            return task

    async def worker(self, input: Any, ctx: Context, next: Callable[[Any], Awaitable[Any]]) -> Any:
        submitted = _context_in(ctx.headers)
        attributes: dict[str, Any] = _messaging("process", "process", ctx.queue, ctx.activity) | {
            "messaging.message.id": ctx.task_id,
            "taskberth.namespace": ctx.namespace,
            "taskberth.attempt": ctx.attempt,
            "taskberth.run": ctx.run,
        }
        parent = submitted if _follows_its_submit(ctx) else context.Context()
        links = _links_to(trace.get_current_span(submitted))
        span = self._tracer.start_span(f"process {ctx.queue}", parent, SpanKind.CONSUMER, attributes, links)
        watching = asyncio.create_task(_end_when_aborted(span, ctx))
        with _within(span, submitted):
            try:
                returned = await next(input)
            finally:
                watching.cancel()
                _end_if_aborted(span, ctx)
            _record_returned(span, returned)
            return returned

    async def _async_client(self, request: dict[str, Any], next: AsyncNext, about: About) -> AsyncTask:
        with self._submitting(request, about) as (span, traced):
            task = await next(traced)
            span.set_attribute("messaging.message.id", task.id)
            return task

    @contextmanager
    def _submitting(self, request: dict[str, Any], about: About) -> Iterator[tuple[Span, dict[str, Any]]]:
        """Gives the span of a submit, and the request with the headers that carry its trace."""
        if not isinstance(request.get("headers") or {}, Mapping):
            # The control plane refuses these by name.
            yield trace.INVALID_SPAN, request
            return
        # A handler may pass its own headers on, and their mark is not about this task.
        own = {name: value for name, value in (request.get("headers") or {}).items() if name != _DELAYED}
        callers = trace.get_current_span(_context_in(own))
        attributes = _messaging("send", about.kind, request.get("queue"), request.get("activity"))
        name = f"{about.kind} {request.get('queue')}"
        span = self._tracer.start_span(name, kind=SpanKind.PRODUCER, links=_links_to(callers), attributes=attributes)
        with _within(span, context.get_current()):
            carried: dict[str, str] = {}
            if callers.get_span_context().is_valid:
                propagate.inject(carried, trace.set_span_in_context(callers))
                headers = carried | own
            else:
                propagate.inject(carried)
                headers = own | carried
            if carried and (request.get("delay") or request.get("run_at")):
                headers[_DELAYED] = "true"
            yield span, request | {"headers": headers}


def _messaging(operation_type: str, operation: str, queue: object, activity: object) -> dict[str, Any]:
    return {
        "messaging.system": "taskberth",
        "messaging.operation.type": operation_type,
        "messaging.operation.name": operation,
        "messaging.destination.name": str(queue),
        "taskberth.activity": str(activity),
    }


def _context_in(headers: Mapping[str, object]) -> context.Context:
    texts = {name: value for name, value in headers.items() if isinstance(value, str)}
    return propagate.extract(texts, context.Context())


def _links_to(span: Span) -> list[Link]:
    return [Link(span.get_span_context())] if span.get_span_context().is_valid else []


def _follows_its_submit(ctx: Context) -> bool:
    """Any other run begins a trace of its own, so that a job that goes on for days does not make one endless trace."""
    return ctx.run == 1 and not ctx.task_id.startswith("cont:") and _DELAYED not in ctx.headers


@contextmanager
def _within(span: Span, around: context.Context) -> Iterator[None]:
    """Makes the span the current one, and ends it with the block unless it has ended already."""
    outer = context.attach(trace.set_span_in_context(span, around))
    try:
        yield
    except BaseException as error:
        _record_raised(span, error)
        raise
    finally:
        context.detach(outer)
        if span.is_recording():
            span.end()


async def _end_when_aborted(span: Span, ctx: Context) -> None:
    """A handler that ignores its signal may never return, so the span ends when the run does."""
    await ctx.signal
    _end_if_aborted(span, ctx)


def _end_if_aborted(span: Span, ctx: Context) -> None:
    if ctx.signal.reason and span.is_recording():
        _record_raised(span, ctx.signal.reason)
        span.end()


def _record_returned(span: Span, returned: object) -> None:
    outcome = returned._wire if isinstance(returned, Outcome) else {"type": "completed"}
    if span.is_recording():
        span.set_attribute("taskberth.outcome", outcome["type"])
    if outcome["type"] == "retried":
        _record_failure(span, outcome)
    if outcome["type"] == "rejected":
        _record_failure(span, outcome | {"name": "REJECTED"})


def _record_raised(span: Span, error: BaseException) -> None:
    failure = describe_error(error)
    if isinstance(error, TaskberthError):
        failure |= {"name": error.code, "message": error.message}
    _record_failure(span, failure)


def _record_failure(span: Span, failure: Mapping[str, str]) -> None:
    if not span.is_recording():
        return
    # `_OTHER` is the conventions' word for an error that has no type.
    name = failure.get("name", "_OTHER")
    stack = {"exception.stacktrace": failure["stack"]} if "stack" in failure else {}
    span.add_event("exception", {"exception.type": name, "exception.message": failure["message"], **stack})
    span.set_attribute("error.type", name)
    span.set_status(StatusCode.ERROR, failure["message"])
