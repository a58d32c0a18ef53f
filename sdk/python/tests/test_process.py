"""A worker as a process: the GIL, its heartbeat process, signals and death."""

import os
import signal

import pytest
from gateway import DENIED, THROTTLED
from support import ONCE, PATIENCE, SHORT_LEASE, WAIT, error_of, is_running, until, until_state


def until_beats(gateway, count):
    before = len(gateway.heartbeats())
    until(lambda: len(gateway.heartbeats()) >= before + count)


@pytest.mark.short_lease
def test_holding_the_gil_for_several_leases_loses_nothing_and_starts_nothing_late(program, gateway, client, queue):
    worker = program()
    holder = client.submit(queue, "hold_gil", retry=ONCE)
    until(lambda: worker.said("holding the GIL"))
    waiting = client.submit(queue, "echo", "meanwhile")

    # The delivery lapses, and the heartbeat process says so, since its token is not on the list.
    until(lambda: (description := waiting.describe()).run >= 1 and description.state == "parked")
    lapsed_run = waiting.describe().run
    until(lambda: gateway.heartbeats()[-1]["asOf"] - gateway.heartbeats()[0]["asOf"] > 3.5 * SHORT_LEASE * 1000)
    assert len(gateway.heartbeats()[-1]["holding"]) == 1
    worker.release()

    assert holder.result(WAIT) == "released"
    assert waiting.result(WAIT) == "meanwhile"
    [started] = worker.said("echo meanwhile")
    assert int(started.split()[-1]) > lapsed_run
    assert (holder.describe().worker_losses, waiting.describe().attempt) == (0, 1)
    assert len(worker.said("is registered as")) == 1


@pytest.mark.short_lease
def test_the_heartbeat_process_names_unsent_runs_until_the_worker_stays_blocked(program, gateway, client, queue):
    def last_beat():
        """Only the heartbeat process sends a report with no list of outcomes."""
        beats = [report["heartbeat"] for report in gateway.sent("report") if "outcomes" not in report]
        return beats[-1] if beats else {}

    gateway.fault = lambda request: "outcomes" in request.args and THROTTLED
    worker = program()
    client.submit(queue, "echo")
    [token] = until(lambda: last_beat().get("unsent"))

    client.submit(queue, "hold_gil")
    until(lambda: worker.said("holding the GIL"))
    until(lambda: "unsent" not in last_beat())
    assert token in last_beat()["holding"]


def test_a_handler_that_holds_the_gil_past_its_timeout_has_timed_out(program, gateway, client, queue):
    worker = program()
    task = client.submit(queue, "hold_gil", timeout="2s", retry=ONCE)
    until(lambda: worker.said("holding the GIL"))
    # A delayed task tells the time without the worker.
    until_state(client.submit(f"{queue}-clock", "none", delay="2100ms"), "parked")
    worker.release()

    assert error_of(task.result, WAIT).code == "TIMED_OUT"


@pytest.mark.short_lease
def test_a_killed_worker_leaves_nothing_that_heartbeats_even_with_a_forked_child(program, client, queue):
    worker = program()
    client.submit(queue, "fork_child", False).result(WAIT)
    task = client.submit(queue, "stubborn")
    until(lambda: worker.said("stubborn run"))
    [heartbeat_process] = worker.heartbeat_processes()

    worker.process.kill()

    until(lambda: not is_running(heartbeat_process))
    until(lambda: task.describe().worker_losses >= 1)
    assert worker.said("forked"), "The program does notice a fork."


def test_the_heartbeat_process_comes_without_a_fork_and_comes_back_if_killed(program, client, queue):
    worker = program()
    client.submit(queue, "echo").result(WAIT)
    [first] = worker.heartbeat_processes()

    os.kill(first, signal.SIGKILL)
    [second] = until(lambda: [pid for pid in worker.heartbeat_processes() if pid != first])
    worker.process.kill()

    until(lambda: not is_running(second))
    assert worker.said("main module") == ["main module"]
    assert not worker.said("forked")


@pytest.mark.short_lease
def test_a_unit_stays_with_its_handler_when_the_worker_is_expired_and_registers_afresh(program, gateway, client, queue):
    worker = program()
    task = client.submit(queue, "stubborn", needs={"gpu": 1})
    until(lambda: worker.said("stubborn run"))

    worker.process.send_signal(signal.SIGSTOP)
    until(lambda: task.describe().worker_losses >= 1)
    worker.process.send_signal(signal.SIGCONT)
    until(lambda: len(worker.said("is registered as")) >= 2)
    until_state(task, "running")
    # This task needs no unit, and is delivered after the one that does.
    client.submit(queue, "echo").result(WAIT)
    until_beats(gateway, 2)
    worker.release()
    until(lambda: len(worker.said("stubborn run")) == 3)
    worker.release()
    task.result(WAIT)

    assert [line.split(maxsplit=3)[-1] for line in worker.said("stubborn run")] == ["has {'gpu': [0]}", "ends"] * 2


def test_sigterm_gives_a_grace_and_a_second_signal_ends_it(program, client, queue):
    worker = program()
    finishing = client.submit(queue, "wind_up", "return")
    handed_back = [client.submit(queue, *task) for task in [["wind_up", "raise"], ["stubborn"], ["stubborn_async"]]]
    until(lambda: len(worker.said("wind_up ") + worker.said("stubborn")) == 4)
    [heartbeat_process] = worker.heartbeat_processes()

    os.killpg(worker.process.pid, signal.SIGTERM)
    assert finishing.result(WAIT) == "finished"
    assert [task.describe().state for task in handed_back[1:]] == ["running", "running"]
    assert is_running(heartbeat_process)
    worker.process.send_signal(signal.SIGINT)

    assert worker.process.wait(PATIENCE) == 0
    assert not is_running(heartbeat_process)
    for description in [task.describe() for task in handed_back]:
        assert (description.state, description.attempt, description.worker_losses) == ("parked", 1, 0)


def test_ending_a_forked_child_does_not_stop_the_worker(program, client, queue):
    worker = program()
    task = client.submit(queue, "fork_child", True)
    until(lambda: worker.said("child is idle"))
    worker.release()

    assert task.result(WAIT) == -signal.SIGTERM
    assert client.submit(queue, "echo", 1).result(WAIT) == 1
    assert not worker.said("stopping")


def test_a_missing_permission_ends_the_process_and_is_named(program, gateway):
    gateway.fault = lambda request: request.op == "ReceiveMessage" and DENIED
    worker = program()

    assert worker.process.wait(PATIENCE) == 1
    until(lambda: worker.said("TaskberthError: ACCESS_DENIED: sqs:ReceiveMessage on the inbox"))
    assert worker.said("grantWork()")
    assert len(gateway.sent("deregister")) == 1


def test_logs_arrive_after_a_default_dict_config(program, client, queue):
    worker = program("configured_logging")
    error_of(client.submit(queue, "charge", retry=ONCE).result, WAIT)

    until(lambda: worker.said("ValueError: The card was declined."))
    assert worker.said("Charging the card.")
    assert worker.said("is registered as")
