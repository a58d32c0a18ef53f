"""Stands between boto3 and the local runtime, to record requests and to answer some as AWS would in trouble."""

import http.client
import json
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

HANG = "hang"
LOSE_ANSWER = "lose the answer"
DENIED = (403, "AccessDeniedException")
THROTTLED = (429, "TooManyRequestsException")


@dataclass
class Request:
    op: str
    """An operation of the protocol, or an action of SQS, or the PUT or GET of an object."""
    args: dict
    authorization: str
    function: str
    """The name that was invoked, with any alias. It is empty for SQS and S3."""


class Server(ThreadingHTTPServer):
    """Serves on a free loopback port for as long as its `with` block lasts."""

    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        with suppress(ConnectionError):
            self.server.serve(self)

    def do_GET(self):
        with suppress(ConnectionError):
            self.server.transfer(self)

    def do_PUT(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class Gateway(Server):
    def __init__(self, upstream):
        super().__init__(Handler)
        self.requests = []
        self.fault = lambda request: None
        """Gives HANG, LOSE_ANSWER, a status with an error's name, a function's own error, or nothing to pass it on."""
        self.rewrite = lambda request, body: body
        """Gives the body of the answer to a request that was passed on."""
        self.proxied = {}
        """As a proxy, it sends requests for these addresses to others than the runtime's."""
        self._upstream = urlsplit(upstream).netloc

    def sent(self, op):
        return [request.args for request in self.requests if request.op == op]

    def heartbeats(self):
        return [report["heartbeat"] for report in self.sent("report") if "heartbeat" in report]

    def serve(self, handler):
        body = handler.rfile.read(int(handler.headers["Content-Length"]))
        if urlsplit(handler.path).netloc in self.proxied:
            self._answer(handler, *self._forward(handler, body, self.proxied[urlsplit(handler.path).netloc]))
            return
        sent = json.loads(body)
        action = handler.headers.get("X-Amz-Target", "").removeprefix("AmazonSQS.")
        op, args = (action, sent) if action else (sent["op"], sent["args"])
        function = "" if action else unquote(handler.path.split("/")[-2])
        request = Request(op, args, handler.headers["Authorization"], function)
        self.requests.append(request)
        fault = self.fault(request)
        if fault == HANG:
            self.closing.wait()
        elif fault == LOSE_ANSWER:
            self._forward(handler, body, self._upstream)
        elif isinstance(fault, dict):
            self._answer(handler, 200, {}, json.dumps({"v": 1, "ok": False, "error": fault}).encode())
        elif fault:
            status, name = fault
            error = json.dumps({"__type": name, "message": "The gateway refuses this."}).encode()
            self._answer(handler, status, {"x-amzn-ErrorType": name}, error)
        else:
            status, headers, answer = self._forward(handler, body, self._upstream)
            self._answer(handler, status, headers, self.rewrite(request, answer))

    def transfer(self, handler):
        """Only as a proxy does it see these, since a signed URL names the runtime."""
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        request = Request(handler.command, {}, handler.headers["Authorization"], "")
        self.requests.append(request)
        if fault := self.fault(request):
            status, name = fault
            self._answer(handler, status, {}, f"<Error><Code>{name}</Code></Error>".encode())
        else:
            status, headers, answer = self._forward(handler, body, self._upstream)
            self._answer(handler, status, headers, self.rewrite(request, answer))

    def _forward(self, handler, body, upstream):
        with closing(http.client.HTTPConnection(upstream)) as connection:
            headers = {**handler.headers, "Host": upstream}
            connection.request(handler.command, urlsplit(handler.path).path, body, headers)
            response = connection.getresponse()
            kept = {name: value for name, value in response.getheaders() if name.lower().startswith("x-amz")}
            return response.status, kept, response.read()

    def _answer(self, handler, status, headers, body):
        handler.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)
