"""A worker as a process of its own. Usage: worker.py QUEUE"""

import asyncio
import ctypes
import logging
import multiprocessing
import os
import sys
import time

from taskberth import Worker


def say(text):
    os.write(1, f"{text}\n".encode())


# No guard surrounds this program, so the line would come twice if anything ran the main module again.
say("main module")
logging.basicConfig(level=logging.INFO)
worker = Worker(queues=sys.argv[1:], concurrency=4, resources={"gpu": 1})

# The C library calls these at every fork, as it would a GPU driver's, but not at a vfork or a posix_spawn.
note_fork = ctypes.CFUNCTYPE(None)(lambda: say("forked"))
if sys.platform == "linux":
    ctypes.CDLL(None)["__register_atfork"](note_fork, None, None, None)
else:
    ctypes.CDLL(None).pthread_atfork(note_fork, None, None)


@worker.activity
def echo(input, ctx):
    say(f"echo {input} run {ctx.run}")
    return input


@worker.activity
def hold_gil(input):
    # PyDLL, unlike CDLL, keeps the GIL during the call.
    ctypes.PyDLL(None).system(b"echo holding the GIL; head -c 1 >/dev/null")
    return "released"


@worker.activity
def stubborn(input, ctx):
    say(f"stubborn run {ctx.run} has {ctx.resources}")
    os.read(0, 1)
    say(f"stubborn run {ctx.run} ends")


@worker.activity
async def stubborn_async(input):
    say("stubborn_async")
    while True:
        try:
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            say("ignored a cancellation")


@worker.activity
def wind_up(how, ctx):
    say(f"wind_up {how}")
    ctx.stopping.wait()
    if how == "raise":
        raise ConnectionResetError
    return "finished"


@worker.activity
def fork_child(should_end):
    child = multiprocessing.get_context("fork").Process(target=idle)
    child.start()
    if should_end:
        os.read(0, 1)
        child.terminate()
        child.join()
    return child.exitcode


def idle():
    say("child is idle")
    while True:
        time.sleep(0.1)


worker.run(grace="10m")
say("stopped")
