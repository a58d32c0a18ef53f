from collections.abc import Mapping
from typing import Any

from ._records import snake_case

SETUP_FAULTS = {"ACCESS_DENIED", "NO_CREDENTIALS", "DEPLOYMENT_NOT_FOUND"}
"""These codes tell of the program's setup, and not of one request. Waiting does not mend them."""


class TaskberthError(Exception):
    """Any failure of Taskberth's or of a task. `code` tells which, and later releases may add codes."""

    def __init__(
        self, code: str, message: str, *, retryable: bool = False, details: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.retryable = retryable
        """Whether sending the same request again could succeed."""
        self.details = dict(details or {})

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def revive(sent: Mapping[str, Any]) -> TaskberthError:
    """Makes an exception of an error that the control plane sent."""
    details = {snake_case(key): value for key, value in sent["details"].items()}
    return TaskberthError(sent["code"], sent["message"], retryable=sent["retryable"], details=details)


def copy_of(error: TaskberthError, **details: object) -> TaskberthError:
    """Each caller raises an error of its own, since they would otherwise write to one traceback."""
    copy = TaskberthError(error.code, error.message, retryable=error.retryable, details=details | error.details)
    copy.__cause__ = error.__cause__
    return copy


def invalid(field: str, problem: str) -> TaskberthError:
    return TaskberthError("INVALID_REQUEST", f"{field} {problem}.", details={"field": field})


def is_transient(error: TaskberthError) -> bool:
    """Whether to send a request again at once. A drain lasts too long for that."""
    return error.retryable and error.code != "NOT_ACCEPTING"
