from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

from ._blocking import iterate
from ._descriptions import read_description
from ._durations import Duration
from ._producer import Deadline, Producer
from ._records import TaskDescription
from ._requests import TaskFilter, to_wire

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Tasks:
    """The tasks of a deployment. On AWS, this needs the construct's `grantRead` or `grantOperate`."""

    def __init__(self, producer: Producer) -> None:
        self._shared = AsyncTasks(producer)

    def list(self, *, timeout: Duration | None = None, **filter: Unpack[TaskFilter]) -> Iterator[TaskDescription]:
        """The tasks that match every field given, fetched a page at a time. The listing may lag by a moment.

        `timeout` limits the wait for each page.
        """
        return iterate(self._shared.list(timeout=timeout, **filter))


class AsyncTasks:
    """The same for an `AsyncClient`."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer

    async def list(
        self, *, timeout: Duration | None = None, **filter: Unpack[TaskFilter]
    ) -> AsyncIterator[TaskDescription]:
        """The tasks that match every field given, to be read with `async for`."""
        wire = to_wire(filter, TaskFilter)
        namespace = wire.pop("namespace", self._producer.namespace)
        args: dict[str, Any] = {"filter": wire}
        while True:
            page = await self._producer.ask("admin", "tasks.list", args, namespace, Deadline(timeout))
            for task in page["items"]:
                yield await read_description(self._producer, task, Deadline(timeout))
            if "cursor" not in page:
                return
            args = args | {"cursor": page["cursor"]}
