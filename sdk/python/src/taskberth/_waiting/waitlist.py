"""The one loop that reads every result that a client awaits in a namespace."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from .._connection import Connection, random_id
from .._durations import backoff_after
from .._errors import SETUP_FAULTS, TaskberthError, is_transient
from .._payloads import BATCH_ITEMS
from .._threads import Crew, Job, Latch
from .listener import Listener, Reading, ReplyQueue
from .pace import SLOW_GAP, next_gap


@dataclass(eq=False)
class Waiter:
    """One call of `result`."""

    id: str
    ended: Latch = field(default_factory=Latch)
    latest: Reading | TaskberthError | None = None
    """The last reading of its task, or why that cannot be read."""
    is_out_of_time: bool = False
    """The next reading has the last word."""

    def hear(self, latest: Reading | TaskberthError) -> None:
        if self.ended.is_set:
            return
        self.latest = latest
        # A pending job whose task has completed has further to go than one read follows.
        if _is_final(latest) or (self.is_out_of_time and self.state != "completed"):
            self.ended.set()

    @property
    def state(self) -> str | None:
        return None if self.latest is None or isinstance(self.latest, TaskberthError) else self.latest.get("state")


@dataclass(eq=False)
class _Entry:
    """The waiters for one id.

    One who comes later gets a new entry, with a new ticket, since an answer or a message that is already on its way
    may tell of an end that the task has been retried from.
    """

    id: str
    task_id: str
    """It moves along the chain as the task continues."""
    waiters: set[Waiter]
    on_news: Callable[["_Entry", Reading | None], None]
    ticket: str = field(default_factory=random_id)
    read_at: float | None = None
    gap: float = 0
    is_urgent: bool = True
    subscribed_on: ReplyQueue | None = None
    is_parked_call: bool = False
    """Such a call hears of a drain only by being read."""

    def hear(self, reading: Reading | None) -> None:
        self.on_news(self, reading)


class Waitlist:
    """It outlasts outages, and has a thread only while somebody waits."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self.listener = Listener(connection, namespace)
        self.failure: TaskberthError | None = None
        """Why the last read failed, if it did."""
        self._lock = self.listener.lock
        self._crew = Crew("taskberth-results", self._lock, self._next_job)
        self._entries: dict[str, _Entry] = {}
        self._failures = 0
        self._rest_until = 0.0

    def add(self, waiter: Waiter) -> None:
        with self._lock:
            entry = self._entries.get(waiter.id)
            if entry is None or entry.read_at is not None:
                entry = self._enter(waiter.id, entry)
            entry.waiters.add(waiter)
            self._lock.notify()
            self._crew.wake()

    def remove(self, waiter: Waiter) -> None:
        with self._lock:
            if entry := self._entries.get(waiter.id):
                entry.waiters.discard(waiter)
                if not entry.waiters:
                    self._drop(entry)

    def hurry(self, id: str) -> None:
        """Has the task read next."""
        with self._lock:
            if entry := self._entries.get(id):
                entry.is_urgent = True
                self._lock.notify()

    def _enter(self, id: str, earlier: _Entry | None) -> _Entry:
        entry = _Entry(id, id, set(earlier.waiters if earlier else ()), self._hear)
        if earlier:
            self.listener.poll_for(earlier, False)
        self._entries[id] = self.listener.hearers[entry.ticket] = entry
        return entry

    def _drop(self, entry: _Entry) -> None:
        del self._entries[entry.id]
        self.listener.poll_for(entry, False)
        if not self._entries:
            self._lock.notify()

    def _hear(self, entry: _Entry, reading: Reading | None) -> None:
        if reading is None:
            self.hurry(entry.id)
        else:
            self._apply(entry, reading)

    def _apply(self, entry: _Entry, latest: Reading | TaskberthError, subscribed_on: ReplyQueue | None = None) -> None:
        """An entry that has been replaced still answers its own waiters, who came before it was read."""
        for waiter in list(entry.waiters):
            # A caller may change the value that it is given.
            is_shared = len(entry.waiters) > 1 and not isinstance(latest, TaskberthError)
            waiter.hear(copy.deepcopy(latest) if is_shared else latest)
        if self._entries.get(entry.id) is not entry:
            return
        if isinstance(latest, TaskberthError) or _is_final(latest):
            self._drop(entry)
            return
        if latest["id"] != entry.task_id:
            entry.task_id, entry.gap = latest["id"], next_gap(0)
        entry.is_parked_call = latest["state"] == "parked" and entry.task_id.startswith("call:")
        entry.subscribed_on = subscribed_on
        self.listener.poll_for(entry, subscribed_on is not None)
        self.listener.keep_open()

    def _next_job(self) -> Job | None:
        """Waits until an entry is due. Those that are nearly due share its request."""
        while self._entries:
            now = time.monotonic()
            turns = sorted(map(self._turn_of, self._entries.values()), key=lambda turn: turn[0])
            left = max(turns[0][0], self._rest_until) - now
            if left > 0:
                self._lock.wait(left)
                continue
            due = [entry for due_at, gap, entry in turns if due_at - gap / 4 <= now][:BATCH_ITEMS]
            for entry in due:
                entry.read_at, entry.gap, entry.is_urgent = now, next_gap(entry.gap), False
            return partial(self._read, due)
        return None

    def _turn_of(self, entry: _Entry) -> tuple[float, float, _Entry]:
        """When it is due, and the gap that leads there."""
        is_pushed = self.listener.is_pushing_to(entry.subscribed_on) and not entry.is_parked_call
        gap = SLOW_GAP if is_pushed else entry.gap
        return -math.inf if entry.is_urgent or entry.read_at is None else entry.read_at + gap, gap, entry

    def _read(self, entries: list[_Entry]) -> None:
        try:
            answers = self.listener.read([{"id": entry.task_id, "ticket": entry.ticket} for entry in entries])
            with self._lock:
                self.failure, self._failures = None, 0
                for entry, (reading, subscribed_on) in zip(entries, answers, strict=False):
                    self._apply(entry, reading, subscribed_on)
                # Large results make the answer shorter than the request.
                for entry in entries[len(answers) :]:
                    entry.is_urgent = True
        except TaskberthError as error:
            self._failed(entries, error)
        except Exception as cause:
            # The process may have run out of threads, for one. Nobody else would read for the waiters.
            self._failed(entries, TaskberthError("UNAVAILABLE", f"A read failed: {cause!r:.200}", retryable=True))

    def _failed(self, entries: list[_Entry], error: TaskberthError) -> None:
        if is_transient(error):
            self.failure = error
            self._failures += 1
            self._rest_until = time.monotonic() + backoff_after(error, self._failures, 2)
            for entry in entries:
                entry.is_urgent = True
        elif len(entries) > 1 and error.code not in SETUP_FAULTS:
            # One malformed id has the whole request refused, and must fail alone.
            self._read(entries[: len(entries) // 2])
            self._read(entries[len(entries) // 2 :])
        else:
            with self._lock:
                for entry in entries:
                    self._apply(entry, error)


def _is_final(latest: Reading | TaskberthError) -> bool:
    return isinstance(latest, TaskberthError) or latest["status"] != "pending"
