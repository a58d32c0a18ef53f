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
    try:
        as_json = model.model_dump(mode="json", by_alias=True)
    except ValueError:
        # It holds something that pydantic cannot write, such as an array.
        return model.model_dump(by_alias=True)
    return _with_losses_restored(as_json, model.model_dump(by_alias=True))


def _with_losses_restored(as_json: Any, as_python: Any) -> Any:
    """pydantic masks a secret, and may write NaN as null. Such a value is put back, so that it is refused by name."""
    if isinstance(as_json, dict) and isinstance(as_python, dict):
        return {key: _with_losses_restored(item, as_python.get(key)) for key, item in as_json.items()}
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
