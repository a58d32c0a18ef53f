"""Reads the parameters of a user's function, through whatever wraps it."""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from inspect import Parameter
from types import MethodType
from typing import Any

from ._errors import invalid

Function = Callable[..., Any]

# From Python 3.14, reading a signature evaluates its annotations, which may name what only a type checker imports.
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED = {"annotation_format": Format.FORWARDREF}


def is_async(function: Function) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def check_takes(function: Function, field: str, names: tuple[str, ...]) -> None:
    """Refuses a function that cannot be called with one argument for each of `names`."""
    if not callable(function) or not _accepts(signature_of(function), names):
        raise invalid(field, f"must be a function that takes ({', '.join(names)}); got {function!r:.80}")


def arity_of(function: Function, field: str, names: tuple[str, ...]) -> int:
    """How many of the arguments `names` to give a function that may leave out the last, or else a refusal.

    It is given the last if it has a parameter in that place. Where that parameter may be meant for something else,
    or where it cannot be seen, the function is refused.
    """
    always = names[:-1]
    forms = f"({', '.join(names)}) or ({', '.join(always)})"
    if not callable(function):
        raise invalid(field, f"must be a function that takes {forms}; got {function!r:.80}")
    signature = _declared_signature(function, len(names))
    if signature is None:
        # Some built-in functions have no signature. They know nothing of Taskberth.
        return len(always)
    given = positional(signature)[: len(names)]
    problem = _ambiguity(signature, given, names)
    if problem:
        raise invalid(field, f"must be a function that takes {forms}, but {name_of(function)} {problem}")
    arity = max(len(given), len(always))
    if not _accepts(signature, names[:arity]):
        raise invalid(field, f"must be a function that takes {forms}; got {name_of(function)}{signature}")
    return arity


def layers_of(function: Function) -> Iterator[Function]:
    """The function, and then each one that it says it wraps, with the same arguments bound."""
    layer: Function | None = function
    while layer is not None:
        yield layer
        layer = _wrapped_by(layer)


def signature_of(function: Function) -> inspect.Signature | None:
    """The function's own, even if it wraps another."""
    try:
        return inspect.signature(function, follow_wrapped=False, **_UNEVALUATED)
    except (TypeError, ValueError):
        return None


def positional(signature: inspect.Signature) -> list[Parameter]:
    kinds = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    return [parameter for parameter in signature.parameters.values() if parameter.kind in kinds]


def has_rest(signature: inspect.Signature) -> bool:
    return any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in signature.parameters.values())


def name_of(function: Function) -> str:
    return getattr(function, "__qualname__", None) or f"{function!r:.80}"


def _declared_signature(function: Function, count: int) -> inspect.Signature | None:
    """That of the outermost layer which names its parameters, since the layers around it only pass them on."""
    signatures = [signature for signature in map(signature_of, layers_of(function)) if signature]
    named = [signature for signature in signatures if not _hides_parameters(signature, count)]
    return next(iter(named + signatures), None)


def _hides_parameters(signature: inspect.Signature, count: int) -> bool:
    return has_rest(signature) and len(positional(signature)) < count


def _ambiguity(signature: inspect.Signature, given: list[Parameter], names: tuple[str, ...]) -> str | None:
    last = names[-1]
    in_last_place = given[-1] if len(given) == len(names) else None
    if _hides_parameters(signature, len(names)):
        return "hides its parameters behind *args. Put functools.wraps on its decorator, or call it from a lambda"
    if in_last_place and in_last_place.name == last:
        return None
    if last in signature.parameters:
        return f"has {last} in another place. Make it positional parameter number {len(names)}"
    if in_last_place and in_last_place.default is not Parameter.empty:
        return (
            f"has the optional parameter {in_last_place.name!r} where {last} would go. "
            f'Put "*," before it to keep its default, or name it {last}'
        )
    return None


def _accepts(signature: inspect.Signature | None, names: tuple[str, ...]) -> bool:
    try:
        if signature:
            signature.bind(*names)
    except TypeError:
        return False
    return True


def _wrapped_by(function: Function) -> Function | None:
    if isinstance(function, partial):
        inner = _wrapped_by(function.func)
        return partial(inner, *function.args, **function.keywords) if inner else None
    if isinstance(function, MethodType):
        inner = _wrapped_by(function.__func__)
        return MethodType(inner, function.__self__) if inner else None
    if hasattr(function, "__wrapped__"):
        wrapped: Function = function.__wrapped__
        return wrapped
    call = type(function).__call__
    return MethodType(call, function) if inspect.isfunction(call) else None
