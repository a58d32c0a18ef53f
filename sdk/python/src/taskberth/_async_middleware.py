"""Takes new tasks through an `AsyncClient`'s middleware."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ._async_task import AsyncTask
from ._client_middleware import About, Kind, as_refusal, task_or_raise, with_arities
from ._errors import TaskberthError, invalid

AsyncNext = Callable[[Any], Awaitable[AsyncTask]]
AsyncMiddleware = (
    Callable[[Any, AsyncNext], Awaitable[AsyncTask]] | Callable[[Any, AsyncNext, About], Awaitable[AsyncTask]]
)
Stored = AsyncTask | TaskberthError
StoreMany = Callable[[Sequence[object]], Awaitable[list[Stored]]]


class _Arrival(NamedTuple):
    """A request that has come through its middleware, which waits for it to be stored."""

    request: object
    stored: "asyncio.Future[Stored]"


class AsyncLayers:
    """A client's middleware, of which the first is the outermost."""

    def __init__(self, middleware: Sequence[AsyncMiddleware]) -> None:
        self._layers = with_arities(middleware)

    async def one(self, kind: Kind, request: object, store: AsyncNext, depth: int = 0) -> AsyncTask:
        if depth == len(self._layers) or not isinstance(request, Mapping):
            return await store(request)

        async def proceed(changed: object) -> AsyncTask:
            return await self.one(kind, changed, store, depth + 1)

        layer, arity = self._layers[depth]
        returned = layer(*(dict(request), proceed, About(kind=kind))[:arity])
        task = await returned if inspect.isawaitable(returned) else returned
        if not isinstance(task, AsyncTask):
            raise invalid("middleware", f'gave {task!r:.80} in place of a task. Write "return await next(request)"')
        return task

    async def many(self, requests: Sequence[object], store: StoreMany) -> list[Stored]:
        """Each request's middleware is an asyncio task of its own. They are stored in order, however long it takes."""
        if not self._layers:
            return await store(requests)
        arrivals = deque(asyncio.Future[_Arrival | None]() for _ in requests)
        pairs = zip(requests, arrivals, strict=True)
        passages = [asyncio.create_task(self._pass(request, arrival, store)) for request, arrival in pairs]
        try:
            while arrivals:
                await _store_next(arrivals, store)
            return [await passage for passage in passages]
        finally:
            for passage in passages:
                passage.cancel()

    async def _pass(self, request: object, arrival: "asyncio.Future[_Arrival | None]", store: StoreMany) -> Stored:
        """`arrival` is given what the middleware first passes on, or None. A second try is sent by itself."""

        async def arrive(final: object) -> AsyncTask:
            if arrival.done():
                [again] = await store([final])
                return task_or_raise(again)
            stored = asyncio.Future[Stored]()
            arrival.set_result(_Arrival(final, stored))
            return task_or_raise(await stored)

        try:
            return await self.one("submit", request, arrive)
        except Exception as error:
            return as_refusal(error)
        finally:
            if not arrival.done():
                arrival.set_result(None)


async def _store_next(arrivals: "deque[asyncio.Future[_Arrival | None]]", store: StoreMany) -> None:
    """Waits for the first, and stores it with those that are ready behind it."""
    await asyncio.wait([arrivals[0]])
    ready = []
    while arrivals and arrivals[0].done():
        arrival = arrivals.popleft().result()
        if arrival and not arrival.stored.cancelled():
            ready.append(arrival)
    answers = await store([arrival.request for arrival in ready])
    for arrival, answer in zip(ready, answers, strict=True):
        if not arrival.stored.cancelled():
            arrival.stored.set_result(answer)
