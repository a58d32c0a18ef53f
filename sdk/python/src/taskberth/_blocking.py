"""Runs the code that both clients share for the one that blocks.

That code is written as coroutines, which wait only through their `Producer`. A blocking producer never suspends them,
so they run to their end on the caller's thread, with no event loop.
"""

import sys
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import TypeVar, cast

T = TypeVar("T")


def complete(work: Awaitable[T]) -> T:
    try:
        next(work.__await__())
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("A blocking client's coroutine was suspended.")


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    # An event loop on this thread would adopt the generator at its first item, and end it when the loop closes.
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, None)
    coming = anext(items)
    sys.set_asyncgen_hooks(*hooks)
    while True:
        try:
            item = complete(coming)
        except StopAsyncIteration:
            return
        yield item
        coming = anext(items)
