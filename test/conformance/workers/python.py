"""The conformance program for the Python SDK. docs/reference/protocol.md says what it must offer."""

import json
import logging
import os
import time
from pathlib import Path

from taskberth import Worker

FOLDER = Path(os.environ["CONFORMANCE_FOLDER"])

logging.basicConfig(level=logging.INFO)
worker = Worker(queues=["conformance"], concurrency=4, labels={"vram": 24}, resources={"gpu": 2})


def note(ctx, **entry):
    with (FOLDER / "journal").open("a") as journal:
        journal.write(json.dumps({"taskId": ctx.task_id, "run": ctx.run, **entry}) + "\n")


def task_for(input):
    return {"activity": "act", "input": input}


def describe(ctx):
    return {
        "taskId": ctx.task_id,
        "namespace": ctx.namespace,
        "queue": ctx.queue,
        "activity": ctx.activity,
        "attempt": ctx.attempt,
        "run": ctx.run,
        "headers": dict(ctx.headers),
        "affinity": ctx.affinity,
        "tags": dict(ctx.tags),
        "resources": dict(ctx.resources),
        "lastProgress": ctx.last_progress,
        "resumeValue": ctx.resume_value,
    }


def wait(ctx, is_deaf):
    while not (FOLDER / ctx.task_id).exists():
        if ctx.signal.aborted and not is_deaf:
            return note(ctx, event="aborted", reason=ctx.signal.reason.code)
        time.sleep(0.02)
    return "released"


@worker.activity
def act(input, ctx):
    note(ctx, event="started")
    if "progress" in input:
        ctx.progress(input["progress"])
    if "extend" in input:
        ctx.extend(input["extend"])
    return perform(input, ctx)


def perform(input, ctx):
    match input["do"]:
        case "return":
            return input["value"]
        case "repeat":
            return input["text"] * input["times"]
        case "context":
            return describe(ctx)
        case "throw":
            raise RuntimeError(input["message"])
        case "retry":
            return ctx.retry(after=input["after"], error=RuntimeError(input["message"]))
        case "reject":
            return ctx.reject(input["message"])
        case "sleep":
            return ctx.sleep(input["duration"], input["input"])
        case "suspend":
            return ctx.suspend(key=input["key"], input=input["input"])
        case "continue":
            return ctx.continue_with("act", input["input"])
        case "fork":
            return ctx.fork(
                map(task_for, input["children"]), join=task_for(input["join"]), on_failure=input["onFailure"]
            )
        case "children":
            return [[each.index, each.state, each.error.code if each.error else each.result] for each in ctx.children()]
        case "emit":
            for chunk in input["chunks"]:
                ctx.emit(chunk)
            return perform(input["next"], ctx)
        case "step":
            return ctx.step(input["name"], lambda: perform(input["work"], ctx))
        case "stepSleep":
            return ctx.step.sleep(input["name"], input["duration"])
        case "waitFor":
            answer = ctx.step.wait_for(input["key"], timeout=input.get("timeout"))
            return [answer.timed_out, answer.value]
        case "each":
            return [perform(part, ctx) for part in input["parts"]]
        case "catch":
            try:
                return perform(input["part"], ctx)
            except BaseException:
                return "caught"
        case "ended":
            return [ctx.ended.id, ctx.ended.state, ctx.ended.error.code]
        case "wait":
            return wait(ctx, input.get("deaf"))


worker.run(grace=f"{os.environ['CONFORMANCE_GRACE_MS']}ms")
