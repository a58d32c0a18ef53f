"""Checks new tasks, and stores them in as few requests as they fit in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ._connection import random_id
from ._errors import TaskberthError, copy_of, is_transient, revive
from ._packing.pack import uploads_in
from ._payloads import batches, encode
from ._producer import Deadline, Producer
from ._requests import SubmitRequest, to_wire


class Accepted(NamedTuple):
    id: str
    namespace: str
    created: bool


Answer = Accepted | TaskberthError


@dataclass(eq=False)
class Entry:
    """A new task. It is sent until it has an answer."""

    wire: dict[str, Any]
    has_own_id: bool
    """Nobody else knows such an id, so a task that is already there came from our own earlier try."""
    answer: Answer | None = None

    def fail(self, failure: TaskberthError) -> None:
        """The task may exist after all. With its id, the caller can find out, or submit it again safely."""
        if self.answer is None:
            self.answer = copy_of(failure, id=self.wire["id"])

    def final_answer(self) -> Answer:
        assert self.answer is not None
        return self.answer


def entry_for(request: object, namespace: str) -> Entry:
    """A request that is malformed has its answer from the start."""
    try:
        wire = to_wire(request, SubmitRequest)
    except TaskberthError as refusal:
        return Entry({}, False, refusal)
    return Entry({"id": random_id(), "namespace": namespace} | wire, has_own_id="id" not in wire)


class Submission:
    """Tasks that are stored in order. Once a request or an upload has failed, none is tried that would overtake."""

    def __init__(self, producer: Producer, deadline: Deadline) -> None:
        self._producer = producer
        self._deadline = deadline
        self._failure: TaskberthError | None = None
        self._upload_failure: TaskberthError | None = None
        self._denials: dict[str, TaskberthError] = {}

    async def send(self, requests: Sequence[object]) -> list[Answer]:
        entries = await self.prepare(requests)
        await self.store(entries)
        await self.release(entries)
        return [entry.final_answer() for entry in entries]

    async def prepare(self, requests: Sequence[object]) -> list[Entry]:
        """Checks the requests, and uploads their large payloads. A failure of either is that entry's answer."""
        producer = self._producer
        entries = await producer.packing(requests, lambda: [entry_for(each, producer.namespace) for each in requests])
        for entry in entries:
            if self._upload_failure:
                entry.fail(self._upload_failure)
            elif uploads := uploads_in(entry.wire):
                try:
                    await producer.upload(uploads, entry.wire["namespace"], self._deadline)
                except TaskberthError as failure:
                    entry.fail(failure)
                    # Its caller will submit it again, unless it has been refused for good.
                    self._upload_failure = failure if is_transient(failure) else None
        return entries

    async def release(self, entries: list[Entry]) -> None:
        """Has the uploads removed of those that made no task."""
        for entry in entries:
            is_created = isinstance(entry.answer, Accepted) and entry.answer.created
            if not is_created and (uploads := uploads_in(entry.wire)):
                await self._producer.release(uploads, entry.wire["namespace"], self._deadline)

    async def store(self, entries: list[Entry]) -> None:
        """Gives every entry its answer."""
        for batch in batches((entry, len(encode(entry.wire))) for entry in entries if entry.answer is None):
            while self._unanswered(batch) and not self._failure:
                try:
                    await self._producer.retrying(partial(self._attempt, batch), self._deadline)
                except TaskberthError as failure:
                    self._failure = failure
            for entry in batch:
                if cause := self._denials.get(entry.wire["namespace"], self._failure):
                    entry.fail(cause)

    async def _attempt(self, batch: list[Entry]) -> None:
        """A function that is short of time leaves tasks for later, so only a request that settles none has failed.

        A request goes in the namespace of its first entry, and under a grant for that. So a denial says nothing of the
        entries of other namespaces, which are left for the next request.
        """
        entries = self._unanswered(batch)
        if not entries:
            return
        args = {"tasks": [entry.wire for entry in entries]}
        namespace = entries[0].wire["namespace"]
        send = partial(self._producer.connection.invoke, "submit", "submit", args, namespace=namespace)
        try:
            answers = await self._producer.attempt(send, self._deadline)
        except TaskberthError as error:
            if error.code != "ACCESS_DENIED":
                raise
            self._denials[namespace] = error
            return
        passing = []
        for entry, answer in zip(entries, answers, strict=True):
            if answer["ok"]:
                # With a unique or debounce key, the answer may name another task than the one that was sent.
                created = answer["created"] or (entry.has_own_id and answer["id"] == entry.wire["id"])
                entry.answer = Accepted(answer["id"], entry.wire["namespace"], created)
            elif is_transient(refusal := revive(answer["error"])):
                passing.append(refusal)
            elif refusal.code != "ACCESS_DENIED" or entry.wire["namespace"] == namespace:
                entry.answer = refusal
        if self._unanswered(entries) == entries:
            raise passing[0]

    def _unanswered(self, entries: list[Entry]) -> list[Entry]:
        """Those that are still to be sent."""
        return [entry for entry in entries if entry.answer is None and entry.wire["namespace"] not in self._denials]
