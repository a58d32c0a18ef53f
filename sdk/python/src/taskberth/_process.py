"""Keeps what belongs to one process from being used in its children."""

import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, NoReturn, TypeVar

from ._errors import TaskberthError

T = TypeVar("T")


class Process:
    """The process in which something was made. A forked child has a copy of that thing, but none of its threads."""

    def __init__(self) -> None:
        self._id = os.getpid()

    @property
    def is_current(self) -> bool:
        return os.getpid() == self._id

    def check(self, thing: str) -> None:
        if not self.is_current:
            raise only_in_parent(thing)

    @contextmanager
    def keeping_children_in(self) -> Iterator[None]:
        """Ends a child of `os.fork` that leaves the block, since what follows is its parent's work."""
        try:
            yield
        except BaseException as error:
            if not self.is_current:
                _end_child(error)
            raise
        if not self.is_current:
            _end_child(SystemExit())


class PerProcess(Generic[T]):
    """Something of which a forked child makes its own, since it has none of the threads and must share no lock."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._made: dict[int, T] = {}

    def get(self) -> T:
        process = os.getpid()
        if process not in self._made:
            self._made.setdefault(process, self._make())
        return self._made[process]


def only_in_parent(thing: str) -> TaskberthError:
    message = f"{thing} cannot be used in a child process. Use it in the worker's own, and give the child plain values."
    return TaskberthError("INVALID_STATE", message)


def check_main_guard() -> None:
    """A child that is spawned imports its parent's main module first, and multiprocessing marks it meanwhile."""
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        message = (
            "A child process is importing the main module, which would start a second worker. "
            'Start the worker under `if __name__ == "__main__":`.'
        )
        raise TaskberthError("INVALID_STATE", message)


def _end_child(error: BaseException) -> NoReturn:
    status = (error.code or 0) if isinstance(error, SystemExit) else None
    try:
        if not isinstance(status, int):
            traceback.print_exception(error)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status if isinstance(status, int) else 1)
