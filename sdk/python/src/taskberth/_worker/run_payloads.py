import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from .._durations import backoff_after
from .._errors import SETUP_FAULTS, TaskberthError
from .._packing.bucket import Bucket
from .._packing.pack import Upload, uploads_in
from .host import Host
from .outcomes import Wire, handed_back, unusable
from .threads import Tasks

_UPLOADS_AT_ONCE = 4


class RunPayloads:
    """Fetches one run's large payloads and uploads those that it makes, through any outage of S3."""

    def __init__(self, host: Host) -> None:
        self.loss: TaskberthError | None = None
        """The error of the last payload that was found to be lost."""
        self._host = host
        self._tasks = Tasks()
        self._is_abandoned = False
        self._of_outcome: list[Upload] = []

    async def open(self, wire: object, tries: float = math.inf) -> Any:
        try:
            return await self._bucket.open(wire, partial(self._persist, tries=tries))
        except TaskberthError as error:
            if error.code == "PAYLOAD_LOST":
                self.loss = error
            raise

    async def upload(self, uploads: Sequence[Upload]) -> None:
        """Raises only once none is under way."""
        lanes = [uploads[first::_UPLOADS_AT_ONCE] for first in range(min(_UPLOADS_AT_ONCE, len(uploads)))]
        uploading = [self._bucket.upload(lane, self._persist) for lane in lanes]
        for failure in await asyncio.gather(*uploading, return_exceptions=True):
            if failure:
                raise failure

    async def release(self, uploads: Sequence[Upload]) -> None:
        if uploads:
            with suppress(RuntimeError):
                await self._host.request_threads.run(partial(self._bucket.release, uploads))

    async def send(self, outcome: Wire) -> Wire:
        """The outcome as it is to be reported, once its large payloads are in the bucket."""
        uploads = self._of_outcome = uploads_in(outcome)
        if not uploads:
            return outcome
        uploading = self._tasks.start(self.upload(uploads))
        if self._is_abandoned:
            uploading.cancel()
        await asyncio.wait([uploading])
        for upload in uploads:
            upload.free()
        if uploading.cancelled():
            return handed_back(started=True)
        try:
            uploading.result()
        except TaskberthError as refusal:
            return unusable(refusal)
        return outcome

    async def release_outcome(self) -> None:
        """Once the outcome has been reported: lets the control plane remove the uploads that it did not take."""
        await self.release(self._of_outcome)

    def abandon(self) -> None:
        self._is_abandoned = True
        self._tasks.cancel()

    @property
    def _bucket(self) -> Bucket:
        connection = self._host.setup.connection
        return Bucket(connection, "census", connection.target.namespace, self._host.timeout)

    async def _persist(self, request: Callable[[], Any], tries: float = math.inf) -> Any:
        failures = 0
        while True:
            try:
                return await self._host.attempt("lambda:InvokeFunction", request)
            except TaskberthError as error:
                failures += 1
                if not (error.retryable or error.code in SETUP_FAULTS) or failures >= tries:
                    raise
                await asyncio.sleep(backoff_after(error, failures, 5))
