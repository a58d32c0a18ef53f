from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ._async_middleware import AsyncLayers, AsyncMiddleware
from ._async_task import AsyncTask
from ._calls import Call
from ._client_middleware import Kind, task_or_raise
from ._connection import Connection
from ._durations import Duration
from ._errors import TaskberthError
from ._listing import AsyncTasks
from ._payloads import ABSENT, snapshot
from ._producer import AsyncProducer, Deadline
from ._requests import CallOptions, SubmitOptions, SubmitRequest, list_of, request_of
from ._shared_submits import SharedSubmits
from ._submitter import Accepted, Submission
from ._target import resolve_target

if TYPE_CHECKING:
    import boto3
    from typing_extensions import Self, Unpack


class AsyncClient:
    """A `Client` for asyncio, with the same arguments. Make one and share it; it is tied to no event loop.

    Its methods are awaited, and so is the `next` of its `middleware`. Submits that are made together share a request.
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
        middleware: Sequence[AsyncMiddleware] = (),
    ) -> None:
        connection = Connection(resolve_target(deployment, endpoint, namespace, region, proxy), session)
        self._producer = AsyncProducer(connection)
        self._submits = SharedSubmits(self._producer)
        self._layers = AsyncLayers(middleware)
        self.tasks = AsyncTasks(self._producer)

    async def submit(
        self,
        queue: str,
        activity: str,
        input: Any = ABSENT,
        *,
        wait_timeout: Duration | None = None,
        **options: Unpack[SubmitOptions],
    ) -> AsyncTask:
        """Returns once the task is stored. `timeout` limits each of its attempts, and `wait_timeout` this call.

        An error that leaves open whether the task was stored has its id in `details`.
        """
        deadline = Deadline(wait_timeout, "wait_timeout")

        async def store(request: object) -> AsyncTask:
            accepted = task_or_raise(await self._submits.send(request, deadline))
            return AsyncTask(*accepted, self._producer)

        return await self._layers.one("submit", request_of(queue, activity, input, options), store)

    async def submit_many(
        self, requests: Iterable[SubmitRequest], *, wait_timeout: Duration | None = None
    ) -> list[AsyncTask | TaskberthError]:
        """Submits any number of tasks in order, and gives each one's handle or error. A refusal stops no other."""
        submission = Submission(self._producer, Deadline(wait_timeout, "wait_timeout"))
        return await self._layers.many(list_of(requests), partial(self._store, submission))

    def task(self, id: str, *, namespace: str | None = None) -> AsyncTask:
        """The handle of a task whose id you know. Nothing is read until you use it."""
        return AsyncTask(snapshot(id, "id"), namespace or self._producer.namespace, False, self._producer)

    async def call(
        self,
        queue: str,
        activity: str,
        input: Any = ABSENT,
        *,
        timeout: Duration = "30s",
        **options: Unpack[CallOptions],
    ) -> Any:
        """Runs an activity ahead of the backlog and gives its answer. It runs once, and not after `timeout`."""
        return await self._ask("call", request_of(queue, activity, input, options), timeout)

    async def query(
        self,
        queue: str,
        activity: str,
        input: Any = ABSENT,
        *,
        timeout: Duration = "30s",
        **options: Unpack[CallOptions],
    ) -> Any:
        """A `call` for reading a worker's state: it also passes a rate limit and a pause."""
        return await self._ask("query", request_of(queue, activity, input, options), timeout)

    async def close(self) -> None:
        """Closes the sockets that are idle. A later call opens new ones."""
        await self._producer.attempt(self._producer.connection.close, Deadline(None))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _store(self, submission: Submission, requests: Sequence[object]) -> list[AsyncTask | TaskberthError]:
        answers = await submission.send(requests)
        return [AsyncTask(*answer, self._producer) if isinstance(answer, Accepted) else answer for answer in answers]

    async def _ask(self, kind: Kind, request: Mapping[str, Any], timeout: Duration) -> Any:
        call = Call(self._producer, kind, timeout)

        async def store(final: object) -> AsyncTask:
            return AsyncTask(*await call.store(final), self._producer)

        with call.timing_out():
            task = await self._layers.one(kind, {**request, "timeout": timeout}, store)
            return await call.answer(task.id, task.namespace)
