import asyncio
import contextvars
import functools
import pickle
import threading

import pytest
from gateway import HANG, THROTTLED
from support import ONCE, WAIT, client_threads, until

from taskberth import AsyncClient, AsyncTask, Client, Task, TaskberthError


def on_a_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


async def error_of(work):
    with pytest.raises(TaskberthError) as caught:
        await work
    return caught.value


def submitted(gateway):
    return [[task.get("input") for task in request["tasks"]] for request in gateway.sent("submit")]


@pytest.mark.parametrize(("blocking", "awaited"), [(Client, AsyncClient), (Task, AsyncTask)])
def test_it_has_every_method_of_the_client_that_blocks(blocking, awaited):
    def public(kind):
        return [name for name in dir(kind) if not name.startswith("_")]

    assert public(awaited) == public(blocking)


@on_a_loop
async def test_it_takes_a_task_through_its_life(serve, endpoint, queue):
    def work(input, ctx):
        ctx.emit(input)
        return ctx.resume_value / input if ctx.resume_value else ctx.suspend()

    serve(work, activities={"echo": lambda input: input})
    async with AsyncClient(endpoint=endpoint) as client:
        task = await client.submit(queue, "work", 0, delay="1h", retry=ONCE)
        assert (await task.describe()).state == "delayed"
        assert (await error_of(task.result("10ms"))).code == "WAIT_TIMEOUT"
        await task.run_now()
        async for update in task.watch(WAIT):
            if update.state == "suspended":
                await task.resume(8)
        assert (await error_of(task.result())).code == "ACTIVITY_FAILED"
        await task.retry(input=2)
        assert (await task.describe()).input == 2
        assert await (await client.submit(queue, "unserved")).cancel() == "cancelled"
        assert [chunk.value async for chunk in (await client.submit(queue, "echo")).stream()] == []
        assert (await anext(client.task(task.id).stream())).value == 0
        assert [await client.call(queue, "echo", 1), await client.query(queue, "echo", 2)] == [1, 2]
        assert [listed.id async for listed in client.tasks.list(queue=queue, activity="work")] == [task.id]
        assert (await pickle.loads(pickle.dumps(client)).submit(queue, "echo")).created


@on_a_loop
async def test_submits_made_together_share_a_request_and_fail_alone(gateway, queue):
    client = AsyncClient(endpoint=gateway.endpoint)
    mistakes = [{"priority": 9}, {"id": ""}, {"delay": 5}, {"namespace": "not a name\0"}, {"namespace": []}]
    bad = [client.submit(queue, "unserved", **mistake) for mistake in reversed(mistakes)]
    good = [client.submit(queue, "unserved", number, delay="1h") for number in range(20)]

    answers = await asyncio.gather(*bad, *good, return_exceptions=True)

    assert [error.code for error in answers[:5]] == ["INVALID_REQUEST"] * 5
    assert [task.created for task in answers[5:]] == [True] * 20
    assert [None, None, *range(20)] in submitted(gateway)


@on_a_loop
async def test_five_thousand_waits_need_two_threads_and_leave_nothing_when_cancelled(gateway, queue):
    client, earlier = AsyncClient(endpoint=gateway.endpoint), client_threads()
    tasks = await client.submit_many([{"queue": queue, "activity": "unserved", "delay": "1h"}] * 50)
    waits = [asyncio.create_task(task.result()) for task in tasks for _ in range(100)]
    await asyncio.to_thread(until, lambda: gateway.sent("DeleteMessageBatch"))
    threads = {thread.name: thread for thread in client_threads() - earlier}
    assert (len(client_threads() - earlier), sorted(threads)) == (2, ["taskberth-listener", "taskberth-results"])

    await tasks[0].cancel()
    assert [(await error_of(wait)).code for wait in waits[:100]] == ["CANCELLED"] * 100
    for wait in waits:
        wait.cancel()
    await asyncio.wait(waits)
    # This news ends the last poll.
    await tasks[1].cancel()
    await asyncio.to_thread(until, lambda: client_threads() <= earlier)
    assert asyncio.all_tasks() == {asyncio.current_task()}


@on_a_loop
async def test_a_submit_whose_caller_has_gone_is_not_sent_again(gateway, queue):
    client, may_answer = AsyncClient(endpoint=gateway.endpoint), threading.Event()
    gateway.fault = lambda request: len(gateway.requests) == 1 and may_answer.wait() and THROTTLED
    unsent, cancelled, kept = [asyncio.create_task(client.submit(queue, "unserved", number)) for number in range(3)]
    await asyncio.sleep(0)
    unsent.cancel()
    await asyncio.to_thread(until, lambda: gateway.requests)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    may_answer.set()

    assert (await kept).created
    assert submitted(gateway) == [[1, 2], [2]]
    gateway.fault = lambda request: HANG
    error = await error_of(client.submit(queue, "unserved", id="mine", wait_timeout="100ms"))
    assert (error.code, error.details["id"]) == ("WAIT_TIMEOUT", "mine")


@on_a_loop
async def test_a_malformed_id_fails_only_its_own_wait(endpoint, queue):
    client = AsyncClient(endpoint=endpoint)
    task = await client.submit(queue, "unserved")
    await task.cancel()

    waits = [client.task(id).result(WAIT) for id in ["nobody", "", task.id]]
    errors = await asyncio.gather(*map(error_of, waits))

    assert [error.code for error in errors] == ["NOT_FOUND", "INVALID_REQUEST", "CANCELLED"]


@on_a_loop
async def test_middleware_wraps_every_new_task(serve, endpoint, queue):
    kinds = []

    async def note(request, next, about):
        task = await next(request)
        kinds.append(about.kind)
        return task

    def sign(request, next):
        return next(request | {"headers": {"by": "me"}})

    serve(activities={"tell": lambda input, ctx: ctx.headers["by"]})
    client = AsyncClient(endpoint=endpoint, middleware=[note, sign])
    forgetful = AsyncClient(endpoint=endpoint, middleware=[lambda request, next: None])

    task = await client.submit(queue, "tell")
    assert [await task.result(WAIT), await client.call(queue, "tell", timeout=WAIT)] == ["me", "me"]
    assert kinds == ["submit", "call"]
    assert 'Write "return await next(request)"' in (await error_of(forgetful.submit(queue, "tell"))).message


@on_a_loop
async def test_in_submit_many_tasks_keep_their_order_however_long_their_middleware_takes(gateway, queue):
    current = contextvars.ContextVar("current")

    async def check(request, next):
        number = request["input"]
        current.set(number)
        for _ in range(20 if number == 0 else 0):
            await asyncio.sleep(0)
        if number == 2:
            raise PermissionError
        try:
            return await next(request | {"priority": 9 if number == 3 else 1})
        except TaskberthError:
            return await next(request | {"input": f"{current.get()} again"})

    client = AsyncClient(endpoint=gateway.endpoint, middleware=[check])
    answers = await client.submit_many({"queue": queue, "activity": "unserved", "input": n} for n in range(5))

    assert [type(answer) for answer in answers] == [AsyncTask, AsyncTask, TaskberthError, AsyncTask, AsyncTask]
    assert submitted(gateway) == [[0, 1, 3, 4], ["3 again"]]
