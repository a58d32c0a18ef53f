"""Stores one run's chunks: in order, each once, and in shared requests."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from itertools import takewhile
from typing import Any, NamedTuple

from .._errors import TaskberthError, copy_of
from .._packing.pack import pack_small
from .._payloads import BATCH_ITEMS, PAYLOAD_BYTES, batches, encode

# Chunks share requests, of which one begins in so many seconds.
_SEND_EVERY = 0.1
_BUFFER_BYTES = 1024 * 1024
_BUFFER_CHUNKS = 10_000
# The control plane measures JSON as JavaScript writes it, where a float can be nearly four times as long.
_REQUEST_BYTES = PAYLOAD_BYTES // 4

Store = Callable[[dict[str, Any]], Awaitable[bool]]
"""Is given the fields of a request. It gives False where the run is over, and raises a refusal."""


class _Buffered(NamedTuple):
    chunk: Any
    size: int
    restarted: bool


class Emitter:
    """Any thread may call `take` and read the properties. The rest belongs to the worker's event loop."""

    def __init__(self, store: Store) -> None:
        self.refusal: TaskberthError | None = None
        """Why a chunk was refused. Nothing is taken after that, since the stream would have a gap."""
        self._store = store
        self._lock = threading.Lock()
        self._buffer: list[_Buffered] = []
        self._bytes = 0
        self._batch = 0
        self._taken = 0
        self._has_restarted = False
        self._next_send_at = 0.0
        self._may_send = True
        self._sending: asyncio.Task[None] | None = None
        self._finishing: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._answered = asyncio.Event()

    @property
    def has_unstored(self) -> bool:
        return bool(self._buffer)

    @property
    def is_sending(self) -> bool:
        return self.has_unstored and self._may_send

    @property
    def is_full(self) -> bool:
        return self._bytes > _BUFFER_BYTES or len(self._buffer) > _BUFFER_CHUNKS

    def take(self, value: object) -> None:
        """Buffers a copy at once, so that the order is that of the calls."""
        self._raise_if_refused()
        try:
            chunk = pack_small(value, "chunk")
        except TaskberthError as refusal:
            self.refusal = copy_of(refusal)
            raise
        size = len(encode(chunk))
        with self._lock:
            if self._finishing.done():
                raise too_late()
            self._buffer.append(_Buffered(chunk, size, self._has_restarted))
            self._has_restarted = False
            self._taken += 1
            self._bytes += size

    def restart_point(self) -> Callable[[], None]:
        """Notes how far the stream has come. What it gives is to be called if the handler goes back to that point."""
        taken_before = self._taken

        def restart() -> None:
            with self._lock:
                self._has_restarted |= self._taken > taken_before

        return restart

    async def make_room(self) -> None:
        """Has the buffer sent, and returns as soon as it is not full."""
        self._keep_sending()
        while self.is_full:
            self._raise_if_refused()
            self._answered.clear()
            await self._answered.wait()

    async def finish(self) -> None:
        """Takes nothing further, and returns once the rest is stored, refused or abandoned."""
        with self._lock:
            self._finishing.set_result(None)
        self._keep_sending()
        if self._sending:
            await asyncio.wait([self._sending])

    def abandon(self) -> None:
        self._may_send = False
        if self._sending:
            self._sending.cancel()

    def _raise_if_refused(self) -> None:
        if self.refusal:
            raise copy_of(self.refusal)

    def _keep_sending(self) -> None:
        is_idle = self._sending is None or self._sending.done()
        if is_idle and self._buffer and self._may_send:
            self._sending = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        while self._buffer and self._may_send:
            await self._linger()
            self._next_send_at = time.monotonic() + _SEND_EVERY
            try:
                await self._send(self._next_batch())
            except TaskberthError as refusal:
                self.refusal = self.refusal or refusal
                self._may_send = False
            self._answered.set()

    async def _linger(self) -> None:
        """Waits for more chunks, unless a request is full already or no more can come."""
        left = self._next_send_at - time.monotonic()
        if left > 0 and len(self._next_batch()) == len(self._buffer):
            await asyncio.wait([self._finishing], timeout=left)

    def _next_batch(self) -> list[_Buffered]:
        """Only the first chunk of a request can be marked as restarted."""
        first, *others = next(batches(((each, each.size) for each in self._buffer[:BATCH_ITEMS]), _REQUEST_BYTES))
        return [first, *takewhile(lambda each: not each.restarted, others)]

    async def _send(self, batch: list[_Buffered]) -> None:
        mark = {"restarted": True} if batch[0].restarted else {}
        if not await self._store({"batch": self._batch, "chunks": [each.chunk for each in batch], **mark}):
            return
        self._batch += 1
        with self._lock:
            self._bytes -= sum(each.size for each in batch)
            del self._buffer[: len(batch)]


def too_late() -> TaskberthError:
    return TaskberthError("INVALID_STATE", "The context was used after its handler had ended.")
