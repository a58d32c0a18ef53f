from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from ._connection import Connection
from ._durations import Duration
from ._producer import Deadline, ask_once, retrying
from ._records import TaskDescription, read_record
from ._requests import TaskFilter, to_wire

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Tasks:
    """The tasks of a deployment. On AWS, this needs the construct's `grantRead` or `grantOperate`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def list(self, *, timeout: Duration | None = None, **filter: Unpack[TaskFilter]) -> Iterator[TaskDescription]:
        """The tasks that match every field given, fetched a page at a time. The listing may lag by a moment.

        `timeout` limits the wait for each page.
        """
        wire = to_wire(filter, TaskFilter)
        namespace = wire.pop("namespace", self._connection.target.namespace)
        args: dict[str, Any] = {"filter": wire}
        while True:
            deadline = Deadline(timeout)
            ask = partial(ask_once, self._connection, "tasks.list", args, deadline, namespace, function="admin")
            page = retrying(ask, deadline)
            yield from (read_record(TaskDescription, task) for task in page["items"])
            if "cursor" not in page:
                return
            args = args | {"cursor": page["cursor"]}
