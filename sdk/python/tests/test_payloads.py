"""Bytes, large payloads, exact values and deletion."""

import asyncio
import json
import multiprocessing
import os
import subprocess
from dataclasses import dataclass

import pytest
from support import ONCE, PATIENCE, ROOT, WAIT, Program, error_of, until, until_state

from taskberth import AsyncClient, Client, Worker
from taskberth._packing.pack import pack
from taskberth.testing import run_activity

EXACT = {"9": [2.0, -0.0, 1e20, 1e-06, 2], "1": {"b": 1, "0": 2}, "__proto__": "é\n\ud800"}
IMAGE = bytes(range(256)) * 1200
PAYLOADS = {
    "exact": EXACT,
    "bytes": [b"\x00\n\xff", None, {"empty": b""}],
    "lookalike": {"$payload": {"object": "a" * 16}},
    "large": {"image": IMAGE, "text": ['é\n"😀' * 300_000, 1], **EXACT},
}
each_payload = pytest.mark.parametrize("payload", PAYLOADS.values(), ids=PAYLOADS)
S3_DOWN = (503, "ServiceUnavailable")


@dataclass
class Photo:
    pixels: bytes


def echo(input):
    return input


def same(actual, expected):
    """As text, 2.0 differs from 2, and the order of keys counts."""
    return repr(actual) == repr(expected)


@pytest.fixture
def proxied(endpoint, gateway):
    with Client(endpoint=endpoint, proxy=gateway.endpoint) as client:
        yield client


@each_payload
def test_a_payload_arrives_as_it_was_written_all_through_a_job(serve, client, queue, payload):
    seen = []

    def first(input, ctx):
        seen.append(input)
        return ctx.sleep(0, input) if ctx.run == 1 else ctx.continue_with("review", input)

    def review(input, ctx):
        seen.append(ctx.step("copy", lambda: input))
        answer = ctx.step.wait_for("editor").value
        seen.append(answer)
        ctx.step.sleep("nap", 0)
        return ctx.fork([{"activity": "echo", "input": answer}], join={"activity": "join", "input": input})

    async def join(input, ctx):
        results = [child.result async for child in ctx.children()]
        kept = await ctx.step("keep", lambda: input)
        return ctx.fork({"activity": "echo", "input": each} for each in [kept, *results])

    serve(first, review, join, echo)
    task = client.submit(queue, "first", payload, retry=ONCE)
    until(lambda: task.describe(follow=True).suspended_on)
    task.resume(payload, key="editor")

    assert same(task.result(WAIT), [payload] * 2)
    assert [same(each, payload) for each in seen] == [True] * 7


@each_payload
def test_a_payload_arrives_through_the_async_client(serve, endpoint, queue, payload):
    async def main():
        async with AsyncClient(endpoint=endpoint) as client:
            tasks = await client.submit_many([{"queue": queue, "activity": "echo", "input": payload}])
            tasks.append(await client.submit(queue, "echo", payload))
            results = [await task.result(WAIT) for task in tasks]
            whole = await tasks[0].describe(whole=True)
            assert await tasks[0].delete() == {"pending": False}
            return [*results, whole.input, whole.result, await client.call(queue, "echo", payload, timeout=WAIT)]

    serve(echo)

    assert same(asyncio.run(main()), [payload] * 5)


@each_payload
def test_run_activity_gives_what_a_worker_would(payload):
    def handler(input, ctx):
        values = [input, ctx.resume_value, ctx.step("old", list), ctx.step("new", lambda: input)]
        return ctx.continue_with("next", [*values, *(child.result for child in ctx.children())])

    steps = {"old": payload}
    outcome = run_activity(handler, payload, resume_value=payload, steps=steps, children=[{"result": payload}])

    assert same(outcome.request.input, [payload] * 5)
    assert same(steps["new"], payload)


def test_progress_and_chunks_are_exact_and_small(serve, client, queue):
    value = [EXACT, b"\xff"]

    def talk(input, ctx):
        if ctx.run > 1:
            return [ctx.last_progress, error_of(ctx.progress, IMAGE).code]
        ctx.progress(value)
        ctx.emit(value)
        return ctx.sleep(0)

    serve(talk)
    task = client.submit(queue, "talk")

    assert same(task.result(WAIT), [value, "PAYLOAD_TOO_LARGE"])
    assert same([chunk.value for chunk in task.stream()], [value])
    assert same(next(task.watch()).progress, value)


