"""Affinity, and moves."""

import asyncio

from support import WAIT, error_of, until, until_state

from taskberth import AsyncClient


def key_of(input, ctx):
    return ctx.affinity


def test_affinity_reaches_the_handler_from_a_submit_a_call_a_continuation_and_a_child(serve, client, queue):
    def first(input, ctx):
        return ctx.continue_with("split", affinity={"key": "continued", "wait": "1s"})

    def split(input, ctx):
        child = {"activity": "key_of"}
        return ctx.fork([child, child | {"affinity": {"key": "own"}}, child | {"affinity": None}])

    serve(key_of, first, split)
    task = client.submit(queue, "key_of", affinity={"key": "sdxl", "wait": "2s"})

    assert task.result(WAIT) == "sdxl"
    assert task.describe().options["affinity"] == {"key": "sdxl", "wait": 2000}
    assert client.call(queue, "key_of", affinity={"key": "called"}, timeout=WAIT) == "called"
    assert client.submit(queue, "first").result(WAIT) == ["continued", "own", None]
    assert "affinity.wiat" in error_of(client.submit, queue, "key_of", affinity={"key": "k", "wiat": 1}).message


def test_a_worker_stays_warm_for_as_many_keys_as_it_says(serve, client, queue):
    def hold(input, ctx):
        ctx.signal.wait()

    serve(key_of, hold, concurrency=1, warm_keys=2)
    client.submit(queue, "key_of", affinity={"key": "a"}).result(WAIT)
    until_state(client.submit(queue, "hold", affinity={"key": "b"}), "running")
    serve(key_of)

    waiting = client.submit(queue, "key_of", affinity={"key": "a", "wait": "1h"})

    until(lambda: waiting.describe().waits_for_warm_until)
    assert waiting.describe().reason == "POLLERS_AT_CAPACITY"


def test_a_move_changes_what_it_names_and_none_clears(serve, client, queue):
    serve(key_of, labels={"build_id": "v2"})
    task = client.submit(f"{queue}-old", "key_of", node="gone", requires={"build_id": "v1"}, priority=2)

    assert task.move(node=None) is True
    assert task.move(node=None) is False
    assert task.describe().options == {"requires": {"build_id": "v1"}, "priority": 2}
    assert error_of(task.move).code == "INVALID_REQUEST"
    assert "the nearest is 'queue'" in error_of(task.move, qeue=queue).message

    task.move(queue=queue, requires={"build_id": "v2"})
    task.result(WAIT)
    assert error_of(task.move, priority=1).code == "INVALID_STATE"


def test_a_description_tells_of_a_cleanup_to_come_when_it_is_asked(client, queue):
    task = client.submit(queue, "key_of", cleanup={"activity": "release"})

    assert task.describe().upcoming is None
    assert task.describe(upcoming=True).upcoming == [
        {"role": "cleanup", "queue": queue, "activity": "release", "count": 1, "inherits": ["queue"]}
    ]


def test_the_async_client_has_affinity_and_moves(serve, endpoint, queue):
    serve(key_of)

    async def main():
        async with AsyncClient(endpoint=endpoint) as client:
            task = await client.submit(queue, "key_of", node="gone", affinity={"key": "sdxl"})
            moved = await task.move(node=None)
            called = await client.call(queue, "key_of", affinity={"key": "called"}, timeout=WAIT)
            return moved, await task.result(WAIT), called

    assert asyncio.run(main()) == (True, "sdxl", "called")
