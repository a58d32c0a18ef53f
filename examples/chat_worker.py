"""The model behind examples/chat_server.py. It streams each answer a token at a time.

TASKBERTH_ENDPOINT=http://127.0.0.1:4570 python3 examples/chat_worker.py
"""

import time
from collections.abc import Iterator

from taskberth import Context, Worker

worker = Worker(queues=["chat"], concurrency=8)


def generate(prompt: str) -> Iterator[str]:
    """Put your model here. This one shouts the prompt back."""
    for word in prompt.split():
        time.sleep(0.05)
        yield word.upper()


@worker.activity
def answer(prompt: str, ctx: Context) -> None:
    for token in generate(prompt):
        ctx.emit(token)


if __name__ == "__main__":
    worker.run()
