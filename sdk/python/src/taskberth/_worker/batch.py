"""A batch activity as its program describes it: what its handler is given, and what it must give back."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Set, Sized
from dataclasses import dataclass, replace
from functools import update_wrapper
from typing import Any, Generic, NoReturn, TypeVar, get_args, get_origin

from .._callables import check_takes, name_of
from .._durations import Duration, seconds
from .._errors import TaskberthError, invalid
from .context import Context
from .input_types import input_type_of
from .outcomes import Outcome
from .steps import Step

Input = TypeVar("Input", covariant=True)
Returned = TypeVar("Returned", covariant=True)

_LARGEST_SIZE = 1000


@dataclass(frozen=True)
class BatchItem(Generic[Input]):
    """One task of a batch. Its context has no steps, since a wait would unwind the whole batch."""

    input: Input
    ctx: Context


class BatchMistakeError(TaskberthError):
    """A wrong use of batches. Another attempt would repeat it, so it fails its task at once."""


class Batch(Generic[Returned]):
    """What `Worker.batch` makes of a function. Calling it calls that function."""

    def __init__(self, function: Callable[[Any], Returned], size: int, wait: Duration) -> None:
        check_takes(function, "A batch activity", ("items",))
        if type(size) is not int or not 1 <= size <= _LARGEST_SIZE:
            raise invalid("size", f"must be a whole number from 1 to {_LARGEST_SIZE}; got {size!r:.80}")
        update_wrapper(self, function, updated=())
        self.function = function
        self.size = size
        self.wait = seconds(wait, "wait")

    def __call__(self, items: list[BatchItem[Any]]) -> Returned:
        return self.function(items)

    def check_fits(self, activity: str, concurrency: object) -> None:
        if isinstance(concurrency, int) and self.size > concurrency:
            problem = (
                f"of the batch activity {activity!r} is {self.size}, above the worker's concurrency of {concurrency}"
            )
            raise invalid("size", f"{problem}. Each task takes a slot, so raise the concurrency or lower the size")

    def input_type(self) -> Any:
        """The `T` of a parameter that is annotated `list[BatchItem[T]]`, or Any."""
        item_type = next(iter(get_args(input_type_of(self.function))), Any)
        if item_type is not Any and (get_origin(item_type) or item_type) is not BatchItem:
            problem = f"are annotated as {item_type!r:.80}, but each is a BatchItem. Write list[BatchItem[YourInput]]"
            raise invalid(f"The items of {name_of(self.function)}", problem)
        return next(iter(get_args(item_type)), Any)

    def run_alone(self, input: Any, ctx: Context) -> Any:
        """Runs a batch of one with no worker. For an `async def`, it gives a coroutine."""
        item = item_of(input, ctx)

        def only_result(returned: object) -> Any:
            [result] = results_of(returned, [item])
            return value_of(result, item)

        async def once_awaited(handling: Awaitable[object]) -> Any:
            return only_result(await handling)

        returned = self.function([item])
        return once_awaited(returned) if inspect.iscoroutine(returned) else only_result(returned)


def item_of(input: Any, ctx: Context) -> BatchItem[Any]:
    if ctx.resources:
        problem = f"A task of the batch activity {ctx.activity!r} cannot have needs, since a batch runs as one call."
        advice = "Submit it without needs, and choose its workers with requires."
        raise BatchMistakeError("INVALID_REQUEST", f"{problem} {advice}")
    return BatchItem(input, replace(ctx, step=_NoStep(ctx.activity)))


def results_of(returned: object, items: list[BatchItem[Any]]) -> list[object]:
    """One result for each item. Where the handler has not given that, each is an error that says so."""
    is_unordered_or_text = isinstance(returned, Mapping | Set | str | bytes)
    # A numpy array is no Sequence, and it is what many models return.
    if isinstance(returned, Sized) and isinstance(returned, Iterable) and not is_unordered_or_text:
        results = list(returned)
        if len(results) == len(items):
            return results
        given = f"a list of {len(results)}"
    else:
        given = f"{returned!r:.80}, which is not a list,"
    problem = f"The batch handler of {items[0].ctx.activity!r} returned {given} for a batch of {len(items)}."
    return [
        BatchMistakeError("ACTIVITY_FAILED", f"{problem} Return one result for each item, in order.") for _ in items
    ]


def value_of(result: object, item: BatchItem[Any]) -> object:
    """Gives or raises an item's result, as a handler of that task alone would."""
    if isinstance(result, BaseException):
        raise result
    if isinstance(result, Outcome) and result not in item.ctx._made:
        problem = f"The batch handler of {item.ctx.activity!r} gave this task another item's outcome."
        raise BatchMistakeError("ACTIVITY_FAILED", f"{problem} Make each with its own item's ctx.")
    return result


class _NoStep(Step):
    def __init__(self, activity: str) -> None:
        self._activity = activity

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        problem = f"The batch handler of {self._activity!r} used ctx.step, which a batch does not have."
        raise BatchMistakeError("INVALID_REQUEST", f"{problem} Go on with ctx.continue_with.")

    __call__ = sleep = wait_for = _refuse
