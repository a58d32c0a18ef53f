"""A worker as a guest in a process that has other workers, servers and work."""

import asyncio
import contextvars
import decimal
import signal
import threading

import pytest
from support import PATIENCE, WAIT, error_of, is_running, until

from taskberth import Worker


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_one_signal_stops_two_workers_with_their_grace(program, client, queue, number):
    host = program("hosts", "two_workers")
    tasks = [client.submit(name, "wind_up") for name in [queue, f"{queue}-2"]]
    until(lambda: len(host.said("winding up")) == 2)

    host.process.send_signal(number)

    assert host.process.wait(PATIENCE) == 0
    assert [task.describe().result for task in tasks] == ["finished"] * 2


def test_workers_may_stop_in_any_order_and_leave_the_signals_as_they_were(program, client, queue):
    host = program("hosts", "first_worker_stops_early")
    task = client.submit(queue, "wind_up")
    until(lambda: host.said("winding up") and host.said("the first has stopped"))

    host.process.terminate()
    until(lambda: host.said("both have stopped"))
    host.process.terminate()

    assert host.process.wait(PATIENCE) == -signal.SIGTERM
    assert task.describe().result == "finished"


@pytest.mark.parametrize(("name", "status"), [("handler_that_exits", 7), ("beside_uvicorn", 0)])
def test_the_programs_own_handler_hears_the_signal_and_the_grace_holds(program, client, queue, name, status):
    host = program("hosts", name)
    task = client.submit(queue, "wind_up")
    until(lambda: host.said("winding up"))

    host.process.terminate()

    assert host.process.wait(PATIENCE) == status
    assert task.describe().result == "finished"


def test_a_worker_that_is_started_the_wrong_way_says_which_way_is_right(program, endpoint, queue, caplog):
    async def idle(input):
        pass

    on_loop, on_thread = [Worker([queue], activities={"idle": idle}, endpoint=endpoint) for _ in range(2)]

    async def main():
        assert "await worker.run_async()" in error_of(on_loop.run).message
        with on_loop:
            assert "make a task of worker.run_async()" in caplog.text

    asyncio.run(main())
    threading.Thread(target=on_thread.run).start()
    until(lambda: on_thread.id)
    on_thread.stop()
    assert "use worker.start()" in caplog.text
    host = program("hosts", "never_stopped")
    until(lambda: host.said("serve until SIGTERM with worker.run()"))


def test_work_that_was_handed_back_does_not_keep_the_process_alive(program, client, queue):
    host = program("pools")
    activities = ["own_thread_pool", "process_pool", "to_thread", "in_shared_pool"]
    tasks = [client.submit(queue, activity) for activity in activities]
    until(lambda: len(host.said("endless")) == 4)
    [child] = host.said("endless process")

    host.process.terminate()

    assert host.process.wait(PATIENCE) == 5
    assert [task.describe().state for task in tasks] == ["parked"] * 4
    assert not is_running(child.split()[-1])
    until(lambda: host.said("atexit has run"))
    assert sorted(host.said("has finished")) == ["a later pool has finished", "a later thread has finished"]


def test_no_task_sees_the_context_variables_of_another(endpoint, client, queue):
    notes = contextvars.ContextVar("notes")
    worker = Worker([queue], concurrency=1, endpoint=endpoint)

    def note(text):
        """Like `decimal`, it makes its state when it is first used."""
        if notes.get(None) is None:
            notes.set([])
        notes.get().append(text)
        return notes.get()

    @worker.activity
    def calculate(name):
        answer = [note(name), str(decimal.Decimal("1234.565") + 1)]
        decimal.getcontext().prec = 3
        return answer

    @worker.activity
    async def calculate_async(name):
        if name == "last":
            worker.stop()
        return calculate(name)

    def main():
        note("the program")
        decimal.setcontext(decimal.Context(prec=6, rounding=decimal.ROUND_HALF_UP))
        worker.run()

    names = {"first": "calculate", "second": "calculate_async", "third": "calculate", "last": "calculate_async"}
    tasks = [client.submit(queue, activity, name) for name, activity in names.items()]
    contextvars.Context().run(main)

    assert [task.result(WAIT) for task in tasks] == [[[name], "1235.57"] for name in names]
