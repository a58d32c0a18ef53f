"""A client's reply queue in one namespace."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol
from weakref import WeakValueDictionary

from .._connection import Connection, random_id
from .._durations import backoff
from .._errors import TaskberthError, is_transient
from .._payloads import decode, without_none
from .._threads import Crew, Job
from .pace import READ_TIMEOUT

_POLL_SECONDS = 20
_DELETE_TIMEOUT = 2.0
# A refusal, such as that of a policy without SQS, is unlikely to pass within so many seconds.
_AFTER_REFUSAL = 15 * 60

Reading = Mapping[str, Any]
"""Where a task stands, as `results` gives it."""


class Hearer(Protocol):
    def hear(self, reading: Reading | None) -> None:
        """Is given a task's outcome, or None where the task should be read again."""


@dataclass(eq=False)
class ReplyQueue:
    id: str
    url: str
    ready_at: float
    renew_at: float = 0
    lapses_at: float = 0
    is_greeted: bool = False
    is_proven: bool = False
    """Whether a message has got through."""


class Listener:
    """Makes the queue on demand, and polls it only while a subscriber waits.

    At any failure the queue is given up for a while, and everybody reads as if there were none. A poll cannot be
    aborted, so the one that is under way when the last wait ends runs out by itself, or serves the next wait.
    """

    def __init__(self, connection: Connection, namespace: str) -> None:
        self.lock = threading.Condition()
        """It guards the listener and its hearers, and is never held during a request."""
        self.hearers: WeakValueDictionary[str, Hearer] = WeakValueDictionary()
        """Who is told the news of each ticket, for as long as somebody else keeps them."""
        self._connection = connection
        self._invoke = partial(connection.invoke, "submit", timeout=READ_TIMEOUT, namespace=namespace)
        self._crew = Crew("taskberth-listener", self.lock, self._next_job)
        self._queue: ReplyQueue | None = None
        self._polled_for: set[object] = set()
        self._is_wanted = False
        self._failures = 0
        self._try_again_at = 0.0

    @property
    def ready_queue(self) -> ReplyQueue | None:
        """The queue on which `read` subscribes."""
        queue = self._queue
        return queue if queue and queue.ready_at <= time.monotonic() < queue.lapses_at else None

    def is_pushing_to(self, queue: ReplyQueue | None) -> bool:
        """Whether one who has subscribed on this queue can count on its news."""
        return queue is not None and queue is self._queue and queue.is_proven

    def keep_open(self) -> None:
        """Has the queue made, or its lease renewed, if that is due."""
        with self.lock:
            if self._is_due_to_open():
                self._is_wanted = True
                self._crew.wake()

    def poll_for(self, subscriber: object, is_waiting: bool) -> None:
        with self.lock:
            if is_waiting:
                self._polled_for.add(subscriber)
                self._crew.wake()
            else:
                self._polled_for.discard(subscriber)

    def read(self, waits: Sequence[Mapping[str, Any]]) -> list[tuple[Reading, ReplyQueue | None]]:
        """Where some tasks stand, each with the queue on which it is now subscribed, if it is."""
        queue = self.ready_queue
        if queue is None:
            readings = self._invoke("results", {"ids": [wait["id"] for wait in waits]})
        else:
            args = without_none(listener=queue.id, waits=waits, greet=None if queue.is_greeted else True)
            readings = self._invoke("subscribe", args)
            queue.is_greeted = True
        return [(reading, queue if reading.get("subscribed") else None) for reading in readings]

    def _is_due_to_open(self) -> bool:
        return time.monotonic() >= max(self._try_again_at, self._queue.renew_at if self._queue else 0)

    def _next_job(self) -> Job | None:
        was_wanted, self._is_wanted = self._is_wanted, False
        if self._queue and time.monotonic() >= self._queue.lapses_at:
            self._give_up()
        if was_wanted and self._is_due_to_open():
            return self._open
        return partial(self._poll, self._queue) if self._queue and self._polled_for else None

    def _open(self) -> None:
        sent_at = time.monotonic()
        id = self._queue.id if self._queue else random_id()
        try:
            opened = self._invoke("listen", {"listener": id})
            queue = self._queue or ReplyQueue(id, opened["url"], time.monotonic() + opened["readyInMs"] / 1000)
            lease = opened["leaseMs"] / 1000
        except Exception as error:
            self._put_off(error)
        else:
            queue.renew_at, queue.lapses_at = sent_at + lease / 3, sent_at + lease
            self._queue = queue

    def _poll(self, queue: ReplyQueue) -> None:
        try:
            messages = self._connection.receive(queue.url, _POLL_SECONDS, _POLL_SECONDS + 5)
            if not messages:
                return
            queue.is_proven = True
            for message in messages:
                self._tell(decode(message["Body"])["news"])
            # A reply queue hides nothing that has been received, so messages are deleted before the next poll.
            self._connection.delete(queue.url, [message["ReceiptHandle"] for message in messages], _DELETE_TIMEOUT)
            self._failures = 0
        except Exception as error:
            self._put_off(error)
            self._give_up()

    def _tell(self, news: Sequence[Mapping[str, Any]]) -> None:
        with self.lock:
            for item in news:
                if hearer := self.hearers.get(item["ticket"]):
                    hearer.hear(item.get("packedResult") or item.get("result"))

    def _put_off(self, error: Exception) -> None:
        self._failures += 1
        may_pass = isinstance(error, TaskberthError) and is_transient(error)
        self._try_again_at = time.monotonic() + (backoff(self._failures + 4, 5 * 60) if may_pass else _AFTER_REFUSAL)

    def _give_up(self) -> None:
        with self.lock:
            self._queue = None
            for hearer in list(self.hearers.values()):
                hearer.hear(None)
