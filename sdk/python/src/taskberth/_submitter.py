"""Checks new tasks, and stores them in as few requests as they fit in."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ._connection import Connection, random_id
from ._errors import TaskberthError, is_transient, revive
from ._payloads import batches, encode
from ._producer import Deadline, ask_once, retrying
from ._requests import SubmitRequest, to_wire
from ._task import Task


@dataclass(frozen=True)
class _Entry:
    index: int
    wire: dict[str, Any]
    has_own_id: bool
    """Nobody else knows such an id, so a task that is already there came from our own earlier try."""


class Submission:
    """Tasks that are stored in order. After a request has failed, no later one is tried, since it would overtake."""

    def __init__(self, connection: Connection, deadline: Deadline) -> None:
        self._connection = connection
        self._deadline = deadline
        self._answers: dict[int, Task | TaskberthError] = {}
        self._failure: TaskberthError | None = None
        self._denials: dict[str, TaskberthError] = {}

    def send(self, requests: Iterable[object]) -> list[Task | TaskberthError]:
        self._answers = {}
        entries = self._check(requests)
        for batch in batches((entry, len(encode(entry.wire))) for entry in entries):
            self._store(batch)
        return [answer for _, answer in sorted(self._answers.items())]

    def _check(self, requests: Iterable[object]) -> list[_Entry]:
        entries = []
        for index, request in enumerate(requests):
            try:
                wire = to_wire(request, SubmitRequest)
            except TaskberthError as refusal:
                self._answers[index] = refusal
            else:
                defaults = {"id": random_id(), "namespace": self._connection.target.namespace}
                entries.append(_Entry(index, defaults | wire, has_own_id="id" not in wire))
        return entries

    def _store(self, batch: list[_Entry]) -> None:
        while self._unanswered(batch) and not self._failure:
            try:
                retrying(lambda: self._attempt(self._unanswered(batch)), self._deadline)
            except TaskberthError as failure:
                self._failure = failure
        for entry in batch:
            cause = self._denials.get(entry.wire["namespace"], self._failure)
            if cause and entry.index not in self._answers:
                self._answers[entry.index] = _naming(entry, cause)

    def _attempt(self, entries: list[_Entry]) -> None:
        """A function that is short of time leaves tasks for later, so only a request that settles none has failed.

        A request goes in the namespace of its first entry, and under a grant for that. So a denial says nothing of the
        entries of other namespaces, which are left for the next request.
        """
        args = {"tasks": [entry.wire for entry in entries]}
        namespace = entries[0].wire["namespace"]
        try:
            answers = ask_once(self._connection, "submit", args, self._deadline, namespace)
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
                self._answers[entry.index] = Task(answer["id"], entry.wire["namespace"], created, self._connection)
            elif is_transient(refusal := revive(answer["error"])):
                passing.append(refusal)
            elif refusal.code != "ACCESS_DENIED" or entry.wire["namespace"] == namespace:
                self._answers[entry.index] = refusal
        if self._unanswered(entries) == entries:
            raise passing[0]

    def _unanswered(self, entries: list[_Entry]) -> list[_Entry]:
        """Those that are still to be sent."""
        allowed = (entry for entry in entries if entry.wire["namespace"] not in self._denials)
        return [entry for entry in allowed if entry.index not in self._answers]


def _naming(entry: _Entry, failure: TaskberthError) -> TaskberthError:
    """The task may exist after all. With its id, the caller can find out, or submit it again safely."""
    details = failure.details | {"id": entry.wire["id"]}
    error = TaskberthError(failure.code, failure.message, retryable=failure.retryable, details=details)
    error.__cause__ = failure.__cause__
    return error
