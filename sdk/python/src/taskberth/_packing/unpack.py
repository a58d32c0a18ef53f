"""Gives a payload's value back, from the form in which it has travelled."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import TaskberthError
from .._payloads import decode
from .digest import sha256_of
from .pack import Upload, looks_packed


def is_elsewhere(wire: Any) -> bool:
    """Whether a payload has to be fetched before it can be read."""
    return looks_packed(wire) and not isinstance(wire, Upload) and "json" not in wire["$payload"]


def unpack(wire: Any) -> Any:
    """The value of a payload that is here whole."""
    if isinstance(wire, Upload):
        return wire.value
    if not looks_packed(wire):
        return wire
    form = wire["$payload"]
    if "json" not in form:
        raise TaskberthError("UNSUPPORTED_FORMAT", "This payload has a form that is unknown here. Upgrade the SDK.")
    value = decode(form["json"])
    for path, text in form.get("bytes", []):
        value = _with_bytes_at(value, path, base64.b64decode(text))
    return value


def unpack_object(form: Mapping[str, Any], body: bytearray) -> Any:
    """The value of an object, unless it is not exactly what was uploaded. It empties `body`, to save memory."""
    if len(body) != form["size"] or sha256_of([body]) != form["sha256"]:
        raise lost(form, "is not what was uploaded")
    try:
        text, blobs = _take_apart(body)
        body.clear()
        value = decode(text)
        for path, blob in blobs:
            value = _with_bytes_at(value, path, blob)
    except (ValueError, TypeError, LookupError, RecursionError) as cause:
        raise lost(form, "is not in the format of a payload") from cause
    return value


def lost(form: Mapping[str, Any], why: str) -> TaskberthError:
    message = f"The payload cannot be read: its object in the deployment's bucket, {form['object']}, {why}."
    return TaskberthError("PAYLOAD_LOST", message, details={"object": form["object"]})


def _take_apart(body: bytearray) -> tuple[str, list[tuple[Any, bytes]]]:
    """An object is a line that says where its bytes belong, a line of JSON, and the bytes."""
    index_end = body.index(b"\n")
    json_end = body.index(b"\n", index_end + 1)
    blobs = []
    start = json_end + 1
    with memoryview(body) as view:
        for path, length in decode(bytes(view[:index_end])):
            blobs.append((path, bytes(view[start : start + length])))
            start += length
        if start != len(body):
            raise ValueError("Its bytes do not add up to its size.")
        return str(view[index_end:json_end], "utf-8"), blobs


def _with_bytes_at(value: Any, path: Sequence[str | int], blob: bytes) -> Any:
    holder = [value]
    parent: Any = holder
    *leading, last = [0, *path]
    for key in leading:
        parent = parent[key]
    if parent[last] is not None:
        raise ValueError(f"The payload has no null for its bytes at {path!r:.200}.")
    parent[last] = blob
    return holder[0]
