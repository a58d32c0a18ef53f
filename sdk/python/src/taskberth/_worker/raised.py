"""Whatever tells one failure from another, within what a task keeps."""

import subprocess
import traceback
from pathlib import Path

_MESSAGE_LENGTH = 2000
_STACK_LENGTH = 4000
_ENTRY_LENGTH = 500
_STDERR_LENGTH = 1000
_LINE_LENGTH = 200
_FIELD_LENGTH = 80
# So many errors are summed up from each end, since the root cause comes last.
_ERRORS_AT_EACH_END = 4
_OWN_FILES = str(Path(__file__).parent)


def describe_error(error: object) -> dict[str, str]:
    """The message of anything, and the name and traceback of an exception."""
    if not isinstance(error, BaseException):
        return {"message": _shorten(_text_of(error), _MESSAGE_LENGTH)}
    name = type(error).__name__
    try:
        return {"message": _shorten(_message_of(error), _MESSAGE_LENGTH), "name": name, "stack": _stack_of(error)}
    except Exception:
        # Anything can be raised, even an exception whose attributes raise.
        return {"message": _shorten(_text_of(error), _MESSAGE_LENGTH) or name, "name": name}


def errors_within(outermost: BaseException, *, suppressed: bool = False) -> list[BaseException]:
    """The error, its causes and the members of any group, depth first and each once.

    With `suppressed`, it also has those that a `raise ... from` keeps out of the traceback.
    """
    found: dict[int, BaseException] = {}
    waiting: list[BaseException | None] = [outermost]
    while waiting:
        error = waiting.pop()
        if error is not None and id(error) not in found:
            found[id(error)] = error
            context = error.__context__ if suppressed or not error.__suppress_context__ else None
            waiting += [context, error.__cause__, *reversed(_members_of(error))]
    return list(found.values())


def _members_of(error: BaseException) -> list[BaseException]:
    """Before Python 3.11, groups come from a library, so they are known by their attribute."""
    members = getattr(error, "exceptions", None) if hasattr(type(error), "exceptions") else None
    return [each for each in members if isinstance(each, BaseException)] if isinstance(members, tuple | list) else []


def _message_of(error: BaseException) -> str:
    """An error's own words where they say what went wrong, and otherwise its type and the errors within it."""
    if _speaks_for_itself(error):
        return _words_of(error)
    if _members_of(error) or not _text_of(error):
        inner = [each for each in errors_within(error)[1:] if not _members_of(each)]
        # Errors with no words, such as the cancellation behind a timeout, explain nothing unless they are members.
        telling = [each for each in inner if _members_of(error) or _words_of(each)]
        return "; ".join(dict.fromkeys(map(_heading_of, [error, *telling])))
    return _heading_of(error)


def _speaks_for_itself(error: BaseException) -> bool:
    """The text of a KeyError is only its key, and that of a SystemExit only its status."""
    if isinstance(error, KeyError | SystemExit) or _members_of(error):
        return False
    return any(character.isalpha() for character in _text_of(error))


def _heading_of(error: BaseException) -> str:
    words = _words_of(error)
    return f"{type(error).__name__}: {words}" if words else type(error).__name__


def _words_of(error: BaseException) -> str:
    words = _text_of(error) or _fields_of(error)
    if isinstance(error, subprocess.CalledProcessError | subprocess.TimeoutExpired) and error.stderr:
        stderr = error.stderr.decode(errors="replace") if isinstance(error.stderr, bytes) else str(error.stderr)
        # A program says why it failed last.
        return f"{words} Its stderr ends: {stderr.strip()[-_STDERR_LENGTH:]}"
    return words


def _fields_of(error: BaseException) -> str:
    """Such as `code` and `status`. Objects are left out, since an HTTP client's error holds its credentials."""
    slots = [name for kind in type(error).__mro__ for name in vars(kind).get("__slots__", ())]
    fields = {name: getattr(error, name, None) for name in slots} | vars(error)
    return ", ".join(
        f"{name}={_shorten(_text_of(value), _FIELD_LENGTH)}"
        for name, value in fields.items()
        if isinstance(value, str | int | float) and not name.startswith("_") and name != "message"
    )


def _stack_of(error: BaseException) -> str:
    """Python's traceback, and then a summary of each error of which that may have left something out."""
    entries = [entry for entry in traceback.format_exception(error) if f'File "{_OWN_FILES}' not in entry]
    # Each entry is shortened first, so that a long message cannot push the frames out.
    trace = "".join(_shorten(entry, _ENTRY_LENGTH) for entry in entries)
    errors = errors_within(error)
    del errors[_ERRORS_AT_EACH_END:-_ERRORS_AT_EACH_END]
    summary = "".join(_summary_of(each) for each in errors if _fields_of(each))
    if len(trace) + len(summary) > _STACK_LENGTH:
        summary = "".join(map(_summary_of, errors))
    return _shorten(trace, _STACK_LENGTH - len(summary)) + summary


def _summary_of(error: BaseException) -> str:
    heading = _shorten(_heading_of(error), _LINE_LENGTH)
    fields = _shorten(_fields_of(error), _LINE_LENGTH)
    return f"\n{heading}\n  With: {fields}" if fields else f"\n{heading}"


def _text_of(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return ""


def _shorten(text: str, length: int) -> str:
    """Cuts from the middle, since a traceback starts with its first cause and ends with its last frame."""
    if len(text) <= length:
        return text
    head = length // 3
    return f"{text[:head]} … {text[head + 3 - length :]}"
