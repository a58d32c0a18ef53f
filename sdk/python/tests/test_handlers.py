"""Handlers, their context and their outcomes."""

import asyncio
import functools
import gc
import logging
import math
import sys
import threading
import weakref
from datetime import timedelta

import pytest
from support import ONCE, PATIENCE, WAIT, error_of, until, until_state

from taskberth import Context, TaskberthError, Worker


def test_def_and_async_def_handlers_run_under_their_names(endpoint, client, queue):
    worker = Worker(queues=[queue, f"{queue}-2"], concurrency=4, endpoint=endpoint)

    @worker.activity
    def resize(input, ctx: Context):
        ctx.progress({"done": 1})
        return {"width": input["width"]}

    @worker.activity(name="shout")
    async def upper(text):
        await asyncio.sleep(0)
        return text.upper()

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args)

        return wrapper

    @worker.activity
    @logged
    async def decorated(input, ctx):
        await ctx.progress("half")
        return ctx.activity

    with worker:
        resized = client.submit(queue=queue, activity="resize", input={"width": 640})
        assert resized.result(timeout=WAIT) == {"width": 640}
        assert client.submit(f"{queue}-2", "shout", "tête 🎬").result(WAIT) == "TÊTE 🎬"
        assert client.submit(queue, "decorated").result(WAIT) == "decorated"


def test_the_context_describes_the_task(serve, client, queue):
    def tell(input, ctx):
        names = ["task_id", "namespace", "queue", "activity", "attempt", "run", "headers", "tags", "labels"]
        return {name: getattr(ctx, name) for name in [*names, "resources", "last_progress", "resume_value"]}

    serve(tell, labels={"gpu": "a10g", "vramGb": 24}, resources={"gpu": 2}, node="box")
    placement = {"requires": {"gpu": ["a10g", "l4"], "vramGb": {"min": 24}}, "needs": {"gpu": 2}, "node": "box"}
    task = client.submit(queue, "tell", headers={"trace_id": "7"}, tags={"orderId": "A-17"}, **placement)

    assert task.result(WAIT) == {
        "task_id": task.id,
        "namespace": "default",
        "queue": queue,
        "activity": "tell",
        "attempt": 1,
        "run": 1,
        "headers": {"trace_id": "7"},
        "tags": {"orderId": "A-17"},
        "labels": {"gpu": "a10g", "vramGb": 24},
        "resources": {"gpu": [0, 1]},
        "last_progress": None,
        "resume_value": None,
    }


def test_a_continuation_knows_its_job_and_its_last_attempt(serve, client, queue):
    def first(input, ctx):
        return ctx.continue_with("second", [ctx.root, ctx.max_attempts], retry={"for": "1h"})

    def second(told, ctx):
        return [*told, ctx.root, ctx.log.extra["root"], ctx.max_attempts == math.inf]

    serve(first, second)
    task = client.submit(queue, "first")

    assert task.result(WAIT) == [task.id, 3, task.id, task.id, True]


def test_a_description_has_each_run_with_its_whole_error(serve, client, queue):
    message = "Wordy. " * 40 + "No stamp."

    def send(input, ctx):
        if ctx.attempt == 1:
            raise LookupError(message)

    serve(send, node="box")
    task = client.submit(queue, "send", retry={"initial_delay": "10ms"})
    task.result(WAIT)

    description = task.describe()
    failed, completed = description.runs
    assert (failed.outcome, failed.node, failed.error.message) == ("failed", "box", message)
    assert (completed.outcome, completed.error, description.runs_dropped) == ("completed", None, 0)
    assert failed.ended_at <= completed.ready_at <= completed.started_at <= completed.ended_at


def test_handlers_run_at_once_up_to_the_concurrency(serve, client, queue):
    together = threading.Barrier(3)

    def meet(input):
        together.wait(PATIENCE)
        return threading.get_ident()

    serve(meet, concurrency=3)
    tasks = client.submit_many({"queue": queue, "activity": "meet"} for _ in range(9))

    assert len({task.result(WAIT) for task in tasks}) == 3


def test_a_failure_keeps_its_traceback_and_is_logged(serve, client, queue, caplog):
    def parse(text):
        return int(text)

    def broken(input, ctx):
        ctx.log.warning("About to parse.", extra={"size": 3})
        try:
            parse("one")
        except ValueError as error:
            raise LookupError("x" * 10_000) from error

    serve(broken)
    task = client.submit(queue, "broken", retry=ONCE)
    error = error_of(task.result, WAIT)

    assert (error.code, error.details["name"]) == ("ACTIVITY_FAILED", "LookupError")
    for part in ["in parse", "ValueError: invalid literal", "direct cause", "raise LookupError", "LookupError: xxx"]:
        assert part in error.details["stack"]
    assert "execution.py" not in error.details["stack"]
    own, failure = [record for record in caplog.records if record.name == "taskberth.activity"]
    assert (own.task_id, own.size) == (task.id, 3)
    assert (failure.levelno, failure.task_id, failure.exc_info[0]) == (logging.WARNING, task.id, LookupError)


