"""Pushed results. The gateway shows which way an answer came, and breaks the others."""

import contextvars
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from gateway import DENIED, HANG, THROTTLED
from support import ONCE, PATIENCE, WAIT, client_threads, error_of, until, until_state

from taskberth import Client
from taskberth._waiting import waitlist

READS = ("results", "subscribe")


@pytest.fixture
def behind(gateway):
    """A client whose requests go through the gateway."""
    with Client(endpoint=gateway.endpoint) as client:
        yield client


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor()
    yield pool
    pool.shutdown(wait=False)


def until_pushing(gateway):
    """A client deletes its greeting once it knows that messages get through."""
    until(lambda: gateway.sent("DeleteMessageBatch"))


def tickets(gateway):
    return list(dict.fromkeys(wait["ticket"] for sent in gateway.sent("subscribe") for wait in sent["waits"]))


@pytest.mark.parametrize("method", ["result", "call", "query"])
def test_an_answer_is_pushed_and_then_nothing_is_polled(serve, gateway, behind, threads, queue, method):
    may_end = threading.Event()
    serve(activities={"work": lambda input: may_end.wait(PATIENCE) and input})
    earlier = client_threads()
    if method == "result":
        waiting = threads.submit(behind.submit(queue, "work", 7).result, WAIT)
    else:
        waiting = threads.submit(getattr(behind, method), queue, "work", 7, timeout=WAIT)
    until_pushing(gateway)
    gateway.fault = lambda request: request.op in READS and THROTTLED
    may_end.set()

    assert waiting.result() == 7
    until(lambda: client_threads() <= earlier)
    assert [request.op for request in gateway.requests if not request.function][-1] == "DeleteMessageBatch"


def test_waiters_share_one_queue_and_each_has_its_own_value(serve, gateway, behind, threads, queue):
    def work(input, ctx):
        return ctx.suspend() if ctx.run == 1 else ctx.continue_with("end", input)

    serve(work, activities={"end": lambda size: ["x" * size]})
    small, large = behind.submit(queue, "work", 1), behind.submit(queue, "work", 100_000)
    waits = [threads.submit(task.result, WAIT) for task in [small, small, large]]
    until_pushing(gateway)
    small.resume()
    large.resume()

    first, second, third = [wait.result() for wait in waits]
    assert (first, second, third) == (["x"], ["x"], ["x" * 100_000])
    assert first is not second
    assert len({sent["listener"] for sent in gateway.sent("listen")}) == 1


def test_a_task_that_has_ended_needs_no_queue(gateway, behind, queue):
    task = behind.submit(queue, "unserved")
    task.cancel()
    earlier = client_threads()

    assert error_of(task.result).code == "CANCELLED"
    until(lambda: client_threads() <= earlier)
    assert [request.op for request in gateway.requests] == ["submit", "cancel", "results"]


def test_old_news_does_not_answer_a_wait_that_began_after_a_retry(gateway, endpoint, behind, threads, queue):
    task = behind.submit(queue, "unserved")
    first = threads.submit(task.result, WAIT)
    until_pushing(gateway)
    task.cancel()
    assert error_of(first.result).code == "CANCELLED"
    task.retry()
    second = threads.submit(task.result, WAIT)
    old, new = until(lambda: len(tickets(gateway)) == 2 and tickets(gateway))

    news = [{"ticket": ticket, "result": {"status": "completed", "result": ticket}} for ticket in (old, new)]
    url = gateway.sent("ReceiveMessage")[0]["QueueUrl"]
    sqs = boto3.client("sqs", endpoint_url=endpoint, region_name="us-east-1")
    sqs.send_message(QueueUrl=url, MessageBody=json.dumps({"v": 1, "news": news}))

    assert second.result() == new


def test_a_lost_push_costs_only_time(gateway, behind, threads, queue, monkeypatch):
    monkeypatch.setattr(waitlist, "SLOW_GAP", 1.5)
    task = behind.submit(queue, "unserved")
    waiting = threads.submit(task.result, WAIT)
    until_pushing(gateway)
    gateway.rewrite = lambda request, body: b"{}" if request.op == "ReceiveMessage" else body
    task.cancel()

    assert error_of(waiting.result).code == "CANCELLED"
    assert len(gateway.sent("DeleteMessageBatch")) == 1


