"""Lets the submits that an `AsyncClient` makes together share a request."""

import asyncio
from functools import partial
from typing import Any, NamedTuple

from ._blocking import complete
from ._errors import TaskberthError
from ._payloads import BATCH_ITEMS
from ._process import PerProcess
from ._producer import Deadline, Producer
from ._submitter import Answer, Entry, Submission
from ._threads import Latch, Line

# Submits that find so many requests under way go together in the next.
_IN_FLIGHT = 3


class _Submit(NamedTuple):
    entry: Entry
    answered: Latch


class SharedSubmits:
    """The requests are made by threads, so they belong to no caller and outlast any caller's cancellation."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        store = partial(_store, Producer(producer.connection))
        self._lines = PerProcess(partial(Line, "taskberth-submit", store, _IN_FLIGHT, BATCH_ITEMS))

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedSubmits, (self._producer,)

    async def send(self, request: object, deadline: Deadline) -> Answer:
        submission = Submission(self._producer, deadline)
        [entry] = await submission.prepare([request])
        if entry.answer is None:
            await self._share_request(entry, deadline)
        await submission.release([entry])
        return entry.final_answer()

    async def _share_request(self, entry: Entry, deadline: Deadline) -> None:
        submit, line = _Submit(entry, Latch()), self._lines.get()
        line.join(submit)
        try:
            # The other submits of this turn of the event loop join the line meanwhile.
            await asyncio.sleep(0)
            line.serve_soon()
            if not await submit.answered.wait(deadline.left):
                entry.fail(deadline.passed("No answer had come."))
        finally:
            line.leave(submit)
            # An entry that has an answer is not sent again.
            entry.fail(TaskberthError("CANCELLED", "The submit was cancelled."))


def _store(producer: Producer, submits: list[_Submit]) -> None:
    """A namespace can have a whole request refused, so each has its own."""
    by_namespace: dict[str, list[_Submit]] = {}
    for submit in submits:
        by_namespace.setdefault(repr(submit.entry.wire["namespace"]), []).append(submit)
    for together in by_namespace.values():
        entries = [submit.entry for submit in together]
        try:
            complete(Submission(producer, Deadline(None)).store(entries))
        except Exception as cause:
            for entry in entries:
                entry.fail(TaskberthError("INVALID_REQUEST", f"The task could not be sent: {cause!r:.200}"))
        for submit in together:
            submit.answered.set()
