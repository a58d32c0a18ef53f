"""JSON as the control plane reads it, where every number is a double."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ._errors import TaskberthError, invalid
from ._plain_forms import plain_form

PAYLOAD_BYTES = 256 * 1024
BATCH_BYTES = 4 * 1024 * 1024
BATCH_ITEMS = 500
LARGEST_EXACT = 2**53
_DEEPEST = 256
_JSON_TYPES = {str, int, float, bool, list, dict, type(None)}

T = TypeVar("T")
Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""


class _Absent:
    def __repr__(self) -> str:
        return "ABSENT"


ABSENT: Any = _Absent()
"""The default of an argument for which None is a value."""


def encode(value: object, on_bytes: Callable[[bytes], object] | None = None) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=on_bytes)
    # UTF-8 has no lone surrogates, and their backslash form is also their JSON escape.
    return text.encode(errors="backslashreplace")


def decode(text: str | bytes) -> Any:
    return json.loads(text, parse_int=_whole_number)


def _whole_number(digits: str) -> int | float:
    """JavaScript writes the float 1e20 without an exponent. Read as an int, it could not be sent back."""
    number = int(digits)
    return number if abs(number) <= LARGEST_EXACT else float(number)


def snapshot(value: object, field: str) -> Any:
    """A copy of an option in plain JSON types. What JSON would distort is refused with its path, as is too much."""
    copy = _copy(value, (field,), (), takes_bytes=False)
    size = len(encode(copy))
    if size > PAYLOAD_BYTES:
        raise too_large(field, size, PAYLOAD_BYTES, "Put the data in the input.")
    return copy


def payload_copy(value: object, field: str) -> Any:
    """The same for a payload, which may have bytes in it and be of any size."""
    return _copy(value, (field,), (), takes_bytes=True)


def too_large(field: str, size: int, limit: int, advice: str) -> TaskberthError:
    message = f"{field} is {size} bytes; the limit is {limit}. {advice}"
    return TaskberthError("PAYLOAD_TOO_LARGE", message, details={"field": field, "bytes": size, "limit": limit})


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


def _copy(value: object, path: Place, ancestors: tuple[int, ...], takes_bytes: bool) -> Any:
    """`ancestors` has the id of each container that leads to the value."""
    plain = value if type(value) in _JSON_TYPES else plain_form(value)
    if not isinstance(plain, list | tuple | Mapping):
        return _scalar(plain, path, takes_bytes) if plain is value else _copy(plain, path, ancestors, takes_bytes)
    if id(value) in ancestors:
        raise _refusal(path, "is a circular reference")
    if len(ancestors) == _DEEPEST:
        raise _refusal(path, f"is nested deeper than the limit of {_DEEPEST} levels")

    within = (*ancestors, id(value))
    if not isinstance(plain, Mapping):
        return [_copy(item, (*path, index), within, takes_bytes) for index, item in enumerate(plain)]
    copy = {}
    for key, item in plain.items():
        text = key if type(key) is str else plain_form(key)
        if not isinstance(text, str):
            raise _refusal(path, f"has a key that is not text ({key!r:.80})")
        if text in copy:
            raise _refusal(path, f"has two keys that are both written {text!r:.80}")
        copy[text] = _copy(item, (*path, text), within, takes_bytes)
    return copy


def _scalar(value: object, path: Place, takes_bytes: bool) -> object:
    if isinstance(value, int) and abs(value) > LARGEST_EXACT:
        raise _refusal(path, "is an integer beyond 2^53 (send it as text)")
    if isinstance(value, float) and not math.isfinite(value):
        raise _refusal(path, f"is {json.dumps(value)}")
    if isinstance(value, bytes | bytearray | memoryview):
        if not takes_bytes:
            raise _refusal(path, "is bytes")
        return bytes(value)
    if not isinstance(value, str | int | float | None):
        raise _refusal(path, f"is an instance of {type(value).__name__}")
    return value


def _refusal(path: Place, problem: str) -> TaskberthError:
    return invalid(field_name(path), f"{problem}, which JSON cannot carry")


def field_name(path: Place) -> str:
    root, *keys = path[:12]
    parts = (f".{key:.80}" if isinstance(key, str) and key.isidentifier() else f"[{key!r:.80}]" for key in keys)
    return f"{root}{''.join(parts)}"
