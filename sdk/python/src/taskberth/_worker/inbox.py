import asyncio
from contextlib import suppress
from functools import partial
from typing import Protocol

from .._aws_failures import error_name
from .._durations import backoff
from .._errors import TaskberthError
from .._payloads import decode
from .host import Host
from .logs import log
from .outcomes import Wire
from .threads import Tasks

_LONGEST_WAIT = 20
_SQS_BATCH = 10
# Nothing waits on a delete, so it can wait this many seconds for company.
_DELETE_AFTER = 1.0


class Recipient(Protocol):
    tasks: Tasks

    def polled(self, *, is_empty: bool) -> None: ...
    def received(self, message: Wire) -> None: ...
    def inbox_is_missing(self) -> None: ...


class Inbox:
    """Long-polls a registration's queue until it is cancelled, whatever goes wrong."""

    def __init__(self, host: Host, url: str, recipient: Recipient) -> None:
        self.failure: TaskberthError | None = None
        """Why the last poll failed, if it did."""
        self._host = host
        self._url = url
        self._recipient = recipient
        self._receipts: list[str] = []
        self._deleting_soon: asyncio.Task[None] | None = None

    async def poll(self) -> None:
        failures = 0
        while True:
            timeout = self._host.timeout
            # The poll after a failure is short, so that the worker soon knows that it is well again.
            wait = 1 if failures else min(_LONGEST_WAIT, int(timeout * 2 / 3))
            receive = partial(self._host.setup.connection.receive, self._url, wait, timeout)
            try:
                messages = await self._host.attempt("sqs:ReceiveMessage", receive)
            except TaskberthError as error:
                self.failure = error
                if error_name(error.__cause__).endswith(("QueueDoesNotExist", "NonExistentQueue")):
                    self._recipient.inbox_is_missing()
                failures += 1
                await asyncio.sleep(backoff(failures, 5))
                continue
            self.failure, failures = None, 0
            self._recipient.polled(is_empty=not messages)
            for message in messages:
                self._hand_over(message["Body"])
                self._discard(message["ReceiptHandle"])

    def _hand_over(self, body: str) -> None:
        try:
            self._recipient.received(decode(body))
        except (ValueError, LookupError, TypeError):
            log.exception("UNSUPPORTED_FORMAT: A message in the inbox could not be read, and was dropped: %.200r", body)

    def _discard(self, receipt: str) -> None:
        self._receipts.append(receipt)
        if len(self._receipts) == _SQS_BATCH:
            self._delete()
        elif self._deleting_soon is None:
            self._deleting_soon = self._recipient.tasks.start(self._delete_soon())

    async def _delete_soon(self) -> None:
        await asyncio.sleep(_DELETE_AFTER)
        self._delete()

    def _delete(self) -> None:
        if self._deleting_soon:
            self._deleting_soon.cancel()
        receipts, self._receipts, self._deleting_soon = self._receipts, [], None
        self._recipient.tasks.start(self._send_delete(receipts))

    async def _send_delete(self, receipts: list[str]) -> None:
        """It is not retried: a message that stays comes again, is known for a duplicate, and is deleted then."""
        delete = partial(self._host.setup.connection.delete, self._url, receipts, self._host.timeout)
        with suppress(TaskberthError):
            await self._host.attempt("sqs:DeleteMessage", delete)
