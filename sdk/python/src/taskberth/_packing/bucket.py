"""Moves large payloads to and from the deployment's bucket, by URLs that the control plane signs on demand."""

import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._connection import REQUEST_TIMEOUT, Connection
from .._errors import TaskberthError
from .._payloads import batches
from .._routes import FunctionName
from .pack import Upload
from .transfer import Transfer
from .unpack import is_elsewhere, lost, unpack, unpack_object

Persist = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Makes a blocking request off any event loop, and repeats it while it fails in a way that may pass."""

_RELEASE_TIMEOUT = 5.0


@dataclass(frozen=True)
class Bucket:
    """The bucket, as a producer or a worker reaches it in one namespace."""

    connection: Connection
    function: FunctionName
    namespace: str
    timeout: float = REQUEST_TIMEOUT

    async def upload(self, uploads: Iterable[Upload], persist: Persist) -> None:
        for upload in uploads:
            await _while_wanted(partial(self._put, upload), persist)

    async def open(self, wire: Any, persist: Persist) -> Any:
        """The value of a payload, wherever it is."""
        form = wire["$payload"] if is_elsewhere(wire) else {}
        if "object" in form:
            return await _while_wanted(partial(self._get, form), persist)
        if "children" in form:
            return await self._results_of_children(form, persist)
        return unpack(wire)

    def release(self, uploads: Iterable[Upload]) -> None:
        """Has the uploads removed that the control plane did not take. It blocks. If it fails, they go within a day."""
        for ids in batches((upload.form["object"], 0) for upload in uploads):
            with suppress(TaskberthError):
                self._invoke("objects.release", {"objects": ids}, _RELEASE_TIMEOUT)

    async def _results_of_children(self, form: Mapping[str, Any], persist: Persist) -> list[Any]:
        results = []
        start = 0
        while start is not None:
            args = {"children": form["children"], "total": form["total"], "from": start}
            page = await persist(partial(self._invoke, "objects.children", args))
            for child in page["children"]:
                results.append(await self.open(child.get("result"), persist))
            start = page.get("next")
        return results

    def _put(self, upload: Upload, unwanted: threading.Event) -> None:
        parts = upload.parts
        signed = self._invoke("objects.upload", upload.form)
        if not unwanted.is_set():
            Transfer(self.connection, signed, self.timeout, unwanted).put(parts)

    def _get(self, form: Mapping[str, Any], unwanted: threading.Event) -> Any:
        signed = self._invoke("objects.download", {"object": form["object"]})
        try:
            body = Transfer(self.connection, signed, self.timeout, unwanted).get(form["size"])
        except TaskberthError as error:
            if error.details.get("code") == "NoSuchKey":
                raise lost(form, "is missing") from error
            raise
        return unpack_object(form, body)

    def _invoke(self, op: str, args: Mapping[str, Any], longest: float = REQUEST_TIMEOUT) -> Any:
        return self.connection.invoke(self.function, op, args, min(self.timeout, longest), self.namespace)


async def _while_wanted(transfer: Callable[[threading.Event], Any], persist: Persist) -> Any:
    """A thread cannot be cancelled, so the transfer is told when its caller has gone."""
    unwanted = threading.Event()
    try:
        return await persist(partial(transfer, unwanted))
    finally:
        unwanted.set()
