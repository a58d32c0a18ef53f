import random
import re
from datetime import timedelta
from typing import Literal

from ._errors import TaskberthError, invalid

Duration = str | timedelta | Literal[0]
"""Text such as "30s" or "1h30m", or a timedelta. Any other number is refused, since other SDKs read milliseconds."""

_UNITS = {
    "(?i:ms|msecs?|milliseconds?)": 0.001,
    "(?i:s|secs?|seconds?)": 1,
    # A lone "M" could mean months.
    "m|(?i:mins?|minutes?)": 60,
    "(?i:h|hrs?|hours?)": 3600,
    "(?i:d|days?)": 86_400,
    "(?i:w|weeks?)": 7 * 86_400,
}
_PART = r"([0-9]+(?:\.[0-9]+)?)\s*([a-zA-Z]+)\s*"
LONGEST_SECONDS = 366 * 86_400


def seconds(duration: object, field: str) -> float:
    amount = _read(duration)
    if amount is None or not 0 <= amount <= LONGEST_SECONDS:
        rule = 'must be a duration from 0s to 366d, as a timedelta or as text such as "30s"'
        raise invalid(field, f"{rule}; got {duration!r:.80}")
    return amount


def milliseconds(duration: object, field: str) -> int:
    return round(seconds(duration, field) * 1000)


def backoff(failures: int, longest: float) -> float:
    """The seconds to wait after so many failures in a row: doubling up to `longest`, with up to half taken off."""
    return min(longest, 0.05 * 2.0 ** min(failures, 16)) * random.uniform(0.5, 1)


def backoff_after(error: TaskberthError, failures: int, longest: float) -> float:
    """Like `backoff`, but where the error says when to come back, the wait is once to twice that long."""
    asked_ms = error.details.get("retry_after_ms")
    return asked_ms / 1000 * random.uniform(1, 2) if isinstance(asked_ms, int | float) else backoff(failures, longest)


def _read(duration: object) -> float | None:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if not isinstance(duration, str):
        return 0 if duration == 0 else None
    if not re.fullmatch(rf"\s*(?:{_PART})+", duration):
        return None
    total = 0.0
    for amount, spelling in re.findall(_PART, duration):
        unit = next((size for pattern, size in _UNITS.items() if re.fullmatch(pattern, spelling)), None)
        if unit is None:
            return None
        total += float(amount) * unit
    return total
