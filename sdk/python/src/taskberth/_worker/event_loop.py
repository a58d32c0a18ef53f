"""The event loop of a worker that is not given one."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


def is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def run_on_new_loop(main: Coroutine[Any, Any, None], is_busy: Callable[[], bool]) -> None:
    """Unlike `asyncio.run`, it does not wait for ever on a handler that ignores its cancellation."""
    loop = asyncio.new_event_loop()
    serving = loop.create_task(main)
    try:
        while not serving.done():
            try:
                loop.run_until_complete(serving)
            except SystemExit:
                # asyncio throws this out of the loop from any task that a handler has made. The handler gets it too.
                if serving.done() or not is_busy():
                    raise
    finally:
        if left := asyncio.all_tasks(loop):
            for task in left:
                task.cancel()
            loop.run_until_complete(asyncio.wait(left, timeout=0.1))
        loop.close()
