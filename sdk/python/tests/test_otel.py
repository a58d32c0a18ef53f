"""Tracing, with the real OpenTelemetry SDK."""

import asyncio
import json
import os
import threading

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from support import ONCE, PATIENCE, ROOT, WAIT, Program, error_of, until

from taskberth import AsyncClient, Client
from taskberth.otel import tracing


class Traced:
    """A traced client and worker, and the spans that they have ended."""

    def __init__(self, serve, endpoint):
        self._exporter = InMemorySpanExporter()
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = provider.get_tracer("test")
        middleware = tracing(tracer_provider=provider)
        self.client = Client(endpoint=endpoint, middleware=[middleware.client])
        self.async_client = AsyncClient(endpoint=endpoint, middleware=[middleware.client])
        self.serve = lambda *handlers: serve(*handlers, middleware=[middleware.worker])

    def spans(self, operation):
        return [span for span in self._exporter.get_finished_spans() if span.name.split()[0] == operation]


@pytest.fixture
def traced(serve, endpoint):
    return Traced(serve, endpoint)


def id_of(span):
    return span.context.span_id


def parent_of(span):
    return span.parent and span.parent.span_id


def links_of(span):
    return [link.context.span_id for link in span.links]


def echo(input):
    return input


def test_a_request_its_submit_the_first_run_and_the_handlers_work_make_one_trace(traced, queue):
    def work(input):
        traced.tracer.start_span("work").end()
        return baggage.get_baggage("tenant")

    traced.serve(work)
    outer = context.attach(baggage.set_baggage("tenant", "acme"))
    with traced.tracer.start_as_current_span("request"):
        task = traced.client.submit(queue, "work", headers={"own": "kept"})
    context.detach(outer)

    assert task.result(WAIT) == "acme"
    line = [span for name in ["request", "submit", "process", "work"] for span in traced.spans(name)]
    _, submit, run, _ = line
    assert list(map(parent_of, line[1:])) == list(map(id_of, line[:-1]))
    assert links_of(run) == [id_of(submit)]
    assert (submit.name, submit.kind, run.kind) == (f"submit {queue}", SpanKind.PRODUCER, SpanKind.CONSUMER)
    shared = {"messaging.system": "taskberth", "messaging.destination.name": queue, "messaging.message.id": task.id}
    assert dict(submit.attributes).items() >= (shared | {"messaging.operation.type": "send"}).items()
    assert dict(run.attributes).items() >= (shared | {"taskberth.outcome": "completed"}).items()
    assert set(task.describe().headers) == {"own", "traceparent", "baggage"}


def test_later_runs_have_traces_of_their_own_with_links_and_failures_are_marked(traced, queue):
    async def advance(input, ctx):
        if ctx.run == 1:
            raise TypeError
        if ctx.run == 2:
            return ctx.retry(error=OSError("asked"))
        return ctx.continue_with("refuse")

    def refuse(input, ctx):
        return ctx.reject("No.")

    traced.serve(advance, refuse)
    error_of(traced.client.submit(queue, "advance", retry={"initial_delay": 0}).result, WAIT)

    [submit], runs = map(id_of, traced.spans("submit")), traced.spans("process")
    assert list(map(parent_of, runs)) == [submit, None, None, None]
    assert list(map(links_of, runs)) == [[submit]] * 4
    assert [run.attributes.get("error.type") for run in runs] == ["TypeError", "OSError", None, "REJECTED"]
    assert (runs[1].status.status_code, runs[1].status.description) == (StatusCode.ERROR, "asked")


def test_each_of_many_tasks_has_its_own_submit_and_a_delayed_one_only_links_to_it(traced, queue):
    traced.serve(echo)
    with traced.tracer.start_as_current_span("request") as request:
        tasks = traced.client.submit_many({"queue": queue, "activity": "echo", "delay": each} for each in [0, "1ms"])
    for task in tasks:
        task.result(WAIT)

    def by_task(operation):
        spans = {span.attributes["messaging.message.id"]: span for span in traced.spans(operation)}
        return [spans[task.id] for task in tasks]

    submits, runs = by_task("submit"), by_task("process")
    assert list(map(parent_of, submits)) == [id_of(request)] * 2
    assert list(map(parent_of, runs)) == [id_of(submits[0]), None]
    assert list(map(links_of, runs)) == [[id_of(submit)] for submit in submits]


def test_async_submits_that_share_a_request_each_stay_in_their_callers_trace(traced, queue):
    async def handle():
        with traced.tracer.start_as_current_span("request") as request:
            task = await traced.async_client.submit(queue, "echo")
        await task.result(WAIT)
        return task.id, id_of(request)

    async def main():
        return dict(await asyncio.gather(handle(), handle()))

    traced.serve(echo)
    requests = asyncio.run(main())

    submits = {span.attributes["messaging.message.id"]: span for span in traced.spans("submit")}
    runs = {span.attributes["messaging.message.id"]: parent_of(span) for span in traced.spans("process")}
    assert {id: parent_of(submit) for id, submit in submits.items()} == requests
    assert {id: id_of(submit) for id, submit in submits.items()} == runs


def test_a_callers_own_traceparent_is_kept(traced, queue):
    headers = {"traceparent": f"00-{7:032x}-{9:016x}-01", "tracestate": "vendor=1"}
    traced.serve(echo)
    task = traced.client.submit(queue, "echo", headers=headers)
    task.result(WAIT)

    [submit], [run] = traced.spans("submit"), traced.spans("process")
    assert task.describe().headers == headers
    assert (run.context.trace_id, parent_of(run), links_of(run), links_of(submit)) == (7, 9, [9], [9])


def test_a_refused_submit_and_a_handler_that_ignores_its_signal_are_marked(traced, queue):
    may_end = threading.Event()

    def hang(input):
        may_end.wait(PATIENCE)

    traced.serve(hang)
    error_of(traced.client.submit, queue, "hang", priority=9)
    traced.client.submit(queue, "hang", timeout="1s", retry=ONCE)
    [run] = until(lambda: traced.spans("process"))
    may_end.set()

    assert traced.spans("submit")[0].attributes["error.type"] == "INVALID_REQUEST"
    assert run.attributes["error.type"] == "TIMED_OUT"


def test_one_trace_goes_from_python_through_node_and_back(traced, endpoint, queue):
    def work(input):
        return "done"

    traced.serve(work)
    peer = ["node", "--import", "tsx", ROOT / "test/python/traced-peer.ts", endpoint, f"{queue}-node", queue]
    node = Program(peer, os.environ, cwd=ROOT)
    try:
        assert traced.client.submit(f"{queue}-node", "relay").result(WAIT) == "done"
        until(lambda: len(node.said("spanId")) == 2)
    finally:
        node.close()

    [submit], [run] = traced.spans("submit"), traced.spans("process")
    nodes_call, nodes_run = map(json.loads, node.said("spanId"))
    assert nodes_run["links"] == [nodes_run["parent"]] == [f"{id_of(submit):016x}"]
    assert nodes_call["parent"] == nodes_run["spanId"]
    assert links_of(run) == [parent_of(run)] == [int(nodes_call["spanId"], 16)]
    assert run.context.trace_id == submit.context.trace_id