def test_exceptions_that_asyncio_treats_specially_fail_only_their_task(serve, client, queue):
    def exits(input):
        sys.exit(3)

    async def exits_async(input):
        sys.exit(3)

    async def exits_in_a_task(input):
        await asyncio.gather(exits_async(input))

    def runs_dry(input):
        next(iter([]))

    async def is_cancelled_within(input):
        raise asyncio.CancelledError

    expected = {exits: "SystemExit", exits_async: "SystemExit", runs_dry: "RuntimeError"}
    expected[is_cancelled_within] = "CancelledError"
    expected[exits_in_a_task] = "SystemExit"
    worker = serve(*expected)

    for handler, name in expected.items():
        assert error_of(client.submit(queue, handler.__name__, retry=ONCE).result, WAIT).details["name"] == name
    assert worker.health().ok


def test_an_error_in_a_generator_of_children_is_retried(serve, client, queue):
    def children(attempt):
        if attempt == 1:
            raise TaskberthError("UNAVAILABLE", "Not now.")
        yield {"activity": "echo", "input": attempt}

    def split(input, ctx):
        return ctx.fork(children(ctx.attempt))

    def echo(input):
        return input

    serve(split, echo)

    assert client.submit(queue, "split", retry={"initial_delay": 0}).result(WAIT) == [2]


def test_a_retry_goes_on_from_the_last_progress(serve, client, queue):
    async def count(input, ctx):
        if ctx.attempt == 2:
            return ctx.last_progress
        for done in range(50):
            ctx.progress(done)
        return ctx.retry(after=timedelta(milliseconds=1), error=OSError("The disk is full."))

    serve(count)
    task = client.submit(queue, "count", retry={"initial_delay": "1h", "max_delay": "1h"})

    assert task.result(WAIT) == 49
    assert "The disk is full." in task.describe().attempts[0]["error"]["message"]


def test_sleep_suspend_and_continue_use_no_attempt(serve, client, queue):
    def stages(input, ctx):
        if input == "new":
            return ctx.sleep(0, None)
        if input is None:
            return ctx.suspend(key="editor", input="asked", timeout="1h")
        return ctx.continue_with("finish", [input, ctx.resume_value, ctx.attempt], priority=None, fairness_key="b")

    def finish(input):
        return input

    serve(stages, finish)
    task = client.submit(queue, "stages", "new", priority=1, max_worker_losses=4)
    until_state(task, "suspended")

    assert task.resume({"isOk": True}, key="editor") == "woken"
    assert task.result(WAIT) == ["asked", {"isOk": True}, 1]
    options = task.describe(follow=True).options
    assert (options.get("priority", 3), options["fairness_key"], options["max_worker_losses"]) == (3, "b", 4)


def test_reject_fails_the_task_for_good(serve, client, queue):
    serve(activities={"refuse": lambda input, ctx: ctx.reject("No such customer.")})
    error = error_of(client.submit(queue, "refuse").result, WAIT)

    assert (error.code, error.message) == ("REJECTED", "No such customer.")


def test_a_join_reads_its_children_with_for_or_async_for(serve, client, queue):
    def split(join, ctx):
        children = ({"activity": "invert", "input": number, "retry": ONCE} for number in [1, 0, 4])
        return ctx.fork(children, join={"activity": join}, concurrency=2, on_failure="continue")

    def invert(number):
        return 1 / number

    def summarise(child):
        return [child.index, child.state, child.error.code if child.error else child.result]

    def gather(input, ctx):
        return [summarise(child) for child in ctx.children()]

    async def gather_async(input, ctx):
        return [summarise(child) async for child in ctx.children()]

    serve(split, invert, gather, gather_async)

    for task in [client.submit(queue, "split", join) for join in ["gather", "gather_async"]]:
        assert task.result(WAIT) == [[0, "completed", 1], [1, "failed", "ACTIVITY_FAILED"], [2, "completed", 0.25]]
        assert task.describe().children.failed == 1


def test_a_join_reads_children_that_take_several_pages(serve, client, queue, gateway):
    def split(input, ctx):
        return ctx.fork([{"activity": "pad", "input": index} for index in range(24)], join={"activity": "gather"})

    def pad(index):
        return [index, "x" * 250_000]

    def gather(input, ctx):
        return [child.result[0] for child in ctx.children()]

    serve(split, pad, gather, endpoint=gateway.endpoint)

    assert client.submit(queue, "split").result(WAIT) == list(range(24))
    assert len(gateway.sent("children")) > 1


