"""`ctx.emit` and `task.stream`. The conformance suite has the rules that every worker keeps."""

import asyncio
import threading
from decimal import Decimal

import pytest
from gateway import DENIED, LOSE_ANSWER, THROTTLED
from support import PATIENCE, WAIT, error_of, until

from taskberth import Client, TaskberthError

LARGE = "x" * 209_000


def read(task, **options):
    """A restarted chunk is shown in a list of its own, and an error as its code."""
    seen = []
    try:
        for chunk in task.stream(**{"timeout": WAIT, **options}):
            seen.append([chunk.value] if chunk.restarted else chunk.value)
    except TaskberthError as error:
        seen.append(error.code)
    return seen


def count(input, ctx):
    for number in range(input):
        ctx.emit(number)


async def count_async(input, ctx):
    for number in range(input):
        await ctx.emit(number)


async def count_unawaited(input, ctx):
    count(input, ctx)


@pytest.mark.parametrize("handler", [count, count_async, count_unawaited])
def test_chunks_come_in_order_from_shared_requests(serve, gateway, client, queue, handler):
    serve(handler, endpoint=gateway.endpoint)
    task = client.submit(queue, handler.__name__, 1200)

    assert read(task) == list(range(1200))
    assert len(gateway.sent("emit")) < 120


def test_a_reader_goes_on_from_a_cursor_through_lost_answers_and_without_sqs(serve, gateway, client, queue):
    def talk(input, ctx):
        count(3, ctx)
        return ctx.suspend() if ctx.run == 1 else None

    def fault(request):
        return len(gateway.sent("stream")) % 2 and LOSE_ANSWER if request.op == "stream" else DENIED

    serve(talk)
    task = client.submit(queue, "talk")
    gateway.fault = fault
    reader = Client(endpoint=gateway.endpoint).task(task.id)
    chunks = reader.stream(timeout=WAIT)
    first = next(chunks)
    task.resume()

    assert [chunk.value for chunk in chunks] == [1, 2, 0, 1, 2]
    assert read(reader, after=first.cursor) == [1, 2, 0, 1, 2]
    assert read(task, after="next") == ["INVALID_REQUEST"]


def test_a_chunk_is_its_natural_json_as_it_was_when_it_was_emitted(serve, client, queue):
    def talk(input, ctx):
        changing = {"camelCase": Decimal("1.50")}
        for value in [None, "", changing, *[[1e20] * 1000] * 60]:
            ctx.emit(value)
        changing.clear()

    serve(talk)

    assert read(client.submit(queue, "talk")) == [None, "", {"camelCase": "1.50"}, *[[1e20] * 1000] * 60]


def test_a_restart_is_marked_and_neither_a_failure_nor_a_timeout_looks_like_the_end(serve, client, queue):
    def talk(input, ctx):
        ctx.emit(ctx.run)
        if ctx.run == 1:
            raise OSError
        return ctx.reject("No.")

    serve(talk)

    assert read(client.submit(queue, "talk", retry={"initial_delay": 0})) == [1, [2], "REJECTED"]
    assert read(client.submit(queue, "unserved"), timeout="100ms") == ["WAIT_TIMEOUT"]
    assert read(client.task("nobody")) == ["NOT_FOUND"]


def test_a_stream_outlasts_the_event_loop_in_which_it_was_begun(serve, client, queue):
    async def begin():
        return next(chunks).value

    serve(count)
    chunks = client.submit(queue, "count", 3).stream(timeout=WAIT)

    assert [asyncio.run(begin()), *(chunk.value for chunk in chunks)] == [0, 1, 2]


def test_a_refused_chunk_fails_its_task_once_even_if_the_handler_goes_on(serve, client, queue):
    codes = []

    def talk(input, ctx):
        ctx.emit(1)
        codes.extend(error_of(ctx.emit, value).code for value in [{1}, 3])

    serve(talk)
    task = client.submit(queue, "talk")

    assert read(task) == [1, "INVALID_REQUEST"]
    assert codes == ["INVALID_REQUEST"] * 2
    assert "chunk is an instance of set" in error_of(task.result).message


@pytest.mark.short_lease
def test_emit_waits_only_for_a_full_buffer_and_is_not_silent_then(serve, gateway, client, queue):
    emitted = []

    async def talk(input, ctx):
        for number in range(7):
            await ctx.emit(LARGE)
            emitted.append(number)

    def times_unsent():
        return [beat["asOf"] for beat in gateway.heartbeats() if "unsent" in beat]

    gateway.fault = lambda request: request.op == "emit" and THROTTLED
    serve(talk, endpoint=gateway.endpoint)
    task = client.submit(queue, "talk", progress_timeout="2s")
    until(lambda: times_unsent() and times_unsent()[-1] > times_unsent()[0] + 2000)
    assert len(emitted) == 5
    gateway.fault = lambda request: None

    assert read(task) == [LARGE] * 7


def test_a_cancel_frees_a_handler_that_waits_for_room_and_a_late_emit_is_refused(serve, gateway, client, queue):
    contexts, emitted, ended = [], [], threading.Event()

    def flood(input, ctx):
        try:
            while True:
                emitted.append(ctx.emit(LARGE))
        finally:
            ended.set()

    gateway.fault = lambda request: request.op == "emit" and THROTTLED
    serve(flood, activities={"keep": lambda input, ctx: contexts.append(ctx)}, endpoint=gateway.endpoint)
    task = client.submit(queue, "flood")
    until(lambda: len(emitted) >= 5 and len(gateway.sent("emit")) > 1)
    task.cancel()
    client.submit(queue, "keep").result(WAIT)

    assert (ended.wait(PATIENCE), len(emitted)) == (True, 5)
    assert error_of(contexts[0].emit, 1).code == "INVALID_STATE"