def test_a_cleanup_and_a_retry_take_large_inputs(serve, client, queue):
    def develop(photo: Photo, ctx):
        return photo if photo.pixels else ctx.reject("It is empty.")

    serve(develop, echo)
    task = client.submit(queue, "develop", Photo(b""), cleanup={"activity": "echo", "input": bytearray(IMAGE)})
    cleanup = client.task(until(lambda: task.describe().cleanup.id))
    assert same(cleanup.result(WAIT), IMAGE)

    plain = client.submit(queue, "develop", Photo(b""))
    until_state(plain, "failed")
    plain.retry(input=Photo(memoryview(IMAGE)))
    assert same(plain.result(WAIT), {"pixels": IMAGE})
    description = plain.describe()
    assert (description.result, description.large.result > len(IMAGE)) == (None, True)


def test_only_what_javascript_would_change_is_packed():
    plain = {"1": [2, 2.5, 1e20], "9": {"$payload": 1, "other": 2}, "b": None, "a": "", "01": 0}

    assert pack(plain, "input") == plain
    assert pack({"a": 1, "1": 2}, "input") == {"$payload": {"json": '{"a":1,"1":2}'}}
    assert pack([2.0], "input") == {"$payload": {"json": "[2.0]"}}


def test_floats_that_javascript_writes_longer_do_not_pass_the_limit(serve, client, queue):
    floats = [1e-06] * 40_000
    serve(echo)

    assert client.submit(queue, "echo", floats).result(WAIT) == floats


def test_too_much_and_too_large_an_integer_are_refused_before_any_request(proxied, gateway, queue):
    too_much = error_of(proxied.submit, queue, "echo", bytes(100 * 2**20 + 1))
    rounded = error_of(proxied.submit, queue, "echo", [2.0, IMAGE, 2**53 + 1])

    assert (too_much.code, too_much.details["limit"]) == ("PAYLOAD_TOO_LARGE", 100 * 2**20)
    assert "input[2] is an integer beyond 2^53" in rounded.message
    assert gateway.requests == []


def test_a_submit_from_node_is_recognised_and_the_needless_upload_released(endpoint, proxied, gateway, queue):
    command = ["node", "--import", "tsx", "test/python/repeating-peer.ts", endpoint, queue, queue]
    subprocess.run(command, cwd=ROOT, check=True, timeout=PATIENCE)
    input = {
        "keys": {"10": 4, "9": 3, "😀": 2, "\uffff": 1},
        "others": [True, False, None, "é \ud800", {}, []],
        "numbers": [2.0, -0.0, 0.1, -1e21, 2**53],
        "image": b"\n" * 300_000,
    }

    assert not proxied.submit(queue, "keep", input, id=queue).created
    assert error_of(proxied.submit, queue, "keep", input | {"keys": {}}, id=queue).code == "ID_CONFLICT"
    assert gateway.sent("objects.release") == [{"objects": [form["object"]]} for form in gateway.sent("objects.upload")]
    assert len(gateway.sent("PUT")) == 2


def test_an_outage_of_s3_fails_a_large_submit_with_its_id_and_lets_nothing_overtake_it(proxied, gateway, queue):
    gateway.fault = lambda request: request.op == "PUT" and S3_DOWN
    small = {"queue": queue, "activity": "echo"}

    stored, refused, behind = proxied.submit_many([small, small | {"id": queue, "input": IMAGE}, small])

    assert (refused.code, refused.retryable, refused.details["id"]) == ("UNAVAILABLE", True, queue)
    assert "S3 refused the upload of a payload with ServiceUnavailable" in refused.message
    assert stored.created
    assert (behind.code, behind.retryable) == ("UNAVAILABLE", True)
    assert error_of(proxied.task(behind.details["id"]).describe).code == "NOT_FOUND"
    assert proxied.submit(**small).created


