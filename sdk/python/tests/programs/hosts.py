"""Workers that share their process with others. Usage: hosts.py QUEUE HOST"""

import asyncio
import signal
import sys
import time
from contextlib import asynccontextmanager

from taskberth import Worker

QUEUE, HOST = sys.argv[1:]


async def wind_up(input, ctx):
    print("winding up")
    await ctx.stopping
    # A stop with no grace would cut this short.
    await asyncio.sleep(0.2)
    return "finished"


def new_worker(queue=QUEUE):
    return Worker([queue], activities={"wind_up": wind_up})


def two_workers():
    async def main():
        await asyncio.gather(new_worker().run_async(), new_worker(f"{QUEUE}-2").run_async())

    asyncio.run(main())


def first_worker_stops_early():
    async def main():
        early = new_worker(f"{QUEUE}-2")
        first, second = asyncio.create_task(early.run_async()), asyncio.create_task(new_worker().run_async())
        await asyncio.sleep(0)
        early.stop()
        await first
        print("the first has stopped")
        await second

    asyncio.run(main())
    print("both have stopped")
    time.sleep(3600)


def handler_that_exits():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    new_worker().run()


def within_fastapi():
    import uvicorn
    from fastapi import FastAPI

    @asynccontextmanager
    async def lifespan(app):
        worker = new_worker()
        serving = asyncio.create_task(worker.run_async())
        yield
        worker.stop()
        await serving

    uvicorn.run(FastAPI(lifespan=lifespan), host="127.0.0.1", port=0)


def beside_uvicorn():
    import uvicorn

    async def app(scope, receive, send):
        raise NotImplementedError

    async def main():
        server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=0, lifespan="off"))
        await asyncio.gather(new_worker().run_async(), server.serve())

    asyncio.run(main())


def never_stopped():
    new_worker().start()


globals()[HOST]()
