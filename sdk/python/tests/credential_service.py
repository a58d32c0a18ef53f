"""Gives out credentials on a loopback port, as STS does and as EC2's metadata service does."""

import json

from gateway import Handler, Server

KEYS = {"AccessKeyId": "ROLEKEY", "SecretAccessKey": "secret", "Expiration": "2100-01-01T00:00:00Z"}
_FIELDS = "".join(f"<{name}>{value}</{name}>" for name, value in (KEYS | {"SessionToken": "token"}).items())
_ROLE = "<AssumedRoleUser><Arn>arn:aws:sts::123456789012:assumed-role/worker/test</Arn></AssumedRoleUser>"
_RESULT = f"<AssumeRoleResult><Credentials>{_FIELDS}</Credentials>{_ROLE}</AssumeRoleResult>"
_ANSWERS = {
    "/": f"<AssumeRoleResponse>{_RESULT}</AssumeRoleResponse>",
    "/latest/api/token": "token",
    "/latest/meta-data/iam/security-credentials/": "worker",
    "/latest/meta-data/iam/security-credentials/worker": json.dumps(KEYS | {"Token": "token"}),
}


class AnyMethod(Handler):
    do_GET = do_PUT = Handler.do_POST  # noqa: N815


class CredentialService(Server):
    def __init__(self):
        super().__init__(AnyMethod)
        self.requests = []
        self.is_missed = lambda request: False
        """Whether a request gets no reply."""

    def serve(self, handler):
        handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        self.requests.append(handler)
        if self.is_missed(handler):
            self.closing.wait()
        elif handler.command == "GET" and "x-aws-ec2-metadata-token" not in handler.headers:
            handler.send_error(401)
        else:
            handler.send_response(200)
            handler.end_headers()
            handler.wfile.write(_ANSWERS[handler.path].encode())
