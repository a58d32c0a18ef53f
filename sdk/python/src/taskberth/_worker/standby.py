"""The worker's side of standby_process.py."""

import asyncio
import dataclasses
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._connection import REQUEST_TIMEOUT, Connection
from .._payloads import encode
from .logs import log
from .threads import Tasks, Threads

# A terminal or a service manager signals every process of the worker, and this one must last through the grace.
# It takes the worker's import path, so that it finds the same packages, and it never imports the main module.
_PROGRAM = f"""
import sys; sys.path[:] = sys.argv[1:]
import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); signal.signal(signal.SIGTERM, signal.SIG_IGN)
from {__package__}.standby_process import main; main()
"""
_SHARE_CREDENTIALS_EVERY = 30.0


class Standby:
    """A process that heartbeats whenever the worker has not, as when native code holds the GIL."""

    def __init__(self, connection: Connection, on_answer: Callable[[str, dict[str, Any]], None]) -> None:
        self.answered_at = -math.inf
        """When a heartbeat of the process was last answered. It is kept up even while the loop is blocked."""
        self._connection = connection
        self._on_answer = on_answer
        self._briefing: dict[str, Any] = {"parent": os.getpid(), "target": dataclasses.asdict(connection.target)}
        self._process: subprocess.Popen[bytes] | None = None
        self._threads = Threads("taskberth-standby")
        self._tasks = Tasks()
        self._settled = asyncio.Event()

    async def start(self) -> None:
        """Returns once the process could heartbeat, or has failed to start."""
        if session := self._connection.given_session:
            await self._share_credentials(session)
            self._tasks.start(self._keep_sharing_credentials(session))
        self._tasks.start(self._keep_running())
        await self._settled.wait()

    def tell(self, **news: object) -> None:
        """Returns once the news is in the pipe, where the process finds it whatever becomes of the GIL."""
        self._briefing |= news
        if self._process and self._process.stdin:
            # If the process has ended, `_keep_running` is about to find out.
            with suppress(OSError):
                self._process.stdin.write(encode(news) + b"\n")
                self._process.stdin.flush()

    def close(self) -> None:
        self._tasks.cancel()
        self._end_process()
        self._threads.close()

    async def _keep_running(self) -> None:
        """Starts the process again whenever it is killed. One that ends by itself would only do so again."""
        try:
            while (status := await self._run_process()) < 0:
                log.warning("The heartbeat process was killed by signal %d, and is started again.", -status)
                self._settled.set()
                await asyncio.sleep(1)
            cause = f"it ended with status {status}"
        except OSError as error:
            cause = str(error)
        risk = "The worker goes on, but is expired if the GIL or the event loop is held for two leases."
        log.error("NO_HEARTBEAT_PROCESS: The heartbeat process is not running (%s). %s", cause, risk)
        self._settled.set()

    async def _run_process(self) -> int:
        if getattr(sys, "frozen", False):
            raise OSError("a frozen application has no interpreter to run it")
        # These arguments make `subprocess` use vfork on Linux and posix_spawn on macOS. Neither copies the process.
        process = self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            close_fds=sys.platform == "linux",
        )
        self.tell(**self._briefing)
        loop = asyncio.get_running_loop()

        def listen() -> None:
            assert process.stdout
            with process.stdout as lines:
                for line in lines:
                    if line.startswith(b'{"answered"'):
                        self.answered_at = time.monotonic()
                    else:
                        loop.call_soon_threadsafe(self._heard, line)
            process.wait()

        await self._threads.run(listen)
        self._end_process()
        return process.returncode

    def _heard(self, line: bytes) -> None:
        # A site's start-up hooks may print lines of their own.
        message = json.loads(line) if line.startswith(b'{"') else {}
        if "ready" in message:
            self._settled.set()
        elif "answer" in message:
            self._on_answer(message["worker"], message["answer"])
        elif "failure" in message:
            log.warning("A heartbeat from the heartbeat process failed. %s", message["failure"])

    def _end_process(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin:
            process.kill()
            process.wait()
            with suppress(OSError):
                process.stdin.close()

    async def _keep_sharing_credentials(self, session: Any) -> None:
        while True:
            await asyncio.sleep(_SHARE_CREDENTIALS_EVERY)
            await self._share_credentials(session)

    async def _share_credentials(self, session: Any) -> None:
        """A session cannot cross processes, so the process is given what it last provided."""

        def read() -> list[str | None]:
            with self._connection.clients.using("lambda", REQUEST_TIMEOUT) as functions:
                keys = session.get_credentials().get_frozen_credentials()
                return [keys.access_key, keys.secret_key, keys.token, functions.meta.region_name]

        # The worker's own next request meets any failure here too, and reports it.
        with suppress(Exception):
            self.tell(session=await self._threads.run(read))
