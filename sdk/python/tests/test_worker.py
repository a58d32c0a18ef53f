"""A worker's life within a program: starting, stopping, health and trouble."""

import asyncio
import json
import threading
import time
from http.server import BaseHTTPRequestHandler

import boto3
import pytest
from gateway import DENIED, HANG, THROTTLED, Server
from support import ONCE, PATIENCE, SHORT_LEASE, WAIT, error_of, until

from taskberth import Worker


def echo(input):
    return input


def problems(worker):
    return [problem.code for problem in worker.health().problems]


def test_mistakes_in_a_worker_are_named(endpoint, queue):
    worker = Worker([queue], endpoint=endpoint)

    assert "@worker.activity" in error_of(worker.run).message
    assert "takes (input, ctx) or (input)" in error_of(worker.activity, lambda a, b, c: None).message
    assert "takes (input, ctx, next)" in error_of(Worker, [queue], middleware=[echo], endpoint=endpoint).message
    worker.activity(echo)
    assert "'echo' is taken" in error_of(worker.activity, echo).message
    assert "grace must be a duration" in error_of(worker.run, grace=25).message
    unlisted = Worker("render", activities={"echo": echo}, endpoint=endpoint)
    assert "queues must be a list" in error_of(unlisted.start).message


def test_health_follows_the_life_of_a_worker(endpoint, queue):
    worker = Worker([queue], activities={"echo": echo}, endpoint=endpoint)
    assert (worker.id, problems(worker)) == (None, ["NOT_REGISTERED"])

    with worker:
        assert json.dumps(worker.health()) == '{"ok": true, "problems": []}'
        assert error_of(worker.activity, echo, name="late").code == "INVALID_STATE"

    assert problems(worker) == ["WORKER_STOPPING"]
    assert error_of(worker.run).code == "INVALID_STATE"


def test_a_quarantine_shows_in_health_and_in_the_log(serve, client, queue, caplog):
    def broken(input):
        raise OSError("The GPU has fallen off the bus.")

    faulty = serve(activities={"work": broken})
    serve(activities={"work": echo}, concurrency=1)

    def is_quarantined():
        retry = {"initial_delay": 0, "max_attempts": 10}
        for task in client.submit_many([{"queue": queue, "activity": "work", "retry": retry}] * 8):
            task.result(WAIT)
        return problems(faulty) == ["QUARANTINED"]

    until(is_quarantined)
    assert f"QUARANTINED: The worker is quarantined for 'work' on the queue '{queue}'" in caplog.text


def test_run_async_shares_the_programs_loop_and_hands_back_when_cancelled(endpoint, client, queue):
    task = client.submit(queue, "forever")

    async def main():
        started = asyncio.Event()
        worker = Worker([queue], endpoint=endpoint)

        @worker.activity
        async def forever(input, ctx):
            started.set()
            await ctx.signal

        serving = asyncio.create_task(worker.run_async())
        await asyncio.wait_for(started.wait(), PATIENCE)
        serving.cancel()
        with pytest.raises(asyncio.CancelledError):
            await serving

    asyncio.run(main())

    assert (task.describe().state, task.describe().attempt) == ("parked", 1)


def test_a_handler_can_stop_its_own_worker(endpoint, client, queue):
    worker = Worker([queue], activities={"quit": lambda input: worker.stop(grace="10m")}, endpoint=endpoint)
    task = client.submit(queue, "quit")

    worker.run()

    assert task.describe().state == "completed"


def test_exit_when_idle_does_not_count_the_time_of_a_task(endpoint, client, queue):
    async def slow(input, ctx):
        await asyncio.sleep(1.5)
        return ctx.stopping.aborted

    task = client.submit(queue, "slow")
    # On a slow machine, a worker may be idle for a second before its first delivery.
    while task.describe().state != "completed":
        Worker([queue], activities={"slow": slow}, endpoint=endpoint).run(exit_when_idle="1s")

    assert task.result() is False


def test_outcomes_that_wait_for_a_report_share_the_next(serve, gateway, client, queue):
    ended = []

    async def note(input):
        ended.append(input)

    gateway.fault = lambda request: request.args.get("outcomes") and THROTTLED
    serve(note, concurrency=32, endpoint=gateway.endpoint)
    tasks = client.submit_many([{"queue": queue, "activity": "note"}] * 32)

    until(lambda: any(len(report["outcomes"]) == 32 for report in gateway.sent("report")))
    gateway.fault = lambda request: None
    assert [task.result(WAIT) for task in tasks] == [None] * 32
    assert len(ended) == 32


