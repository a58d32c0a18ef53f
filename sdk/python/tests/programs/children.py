"""A worker whose handlers use child processes. With the argument "unguarded", it has no main guard."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import boto3

from taskberth import Client, TaskberthError, Worker

QUEUE = sys.argv[1]
worker = Worker([QUEUE])


def submit_from(client):
    return client.submit(f"{QUEUE}-unserved", "mail")


def in_forked_child(action):
    """Gives what the action returns, or the message of its error."""
    processes = multiprocessing.get_context("fork")
    answers = processes.SimpleQueue()

    def act():
        try:
            answers.put(action())
        except TaskberthError as error:
            answers.put(error.message)

    processes.Process(target=act).start()
    return answers.get()


def in_spawned_child(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@worker.activity
def fork_during_first_request(has_session):
    client = Client(deployment="taskberth", session=boto3.Session() if has_session else None)
    threading.Thread(target=submit_from, args=[client]).start()
    os.read(0, 1)
    return in_forked_child(lambda: submit_from(client).created)


@worker.activity
def fork_while_waiting(id):
    """The child waits, and goes on with a stream, while its parent's threads wait for the same task."""
    task = Client().task(id)
    chunks = task.stream()
    next(chunks)
    threading.Thread(target=task.result).start()
    os.read(0, 1)
    return in_forked_child(lambda: [task.resume(), task.result(), [chunk.value for chunk in chunks]])


@worker.activity
def talk(input, ctx):
    ctx.emit(ctx.run)
    return ctx.suspend() if ctx.run == 1 else "done"


@worker.activity
def use_in_forked_child(input, ctx):
    uses = [ctx.progress, lambda: ctx.emit(1), lambda: ctx.extend("1h"), ctx.signal.wait, lambda: ctx.stopping.aborted]
    return [in_forked_child(use) for use in [*uses, worker.stop, worker.health]]


@worker.activity
def send_client(input):
    return in_spawned_child(submit_from, Client()).describe().state


@worker.activity
def send_context(input, ctx):
    return in_spawned_child(print, ctx)


@worker.activity
def bare_fork(ending):
    child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if ending == "exit":
        sys.exit(3)
    if ending == "raise":
        raise OSError
    return "from the child"


@worker.activity
async def bare_fork_async(ending):
    return bare_fork(ending)


if __name__ == "__main__" or "unguarded" in sys.argv:
    worker.run()
