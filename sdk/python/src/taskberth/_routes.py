"""Finds the name by which a caller's grant lets it invoke a function. See "Grants" in docs/reference/protocol.md."""

import base64
import hashlib
import json
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

from ._errors import TaskberthError

FunctionName = Literal["submit", "census", "admin"]
T = TypeVar("T")

_GRANTS = {"submit": "grantSubmit()", "census": "grantWork()", "admin": "grantOperate()"}
# Those of this SDK's operations that change nothing.
_READS = ("results", "describe", "stream", "tasks.list", "objects.download", "objects.children")


def namespace_digest(namespace: str) -> str:
    # A namespace that is not valid Unicode gets as far as the function, which says what is wrong with it.
    return base64.urlsafe_b64encode(hashlib.sha256(namespace.encode(errors="replace")).digest()).decode()[:8]


class Errand(NamedTuple):
    """What a caller wants to do."""

    function: FunctionName
    op: str
    namespace: str

    @property
    def is_for_readers(self) -> bool:
        return self.op in _READS and self.function != "census"

    @property
    def grant(self) -> str:
        """The narrowest grants that allow it, as an error names them."""
        methods = _GRANTS[self.function] + (" or grantRead()" if self.is_for_readers else "")
        return f"{methods} for the namespace {json.dumps(self.namespace, ensure_ascii=False)}"

    @property
    def aliases(self) -> list[str]:
        digest = namespace_digest(str(self.namespace))
        return ["read", f"all-{digest}", f"read-{digest}"] if self.is_for_readers else [f"all-{digest}"]


class Routes:
    """A program is not told which grant it has. So it tries each that would do, and learns which ones it lacks."""

    def __init__(self) -> None:
        self._closed: set[str] = set()

    def take(self, function: str, errand: Errand, invoke: Callable[[str], T]) -> T:
        """Invokes by the first name that is open. Those that were found closed come last, since a policy can change."""
        names = [function, *(f"{function}:{alias}" for alias in errand.aliases)]
        failures: list[TaskberthError] = []
        for name in sorted(names, key=lambda name: name in self._closed):
            try:
                response = invoke(name)
            except TaskberthError as error:
                if error.code == "DEPLOYMENT_NOT_FOUND" and name != function:
                    failures.insert(0, _undeclared(error, name, errand.namespace))
                elif error.code == "ACCESS_DENIED" and error.details.get("permission") == "lambda:InvokeFunction":
                    failures.append(error)
                else:
                    raise
                self._closed.add(name)
            else:
                self._closed.discard(name)
                return response
        raise failures[0]


def _undeclared(missing: TaskberthError, name: str, namespace: str) -> TaskberthError:
    message = (
        f"These credentials may invoke {name}, which does not exist. Check that the deployment's own stack declares "
        f"the namespace {namespace!r}, and then the deployment's name, the region and the account."
    )
    error = TaskberthError(missing.code, message, details=missing.details)
    error.__cause__ = missing.__cause__
    return error
