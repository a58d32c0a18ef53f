"""A hash of a payload's value. Every SDK computes the same one, so a repeated submit is recognised whoever sends it."""

import base64
import hashlib
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from .._payloads import encode


def sha256_of(parts: Iterable[bytes | bytearray]) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return base64.b64encode(hashed.digest()).decode()


def digest_of(value: object) -> str:
    """`value` is a checked copy of a payload."""
    return sha256_of(_encoding(value))


def _encoding(value: Any) -> Iterator[bytes]:
    if value is None or isinstance(value, bool):
        yield encode(value)
    elif isinstance(value, int | float):
        # Adding 0 makes -0 the same as 0.
        yield b"d" + struct.pack(">d", value + 0.0).hex().encode()
    elif isinstance(value, str | bytes):
        tag, content = (b"s", _utf8(value)) if isinstance(value, str) else (b"b", value)
        yield b"%b%d:" % (tag, len(content))
        yield content
    elif isinstance(value, list):
        yield b"["
        for item in value:
            yield from _encoding(item)
        yield b"]"
    else:
        yield b"{"
        for key in sorted(value, key=_utf16):
            yield from _encoding(key)
            yield from _encoding(value[key])
        yield b"}"


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-be", "surrogatepass")


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        # As in JavaScript, two surrogates that make a pair are one character, and a lone one is U+FFFD.
        return _utf16(text).decode("utf-16-be", "replace").encode()
