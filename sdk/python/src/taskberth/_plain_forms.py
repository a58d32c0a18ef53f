"""The natural JSON of ordinary Python values. numpy and pydantic are recognised only if the program has loaded them."""

import dataclasses
import math
import sys
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID


def plain_form(value: object) -> Any:
    """A form of `value` that is one stage nearer to JSON, or `value` itself if it has none."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | PurePath):
        return str(value)
    if isinstance(value, Decimal):
        # A JSON number is read as a double, which would lose digits.
        return str(value) if value.is_finite() else float("nan" if value.is_nan() else value)
    if is_model(type(value)):
        return _model_form(value)
    if dataclasses.is_dataclass(type(value)):
        return _dataclass_form(value)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _numpy_form(value, numpy)
    return value


def is_model(kind: object) -> bool:
    """Whether this is the class of a pydantic model."""
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    return base in getattr(kind, "__mro__", ()) and hasattr(kind, "model_dump")


def _dataclass_form(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def _model_form(model: Any) -> Any:
    as_python = model.model_dump(by_alias=True)
    try:
        as_json = model.model_dump(mode="json", by_alias=True)
    except ValueError:
        # It holds something that pydantic cannot write, such as an array or bytes that are not text.
        return _written_by_parts(as_python)
    return _with_losses_restored(as_json, as_python)


def _written_by_parts(as_python: Any) -> Any:
    """Each part of a model as pydantic writes it, or as it is where pydantic cannot."""
    if isinstance(as_python, dict):
        return {_written_key(key): _written_by_parts(item) for key, item in as_python.items()}
    if isinstance(as_python, list | tuple | set | frozenset):
        return [_written_by_parts(item) for item in as_python]
    if isinstance(as_python, bytes | bytearray | memoryview):
        return as_python
    try:
        return _with_losses_restored(sys.modules["pydantic_core"].to_jsonable_python(as_python), as_python)
    except ValueError:
        return as_python


def _written_key(key: object) -> object:
    try:
        [text] = sys.modules["pydantic_core"].to_jsonable_python({key: None})
    except (ValueError, TypeError):
        return key
    return text


def _with_losses_restored(as_json: Any, as_python: Any) -> Any:
    """pydantic masks a secret, and may write NaN as null. Such a value is put back, so that it is refused by name.

    It writes bytes as text, and those are put back to be sent as they are.
    """
    if isinstance(as_python, bytes | bytearray | memoryview):
        return as_python
    if isinstance(as_python, set | frozenset) and any(isinstance(item, bytes) for item in as_python):
        return _written_by_parts(as_python)
    if isinstance(as_json, dict) and isinstance(as_python, dict):
        by_text = {key if type(key) is str else _written_key(key): item for key, item in as_python.items()}
        return {key: _with_losses_restored(item, by_text.get(key)) for key, item in as_json.items()}
    if isinstance(as_json, list) and isinstance(as_python, list | tuple) and len(as_json) == len(as_python):
        return list(map(_with_losses_restored, as_json, as_python))
    is_masked = hasattr(as_python, "get_secret_value") and as_json == str(as_python)
    is_hidden = as_json is None and isinstance(as_python, float) and not math.isfinite(as_python)
    return as_python if is_masked or is_hidden else as_json


def _numpy_form(value: Any, numpy: Any) -> Any:
    if value.dtype.kind == "M":
        # `tolist` would make a bare count of a time in nanoseconds.
        return numpy.asarray(numpy.datetime_as_string(value)).tolist()
    is_wider_than_double = value.dtype.kind == "f" and value.dtype.itemsize > 8
    if is_wider_than_double:
        return numpy.asarray(value).astype(str).tolist()
    # These kinds are booleans, integers, floats, text and objects.
    return value.tolist() if value.dtype.kind in "biufUTO" else value
