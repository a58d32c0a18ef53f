"""Runs Lambda functions as Node processes, where moto would use Docker.

A container has the zip that was deployed, the function's environment, and nothing else of this checkout.
"""

import io
import json
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections import defaultdict
from pathlib import Path

from botocore.exceptions import ClientError
from moto.awslambda.models import LambdaBackend, LambdaFunction
from moto.sqs.models import sqs_backends

from clients import CREDENTIALS, client

NODE = Path(sys.executable).with_name("node")
RUNTIME = Path(__file__).with_name("container.mjs")


class Container:
    def __init__(self, function, endpoint, folder):
        root = tempfile.mkdtemp(prefix=f"{function.function_name}-", dir=folder)
        zipfile.ZipFile(io.BytesIO(function.code_bytes)).extractall(root)
        environment = {
            **function.environment_vars,
            **{name.upper(): value for name, value in CREDENTIALS.items()},
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_REGION": function.region,
            "AWS_LAMBDA_FUNCTION_NAME": function.function_name,
            "LAMBDA_TASK_ROOT": root,
        }
        files = [folder / "functions.log", folder / "skipped-ms"]
        arguments = [function.run_time, function.handler, str(function.timeout), *files]
        self.process = subprocess.Popen(
            [NODE, RUNTIME, *arguments], cwd=root, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def invoke(self, event, arn):
        self.process.stdin.write(json.dumps({"event": event, "arn": arn}).encode() + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        return json.loads(line) if line else {"failed": True, "value": {"errorMessage": "The runtime exited."}}


def feed(backend, mapping, sqs):
    """Polls a queue for its function, for as long as their mapping exists."""
    name = mapping.event_source_arn.rsplit(":", 1)[1]
    while backend.get_event_source_mapping(mapping.uuid):
        try:
            url = sqs.get_queue_url(QueueName=name)["QueueUrl"]
            batch = {"MaxNumberOfMessages": mapping.batch_size, "WaitTimeSeconds": 1, "AttributeNames": ["All"]}
            messages = sqs.receive_message(QueueUrl=url, **batch).get("Messages", [])
            for message in handled(backend, mapping, messages) if messages else []:
                sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        except ClientError:
            time.sleep(1)


def handled(backend, mapping, messages):
    records = [
        {
            "messageId": message["MessageId"],
            "receiptHandle": message["ReceiptHandle"],
            "body": message["Body"],
            "attributes": message["Attributes"],
            "messageAttributes": {},
            "eventSource": "aws:sqs",
            "eventSourceARN": mapping.event_source_arn,
            "awsRegion": backend.region_name,
        }
        for message in messages
    ]
    answer, failed, _ = backend.get_function(mapping.function_arn)._invoke_lambda({"Records": records})
    if failed:
        return []
    failures = {failure["itemIdentifier"] for failure in json.loads(answer)["batchItemFailures"]}
    return [message for message in messages if message["MessageId"] not in failures]


def install(endpoint, folder):
    idle = defaultdict(list)
    # moto finds an alias's function, and then forgets by which name it was asked for.
    request = threading.local()
    invoke_by_name = LambdaBackend.invoke

    def invoke_noting_alias(backend, name, qualifier, *rest):
        request.alias = name.rpartition(":function:")[2].partition(":")[2] or qualifier
        try:
            return invoke_by_name(backend, name, qualifier, *rest)
        finally:
            request.alias = None

    def invoke(function, event):
        warm = idle[function.function_name, function.code_sha_256, json.dumps(function.environment_vars)]
        try:
            container = warm.pop()
        except IndexError:
            container = Container(function, endpoint, folder)
        alias = getattr(request, "alias", None)
        answer = container.invoke(event, f"{function.function_arn}:{alias}" if alias else function.function_arn)
        if not answer["failed"]:
            warm.append(container)
        return json.dumps(answer["value"]), answer["failed"], ""

    create_mapping = LambdaBackend.create_event_source_mapping

    def create_polled_mapping(backend, spec):
        mapping = create_mapping(backend, spec)
        # moto would call the function from inside SendMessage, whatever the message's delay.
        for queue in sqs_backends[backend.account_id][backend.region_name].queues.values():
            queue.lambda_event_source_mappings.clear()
        sqs = client(endpoint, "sqs", backend.region_name)
        threading.Thread(target=feed, args=(backend, mapping, sqs), daemon=True).start()
        return mapping

    LambdaFunction._invoke_lambda = invoke
    LambdaBackend.invoke = invoke_noting_alias
    LambdaBackend.create_event_source_mapping = create_polled_mapping
