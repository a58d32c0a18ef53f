"""Handlers and middleware, with what a worker must know to call them."""

from dataclasses import dataclass, replace
from typing import Any

from .._callables import Function, arity_of, check_takes, is_async
from .batch import Batch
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
    batch: Batch[Any] | None = None
    """For a batch activity. A worker puts its gatherer in the place of `function`, which runs a batch of one."""


def handler_layer(handler: Function) -> Layer:
    if isinstance(handler, Batch):
        return Layer(handler.run_alone, is_async(handler.function), 2, batch=handler)
    arity = arity_of(handler, "An activity", ("input", "ctx"))
    return Layer(handler, is_async(handler), arity)


def typed(handler: Layer) -> Layer:
    """The handler with its input converted. This waits for the worker's start, when the module's classes all exist."""
    input_type = handler.batch.input_type() if handler.batch else input_type_of(handler.function)
    return replace(handler, convert=converter_to(input_type))


def middleware_layer(middleware: Function) -> Layer:
    check_takes(middleware, "middleware", ("input", "ctx", "next"))
    return Layer(middleware, is_async(middleware), 3)
