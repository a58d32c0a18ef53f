"""Tells, at little cost, whether a value would hold up an event loop while it is packed."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from .._payloads import PAYLOAD_BYTES
from .._plain_forms import is_model

# Packing one member of a list takes about as long as packing so many bytes.
_MEMBER_BYTES = 32


def is_bulky(value: object) -> bool:
    room = PAYLOAD_BYTES
    unseen = [value]
    while unseen:
        part = unseen.pop()
        members = _members_of(part)
        room -= _own_bytes(part) + _MEMBER_BYTES * len(members)
        if room < 0:
            return True
        unseen.extend(members)
    return False


def _own_bytes(value: object) -> int:
    if isinstance(value, str | bytes | bytearray):
        return len(value)
    # A memoryview and a numpy array have this.
    size = getattr(value, "nbytes", 0) if hasattr(type(value), "nbytes") else 0
    return size if isinstance(size, int) else 0


def _members_of(value: Any) -> Collection[object]:
    if isinstance(value, str | int | float | None):
        return ()
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Mapping):
        return value.values()
    if is_model(type(value)):
        return list(vars(value).values())
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return ()
