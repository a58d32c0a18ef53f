"""The worker's loggers."""

import logging
from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    _Adapter = logging.LoggerAdapter[logging.Logger]
else:
    _Adapter = logging.LoggerAdapter


class Log(_Adapter):
    """Adds its fields to each record, beside any `extra` of the caller's. Only a level or a filter silences it."""

    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        # By default, `dictConfig` and `fileConfig` disable every logger that exists and that they do not name.
        self.logger.disabled = False
        return super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}


log = Log(logging.getLogger("taskberth"))


def task_log(task_id: str, root: str, queue: str, activity: str, attempt: int) -> Log:
    fields = {"task_id": task_id, "root": root, "queue": queue, "activity": activity, "attempt": attempt}
    return Log(logging.getLogger("taskberth.activity"), fields)