def test_a_result_is_awaited_through_an_outage_and_never_taken_damaged(serve, proxied, gateway, queue):
    serve(echo)
    task = proxied.submit(queue, "echo", IMAGE)
    gateway.fault = lambda request: request.op == "GET" and len(gateway.sent("GET")) < 3 and S3_DOWN
    assert same(task.result(WAIT), IMAGE)

    gateway.rewrite = lambda request, body: body[:-1] + b"?" if request.op == "GET" else body
    assert error_of(task.result, WAIT).code == "PAYLOAD_LOST"


@pytest.mark.parametrize("activity", ["in_step", "in_join"])
def test_an_object_that_is_lost_within_a_run_fails_the_task_once(serve, client, gateway, queue, activity):
    def in_step(input, ctx):
        ctx.step("draw", lambda: IMAGE)
        ctx.step.sleep("nap", 0)

    def in_join(input, ctx):
        return (
            list(ctx.children())
            if input
            else ctx.fork([{"activity": "draw"}], join={"activity": "in_join", "input": 1})
        )

    def draw(input):
        return IMAGE

    gateway.fault = lambda request: request.op == "GET" and (404, "NoSuchKey")
    serve(in_step, in_join, draw, proxy=gateway.endpoint)
    task = client.submit(queue, activity)

    assert error_of(task.result, WAIT).code == "PAYLOAD_LOST"
    assert len(gateway.sent("GET")) == 1


def test_a_worker_that_stops_before_its_upload_hands_the_task_back(serve, client, gateway, queue):
    gateway.fault = lambda request: request.op == "PUT" and S3_DOWN
    worker = serve(echo, proxy=gateway.endpoint)
    task = client.submit(queue, "echo", IMAGE, retry=ONCE)
    until(lambda: gateway.sent("PUT"))

    worker.stop(grace=0)
    serve(echo)

    assert same(task.result(WAIT), IMAGE)


def test_a_forked_child_transfers_on_sockets_of_its_own(client, queue):
    task = client.submit(queue, "echo", IMAGE)
    inherited = client._producer.connection.clients

    def read():
        assert client._producer.connection.clients is not inherited
        assert task.describe(whole=True).input == IMAGE

    child = multiprocessing.get_context("fork").Process(target=read)
    child.start()
    child.join(PATIENCE)

    assert child.exitcode == 0
    assert same(task.describe(whole=True).input, IMAGE)


def test_a_deleted_job_is_gone_once_its_cleanup_has_run(serve, client, queue):
    task = client.submit(queue, "unserved", IMAGE, cleanup={"activity": "echo"}, retention="2h")
    assert task.describe().options["retention"] == 7_200_000

    assert task.delete().pending
    serve(echo)

    def is_gone():
        return not list(client.tasks.list(queue=queue))

    until(is_gone)
    assert error_of(task.describe).code == "NOT_FOUND"


def test_an_image_goes_from_node_through_a_fork_and_nothing_outlasts_its_retention(queue):
    def split(input, ctx):
        image, size = memoryview(input["image"]), len(input["image"]) // 4
        tiles = [{"activity": "invert", "input": image[start : start + size]} for start in range(0, len(image), size)]
        return ctx.fork(tiles, join={"activity": "stitch"})

    def invert(tile):
        return tile.translate(bytes(reversed(range(256))))

    def stitch(_, ctx):
        return {"image": b"".join(child.result for child in ctx.children())}

    def printed(index):
        lines = until(lambda: node.said('{"')[index:])
        return json.loads(lines[0])

    node = Program(["node", "--import", "tsx", "test/python/image-job.ts", queue], os.environ, cwd=ROOT)
    try:
        [endpoint] = until(lambda: node.said("http://127.0.0.1:"))
        activities = {"split": split, "invert": invert, "stitch": stitch}
        first, second = (Worker([queue], endpoint=endpoint, activities=activities, concurrency=2) for _ in range(2))
        with first, second:
            node.release()
            assert printed(0) == {"isInverted": True}
        before = printed(1)
        node.release()

        assert before["objects"]
        assert before["items"]
        after = printed(2)
        assert after["objects"] == []
        # An object's bare record stays for a day from its upload, so that a late PUT is removed too.
        assert set(after["items"]) <= {f"O#{key} O" for key in before["objects"]}
        assert printed(3) == {"objects": [], "items": []}
        assert node.process.wait(PATIENCE) == 0
    finally:
        node.close()
