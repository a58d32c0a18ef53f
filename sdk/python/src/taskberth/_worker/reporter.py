import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from .._durations import backoff
from .._errors import TaskberthError
from .._payloads import batches, encode
from .host import Host
from .outcomes import Wire
from .threads import Tasks

# A report that runs matching takes a while, and must not hold up the next.
_REPORTS_IN_FLIGHT = 3
# Handlers that start together end a moment apart, so an outcome waits this many seconds for those still running.
_LINGER = 0.02


class Reported(Protocol):
    id: str
    tasks: Tasks

    def heartbeat(self) -> Wire: ...
    def answered(self, answer: Wire, sent_at: float, heartbeat: Wire | None) -> None: ...


@dataclass(frozen=True)
class _Entry:
    """An outcome or, where `finished` is None, the release of a slot."""

    token: str
    finished: Wire | None
    size: int
    acknowledged: asyncio.Event


class Reporter:
    """Sends a registration's outcomes and heartbeats until each is acknowledged.

    Outcomes travel together, and carry a heartbeat that is nearly due. A heartbeat that is due waits for nothing.
    """

    def __init__(self, host: Host, reported: Reported) -> None:
        self._host = host
        self._reported = reported
        self._outbox: list[_Entry] = []
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._in_flight = 0
        self._failures = 0
        self._beat_failures = 0
        self._beat_sent_at = 0.0
        self._is_closed = False

    async def deliver(self, token: str, finished: Wire | None) -> None:
        """Returns once the outcome, or with None the release of its slot, is stored or refused."""
        entry = _Entry(token, finished, len(encode(finished)), asyncio.Event())
        self._outbox.append(entry)
        if self._host.capacity.slots_in_use == 0:
            self._set_timer("flush", 0, self._flush)
        elif "flush" not in self._timers:
            self._set_timer("flush", _LINGER, self._flush)
        await entry.acknowledged.wait()

    def beat_now(self) -> None:
        if not self._is_closed:
            self._send([], beating=True)

    def close(self) -> None:
        self._is_closed = True
        for timer in self._timers.values():
            timer.cancel()

    def _flush(self) -> None:
        while self._outbox and self._in_flight < _REPORTS_IN_FLIGHT and "retry" not in self._timers:
            batch = next(batches((entry, entry.size) for entry in self._outbox))
            del self._outbox[: len(batch)]
            self._in_flight += 1
            is_nearly_due = time.monotonic() - self._beat_sent_at >= self._host.lease / 4
            # Outcomes that keep failing must not take the lease down with them.
            self._send(batch, beating=is_nearly_due and self._failures == 0)

    def _send(self, entries: list[_Entry], *, beating: bool) -> None:
        sent_at = time.monotonic()
        args: dict[str, Any] = {
            "worker": self._reported.id,
            "outcomes": [entry.finished for entry in entries if entry.finished],
            "released": [entry.token for entry in entries if not entry.finished],
        }
        if beating:
            args["heartbeat"] = self._reported.heartbeat()
            self._beat_sent_at = sent_at
            self._beat_in(self._host.lease / 4, sent_at)
        self._reported.tasks.start(self._report(args, entries, sent_at))

    async def _report(self, args: Wire, entries: list[_Entry], sent_at: float) -> None:
        heartbeat = args.get("heartbeat")
        try:
            answer = await self._host.call("report", args)
        except TaskberthError:
            again = {entry.token for entry in entries}
            if heartbeat:
                self._beat_failures += 1
                self._beat_in(self._backoff(self._beat_failures), sent_at)
        else:
            again = set(answer["again"])
            self._reported.answered(answer, sent_at, heartbeat)
            if heartbeat:
                self._beat_failures = 0
                self._beat_in(self._host.lease / 3, sent_at)
        if entries:
            self._settle(entries, again)

    def _settle(self, entries: list[_Entry], again: set[str]) -> None:
        self._in_flight -= 1
        kept = [entry for entry in entries if entry.token in again]
        for entry in entries:
            if entry.token not in again:
                entry.acknowledged.set()
        self._outbox += kept
        self._failures = self._failures + 1 if kept else 0
        if kept:
            self._set_timer("retry", self._backoff(self._failures), self._flush)
        elif self._outbox and "flush" not in self._timers:
            self._set_timer("flush", 0, self._flush)

    def _beat_in(self, delay: float, sent_at: float) -> None:
        """Times the next heartbeat from the one sent at `sent_at`, unless a later one has gone since."""
        if sent_at == self._beat_sent_at:
            self._set_timer("beat", sent_at + delay - time.monotonic(), self.beat_now)

    def _backoff(self, failures: int) -> float:
        return backoff(failures, min(10, self._host.lease / 4))

    def _set_timer(self, name: str, delay: float, action: Callable[[], None]) -> None:
        def fire() -> None:
            del self._timers[name]
            action()

        if name in self._timers:
            self._timers[name].cancel()
        if not self._is_closed:
            self._timers[name] = asyncio.get_running_loop().call_later(delay, fire)
