"""The FastAPI example, under uvicorn."""

import json
import os
import re
import sys
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from support import PATIENCE, ROOT, Program, until

LONG = "word " * 10_000
fetch = build_opener(ProxyHandler({})).open


@pytest.fixture(scope="module")
def server(usual_runtime):
    environment = os.environ | {"TASKBERTH_ENDPOINT": usual_runtime, "PYTHONPATH": str(ROOT / "sdk/python/src")}
    worker = Program([sys.executable, "chat_worker.py"], environment, cwd=ROOT / "examples")
    command = [sys.executable, "-m", "uvicorn", "chat_server:app", "--host", "127.0.0.1", "--port", "0"]
    uvicorn = Program(command, environment, cwd=ROOT / "examples")
    try:
        [line] = until(lambda: uvicorn.said("Uvicorn running on"))
        yield re.search(r"http://127\.0\.0\.1:\d+", line)[0]
    finally:
        uvicorn.close()
        worker.close()


def ask(server, tenant, prompt):
    body = json.dumps({"prompt": prompt}).encode()
    with fetch(Request(f"{server}/{tenant}/answers", body, {"Content-Type": "application/json"})) as response:
        return json.load(response)["id"]


def events(server, tenant, id, headers=()):
    with fetch(Request(f"{server}/{tenant}/answers/{id}", headers=dict(headers)), timeout=PATIENCE) as response:
        event = {}
        for line in response:
            name, _, value = line.decode().strip().partition(": ")
            if name in ("id", "event", "data"):
                event[name] = value
            elif event:
                yield event
                event = {}


def shown(events):
    return [event.get("event") or json.loads(event["data"]) for event in events]


def test_an_answer_is_streamed_across_a_reconnect_and_only_to_its_tenant(server):
    id = ask(server, "acme", "one two three four")
    connection = events(server, "acme", id)
    before = [next(connection), next(connection)]
    connection.close()
    after = events(server, "acme", id, {"Last-Event-ID": before[-1]["id"]})

    assert shown([*before, *after]) == ["ONE", "TWO", "THREE", "FOUR", "completed"]
    assert list(events(server, "other", id)) == [{"event": "failed", "data": '"NOT_FOUND"'}]


def test_a_tenant_at_its_cap_waits_and_holds_up_no_other(server, client):
    first, second, third = [ask(server, "busy", prompt) for prompt in [LONG, LONG, "at last"]]
    live = events(server, "busy", first)

    assert shown([next(live)]) == ["WORD"]
    assert shown(events(server, "quiet", ask(server, "quiet", "hello"))) == ["HELLO", "completed"]
    assert client.task(f"busy.{third}").describe().reason == "GROUP_AT_LIMIT"
    client.task(f"busy.{first}").cancel()
    assert shown(live)[-1] == "failed"
    assert shown(events(server, "busy", third)) == ["AT", "LAST", "completed"]
    client.task(f"busy.{second}").cancel()
