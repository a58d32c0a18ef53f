"""Takes new tasks through a client's middleware."""

import contextvars
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

from ._callables import Function, arity_of, is_async, name_of
from ._errors import TaskberthError, invalid
from ._records import Record
from ._task import Task

Kind = Literal["submit", "call", "query"]
T = TypeVar("T")


class About(Record):
    """What a client's middleware is told about a request."""

    kind: Kind


Next = Callable[[Any], Task]
ClientMiddleware = Callable[[Any, Next], Task] | Callable[[Any, Next, About], Task]
StoreMany = Callable[[Sequence[object]], list[Task | TaskberthError]]

# The tasks that share a request are all on the stack at once, each within every layer.
_MOST_OPEN_LAYERS = 50


class Layers:
    """A client's middleware, of which the first is the outermost."""

    def __init__(self, middleware: Sequence[ClientMiddleware]) -> None:
        self._layers = with_arities(middleware)
        for layer in middleware:
            if is_async(layer):
                raise invalid("middleware", f'must be a "def", since a Client blocks; {name_of(layer)} is not')

    def one(self, kind: Kind, request: object, store: Next, depth: int = 0) -> Task:
        if depth == len(self._layers) or not isinstance(request, Mapping):
            return store(request)
        layer, arity = self._layers[depth]
        proceed = partial(self.one, kind, store=store, depth=depth + 1)
        task = layer(*(dict(request), proceed, About(kind=kind))[:arity])
        if not isinstance(task, Task):
            raise invalid("middleware", f'gave {task!r:.80} in place of a task. Write "return next(request)"')
        return task

    def many(self, requests: Sequence[object], store: StoreMany) -> list[Task | TaskberthError]:
        if not self._layers:
            return store(requests)
        size = max(1, _MOST_OPEN_LAYERS // len(self._layers))
        batches = [_Batch(self, requests[start : start + size], store) for start in range(0, len(requests), size)]
        return [answer for batch in batches for answer in batch.send()]


class _Batch:
    """Tasks that share a request, though each one's `next` blocks until it is stored.

    A task's `next` takes the following tasks through their middleware before it returns, and the last stores them all.
    So they keep their order and the caller's thread. Each has its own copy of the caller's context variables.
    """

    def __init__(self, layers: Layers, requests: Sequence[object], store: StoreMany) -> None:
        self._layers = layers
        self._store = store
        self._variables = contextvars.copy_context()
        self._unstarted = enumerate(requests)
        self._unsent: dict[object, object] = {}
        self._stored: dict[object, Task | TaskberthError] = {}
        self._answers: dict[int, Task | TaskberthError] = {}

    def send(self) -> list[Task | TaskberthError]:
        self._start_the_rest()
        return [self._answers[index] for index in sorted(self._answers)]

    def _start_the_rest(self) -> None:
        for index, request in self._unstarted:
            try:
                self._answers[index] = self._variables.copy().run(self._layers.one, "submit", request, self._next)
            except Exception as error:
                self._answers[index] = as_refusal(error)

    def _next(self, request: object) -> Task:
        ticket = object()
        self._unsent[ticket] = request
        self._start_the_rest()
        if ticket in self._unsent:
            sending, self._unsent = self._unsent, {}
            answers = self._variables.copy().run(self._store, list(sending.values()))
            self._stored |= zip(sending, answers, strict=True)
        return task_or_raise(self._stored.pop(ticket))


def with_arities(middleware: Sequence[Function]) -> list[tuple[Function, int]]:
    return [(layer, arity_of(layer, "middleware", ("request", "next", "about"))) for layer in middleware]


def task_or_raise(answer: T | TaskberthError) -> T:
    if isinstance(answer, TaskberthError):
        raise answer
    return answer


def as_refusal(cause: Exception) -> TaskberthError:
    if isinstance(cause, TaskberthError):
        return cause
    refusal = invalid("middleware", f"raised {cause!r:.200}")
    refusal.__cause__ = cause
    return refusal