@pytest.mark.short_lease
def test_requests_that_hang_are_given_up_within_a_lease(serve, gateway, client, queue):
    gateway.fault = lambda request: request.op in ("ReceiveMessage", "report") and HANG
    task = client.submit(queue, "echo", "through", delay="1h")
    worker = serve(echo, endpoint=gateway.endpoint)
    until(lambda: problems(worker) == ["CANNOT_POLL", "CANNOT_HEARTBEAT"])
    gateway.fault = lambda request: None
    task.run_now()

    assert task.result(WAIT) == "through"
    until(lambda: worker.health().ok)
    assert max(poll["WaitTimeSeconds"] for poll in gateway.sent("ReceiveMessage")) < SHORT_LEASE
    # The first of these clients has only registered, before there was a lease.
    _, *configs = [each.meta.config for each, _ in worker._connection.clients._clients.values()]
    assert {(each.connect_timeout, each.read_timeout) for each in configs} == {(SHORT_LEASE, SHORT_LEASE)}


def test_start_waits_out_an_outage_but_not_a_refusal(serve, gateway):
    gateway.fault = lambda request: len(gateway.sent("register")) < 3 and THROTTLED
    assert serve(echo, endpoint=gateway.endpoint).id == gateway.sent("register")[-1]["worker"]

    gateway.fault = lambda request: request.op == "register" and DENIED
    error = error_of(serve, echo, endpoint=gateway.endpoint)
    assert (error.code, error.details["permission"]) == ("ACCESS_DENIED", "lambda:InvokeFunction")


@pytest.mark.short_lease
def test_a_permission_that_is_taken_away_stops_the_worker_only_if_it_stays_away(serve, gateway):
    worker = serve(echo, endpoint=gateway.endpoint)
    until(lambda: len(gateway.sent("ReceiveMessage")) >= 2 and not problems(worker))
    refusals = [DENIED]
    gateway.fault = lambda request: request.op == "ReceiveMessage" and refusals and refusals.pop()
    until(lambda: not refusals)
    polls = len(gateway.sent("ReceiveMessage"))
    until(lambda: len(gateway.sent("ReceiveMessage")) > polls)
    assert "WORKER_STOPPING" not in problems(worker)

    gateway.fault = lambda request: request.op == "ReceiveMessage" and DENIED

    until(lambda: problems(worker) == ["WORKER_STOPPING"])
    assert "sqs:ReceiveMessage" in worker.health().problems[0].message


@pytest.mark.short_lease
def test_the_heartbeat_process_uses_the_workers_session(serve, gateway, client, queue, monkeypatch):
    may_end = threading.Event()

    async def block_the_loop(input):
        may_end.wait(PATIENCE)

    monkeypatch.setenv("AWS_ENDPOINT_URL", gateway.endpoint)
    serve(block_the_loop, endpoint=None, session=boto3.Session("OWNKEY", "secret", region_name="eu-west-1"))
    task = client.submit(queue, "block_the_loop", retry=ONCE)
    # Only the heartbeat process sends a report with no list of outcomes.
    until(lambda: any("outcomes" not in report for report in gateway.sent("report")))
    may_end.set()
    task.result(WAIT)

    assert all("=OWNKEY/" in each.authorization and "/eu-west-1/" in each.authorization for each in gateway.requests)


@pytest.mark.short_lease
def test_a_busy_worker_protects_its_ecs_task_and_tells_of_a_surplus(serve, gateway, client, queue, monkeypatch, caplog):
    asked, granted = [], []

    def has_told():
        return any(beat.get("surplus") for beat in gateway.heartbeats())

    class Agent(BaseHTTPRequestHandler):
        def do_PUT(self):
            state = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked.append((self.path, state))
            answer = {"failure": {"Reason": "DEPLOYMENT_BLOCKED"}}
            if has_told():
                granted.append(state)
                answer = {"protection": state}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with Server(Agent) as agent:
        monkeypatch.setenv("ECS_AGENT_URI", agent.endpoint)
        monkeypatch.setenv("TASKBERTH_ECS_PROTECTION", "true")
        monkeypatch.setenv("TASKBERTH_ECS_FLEET", "renderers")
        serve(activities={"work": lambda input: until(lambda: len(granted))}, endpoint=gateway.endpoint)
        client.submit(queue, "work", timeout="30m").result(WAIT)
        until(lambda: len(granted) == 2 and "surplus" not in gateway.heartbeats()[-1])

    protect, release = {"ProtectionEnabled": True, "ExpiresInMinutes": 50}, {"ProtectionEnabled": False}
    assert granted == [protect, release]
    assert asked[0] == ("/task-protection/v1/state", protect)
    assert gateway.sent("register")[0]["fleet"] == "renderers"
    assert "DEPLOYMENT_BLOCKED" in caplog.text


@pytest.mark.short_lease
def test_a_worker_whose_loop_is_blocked_stays_healthy(serve, client, queue):
    blocking, released = threading.Event(), threading.Event()

    async def block(input):
        blocking.set()
        released.wait(PATIENCE)

    worker = serve(block)
    task = client.submit(queue, "block")
    assert blocking.wait(PATIENCE)
    blocked_at = time.monotonic()

    until(lambda: time.monotonic() - blocked_at > SHORT_LEASE and worker.health().ok)
    released.set()
    task.result(WAIT)
