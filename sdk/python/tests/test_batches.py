import asyncio
import contextvars
import threading
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from support import ONCE, PATIENCE, WAIT, error_of, until, until_state

from taskberth import BatchItem, Signal, Worker
from taskberth._worker.batch import Batch
from taskberth._worker.gatherer import Gatherer
from taskberth._worker.threads import Threads
from taskberth.testing import run_activity


@dataclass
class Passage:
    text: str


def inputs_of(items):
    return [item.input for item in items]


def results_of(tasks):
    return [task.result(WAIT) for task in tasks]


def offline(**options):
    return Worker(["q"], endpoint="http://127.0.0.1:9", **options)


@pytest.fixture(params=["def", "async def"])
def kind(request):
    return request.param


@pytest.fixture
def serve_batch(serve, client, queue):
    """Serves a batch activity. `calls` has the inputs of each call, and `submit` waits until its task has arrived."""

    def serve_batch(handler=inputs_of, kind="def", size=3, wait="1h", middleware=(), **options):
        calls, arrived, left = [], set(), set()

        def plain(items):
            calls.append(inputs_of(items))
            return handler(items)

        async def on_loop(items):
            calls.append(inputs_of(items))
            returned = handler(items)
            return await returned if asyncio.iscoroutine(returned) else returned

        async def watch(input, ctx, next):
            arrived.add(ctx.task_id)
            try:
                return await next(input)
            finally:
                left.add(ctx.task_id)

        def submit(input, **options):
            task = client.submit(queue, "echo", input, **options)
            until(lambda: task.id in arrived)
            return task

        echo = offline().batch(size=size, wait=wait)(plain if kind == "def" else on_loop)
        worker = serve(activities={"echo": echo}, middleware=[*middleware, watch], **options)
        return SimpleNamespace(worker=worker, calls=calls, submit=submit, left=left)

    return serve_batch


def test_a_full_batch_runs_at_once(serve_batch, kind):
    served = serve_batch(kind=kind)
    assert results_of([served.submit(n) for n in range(6)]) == list(range(6))
    assert served.calls == [[0, 1, 2], [3, 4, 5]]


def test_a_batch_that_is_not_full_runs_after_its_wait(serve_batch):
    served = serve_batch(wait="20ms")
    assert served.submit(1).result(WAIT) == 1
    assert served.calls == [[1]]


def test_one_batch_of_an_activity_runs_at_a_time_and_on_one_thread(serve_batch):
    release = threading.Event()

    def hold(items):
        release.wait(PATIENCE)
        return [threading.get_ident()] * len(items)

    served = serve_batch(hold, size=2)
    tasks = [served.submit(n) for n in range(6)]
    assert until(lambda: served.calls) == [[0, 1]]
    release.set()
    assert len(set(results_of(tasks))) == 1
    assert served.calls == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("middleware", [[], [lambda input, ctx, next: next(input)]])
def test_a_member_that_is_cancelled_or_times_out_while_it_waits_leaves(serve_batch, middleware):
    served = serve_batch(size=4, middleware=middleware)
    cancelled, staying = served.submit(1), served.submit(2)
    late = served.submit(3, timeout="1s", retry=ONCE)
    cancelled.cancel()
    assert error_of(late.result, WAIT).code == "TIMED_OUT"
    until(lambda: served.left == {cancelled.id, late.id})
    assert results_of([staying, *map(served.submit, [4, 5, 6])]) == [2, 4, 5, 6]
    assert served.calls == [[2, 4, 5, 6]]


def test_a_member_that_is_cancelled_or_times_out_during_the_call_ends_alone(serve_batch, kind):
    release, held = threading.Event(), []

    def hold(items):
        held.extend(items)
        release.wait(PATIENCE)
        return inputs_of(items)

    served = serve_batch(hold if kind == "def" else lambda items: asyncio.to_thread(hold, items), kind)
    cancelled, staying = served.submit(1), served.submit(2)
    late = served.submit(3, timeout="2s", retry=ONCE)
    until(lambda: held)
    cancelled.cancel()
    until_state(cancelled, "cancelled")
    assert error_of(late.result, WAIT).code == "TIMED_OUT"
    until(lambda: held[0].ctx.signal.aborted)
    assert [item.ctx.signal.aborted for item in held] == [True, False, True]
    assert served.left == set()
    release.set()
    assert staying.result(WAIT) == 2
    until(lambda: len(served.left) == 3)


