"""Takes a payload apart, into its JSON and its bytes."""

import re
from collections.abc import Iterator
from typing import Any

from .._payloads import LARGEST_EXACT, Place, encode, payload_copy

# Longer text is written a slice at a time, since each whole copy of it takes up to four bytes a character.
SLICE_LENGTH = 1024 * 1024
# JavaScript takes the whole numbers below this for indexes, and puts such keys first.
_NO_INDEX = 2**32 - 1
# JavaScript writes 1e-06 as 0.000001 and 1e+20 with all its zeros, so a float grows by at most so many bytes.
_TINY_GROWTH = 3
_HUGE_GROWTH = 16


class Contents:
    """A checked copy of a payload, and what must be known to send it."""

    def __init__(self, payload: object, field: str) -> None:
        self.value = payload_copy(payload, field)
        self.blobs: list[tuple[Place, bytes]] = []
        self.is_changed_by_javascript = False
        """Whether it would arrive as another value if it were sent as plain JSON."""
        self.growth = 0
        """How much longer its JSON may be as the control plane writes it."""
        self._has_long_text = False
        self._survey(self.value, ())
        self.json = list(_in_parts(self.value)) if self._has_long_text else [_with_nulls(self.value)]
        """Its JSON in parts, with a null in the place of each blob."""
        self.json_size = sum(map(len, self.json))
        self.size = self.json_size + sum(len(blob) - len("null") for _, blob in self.blobs)

    def _survey(self, value: Any, path: Place) -> None:
        if isinstance(value, str):
            self._has_long_text |= len(value) > SLICE_LENGTH
        elif isinstance(value, float):
            self._survey_float(abs(value))
        elif isinstance(value, bytes):
            self.blobs.append((path, value))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                self._survey(item, (*path, index))
        elif isinstance(value, dict):
            places = [_place_of_key(key) for key in value]
            self.is_changed_by_javascript |= places != sorted(places)
            for key, item in value.items():
                self._survey(item, (*path, key))

    def _survey_float(self, magnitude: float) -> None:
        if magnitude > LARGEST_EXACT:
            self.growth += _HUGE_GROWTH
        elif magnitude.is_integer():
            self.is_changed_by_javascript = True
        elif magnitude < 1e-4:
            self.growth += _TINY_GROWTH


def _place_of_key(key: str) -> int:
    is_whole_number = key.isdigit() and re.fullmatch("0|[1-9][0-9]{0,9}", key)
    return min(int(key), _NO_INDEX) if is_whole_number else _NO_INDEX


def _with_nulls(value: object) -> bytes:
    return encode(value, lambda blob: None)


def _in_parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, str) and len(value) > SLICE_LENGTH:
        yield b'"'
        for start in range(0, len(value), SLICE_LENGTH):
            yield encode(value[start : start + SLICE_LENGTH])[1:-1]
        yield b'"'
    elif isinstance(value, list) and _holds_long_text(value):
        for index, item in enumerate(value):
            yield b"," if index else b"["
            yield from _in_parts(item)
        yield b"]"
    elif isinstance(value, dict) and _holds_long_text(value):
        for index, (key, item) in enumerate(value.items()):
            yield (b"," if index else b"{") + encode(key) + b":"
            yield from _in_parts(item)
        yield b"}"
    else:
        yield _with_nulls(value)


def _holds_long_text(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_holds_long_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and len(value) > SLICE_LENGTH
