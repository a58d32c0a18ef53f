"""Makes a payload ready to travel: as plain JSON, as a form that holds it, or as a form that names an object."""

import base64
from collections.abc import Callable, Mapping
from typing import Any

from .._connection import random_id
from .._payloads import ABSENT, PAYLOAD_BYTES, encode, too_large
from .contents import Contents
from .digest import digest_of, sha256_of

LARGEST_PAYLOAD = 100 * 1024 * 1024
_LARGEST_OBJECT = 2 * LARGEST_PAYLOAD
_PACKED_BYTES = 320 * 1024


class Upload(dict[str, Any]):
    """A large payload as it travels. Its `parts` must be in the bucket before it is sent."""

    def __init__(self, form: dict[str, Any], parts: list[bytes], value: object) -> None:
        super().__init__({"$payload": form})
        self.form = form
        self.parts = parts
        self.value = value

    def free(self) -> None:
        """Lets go of its memory, which must not wait for the garbage collector."""
        self.parts, self.value = [], None


def looks_packed(value: object) -> bool:
    return isinstance(value, dict) and len(value) == 1 and "$payload" in value


def pack(payload: object, field: str, *, is_compared: bool = False, slack: int = 0) -> Any:
    """Packs an input, a result or a resume value. Later changes to the original do not reach what this gives.

    One that `is_compared` with later payloads gets a digest. `slack` is how many of its bytes the SDK has added.
    """
    contents = Contents(payload, field)
    wire = _inline(contents)
    if wire is not ABSENT:
        return wire
    if contents.size > LARGEST_PAYLOAD + slack:
        raise too_large(field, contents.size, LARGEST_PAYLOAD, "Store the data elsewhere, and pass its key.")
    index = encode([[path, len(blob)] for path, blob in contents.blobs])
    parts = [index, b"\n", *contents.json, b"\n", *(blob for _, blob in contents.blobs)]
    size = sum(map(len, parts))
    if size > _LARGEST_OBJECT:
        raise too_large(field, size, _LARGEST_OBJECT, "That is with the paths of all its bytes. Join some.")
    form = {"object": random_id(), "size": size, "sha256": sha256_of(parts)}
    if is_compared:
        form["digest"] = digest_of(contents.value)
    return Upload(form, parts, contents.value)


def pack_small(payload: object, field: str) -> Any:
    """Packs a payload that has to pass through a function, such as a progress report."""
    contents = Contents(payload, field)
    wire = _inline(contents)
    if wire is ABSENT:
        advice = "Only an input, a result or a resume value may be larger. Bytes count for a third more here."
        raise too_large(field, contents.size, PAYLOAD_BYTES, advice)
    return wire


def payload_field(name: str, payload: object) -> dict[str, Any]:
    """The packed payload under its name, or nothing if it is ABSENT."""
    return {} if payload is ABSENT else {name: pack(payload, name)}


def map_payloads(request: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """A request or an outcome, with each of its packed payloads changed."""
    changed = dict(request)
    for key, value in request.items():
        if key in ("input", "result", "value"):
            changed[key] = change(value)
        elif key in ("cleanup", "request", "join"):
            changed[key] = map_payloads(value, change)
        elif key == "children":
            changed[key] = [map_payloads(child, change) for child in value]
    return changed


def uploads_in(request: Mapping[str, Any]) -> list[Upload]:
    payloads: list[object] = []
    map_payloads(request, payloads.append)
    return [payload for payload in payloads if isinstance(payload, Upload)]


def _inline(contents: Contents) -> Any:
    """ABSENT where the payload is too large to pass through a function."""
    if max(contents.size, contents.json_size) > PAYLOAD_BYTES:
        return ABSENT
    is_exact = not (contents.blobs or contents.is_changed_by_javascript or looks_packed(contents.value))
    if is_exact and contents.size + contents.growth <= PAYLOAD_BYTES:
        return contents.value
    form: dict[str, Any] = {"json": b"".join(contents.json).decode()}
    if contents.blobs:
        form["bytes"] = [[path, base64.b64encode(blob).decode()] for path, blob in contents.blobs]
    wire = {"$payload": form}
    return wire if len(encode(wire)) <= _PACKED_BYTES else ABSENT
