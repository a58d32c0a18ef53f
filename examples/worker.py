"""A Taskberth worker of one slot, on boto3. docs/worker-protocol.md explains each step.

    TASKBERTH_ENDPOINT=http://127.0.0.1:4570 python3 examples/worker.py QUEUE

Leave the variable out to use a deployment on AWS. The worker does not interrupt a handler that is cancelled or
times out. It exits if it is expired, so run it under something that restarts it.
"""

import json
import os
import secrets
import signal
import sys
import threading
import time
import traceback

import boto3
from botocore.exceptions import BotoCoreError, ClientError

ACTIVITIES = {
    "shout": lambda text: text.upper(),
    "wait": time.sleep,
}

endpoint = os.environ.get("TASKBERTH_ENDPOINT")
deployment = "taskberth" if endpoint else os.environ.get("TASKBERTH_DEPLOYMENT", "taskberth")
local = dict(endpoint_url=endpoint, region_name="us-east-1", aws_access_key_id="local", aws_secret_access_key="local")
lambda_, sqs = (boto3.client(service, **(local if endpoint else {})) for service in ("lambda", "sqs"))

worker = secrets.token_hex(10)
lock = threading.Lock()  # A heartbeat's list and its time must be taken together.
holding = set()
seen = {}  # token: pickupBy
probe = {}
leaving = threading.Event()
offset = 0  # The control plane's clock less ours, in milliseconds.


def now():
    return time.monotonic() * 1000 + offset


def call(op, **args):
    """Calls the census function until it answers. Every operation is safe to send twice."""
    global offset
    payload = json.dumps({"v": 1, "op": op, "namespace": "default", "args": {"worker": worker, **args}})
    while True:
        try:
            answer = json.load(lambda_.invoke(FunctionName=f"{deployment}-census", Payload=payload)["Payload"])
        except (BotoCoreError, ClientError) as error:
            answer = {"errorMessage": str(error)}
        if answer.get("ok"):
            if "now" in answer["value"]:
                offset = answer["value"]["now"] - time.monotonic() * 1000
            return answer["value"]
        print(f"{op} failed: {answer}", file=sys.stderr)
        if not answer.get("error", {}).get("retryable", True):
            os._exit(1)
        time.sleep(0.5)


def report(**args):
    answer = call("report", **args)
    if answer["status"] == "expired" and not leaving.is_set():
        print("This worker was expired, and its task went to another.", file=sys.stderr)
        os._exit(1)
    return answer


def beat():
    with lock:
        heartbeat = {"holding": list(holding), "asOf": now(), **probe}
        for token in [token for token, pickup_by in seen.items() if pickup_by < heartbeat["asOf"]]:
            del seen[token]
    return report(heartbeat=heartbeat)["leaseMs"]


def keep_beating():
    while not leaving.wait(beat() / 3 / 1000):
        pass


def outcome_of(task):
    time.sleep(max(0, task.get("notBefore", 0) - now()) / 1000)
    if now() >= task.get("deadline", float("inf")):
        return {"type": "timedOut", "clock": "timeout"}
    try:
        result = ACTIVITIES[task["activity"]](task.get("input"))
        text = json.dumps(result, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
        if len(text.encode(errors="replace")) > 256 * 1024:
            return {"type": "unusable", "code": "PAYLOAD_TOO_LARGE", "message": "The result is over 256 KiB."}
        return {"type": "completed", "result": result}
    except Exception as error:
        stack = traceback.format_exc()[-4000:]
        return {"type": "threw", "name": type(error).__name__, "message": str(error)[:2000], "stack": stack}


def run(task):
    token = task["token"]
    with lock:
        if token in seen or task["pickupBy"] < now():
            return
        seen[token] = task["pickupBy"]
        holding.add(token)
    finished = {"token": token, "taskId": task["taskId"], "outcome": outcome_of(task)}
    while report(outcomes=[finished])["again"]:
        time.sleep(0.5)
    with lock:
        holding.remove(token)


def receive(inbox):
    try:
        messages = sqs.receive_message(QueueUrl=inbox, WaitTimeSeconds=20).get("Messages", [])
        for message in messages:
            sqs.delete_message(QueueUrl=inbox, ReceiptHandle=message["ReceiptHandle"])
        return [json.loads(message["Body"]) for message in messages]
    except (BotoCoreError, ClientError) as error:
        print(f"The poll failed: {error}", file=sys.stderr)
        if isinstance(error, sqs.exceptions.QueueDoesNotExist):
            report(heartbeat={"holding": [], "asOf": now(), "inboxMissing": True})
        time.sleep(1)
        return []


signal.signal(signal.SIGTERM, signal.default_int_handler)
inbox = call("register", queues=sys.argv[1:], activities=list(ACTIVITIES), concurrency=1)["inboxUrl"]
threading.Thread(target=keep_beating, daemon=True).start()
try:
    while True:
        for message in receive(inbox):
            if message["type"] == "probe":
                probe["probe"] = message["nonce"]
                beat()
            for task in message.get("assignments", []):
                run(task)
except KeyboardInterrupt:
    leaving.set()
    call("deregister")
