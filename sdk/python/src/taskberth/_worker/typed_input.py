"""Converts a handler's input to the pydantic models or dataclasses that its annotation names."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from .._errors import TaskberthError, invalid
from .._payloads import Place, encode, field_name, payload_copy
from .._plain_forms import is_model

Convert = Callable[[Any], Any]

_ISSUES_SHOWN = 5
_CARRIED = (NoneType, str, int, float, bool, bytes)


class InputRefusedError(TaskberthError):
    """This run's own input does not fit, as against that of a task which its handler waited for."""


def unchanged(input: Any) -> Any:
    return input


def converter_to(kind: Any) -> Convert:
    """pydantic converts and checks wherever it is installed. Without it, dataclasses are only put together."""
    if not _names_a_class(kind):
        return unchanged
    try:
        from pydantic import PydanticUserError, TypeAdapter, ValidationError
    except ImportError:
        return lambda input: _build(kind, payload_copy(input, "input"), ())
    try:
        adapter = TypeAdapter(kind)
    except PydanticUserError as error:
        raise invalid(f"The input type {kind!r:.80}", f"cannot be read from JSON ({error.message:.200})") from error

    def convert(input: Any) -> Any:
        # Middleware may have made objects of the input.
        plain = payload_copy(input, "input")
        blobs: list[bytes] = []
        text = encode(plain, blobs.append)
        try:
            # A strict model takes a date as text only from JSON, which cannot carry bytes.
            return adapter.validate_python(plain, strict=False) if blobs else adapter.validate_json(text)
        except ValidationError as error:
            raise _refusal(*((issue["loc"], issue["msg"]) for issue in error.errors())) from error

    return convert


def _names_a_class(kind: Any, outer: tuple[Any, ...] = ()) -> bool:
    """Whether it is a model or a dataclass, or holds one as `list[Order]` and `Order | None` do."""
    kind = _bare(kind)
    origin = get_origin(kind) or kind
    if is_model(origin) or dataclasses.is_dataclass(origin):
        return True
    if hasattr(origin, "parse_obj"):
        raise invalid(f"The input type {kind!r:.80}", "is a model of pydantic 1. Use one of pydantic 2")
    return kind not in outer and any(_names_a_class(part, (*outer, kind)) for part in get_args(kind))


def _bare(kind: Any) -> Any:
    """The type behind an `Annotated`, or behind the alias of a `type` statement."""
    if get_origin(kind) is Annotated:
        return _bare(get_args(kind)[0])
    return _bare(kind.__value__) if hasattr(kind, "__value__") else kind


def _build(kind: Any, value: Any, place: Place) -> Any:
    """Undoes what sending a value of this type did to it."""
    kind = _bare(kind)
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return _build_either(parts, value, place)
    if dataclasses.is_dataclass(origin):
        return _build_dataclass(origin, _expect(dict, value, place), place)
    if origin in (dict, Mapping) and parts:
        items = _expect(dict, value, place).items()
        return {_build(parts[0], key, place): _build(parts[1], item, (*place, key)) for key, item in items}
    if origin in (list, tuple, Sequence):
        return _build_sequence(origin, parts, _expect(list, value, place), place)
    if isinstance(origin, type) and issubclass(origin, date | time):
        # Python 3.10 does not read the "Z" that JavaScript writes.
        return _make(place, origin.fromisoformat, _expect(str, value, place).replace("Z", "+00:00"))
    if isinstance(origin, type) and issubclass(origin, Decimal | UUID | PurePath | Enum):
        return _make(place, origin, value if issubclass(origin, Enum) else str(value))
    return value


def _build_either(options: tuple[Any, ...], value: Any, place: Place) -> Any:
    # A value that JSON carries as it is, such as the text of a `str | Order`, needs nothing.
    if type(value) in options or (type(value) is int and float in options):
        return value
    *others, last = [option for option in options if option not in _CARRIED] or [Any]
    for option in others:
        with suppress(InputRefusedError):
            return _build(option, value, place)
    return _build(last, value, place)


def _build_dataclass(kind: Any, value: dict[str, Any], place: Place) -> Any:
    types = get_type_hints(kind)
    arguments = {}
    for field in dataclasses.fields(kind):
        is_required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        if field.init and field.name in value:
            arguments[field.name] = _build(types[field.name], value[field.name], (*place, field.name))
        elif field.init and is_required:
            raise _refusal(((*place, field.name), "Field required"))
    return _make(place, lambda given: kind(**given), arguments)


def _build_sequence(origin: Any, parts: tuple[Any, ...], value: list[Any], place: Place) -> Any:
    is_fixed = origin is tuple and parts and parts[-1] is not Ellipsis
    kinds = parts if is_fixed else (parts or (Any,))[:1] * len(value)
    if len(kinds) != len(value):
        raise _refusal((place, f"Input should have {len(kinds)} items"))
    items = [_build(kind, item, (*place, index)) for index, (kind, item) in enumerate(zip(kinds, value, strict=True))]
    return tuple(items) if origin is tuple else items


def _expect(kind: type, value: Any, place: Place) -> Any:
    if not isinstance(value, kind):
        raise _refusal((place, f"Input should be a {kind.__name__}"))
    return value


def _make(place: Place, make: Convert, value: Any) -> Any:
    try:
        return make(value)
    except (ValueError, ArithmeticError) as error:
        raise _refusal((place, str(error))) from error


def _refusal(*issues: tuple[Place, str]) -> InputRefusedError:
    lines = [f"{field_name(('input', *place))}: {problem}"[:300] for place, problem in issues[:_ISSUES_SHOWN]]
    if len(issues) > _ISSUES_SHOWN:
        lines.append(f"and {len(issues) - _ISSUES_SHOWN} more")
    return InputRefusedError("INVALID_INPUT", f"The input does not fit the activity's type. {'; '.join(lines)}")
