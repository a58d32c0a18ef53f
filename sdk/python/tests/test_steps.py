"""`ctx.step` and cleanup. The conformance suite has the rules that every worker keeps."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from itertools import chain, count, repeat

import pytest
from gateway import THROTTLED
from support import ONCE, PATIENCE, WAIT, error_of, until, until_state

from taskberth import AsyncClient, Outcome
from taskberth._worker import steps as rules
from taskberth.testing import run_activity


def review(input, ctx):
    draft = ctx.step("draft", lambda: ctx.run)
    with suppress(BaseException):
        ctx.step.sleep("nap", "1ms")
    answer = ctx.step.wait_for("editor", timeout="7d")
    return [draft, answer.timed_out, answer.value, ctx.step.wait_for("legal", timeout="1ms").timed_out, ctx.attempt]


async def review_async(input, ctx):
    draft = await ctx.step("draft", lambda: asyncio.sleep(0, ctx.run))
    with suppress(BaseException):
        await ctx.step.sleep("nap", "1ms")
    answer = await ctx.step.wait_for("editor", timeout="7d")
    late = await ctx.step.wait_for("legal", timeout="1ms")
    return [draft, answer.timed_out, answer.value, late.timed_out, ctx.attempt]


@pytest.mark.parametrize("handler", [review, review_async])
def test_waits_cannot_be_swallowed_and_are_outcomes_to_middleware(serve, client, queue, handler):
    seen = []

    async def watch(input, ctx, next):
        seen.append(await next(input))
        return seen[-1]

    serve(handler, middleware=[watch])
    task = client.submit(queue, handler.__name__, retry=ONCE)
    until_state(task, "suspended")
    waiting = task.describe()
    task.resume({"isOk": True}, key="editor")

    assert task.result(WAIT) == [1, False, {"isOk": True}, True, 1]
    assert waiting.waits_in_step == "editor"
    assert {step.name for step in waiting.steps} == {"draft", "nap (deadline)", "nap", "editor (deadline)"}
    assert [type(each) for each in seen] == [Outcome, Outcome, Outcome, list]


def test_the_first_run_is_given_what_later_ones_are(serve, client, queue):
    seen = []

    def price(input, ctx):
        seen.append(repr(ctx.step("price", lambda: {"b": (2.0, 2.5), "10": Decimal("1.10"), "9": None})))
        ctx.step.sleep("nap", 0)

    serve(price)
    client.submit(queue, "price").result(WAIT)

    assert seen == ["{'b': [2.0, 2.5], '10': '1.10', '9': None}"] * 2


def test_a_step_on_another_thread_finishes_before_a_wait(serve, gateway, client, queue):
    began = threading.Event()

    def slow(ctx):
        began.set()
        until(lambda: gateway.sent("step"))
        return ctx.run

    def both(input, ctx):
        pool = ThreadPoolExecutor()
        beside = pool.submit(ctx.step, "slow", lambda: slow(ctx))
        pool.shutdown(wait=False)
        began.wait(PATIENCE)
        ctx.step.sleep("nap", "1ms")
        return [beside.result(), ctx.run]

    serve(both, endpoint=gateway.endpoint)

    assert client.submit(queue, "both").result(WAIT) == [1, 2]


def test_a_step_beside_a_failure_is_stored_even_if_its_await_is_cancelled(serve, client, queue):
    async def both(input, ctx):
        began, failed = asyncio.Event(), asyncio.Event()

        async def slow():
            began.set()
            await failed.wait()
            return ctx.attempt

        beside = asyncio.create_task(ctx.step("slow", slow))
        if ctx.attempt == 2:
            return await beside
        await began.wait()
        beside.cancel()
        asyncio.get_running_loop().call_soon(failed.set)
        raise OSError

    serve(both)

    assert client.submit(queue, "both", retry={"initial_delay": 0}).result(WAIT) == 1


def test_a_cancel_reaches_the_work_of_an_async_step(serve, client, queue):
    began, ended = threading.Event(), threading.Event()

    async def endless():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async def stuck(input, ctx):
        return input or await ctx.step("endless", endless)

    serve(stuck, concurrency=1)
    task = client.submit(queue, "stuck")
    assert began.wait(PATIENCE)
    task.cancel()

    assert ended.wait(PATIENCE)
    assert client.submit(queue, "stuck", "free").result(WAIT) == "free"


@pytest.mark.parametrize("later_keys", [repeat("editor"), map(str, count())])
def test_a_loop_that_catches_everything_does_not_hold_its_wait_up(serve, client, queue, later_keys):
    released = threading.Event()
    keys = chain(["editor"], later_keys)

    async def stubborn(input, ctx):
        while not released.is_set():
            with suppress(BaseException):
                await ctx.step.wait_for(next(keys))

    serve(stubborn)
    task = client.submit(queue, "stubborn")
    until_state(task, "suspended")
    released.set()

    assert task.describe().waits_in_step == "editor"


def test_an_outage_while_a_step_is_stored_is_not_silence(serve, gateway, client, queue):
    gateway.fault = lambda request: THROTTLED if request.op == "step" and len(gateway.sent("step")) < 7 else None
    serve(activities={"one": lambda input, ctx: ctx.step("one", lambda: ctx.run)}, endpoint=gateway.endpoint)

    assert client.submit(queue, "one", progress_timeout="1s", retry=ONCE).result(WAIT) == 1


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda step: [step("a", int), step("a", int)], "'a' is used twice"),
        (lambda step: step("a", lambda: step.sleep("nap", "1h")), "'nap' is inside a step"),
        (lambda step: step("a", set), "result of step 'a' is an instance of set"),
        (lambda step: step("a", lambda: bytes(100 * 2**20 + 1)), "the limit is 104857600"),
        (lambda step: step("a ", int), "The name of a step must be text"),
        (lambda step: step("a", 7), "must be a function"),
        (lambda step: step.sleep("nap", 5), "must be a duration"),
        (lambda step: step.wait_for("key", timeout=0), "at least 1ms"),
        (lambda step: [step(str(n), int) for n in range(rules.MOST_STEPS + 1)], "'10000' would take the task past"),
        (lambda step: [step(str(n), lambda: "x" * 250_000) for n in range(200)], "'134' would take the task past"),
    ],
)
def test_a_mistake_cannot_be_swallowed(mistake, words):
    def careless(input, ctx):
        with suppress(BaseException):
            mistake(ctx.step)

    assert words in error_of(run_activity, careless).message


def test_two_waits_at_once_fail_the_task_once(serve, client, queue):
    async def both(input, ctx):
        await asyncio.gather(ctx.step.wait_for("a"), ctx.step.sleep("b", "1h"), return_exceptions=True)

    serve(both)
    task = client.submit(queue, "both")

    assert "The waits 'a' and 'b' are at once" in error_of(task.result, WAIT).message
    assert task.describe().run == 1


@pytest.mark.parametrize("handler", [review, review_async])
def test_run_activity_carries_steps_from_run_to_run(handler):
    def run(number):
        given = run_activity(handler, steps=steps, run=number)
        return asyncio.run(given) if handler is review_async else given

    steps = {}
    assert run(1) == {"type": "slept", "step": "nap", "duration": 1}
    steps["nap"] = {}
    assert run(2) == {"type": "suspended", "step": "editor", "timeout": 7 * 86_400_000}
    steps |= {"editor": {"timed_out": False, "value": "yes"}, "legal": {"timed_out": True}}
    assert run(3) == [1, False, "yes", True, 1]


def test_a_step_that_raised_may_be_tried_again():
    def patient(input, ctx):
        with suppress(ZeroDivisionError):
            ctx.step("divide", lambda: 1 / 0)
        return ctx.step("divide", lambda: 1 / 2)

    assert run_activity(patient) == 0.5


def release(input, ctx):
    return [input, ctx.ended.id, ctx.ended.state, ctx.ended.error.code]


def test_a_cleanup_is_told_how_its_job_ended(serve, endpoint, client, queue):
    job = {"queue": queue, "activity": "unserved", "cleanup": {"activity": "release", "input": {"seat_id": 7}}}

    async def submit():
        async with AsyncClient(endpoint=endpoint) as other:
            return [await other.submit(**job), *await other.submit_many([job])]

    serve(release)
    for id in [task.id for task in [client.submit(**job), *client.submit_many([job]), *asyncio.run(submit())]]:
        task = client.task(id)
        assert task.describe().cleanup.id is None
        task.cancel()
        cleanup = client.task(task.describe().cleanup.id)

        assert cleanup.result(WAIT) == [{"seat_id": 7}, id, "cancelled", "CANCELLED"]
        assert cleanup.describe().ended.state == "cancelled"


def test_only_a_submit_takes_a_cleanup(client, queue):
    cleanup = {"activity": "release"}
    continuing = error_of(run_activity, lambda input, ctx: ctx.continue_with("next", cleanup=cleanup))

    assert "cleanup is not a known key" in continuing.message
    assert "cleanup is not a known key" in error_of(client.call, queue, "next", cleanup=cleanup).message


def test_run_activity_runs_a_cleanup():
    ended = {"id": "job", "state": "failed", "error": {"code": "REJECTED"}}

    assert run_activity(release, 7, ended=ended) == [7, "job", "failed", "REJECTED"]


def test_a_repeat_of_a_used_key_says_how_to_answer(serve, client, queue, caplog):
    serve(activities={"rounds": lambda input, ctx: ctx.resume_value if ctx.run == 3 else ctx.suspend(key="editor")})
    task = client.submit(queue, "rounds")
    task.resume("again", key="editor")
    suspension = until(lambda: (now := task.describe()).run == 2 and now.suspension)

    assert task.resume("yes", key="editor") == "repeated"
    assert f"suspension={suspension!r}" in caplog.text
    assert task.resume("yes", key="editor", suspension=suspension) == "woken"
    assert task.result(WAIT) == "yes"
