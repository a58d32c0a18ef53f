import contextvars
import threading

import pytest
from gateway import DENIED
from support import WAIT, error_of

from taskberth import Client, Task


def signing(name):
    def sign(request, next):
        signed = request.get("headers", {}).get("by", "")
        return next(request | {"headers": {"by": signed + name}})

    return sign


def test_middleware_wraps_every_new_task_with_the_first_outermost(serve, endpoint, queue):
    seen = []

    def note(request, next, about):
        task = next(request)
        seen.append((about.kind, request["activity"], type(task)))
        return task

    serve(activities={"tell": lambda input, ctx: ctx.headers["by"]})
    client = Client(endpoint=endpoint, middleware=[signing("a"), note, signing("b")])
    [one_of_many] = client.submit_many([{"queue": queue, "activity": "tell"}])

    assert [one_of_many.result(WAIT), client.submit(queue, "tell").result(WAIT)] == ["ab", "ab"]
    assert [client.call(queue, "tell", timeout=WAIT), client.query(queue, "tell", timeout=WAIT)] == ["ab", "ab"]
    assert seen == [(kind, "tell", Task) for kind in ["submit", "submit", "call", "query"]]


def test_middleware_may_change_a_calls_timeout_or_answer_with_another_task(serve, gateway, endpoint, client, queue):
    serve(activities={"echo": lambda input: input})
    cached = client.submit(queue, "echo", "cached")
    hasty = Client(endpoint=gateway.endpoint, middleware=[lambda request, next: next(request | {"timeout": "2s"})])
    caching = Client(endpoint=endpoint, middleware=[lambda request, next: cached])

    error_of(hasty.call, queue, "unserved", timeout="10m")

    assert gateway.sent("request")[0]["timeout"] <= 2000
    assert caching.call(queue, "echo", "fresh", timeout=WAIT) == "cached"


def test_in_submit_many_tasks_keep_their_order_and_share_requests_but_not_variables(gateway, queue):
    current = contextvars.ContextVar("current", default="the caller's")
    seen = []

    def check(request, next):
        seen.append((current.get(), threading.get_ident()))
        current.set(request["input"])
        if request["input"] == 3:
            raise PermissionError("Not this one.")
        task = next(request | {"id": f"{queue}-{request['input']}", "priority": 9 if request["input"] == 5 else 1})
        assert (current.get(), task.id) == (request["input"], f"{queue}-{request['input']}")
        return task

    requests = [{"queue": queue, "activity": "resize", "input": number, "delay": "1h"} for number in range(60)]
    answers = Client(endpoint=gateway.endpoint, middleware=[check]).submit_many([*requests, "no task"])

    assert [index for index, answer in enumerate(answers) if not isinstance(answer, Task)] == [3, 5, 60]
    assert "middleware raised PermissionError('Not this one.')" in answers[3].message
    assert "priority must be" in answers[5].message
    sent = [[task["input"] for task in request["tasks"]] for request in gateway.sent("submit")]
    assert sent == [[0, 1, 2, *range(4, 50)], list(range(50, 60))]
    assert set(seen) == {("the caller's", threading.get_ident())}


def test_no_task_overtakes_a_request_that_failed(gateway, queue):
    # The first request is denied by the function's own name, and then by its alias.
    gateway.fault = lambda request: len(gateway.requests) <= 2 and DENIED
    client = Client(endpoint=gateway.endpoint, middleware=[signing("a")] * 60)

    answers = client.submit_many([{"queue": queue, "activity": "resize"}] * 3)

    assert ([answer.code for answer in answers], len(gateway.requests)) == (["ACCESS_DENIED"] * 3, 2)


def test_mistakes_in_middleware_are_named(endpoint, queue):
    async def asynchronous(request, next):
        return await next(request)

    def failing(request, next):
        raise PermissionError

    forgetful = Client(endpoint=endpoint, middleware=[lambda request, next: None])

    assert 'Write "return next(request)"' in error_of(forgetful.submit, queue, "resize").message
    assert 'must be a "def"' in error_of(Client, middleware=[asynchronous]).message
    assert "or (request, next)" in error_of(Client, middleware=[lambda request: None]).message
    with pytest.raises(PermissionError):
        Client(endpoint=endpoint, middleware=[failing]).submit(queue, "resize")
