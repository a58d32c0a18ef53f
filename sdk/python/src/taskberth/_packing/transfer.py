"""Sends a request that the control plane has signed. It needs no S3 client, and no credentials."""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from botocore.awsrequest import AWSPreparedRequest, HeadersDict
from botocore.exceptions import ProxyConnectionError

from .._connection import Connection
from .._errors import TaskberthError

# A body moves in slices, so that the timeout is that of a standstill and not of the whole transfer.
_SLICE_BYTES = 256 * 1024
# This leaves room for the XML of an error.
_ERROR_BYTES = 4096


@dataclass(frozen=True)
class Transfer:
    """One try at a PUT or a GET. It blocks, and every failure is a TaskberthError that may pass."""

    connection: Connection
    signed: Mapping[str, Any]
    timeout: float
    unwanted: threading.Event
    """Is set once nobody waits for the transfer, which then ends."""

    def put(self, parts: Sequence[bytes]) -> None:
        length = {"content-length": str(sum(map(len, parts)))}
        status, answer = self._send("PUT", length, self._slices_of(parts), _ERROR_BYTES)
        if status != 200:
            raise _refusal("the upload of a payload", status, answer)

    def get(self, size: int) -> bytearray:
        # One byte more shows an object that has grown.
        status, answer = self._send("GET", {}, None, max(_ERROR_BYTES, size + 1))
        if status != 200:
            raise _refusal("the download of a payload", status, answer)
        return answer

    def _send(self, method: str, headers: Mapping[str, str], body: Any, most_bytes: int) -> tuple[int, bytearray]:
        url = self.signed["url"]
        all_headers: Any = HeadersDict({**self.signed["headers"], **headers})
        request = AWSPreparedRequest(method, url, all_headers, body, stream_output=True)
        try:
            response = self.connection.clients.http(url, self.timeout).send(request)
            return response.status_code, self._read(response.raw, most_bytes)
        except Exception as cause:
            # The cause is left out, since its text has the signed URL.
            raise self._unreachable(cause) from None

    def _slices_of(self, parts: Sequence[bytes]) -> Iterator[bytes]:
        """Small parts are joined, since each slice is a write of its own."""
        pending = bytearray()
        for part in parts:
            for start in range(0, len(part), _SLICE_BYTES):
                pending += part[start : start + _SLICE_BYTES]
                if len(pending) >= _SLICE_BYTES:
                    self._raise_if_unwanted()
                    yield bytes(pending)
                    pending.clear()
        yield bytes(pending)

    def _read(self, response: Any, most_bytes: int) -> bytearray:
        body = bytearray()
        try:
            while len(body) < most_bytes and (received := response.read(_SLICE_BYTES)):
                self._raise_if_unwanted()
                body += received
            # urllib3 1 takes a broken connection for the end, which would make a sound object look damaged.
            if len(body) < most_bytes and response.length_remaining:
                raise ConnectionError("the answer was cut short")
        finally:
            response.close()
            response.release_conn()
        return body

    def _raise_if_unwanted(self) -> None:
        if self.unwanted.is_set():
            raise InterruptedError("the transfer was given up")

    def _unreachable(self, cause: Exception) -> TaskberthError:
        said = type(cause).__name__
        # botocore wraps the error that says what went wrong. That of a proxy may hold its password.
        inner = getattr(cause, "kwargs", {"error": cause}).get("error")
        if inner and not isinstance(cause, ProxyConnectionError):
            said = f"{said}: {inner}"[:300]
        host = urlsplit(self.signed["url"]).netloc
        way = " through the proxy" if self.connection.target.proxy else ""
        message = f"Could not reach S3 at {host}{way} ({said}). A payload over 256 KiB needs that."
        return TaskberthError("UNAVAILABLE", message, retryable=True, details={"service": "s3"})


def _refusal(what: str, status: int, answer: bytearray) -> TaskberthError:
    fields = dict(re.findall("<(Code|Message)>([^<]*)<", answer[:_ERROR_BYTES].decode(errors="replace")))
    code = fields.get("Code", f"HTTP {status}")
    message = f"S3 refused {what} with {code}. {fields.get('Message', ''):.500}".strip()
    # A URL is signed afresh for every try, so even a denial may pass.
    details = {"service": "s3", "status": status, "code": code}
    return TaskberthError("UNAVAILABLE", message, retryable=True, details=details)
