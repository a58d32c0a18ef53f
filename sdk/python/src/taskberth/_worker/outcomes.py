"""How a run ended, in the protocol's words."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import TaskberthError

Wire = dict[str, Any]

_MESSAGE_LENGTH = 2000
_STACK_LENGTH = 4000
_ENTRY_LENGTH = 500
_OWN_FILES = str(Path(__file__).parent)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a handler returns in place of a value. A context makes it, and it does nothing until it is returned."""

    _method: str
    _wire: Wire


def usable(build: Callable[[], Wire]) -> Wire:
    """Another attempt would make the same mistake, so an outcome that cannot be sent fails the task at once."""
    try:
        return build()
    except TaskberthError as error:
        code = "PAYLOAD_TOO_LARGE" if error.code == "PAYLOAD_TOO_LARGE" else "INVALID_REQUEST"
        return {"type": "unusable", "code": code, "message": error.message}


def not_returned(outcome: Outcome) -> Wire:
    call = f"ctx.{outcome._method}"
    message = f'The handler called {call}() but did not return its outcome. Write "return {call}(...)".'
    return {"type": "unusable", "code": "ACTIVITY_FAILED", "message": message}


def handed_back(*, started: bool) -> Wire:
    return {"type": "handedBack", "started": started}


def describe_error(error: object) -> Wire:
    """The message of anything, and the name and traceback of an exception, within what a task keeps."""
    try:
        message = _shorten(str(error), _MESSAGE_LENGTH)
    except Exception:
        message = ""
    if not isinstance(error, BaseException):
        return {"message": message}
    entries = traceback.format_exception(error)
    # Each entry is shortened first, so that a long message cannot push the frames out.
    stack = "".join(_shorten(entry, _ENTRY_LENGTH) for entry in entries if f'File "{_OWN_FILES}' not in entry)
    name = type(error).__name__
    return {"message": message or name, "name": name, "stack": _shorten(stack, _STACK_LENGTH)}


def _shorten(text: str, length: int) -> str:
    """Cuts from the middle, since a traceback starts with its first cause and ends with its last frame."""
    if len(text) <= length:
        return text
    head = length // 3
    return f"{text[:head]} … {text[head + 3 - length :]}"