def test_an_async_handler_is_cancelled_once_all_its_tasks_are_over(serve_batch):
    served = serve_batch(lambda items: asyncio.Event().wait() if items[0].input == 1 else [3, 4], "async def", size=2)
    tasks = [served.submit(1), served.submit(2)]
    until(lambda: served.calls)
    for task in tasks:
        task.cancel()
    assert results_of([served.submit(3), served.submit(4)]) == [3, 4]
    assert served.calls == [[1, 2], [3, 4]]


def test_a_stop_runs_what_has_been_gathered(serve_batch, kind):
    served = serve_batch(kind=kind)
    tasks = [served.submit(1), served.submit(2)]
    served.worker.stop(grace=WAIT)
    assert [task.describe().state for task in tasks] == ["completed", "completed"]
    assert served.calls == [[1, 2]]


def test_the_end_of_the_grace_hands_members_back_with_no_attempt_used(serve_batch, serve):
    served = serve_batch(lambda items: items[0].ctx.signal.wait(PATIENCE), size=2)
    tasks = [served.submit(n, retry=ONCE) for n in range(3)]
    until(lambda: served.calls)
    served.worker.stop(grace=0)
    serve(activities={"echo": lambda input, ctx: ctx.attempt})
    assert results_of(tasks) == [1, 1, 1]
    assert served.calls == [[0, 1]]


def test_an_exception_among_the_results_fails_its_own_attempt(serve_batch, kind):
    served = serve_batch(lambda items: (1, ValueError("Not this one."), 3), kind)
    first, failing, last = (served.submit(n, retry=ONCE) for n in range(3))
    assert results_of([first, last]) == [1, 3]
    error = error_of(failing.result, WAIT)
    assert (error.code, error.message) == ("ACTIVITY_FAILED", "Not this one.")
    assert len(served.calls) == 1


def test_results_may_be_outcomes(serve_batch):
    def answer(items):
        if items[0].input != "sleep":
            return inputs_of(items)
        sleeping, continuing, rejecting = (item.ctx for item in items)
        return [sleeping.sleep(0, "woken"), continuing.continue_with("echo", "continued"), rejecting.reject("No.")]

    served = serve_batch(answer)
    slept, continued, rejected = map(served.submit, ["sleep", "continue", "reject"])
    assert error_of(rejected.result, WAIT).code == "REJECTED"
    assert results_of([slept, continued, served.submit("third")]) == ["woken", "continued", "third"]


@pytest.mark.parametrize(
    ("handler", "message"),
    [
        (lambda items: [1], "returned a list of 1 for a batch of 2"),
        (lambda items: "ab", "returned 'ab', which is not a list, for a batch of 2"),
        (lambda items: None, "returned None, which is not a list"),
        (lambda items: [item.ctx.sleep(0) for item in reversed(items)], "another item's outcome"),
    ],
)
def test_wrong_results_fail_every_member_at_once(serve_batch, handler, message):
    served = serve_batch(handler, size=2)
    for task in [served.submit(1), served.submit(2)]:
        error = error_of(task.result, WAIT)
        assert error.code == "ACTIVITY_FAILED"
        assert message in error.message
    assert len(served.calls) == 1


@pytest.mark.parametrize("raised", [ValueError, SystemExit])
def test_a_batch_that_raises_is_run_singly_within_the_same_attempt(serve_batch, kind, raised, caplog):
    def refuse_bad(items):
        if "bad" in inputs_of(items):
            items[-1].ctx.sleep("1h")
            raise raised("A bad input.")
        return [[item.ctx.attempt, item.ctx.run] for item in items]

    served = serve_batch(refuse_bad, kind)
    first, bad, last = (served.submit(input, retry=ONCE) for input in [1, "bad", 3])
    assert results_of([first, last]) == [[1, 1], [1, 1]]
    assert "A bad input." in error_of(bad.result, WAIT).message
    assert served.calls == [[1, "bad", 3], [1], ["bad"], [3]]
    assert "A batch of 3 tasks of 'echo' raised an exception." in caplog.text


def test_a_batch_that_raises_marks_a_restart_in_each_stream_that_it_had_added_to(serve_batch):
    def speak(items):
        for item in items:
            if len(items) == 1 or item.input != "quiet":
                item.ctx.emit("a")
                item.ctx.emit("b")
        if len(items) > 1:
            raise MemoryError
        return inputs_of(items)

    served = serve_batch(speak)
    tasks = [served.submit(input) for input in ["first", "quiet", "last"]]
    streams = ["".join("|" * chunk.restarted + chunk.value for chunk in task.stream(timeout=WAIT)) for task in tasks]
    assert streams == ["ab|ab", "ab", "ab|ab"]


