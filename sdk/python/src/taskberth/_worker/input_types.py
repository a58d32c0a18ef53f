"""Finds the type that a handler declares for its input."""

import collections.abc
import inspect
import typing
from functools import partial
from types import SimpleNamespace
from typing import Any

from .._callables import Function, has_rest, layers_of, name_of, positional, signature_of
from .._errors import invalid

# Programs often import these names for their type checker alone.
_STANDARD_NAMES = vars(typing) | vars(collections.abc)


def input_type_of(handler: Function) -> Any:
    """The annotation of its first parameter, or Any. A wrapper that has none is read through."""
    layers = list(layers_of(handler))
    most = float("inf")
    for signature in filter(None, map(signature_of, layers)):
        parameters = positional(signature)
        if len(parameters) > most:
            # The wrapper adds an argument of its own, which may be the first.
            break
        if parameters and parameters[0].annotation is not inspect.Parameter.empty:
            return _evaluate(parameters[0].annotation, layers[-1])
        if parameters and not has_rest(signature):
            most = len(parameters)
    return Any


def _evaluate(annotation: object, handler: Function) -> Any:
    """Only the input's annotation is evaluated, so the others may name anything."""
    while isinstance(handler, partial):
        handler = handler.func
    names = _STANDARD_NAMES | getattr(handler, "__globals__", {})
    try:
        annotated = SimpleNamespace(__annotations__={"input": annotation})
        return typing.get_type_hints(annotated, names, include_extras=True)["input"]
    except Exception as error:
        problem = f"is annotated {annotation!r:.80}, which cannot be read ({error}), so it could not be converted"
        advice = "Define or import that type at the top level of the module, outside any `if TYPE_CHECKING:`"
        raise invalid(f"The input of {name_of(handler)}", f"{problem}. {advice}") from error
