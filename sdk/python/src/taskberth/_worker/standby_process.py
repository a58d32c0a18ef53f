"""The heartbeat process. It reads the worker's news from standard input, a line of JSON at a time."""

import json
import os
import select
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import boto3

from .._connection import REQUEST_TIMEOUT, Connection
from .._errors import TaskberthError
from .._payloads import encode, without_none
from .._target import Target

# A child that a handler has forked keeps the pipe open when the worker dies, so the parent is checked this often.
_PARENT_CHECK = 0.5


class StandbyProcess:
    def __init__(self) -> None:
        self._briefing: dict[str, Any] = {}
        self._unread = b""
        self._connection: Connection | None = None
        self._own_beat_at = 0.0
        self._expired: str | None = None
        self._is_failing = False

    def serve(self) -> None:
        """Returns when the worker has ended."""
        while not self._briefing:
            if not self._read():
                return
        # The first client takes a while to make, and there may be little time when it is needed.
        with suppress(Exception), self._connect().clients.using("lambda", REQUEST_TIMEOUT):
            pass
        _tell(ready=True)
        while os.getppid() == self._briefing["parent"]:
            # The clock is read before the pipe is found empty, so the list has all that the worker accepted by then.
            now = time.monotonic()
            wait = self._due_at() - now
            if select.select([sys.stdin], [], [], max(0, min(wait, _PARENT_CHECK)))[0]:
                if not self._read():
                    return
            elif wait <= 0:
                self._stand_in(now)

    def _read(self) -> bool:
        """Takes in what the pipe holds, and says whether it is still open."""
        chunk = os.read(sys.stdin.fileno(), 1 << 16)
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        for news in map(json.loads, lines):
            if "session" in news and news["session"] != self._briefing.get("session"):
                self._connection = None
            self._briefing |= news
        return bool(chunk)

    def _due_at(self) -> float:
        """The worker beats every third of a lease, so at half a lease it is late."""
        if self._briefing.get("worker") in (None, self._expired):
            return float("inf")
        lease = self._briefing["lease"]
        return float(max(self._briefing["beat_at"] + lease / 2, self._own_beat_at + lease / 4))

    def _stand_in(self, now: float) -> None:
        self._own_beat_at = now
        briefing = self._briefing
        if _is_suspended(briefing["parent"]):
            return
        as_of = now * 1000 + briefing["offset"]
        # A worker that stays blocked is not trying to send anything, and its runs must be timed out as usual.
        is_trying = "unsent_at" in briefing and now - briefing["unsent_at"] < briefing["lease"]
        unsent = briefing["unsent"] if is_trying else None
        heartbeat = without_none(
            holding=briefing["holding"], unsent=unsent, asOf=as_of, stopping=briefing.get("stopping")
        )
        args = (self._connect(), briefing["worker"], heartbeat, min(REQUEST_TIMEOUT, briefing["lease"]))
        # With a thread of its own, a request that hangs holds up neither the next one nor the end of this process.
        threading.Thread(target=self._beat, args=args, daemon=True).start()

    def _beat(self, connection: Connection, worker: str, heartbeat: dict[str, Any], timeout: float) -> None:
        try:
            answer = connection.invoke("census", "report", {"worker": worker, "heartbeat": heartbeat}, timeout)
        except TaskberthError as error:
            was_failing, self._is_failing = self._is_failing, True
            if not was_failing:
                _tell(failure=str(error))
            return
        self._is_failing = False
        if answer["status"] == "expired":
            self._expired = worker
        if answer["status"] == "expired" or answer["abort"]:
            _tell(worker=worker, answer=answer)
        else:
            _tell(answered=True)

    def _connect(self) -> Connection:
        if self._connection is None:
            shared = self._briefing.get("session")
            self._connection = Connection(Target(**self._briefing["target"]), shared and boto3.Session(*shared))
        return self._connection


def _is_suspended(pid: int) -> bool:
    """A worker that SIGSTOP has frozen runs nothing, so it is left to expire. Only Linux tells."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] == b"T"
    except OSError:
        return False


def _tell(**message: object) -> None:
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(encode(message) + b"\n")
        sys.stdout.buffer.flush()


def main() -> None:
    StandbyProcess().serve()
    # A heartbeat that is under way is not waited for.
    os._exit(0)
