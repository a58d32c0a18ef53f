"""Handlers and middleware, with what a worker must know to call them."""

from dataclasses import dataclass

from .._callables import Function, arity_of, check_takes, is_async


@dataclass(frozen=True)
class Step:
    """A handler or a middleware."""

    function: Function
    is_async: bool
    arity: int
    """How many of `(input, ctx, next)` it is given."""


def handler_step(handler: Function) -> Step:
    arity = arity_of(handler, "An activity", ("input", "ctx"))
    return Step(handler, is_async(handler), arity)


def middleware_step(middleware: Function) -> Step:
    check_takes(middleware, "middleware", ("input", "ctx", "next"))
    return Step(middleware, is_async(middleware), 3)