def test_mistakes_that_a_retry_would_repeat_fail_the_task_at_once(serve, client, queue):
    child = {"activity": "a"}
    mistakes = [
        (lambda _, ctx: {"loss": [float("nan")]}, "INVALID_REQUEST", "result.loss[0] is NaN"),
        (lambda _, ctx: bytes(100 * 2**20 + 1), "PAYLOAD_TOO_LARGE", "result is 104857601 bytes"),
        (lambda _, ctx: ctx.sleep("1s") and None, "ACTIVITY_FAILED", 'Write "return ctx.sleep(...)"'),
        (lambda _, ctx: ctx.sleep(30), "INVALID_REQUEST", "duration must be a duration"),
        (lambda _, ctx: ctx.fork([child, child | {"input": {1}}]), "INVALID_REQUEST", "children[1].input is an"),
        (lambda _, ctx: ctx.fork([child | {"input": "x" * 250_000}] * 20), "PAYLOAD_TOO_LARGE", "fork is"),
        (lambda _, ctx: ctx.continue_with("a", priority=9), "INVALID_REQUEST", "priority must be"),
    ]
    serve(activities={str(index): handler for index, (handler, _, _) in enumerate(mistakes)})

    for index, (_, code, words) in enumerate(mistakes):
        task = client.submit(queue, str(index))
        error = error_of(task.result, WAIT)
        assert (error.code, task.describe().run) == (code, 1)
        assert words in error.message


@pytest.mark.parametrize("limit", ["timeout", "progress_timeout"])
def test_a_limit_sets_the_signal(serve, client, queue, limit):
    reasons = []

    def stuck(input, ctx):
        ctx.signal.wait()
        reasons.append(error_of(ctx.progress).code)
        return "ignored"

    serve(stuck)

    assert error_of(client.submit(queue, "stuck", retry=ONCE, **{limit: "1s"}).result, WAIT).code == "TIMED_OUT"
    assert until(lambda: reasons) == ["TIMED_OUT"]


def test_extend_moves_the_timeout(serve, client, queue):
    async def slow(input, ctx):
        await ctx.extend("1h")
        await asyncio.sleep(1.2)
        return "done"

    serve(slow)

    assert client.submit(queue, "slow", timeout="1s", retry=ONCE).result(WAIT) == "done"
    assert error_of(client.call, queue, "slow", timeout=WAIT).details["name"] == "TaskberthError"


def test_a_cancel_cancels_an_async_handler(serve, client, queue):
    events = []

    async def forever(input, ctx):
        try:
            events.append("started")
            await asyncio.Event().wait()
        finally:
            events.append(ctx.signal.reason.code)

    serve(forever, middleware=[lambda input, ctx, next: next(input)])
    task = client.submit(queue, "forever")
    until(lambda: events)

    assert task.cancel() == "cancelled"
    until(lambda: events == ["started", "CANCELLED"])


def test_a_handler_that_ignores_its_signal_keeps_its_slot(serve, client, queue, gateway):
    started, may_end = threading.Event(), threading.Event()

    def stubborn(input):
        started.set()
        may_end.wait(PATIENCE)

    serve(stubborn, concurrency=1, endpoint=gateway.endpoint)
    first = client.submit(queue, "stubborn")
    started.wait(PATIENCE)
    first.cancel()
    [reported] = until(lambda: [outcome for report in gateway.sent("report") for outcome in report["outcomes"]])
    second = client.submit(queue, "stubborn")

    assert reported["stillRunning"]
    assert second.describe().state == "parked"
    may_end.set()
    assert second.result(WAIT) is None


def test_middleware_of_either_kind_wraps_handlers_of_either_kind(serve, client, queue):
    local = threading.local()

    async def outer(input, ctx, next):
        return f"outer({await next(input + 'o')})"

    def inner(input, ctx, next):
        local.transaction = "open"
        try:
            return f"inner({next(input + 'i')})"
        except KeyError:
            return "caught"

    def plain(input):
        return f"{input} {local.transaction}"

    async def coroutine(input):
        return input

    async def failing(input):
        raise KeyError

    serve(plain, coroutine, failing, middleware=[outer, inner])

    assert client.submit(queue, "plain", "").result(WAIT) == "outer(inner(oi open))"
    assert client.submit(queue, "coroutine", "").result(WAIT) == "outer(inner(oi))"
    assert client.submit(queue, "failing", "").result(WAIT) == "outer(caught)"


@pytest.mark.parametrize("ending", ["raises", "raises from another", "is cancelled"])
def test_a_failed_handler_lets_go_of_its_memory_without_a_garbage_collection(serve, client, queue, caplog, ending):
    tensors = []

    def allocate(ctx):
        tensor = threading.Event()
        tensors.append(weakref.ref(tensor))
        if ending == "is cancelled":
            ctx.signal.wait()
        raise MemoryError

    def infer(input, ctx):
        try:
            allocate(ctx)
        except MemoryError as error:
            if ending == "raises from another":
                raise RuntimeError("The model does not fit.") from error
            raise

    # pytest keeps each log record, and with it the traceback.
    caplog.set_level(logging.CRITICAL, "taskberth.activity")
    serve(infer)
    gc.disable()
    try:
        task = client.submit(queue, "infer", retry=ONCE)
        [tensor] = until(lambda: tensors)
        if ending == "is cancelled":
            task.cancel()
        until(lambda: tensor() is None)
    finally:
        gc.enable()
