"""Reads a job again whenever it may have changed, for `watch` and `stream`."""

import hashlib
import math
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, cast

from .._durations import Duration
from .._errors import TaskberthError, copy_of
from .._payloads import encode
from .._producer import Deadline, Producer
from .._threads import Latch
from .listener import Listener, Reading, ReplyQueue
from .pace import LAST_READ, READ_TIMEOUT, SLOW_GAP, next_gap

# One change is often followed by another, so the seconds between two reads fall back to this.
_GAP_AFTER_CHANGE = 0.1


class _Changes:
    """The news of one job, which all of a client's followers of that job share."""

    def __init__(self) -> None:
        self.next = Latch()

    def hear(self, reading: Reading | None) -> None:
        heard, self.next = self.next, Latch()
        heard.set()


class Follower:
    """It keeps nothing going between its calls, so it can be dropped at any time."""

    def __init__(self, producer: Producer, id: str, namespace: str, timeout: Duration | None) -> None:
        self._producer = producer
        self._id = id
        self._namespace = namespace
        self._deadline = Deadline(timeout)
        # A task keeps one such ticket for each listener, so it is the same for all followers of the job.
        self._ticket = hashlib.sha256(encode(id)).hexdigest()[:12]
        self._changes = self._shared_changes()
        self._news = self._changes.next
        self._gap = 0.0
        self._subscribed_on: ReplyQueue | None = None
        self._subscribed_at = 0.0

    async def read(self, op: str, args: Mapping[str, Any]) -> Any:
        """Makes a request, and repeats it through outages."""
        producer, deadline = self._producer, self._deadline
        self._changes = self._shared_changes()
        self._news = self._changes.next
        send = partial(producer.connection.invoke, "submit", op, args, READ_TIMEOUT, self._namespace)
        try:
            return await producer.retrying(partial(producer.attempt, send, deadline, LAST_READ), deadline, math.inf)
        except TaskberthError as error:
            raise copy_of(error, id=self._id) from error.__cause__

    def check_time(self) -> None:
        if self._deadline.left == 0:
            raise self._deadline.passed(f"The job of task {self._id!r} goes on.", id=self._id)

    async def pause(self, *, has_changed: bool, may_change_unseen: bool = False) -> None:
        """Returns when there may be something new since the last read.

        A job `may_change_unseen` where it can change without a write of its task, of which there is no news.
        """
        self.check_time()
        self._gap = min(next_gap(self._gap), _GAP_AFTER_CHANGE if has_changed else math.inf)
        listener = self._listener
        has_forked = self._shared_changes() is not self._changes
        # Nobody was told of what changed before a subscription.
        if has_forked or await self._subscribe_anew(listener) or self._news.is_set:
            return
        try:
            listener.poll_for(self, self._subscribed_on is not None)
            await self._wait(self._gap)
            if listener.is_pushing_to(self._subscribed_on) and not may_change_unseen:
                await self._wait(SLOW_GAP - self._gap)
        finally:
            listener.poll_for(self, False)

    @property
    def _listener(self) -> Listener:
        """It is looked up each time, since a forked child that goes on reading has its own."""
        return self._producer.waitlist(self._namespace).listener

    def _shared_changes(self) -> _Changes:
        listener = self._listener
        with listener.lock:
            return cast(_Changes, listener.hearers.setdefault(self._ticket, _Changes()))

    async def _wait(self, seconds: float) -> None:
        await self._producer.wait(self._news, min(seconds, self._deadline.left))

    async def _subscribe_anew(self, listener: Listener) -> bool:
        """True for a first subscription. One is repeated now and then, since others may have pushed it off the task."""
        listener.keep_open()
        queue, before = listener.ready_queue, self._subscribed_on
        if queue is not None and queue is before and time.monotonic() - self._subscribed_at < SLOW_GAP:
            return False
        self._subscribed_on, self._subscribed_at = None, time.monotonic()
        if queue is None:
            return False
        subscribe = partial(listener.read, [{"id": self._id, "ticket": self._ticket, "changes": True}])
        try:
            [(_, self._subscribed_on)] = await self._producer.attempt(subscribe, self._deadline)
        except TaskberthError:
            return False
        return self._subscribed_on not in (None, before)
