"""How a run ended, in the protocol's words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._errors import TaskberthError

Wire = dict[str, Any]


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
        return unusable(error)


def unusable(refusal: TaskberthError) -> Wire:
    code = refusal.code if refusal.code in ("PAYLOAD_TOO_LARGE", "PAYLOAD_LOST") else "INVALID_REQUEST"
    return {"type": "unusable", "code": code, "message": refusal.message}


def not_returned(outcome: Outcome) -> Wire:
    call = f"ctx.{outcome._method}"
    message = f'The handler called {call}() but did not return its outcome. Write "return {call}(...)".'
    return {"type": "unusable", "code": "ACTIVITY_FAILED", "message": message}


def handed_back(*, started: bool) -> Wire:
    return {"type": "handedBack", "started": started}
