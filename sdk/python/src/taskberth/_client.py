from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ._blocking import complete
from ._calls import Call
from ._client_middleware import ClientMiddleware, Kind, Layers, task_or_raise
from ._connection import Connection
from ._durations import Duration
from ._errors import TaskberthError
from ._listing import Tasks
from ._payloads import ABSENT, snapshot
from ._producer import Deadline, Producer
from ._requests import CallOptions, SubmitOptions, SubmitRequest, list_of, request_of
from ._submitter import Accepted, Submission
from ._target import resolve_target
from ._task import Task

if TYPE_CHECKING:
    import boto3
    from typing_extensions import Self, Unpack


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
        connection = Connection(resolve_target(deployment, endpoint, namespace, region, proxy), session)
        self._producer = Producer(connection)
        self._layers = Layers(middleware)
        self.tasks = Tasks(self._producer)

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
            [answer] = self._store(Submission(self._producer, deadline), [request])
            return task_or_raise(answer)

        return self._layers.one("submit", request_of(queue, activity, input, options), store)

    def submit_many(
        self, requests: Iterable[SubmitRequest], *, wait_timeout: Duration | None = None
    ) -> list[Task | TaskberthError]:
        """Submits any number of tasks in order, and gives each one's handle or error. A refusal stops no other."""
        submission = Submission(self._producer, Deadline(wait_timeout, "wait_timeout"))
        return self._layers.many(list_of(requests), partial(self._store, submission))

    def task(self, id: str, *, namespace: str | None = None) -> Task:
        """The handle of a task whose id you know. Nothing is read until you use it."""
        return Task(snapshot(id, "id"), namespace or self._producer.namespace, False, self._producer)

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
        return self._ask("call", request_of(queue, activity, input, options), timeout)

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
        return self._ask("query", request_of(queue, activity, input, options), timeout)

    def close(self) -> None:
        """Closes the sockets that are idle. A later call opens new ones."""
        self._producer.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _store(self, submission: Submission, requests: Sequence[object]) -> list[Task | TaskberthError]:
        answers = complete(submission.send(requests))
        return [Task(*answer, self._producer) if isinstance(answer, Accepted) else answer for answer in answers]

    def _ask(self, kind: Kind, request: Mapping[str, Any], timeout: Duration) -> Any:
        call = Call(self._producer, kind, timeout)

        def store(final: object) -> Task:
            return Task(*complete(call.store(final)), self._producer)

        with call.timing_out():
            task = self._layers.one(kind, {**request, "timeout": timeout}, store)
            return complete(call.answer(task.id, task.namespace))
