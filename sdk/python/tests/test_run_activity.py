"""`run_activity`, which runs a handler with no runtime."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

import pytest
from support import error_of

from taskberth import Signal, TaskberthError
from taskberth.testing import run_activity


@dataclass
class Scene:
    frames: int


def render(scene: Scene, ctx):
    ctx.extend("1m")
    for frame in range(ctx.last_progress or 0, scene.frames):
        ctx.progress(frame + 1)
        if ctx.stopping.aborted:
            return ctx.sleep("30s")
    return (ctx.activity, ctx.run, Decimal("9.90"))


def test_it_gives_the_value_as_a_caller_gets_it_and_tells_of_progress():
    reports, extensions = [], []

    value = run_activity(
        render, Scene(3), attempt=2, last_progress=1, progress=reports.append, extend=extensions.append
    )

    assert (value, reports, extensions) == (["render", 2, "9.90"], [2, 3], [60_000])


def test_it_tells_of_chunks_as_a_reader_gets_them():
    async def talk(input, ctx):
        await ctx.emit((Decimal("1.50"), None))

    chunks = []
    run_activity(lambda input, ctx: ctx.emit(Scene(1)) and None, emit=chunks.append)
    asyncio.run(run_activity(talk, emit=chunks.append))

    assert chunks == [{"frames": 1}, ["1.50", None]]
    assert "chunk is an instance of set" in error_of(run_activity, lambda input, ctx: ctx.emit({1})).message


def test_it_gives_an_outcome_as_a_dict():
    stopping = Signal()
    stopping.set()
    continued = run_activity(lambda input, ctx: ctx.continue_with("publish", {"isOk": True}, fairness_key="a"))

    assert run_activity(render, {"frames": 3}, stopping=stopping) == {"type": "slept", "duration": 30_000}
    assert (continued.type, continued.request) == (
        "continued",
        {"activity": "publish", "input": {"isOk": True}, "fairness_key": "a"},
    )


def test_a_join_reads_the_children_that_are_given_and_an_async_handler_is_awaited():
    async def gather(input, ctx):
        await ctx.progress()
        return [[child.index, child.state, child.result] async for child in ctx.children()]

    children = [{"result": (1, 2)}, {"error": {"code": "REJECTED"}}]

    assert asyncio.run(run_activity(gather, children=children)) == [[0, "completed", [1, 2]], [1, "failed", None]]
    assert run_activity(lambda input, ctx: [child.id for child in ctx.children()], children=[{}]) == ["test:0"]
    assert error_of(asyncio.run, run_activity(gather)).code == "INVALID_STATE"


def test_it_raises_what_would_fail_the_task():
    cancelled = Signal()
    cancelled.reason = TaskberthError("CANCELLED", "The task was cancelled.")
    cancelled.set()

    with pytest.raises(ZeroDivisionError):
        run_activity(lambda number: 1 / number, 0)
    assert error_of(run_activity, render, {}).code == "INVALID_INPUT"
    assert error_of(run_activity, render, Scene(1), signal=cancelled).code == "CANCELLED"
    assert error_of(run_activity, lambda input: bytes(100 * 2**20 + 1)).code == "PAYLOAD_TOO_LARGE"
    assert "did not return its outcome" in error_of(run_activity, lambda input, ctx: ctx.sleep(0) and None).message
    assert "atempt is not one of" in error_of(run_activity, render, atempt=2).message


def test_the_root_and_the_last_attempt_fit_the_task_and_the_attempt():
    def tell(input, ctx):
        return [ctx.root, ctx.max_attempts]

    assert run_activity(tell) == ["test", 3]
    assert run_activity(tell, task_id="a", attempt=5) == ["a", 5]
    assert run_activity(tell, root="job", max_attempts=1) == ["job", 1]