@pytest.mark.parametrize(
    ("op", "fault"),
    [("ReceiveMessage", DENIED), ("ReceiveMessage", HANG), ("DeleteMessageBatch", DENIED), ("listen", DENIED)],
)
def test_a_client_that_cannot_use_sqs_goes_on_polling(gateway, behind, threads, queue, monkeypatch, op, fault):
    monkeypatch.setattr(waitlist, "SLOW_GAP", 10 * PATIENCE)
    gateway.fault = lambda request: request.op == op and fault
    task = behind.submit(queue, "unserved")
    waiting = threads.submit(task.result)
    until(lambda: gateway.sent(op))
    reads = sum(request.op in READS for request in gateway.requests)
    until(lambda: sum(request.op in READS for request in gateway.requests) > reads + 1)
    task.cancel()

    assert error_of(waiting.result, PATIENCE).code == "CANCELLED"
    assert len({sent["listener"] for sent in gateway.sent("listen")}) == 1


def test_an_outage_of_everything_costs_only_time_and_pushes_resume(gateway, client, behind, threads, queue):
    ending, lasting = behind.submit_many([{"queue": queue, "activity": "unserved"}] * 2)
    waits = [threads.submit(task.result, WAIT) for task in (ending, lasting)]
    until_pushing(gateway)
    refused = []
    gateway.fault = lambda request: refused.append(request.op) or THROTTLED
    client.task(ending.id).cancel()
    until(lambda: refused.count("results") > 2)
    assert "TooManyRequests" in error_of(lasting.result, 0).message
    gateway.fault = lambda request: None

    assert error_of(waits[0].result).code == "CANCELLED"
    until(lambda: len({sent["QueueUrl"] for sent in gateway.sent("ReceiveMessage")}) == 2)
    gateway.fault = lambda request: request.op in READS and THROTTLED
    lasting.cancel()
    assert error_of(waits[1].result).code == "CANCELLED"


def test_a_call_that_nobody_serves_is_told_why_at_its_deadline(gateway, behind, threads, queue):
    task = behind.submit(queue, "unserved")
    threads.submit(task.result, WAIT)
    until_pushing(gateway)

    assert error_of(behind.call, queue, "unserved", timeout="1s").code == "WORKER_UNAVAILABLE"
    task.cancel()


def test_watch_is_woken_by_a_push(serve, gateway, behind, threads, queue, monkeypatch):
    monkeypatch.setattr("taskberth._waiting.follower.SLOW_GAP", 10 * PATIENCE)
    serve(activities={"pause": lambda input, ctx: ctx.suspend()})
    task = behind.submit(queue, "pause", retry=ONCE)
    until_state(task, "suspended")
    watching = threads.submit(lambda: [update.state for update in task.watch()])
    until_pushing(gateway)
    task.cancel()

    assert watching.result(PATIENCE) == ["suspended", "cancelled"]
    assert [wait["changes"] for sent in gateway.sent("subscribe") for wait in sent["waits"]] == [True]


def test_the_shared_loops_see_no_callers_context(gateway, threads, queue, monkeypatch):
    tenant, seen = contextvars.ContextVar("tenant", default=None), {}
    monkeypatch.setenv("AWS_ENDPOINT_URL", gateway.endpoint)
    session = boto3.Session()
    session.events.register("before-call", lambda **_: seen.update({threading.current_thread().name: tenant.get()}))
    task = Client(deployment="taskberth", session=session).submit(queue, "unserved")
    threads.submit(lambda: tenant.set("acme") and task.result(WAIT))
    until_pushing(gateway)
    task.cancel()

    assert (seen["taskberth-results"], seen["taskberth-listener"]) == (None, None)


def test_a_poll_that_is_under_way_holds_up_neither_close_nor_exit(gateway, program):
    gateway.fault = lambda request: request.op == "ReceiveMessage" and HANG
    waiter = program("waiter")
    until(lambda: gateway.sent("ReceiveMessage"))
    waiter.release()

    # The poll would time out only after 25 s.
    assert (waiter.process.wait(20), waiter.lines) == (0, [])
