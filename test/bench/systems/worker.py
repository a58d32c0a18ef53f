"""The benchmark's Python worker. It prints a line when it is ready, and ends when its standard input closes."""

import json
import os
import sys

from taskberth import Worker

endpoint, queue, slots = sys.argv[1:]
worker = Worker(queues=[queue], concurrency=int(slots), endpoint=endpoint)


@worker.activity
def noop(input):
    os.write(sys.stdout.fileno(), f"{json.dumps(input)}\n".encode())


worker.start()
print("ready", flush=True)
sys.stdin.read()
# The runtime may be gone by now, so the worker does not try to take its leave.
os._exit(0)
