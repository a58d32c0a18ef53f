"""A worker on the Python SDK, which docs/reference/python.md describes.

    pip install ./sdk/python
    TASKBERTH_ENDPOINT=http://127.0.0.1:4570 python3 examples/worker.py QUEUE

Leave the variable out to use a deployment on AWS.
"""

import logging
import sys

from taskberth import Context, Worker

logging.basicConfig(level=logging.INFO)
worker = Worker(queues=sys.argv[1:], concurrency=4)


@worker.activity
def shout(text: str) -> str:
    return text.upper()


@worker.activity
def wait(seconds: float, ctx: Context) -> None:
    ctx.signal.wait(seconds)


if __name__ == "__main__":
    worker.run()