def test_the_memory_of_a_batch_that_raised_is_free_for_the_single_calls(serve_batch, caplog):
    # A captured record would keep the traceback.
    caplog.set_level("ERROR", "taskberth")
    tensors = weakref.WeakSet()

    def fill_memory(items):
        tensor = threading.Event()
        tensors.add(tensor)
        if len(items) > 1:
            raise MemoryError
        return [len(tensors)]

    served = serve_batch(fill_memory, size=2)
    assert results_of([served.submit(1), served.submit(2)]) == [1, 1]


def test_middleware_wraps_each_member_and_lends_the_batch_no_variables(serve_batch, kind):
    current = contextvars.ContextVar("current", default=None)

    def wrap(input, ctx, next):
        current.set(input)
        return [next(input * 10), current.get()]

    served = serve_batch(lambda items: [current.get() or item.input for item in items], kind, 2, middleware=[wrap])
    assert results_of([served.submit(1), served.submit(2)]) == [[10, 1], [20, 2]]
    assert served.calls == [[10, 20]]


def test_typed_inputs_are_converted_and_a_bad_one_fails_alone(endpoint, client, queue):
    worker = Worker([queue], endpoint=endpoint)

    @worker.batch(size=2, wait="1h", name="shout")
    def upper(items: list[BatchItem[Passage]]):
        return [item.input.text.upper() for item in items]

    with worker:
        first, bad, last = (client.submit(queue, "shout", input) for input in [{"text": "a"}, {}, {"text": "b"}])
        assert error_of(bad.result, WAIT).code == "INVALID_INPUT"
        assert results_of([first, last]) == ["A", "B"]


def test_a_member_with_needs_fails_at_once(serve_batch):
    served = serve_batch(resources={"gpu": 1})
    task = served.submit(1, needs={"gpu": 1})
    error = error_of(task.result, WAIT)
    assert (error.code, task.describe().attempt, served.calls) == ("INVALID_REQUEST", 1, [])
    assert "cannot have needs" in error.message


def test_the_gatherer_keeps_affinity_keys_apart():
    calls = []

    async def record(items):
        calls.append(inputs_of(items))
        return [item.ctx.affinity for item in items]

    def context(affinity):
        contexts = []
        run_activity(lambda input, ctx: contexts.append(ctx), affinity=affinity)
        return contexts[0]

    async def gather(keys):
        stopping = Signal()
        gatherer = Gatherer(Batch(record, 2, "1h"), Threads("unused"), stopping, contextvars.Context)
        joined = [asyncio.create_task(gatherer.join(index, context(key))) for index, key in enumerate(keys)]
        await joined[1]
        assert calls == [[1, 3]]
        stopping.set()
        return await asyncio.gather(*joined)

    keys = ["a", "b", None, "b", "b"]
    assert asyncio.run(gather(keys)) == keys
    assert calls == [[1, 3], [0], [2], [4]]


@pytest.mark.parametrize(
    ("options", "handler", "message"),
    [
        ({"size": 11}, inputs_of, "'inputs_of' is 11, above the worker's concurrency of 10"),
        ({"size": 0}, inputs_of, "size must be a whole number from 1 to 1000; got 0"),
        ({"size": 2, "wait": 50}, inputs_of, "wait must be a duration"),
        ({"size": 2}, lambda items, ctx: items, "must be a function that takes (items)"),
    ],
)
def test_a_bad_batch_is_refused_as_it_is_added(options, handler, message):
    assert message in error_of(offline().batch(**options), handler).message


def test_run_activity_runs_a_batch_of_one():
    worker = offline()

    @worker.batch(size=8, wait="1h")
    def measure(items: list[BatchItem[Passage]]):
        return [len(item.input.text) or ValueError("Empty.") for item in items]

    @worker.batch(size=8)
    async def postpone(items):
        return [item.ctx.sleep("1s") for item in items]

    @worker.batch(size=8)
    def stepping(items):
        return [item.ctx.step("one", lambda: 1) for item in items]

    @worker.batch(size=8)
    def mistyped(items: list[Passage]):
        return items

    assert run_activity(measure, {"text": "abc"}) == 3
    with pytest.raises(ValueError, match="Empty"):
        run_activity(measure, {"text": ""})
    assert asyncio.run(run_activity(postpone)) == {"type": "slept", "duration": 1000}
    assert "used ctx.step" in error_of(run_activity, stepping).message
    assert "Write list[BatchItem[YourInput]]" in error_of(run_activity, mistyped).message
