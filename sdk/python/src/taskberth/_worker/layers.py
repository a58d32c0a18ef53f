"""Handlers and middleware, with what a worker must know to call them."""

from dataclasses import dataclass, replace

from .._callables import Function, arity_of, check_takes, is_async
from .input_types import input_type_of
from .typed_input import Convert, converter_to, unchanged


@dataclass(frozen=True)
class Layer:
    """A handler or a middleware."""

    function: Function
    is_async: bool
    arity: int
    """How many of `(input, ctx, next)` it is given."""
    convert: Convert = unchanged


def handler_layer(handler: Function) -> Layer:
    arity = arity_of(handler, "An activity", ("input", "ctx"))
    return Layer(handler, is_async(handler), arity)


def typed(handler: Layer) -> Layer:
    """The handler with its input converted. This waits for the worker's start, when the module's classes all exist."""
    return replace(handler, convert=converter_to(input_type_of(handler.function)))


def middleware_layer(middleware: Function) -> Layer:
    check_takes(middleware, "middleware", ("input", "ctx", "next"))
    return Layer(middleware, is_async(middleware), 3)
