from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ._client_middleware import ClientMiddleware, Kind, Layers, task_or_raise
from ._connection import Connection, random_id
from ._durations import Duration, seconds
from ._errors import TaskberthError, invalid
from ._listing import Tasks
from ._payloads import ABSENT, snapshot
from ._producer import Deadline, ask_once, retrying
from ._requests import CallOptions, CallRequest, SubmitOptions, SubmitRequest, to_wire
from ._submitter import Submission
from ._target import resolve_target
from ._task import Task

if TYPE_CHECKING:
    import boto3
    from typing_extensions import Self, Unpack

# The seconds past a call's deadline in which the control plane can still say why there was no answer.
_VERDICT = 3.0
# A read that comes this many seconds before its deadline, or later, fails a query that nobody could serve.
_QUERY_LEAD = 0.25


class Client:
    """Submits tasks and waits for their results. Make one and share it between threads. Its methods block.

    It reaches the deployment named `deployment` on AWS, or the local runtime at `endpoint`. With neither, it reads
    TASKBERTH_ENDPOINT and TASKBERTH_DEPLOYMENT. Credentials come from `session`, or else from boto3's usual chain.
    Each `middleware` takes `(request, next)` or `(request, next, about)`, and the first is the outermost.
    """

    def __init__(
        self,
        *,
        deployment: str | None = None,
        endpoint: str | None = None,
        namespace: str = "default",
        region: str | None = None,
        session: boto3.Session | None = None,
        proxy: str | None = None,
        middleware: Sequence[ClientMiddleware] = (),
    ) -> None:
        self._connection = Connection(resolve_target(deployment, endpoint, namespace, region, proxy), session)
        self._layers = Layers(middleware)
        self.tasks = Tasks(self._connection)

    def submit(
        self,
        queue: str,
        activity: str,
        input: Any = ABSENT,
        *,
        wait_timeout: Duration | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Task:
        """Returns once the task is stored. `timeout` limits each of its attempts, and `wait_timeout` this call.

        An error that leaves open whether the task was stored has its id in `details`.
        """
        deadline = Deadline(wait_timeout, "wait_timeout")

        def store(request: object) -> Task:
            [answer] = Submission(self._connection, deadline).send([request])
            return task_or_raise(answer)

        return self._layers.one("submit", _request(queue, activity, input, options), store)

    def submit_many(
        self, requests: Iterable[SubmitRequest], *, wait_timeout: Duration | None = None
    ) -> list[Task | TaskberthError]:
        """Submits any number of tasks in order, and gives each one's handle or error. A refusal stops no other."""
        if isinstance(requests, Mapping | str):
            raise invalid("requests", f"must be a list of tasks; got {requests!r:.80}")
        submission = Submission(self._connection, Deadline(wait_timeout, "wait_timeout"))
        return self._layers.many(list(requests), submission.send)

    def task(self, id: str, *, namespace: str | None = None) -> Task:
        """The handle of a task whose id you know. Nothing is read until you use it."""
        return Task(snapshot(id, "id"), namespace or self._connection.target.namespace, False, self._connection)

    def call(
        self,
        queue: str,
        activity: str,
        input: Any = ABSENT,
        *,
        timeout: Duration = "30s",
        **options: Unpack[CallOptions],
    ) -> Any:
        """Runs an activity ahead of the backlog and gives its answer. It runs once, and not after `timeout`."""
        return self._ask("call", _request(queue, activity, input, options), timeout)

    def query(
        self,
        queue: str,
        activity: str,
        input: Any = ABSENT,
        *,
        timeout: Duration = "30s",
        **options: Unpack[CallOptions],
    ) -> Any:
        """A `call` for reading a worker's state: it also passes a rate limit and a pause."""
        return self._ask("query", _request(queue, activity, input, options), timeout)

    def close(self) -> None:
        """Closes the sockets that are idle. A later call opens new ones."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, kind: Kind, request: Mapping[str, Any], timeout: Duration) -> Any:
        # Unlike other waits, this one cannot be endless.
        seconds(timeout, "timeout")
        deadline = Deadline(timeout)

        def store(final: Any) -> Task:
            nonlocal deadline
            args = to_wire(final, CallRequest) | {"kind": kind, "requestId": random_id()}
            if final.get("timeout") not in (None, timeout):
                deadline = Deadline(final["timeout"])
            return self._store_request(args, deadline)

        try:
            task = self._layers.one(kind, {**request, "timeout": timeout}, store)
            return _answer(task, deadline)
        except TaskberthError as error:
            if error.code != "WAIT_TIMEOUT":
                raise
            message = f"The {kind} had no answer in {deadline.seconds:g}s, and the control plane did not say why."
            details = {"timeout_ms": round(deadline.seconds * 1000)}
            raise TaskberthError("TIMED_OUT", message, details=details) from error

    def _store_request(self, args: dict[str, Any], deadline: Deadline) -> Task:
        namespace = args.pop("namespace", self._connection.target.namespace)

        def attempt() -> Any:
            # Each try asks only for the time that is left, so that a handler never starts after the caller's deadline.
            timed = args | {"timeout": math.ceil(deadline.left * 1000)}
            return ask_once(self._connection, "request", timed, deadline, namespace, least=_VERDICT)

        return self.task(retrying(attempt, deadline)["id"], namespace=namespace)


def _request(queue: str, activity: str, input: Any, options: Mapping[str, object]) -> dict[str, Any]:
    request = {"queue": queue, "activity": activity, **options}
    return request if input is ABSENT else request | {"input": input}


def _answer(task: Task, deadline: Deadline) -> Any:
    """Reading an overdue request is what fails it, so it is read just before its deadline, and again from then on."""
    try:
        return task.result(timedelta(seconds=max(0, deadline.left - _QUERY_LEAD / 2)))
    except TaskberthError as error:
        if error.code != "WAIT_TIMEOUT":
            raise
    return task.result(timedelta(seconds=_VERDICT))
