"""A worker whose handlers leave endless work in pools, and a program that has more to do after `run`."""

import asyncio
import atexit
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from taskberth import Worker

worker = Worker(sys.argv[1:])
shared_pool = ThreadPoolExecutor(1)


def endless(kind):
    os.write(1, f"endless {kind} {os.getpid()}\n".encode())
    time.sleep(3600)


@worker.activity
def own_thread_pool(input):
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(endless, ["thread"] * 2))


@worker.activity
def process_pool(input):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        pool.submit(endless, "process").result()


@worker.activity
async def to_thread(input):
    await asyncio.to_thread(endless, "to_thread")


@worker.activity
async def in_shared_pool(input):
    await asyncio.get_running_loop().run_in_executor(shared_pool, endless, "shared")


def finish_late(what):
    time.sleep(0.3)
    os.write(1, f"{what} has finished\n".encode())


if __name__ == "__main__":
    atexit.register(print, "atexit has run")
    worker.run(grace=0)
    threading.Thread(target=finish_late, args=["a later thread"]).start()
    ThreadPoolExecutor(1).submit(finish_late, "a later pool")
    sys.exit(5)
