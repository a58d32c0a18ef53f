"""JSON as the control plane reads it, where every number is a double."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ._errors import TaskberthError, invalid
from ._plain_forms import plain_form

PAYLOAD_BYTES = 256 * 1024
BATCH_BYTES = 4 * 1024 * 1024
BATCH_ITEMS = 500
_DEEPEST = 256
_LARGEST_EXACT = 2**53
# JavaScript takes the whole numbers below this for indexes.
_NO_INDEX = 2**32 - 1
_JSON_TYPES = {str, int, float, bool, list, dict, type(None)}

T = TypeVar("T")
Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""


class _Absent:
    def __repr__(self) -> str:
        return "ABSENT"


ABSENT: Any = _Absent()
"""The default of an argument for which None is a value."""


def encode(value: object) -> bytes:
    # UTF-8 has no lone surrogates, and their backslash form is also their JSON escape.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def decode(text: str | bytes) -> Any:
    return json.loads(text, parse_int=_whole_number)


def _whole_number(digits: str) -> int | float:
    """JavaScript writes the float 1e20 without an exponent. Read as an int, it could not be sent back."""
    number = int(digits)
    return number if abs(number) <= _LARGEST_EXACT else float(number)


def snapshot(value: object, field: str, limit: int = PAYLOAD_BYTES) -> Any:
    """A copy of `value` in plain JSON types. What JSON would distort is refused with its path, as is too much."""
    copy = _copy(value, (field,), ())
    size = len(encode(copy))
    if size > limit:
        advice = "Store the data elsewhere, such as S3, and pass its key."
        message = f"{field} is {size} bytes of JSON; the limit is {limit}. {advice}"
        raise TaskberthError("PAYLOAD_TOO_LARGE", message, details={"field": field, "bytes": size, "limit": limit})
    return copy


def as_read_back(plain: Any) -> Any:
    """A snapshot as the control plane gives it back: whole floats are ints, and keys that are indexes come first."""
    if isinstance(plain, list):
        return [as_read_back(item) for item in plain]
    if isinstance(plain, dict):
        return {key: as_read_back(plain[key]) for key in sorted(plain, key=_place_of_key)}
    is_whole = isinstance(plain, float) and plain.is_integer() and abs(plain) <= _LARGEST_EXACT
    return int(plain) if is_whole else plain


def _place_of_key(key: str) -> int:
    return min(int(key), _NO_INDEX) if re.fullmatch("0|[1-9][0-9]{0,9}", key) else _NO_INDEX


def payload_field(name: str, value: object) -> dict[str, Any]:
    """The payload under its name, or nothing if it is ABSENT."""
    return {} if value is ABSENT else {name: snapshot(value, name)}


def without_none(**fields: object) -> dict[str, Any]:
    """The protocol leaves optional fields out, and refuses null for them."""
    return {name: value for name, value in fields.items() if value is not None}


def batches(sized: Iterable[tuple[T, int]], most_bytes: int = BATCH_BYTES) -> Iterator[list[T]]:
    """Splits items, each with its size in bytes, into runs that fit in one request."""
    batch: list[T] = []
    total = 0
    for item, size in sized:
        if batch and (len(batch) == BATCH_ITEMS or total + size > most_bytes):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def _copy(value: object, path: Place, ancestors: tuple[int, ...]) -> Any:
    """`ancestors` has the id of each container that leads to the value."""
    plain = value if type(value) in _JSON_TYPES else plain_form(value)
    if not isinstance(plain, list | tuple | Mapping):
        return _scalar(plain, path) if plain is value else _copy(plain, path, ancestors)
    if id(value) in ancestors:
        raise _refusal(path, "is a circular reference")
    if len(ancestors) == _DEEPEST:
        raise _refusal(path, f"is nested deeper than the limit of {_DEEPEST} levels")

    within = (*ancestors, id(value))
    if not isinstance(plain, Mapping):
        return [_copy(item, (*path, index), within) for index, item in enumerate(plain)]
    copy = {}
    for key, item in plain.items():
        text = key if type(key) is str else plain_form(key)
        if not isinstance(text, str):
            raise _refusal(path, f"has a key that is not text ({key!r:.80})")
        if text in copy:
            raise _refusal(path, f"has two keys that are both written {text!r:.80}")
        copy[text] = _copy(item, (*path, text), within)
    return copy


def _scalar(value: object, path: Place) -> object:
    if isinstance(value, int) and abs(value) > _LARGEST_EXACT:
        raise _refusal(path, "is an integer beyond 2^53 (send it as text)")
    if isinstance(value, float) and not math.isfinite(value):
        raise _refusal(path, f"is {json.dumps(value)}")
    if isinstance(value, bytes | bytearray | memoryview):
        raise _refusal(path, "is bytes (encode them as base64)")
    if not isinstance(value, str | int | float | None):
        raise _refusal(path, f"is an instance of {type(value).__name__}")
    return value


def _refusal(path: Place, problem: str) -> TaskberthError:
    return invalid(field_name(path), f"{problem}, which JSON cannot carry")


def field_name(path: Place) -> str:
    root, *keys = path[:12]
    parts = (f".{key:.80}" if isinstance(key, str) and key.isidentifier() else f"[{key!r:.80}]" for key in keys)
    return f"{root}{''.join(parts)}"
