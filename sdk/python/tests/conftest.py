import json
import os
import subprocess
import sys
import uuid
from contextlib import contextmanager

import pytest
from credential_service import CredentialService
from gateway import Gateway
from support import ROOT, SHORT_LEASE, Program

from taskberth import Client, Worker

# No test may reach an AWS account, whatever credentials the machine has. Nothing listens on the discard port.
for name in [name for name in os.environ if name.startswith(("AWS_", "TASKBERTH_"))]:
    del os.environ[name]
os.environ |= {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@contextmanager
def local_runtime(config):
    command = ["node", "--import", "tsx", "test/python/runtime.ts", json.dumps(config)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as runtime:
        endpoint = runtime.stdout.readline().strip()
        assert endpoint.startswith("http://127.0.0.1:"), "The local runtime did not start."
        yield endpoint


@pytest.fixture(scope="session")
def usual_runtime():
    with local_runtime({}) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def short_lease_runtime():
    with local_runtime({"workerLease": f"{SHORT_LEASE}s"}) as endpoint:
        yield endpoint


@pytest.fixture
def endpoint(request):
    is_short = request.node.get_closest_marker("short_lease")
    return request.getfixturevalue("short_lease_runtime" if is_short else "usual_runtime")


@pytest.fixture
def queue():
    """A queue of this test's own."""
    return f"queue-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def client(endpoint):
    with Client(endpoint=endpoint) as client:
        yield client


@pytest.fixture
def gateway(endpoint):
    with Gateway(endpoint) as gateway:
        yield gateway


@pytest.fixture
def sts(gateway, tmp_path, monkeypatch):
    """Makes the gateway stand for AWS, with a profile whose role is assumed from the service that this gives."""
    (tmp_path / "config").write_text(
        "[profile own]\naws_access_key_id = OWNKEY\naws_secret_access_key = secret\n"
        "[default]\nrole_arn = arn:aws:iam::123456789012:role/worker\nsource_profile = own\n"
    )
    with CredentialService() as service:
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_ENDPOINT_URL", gateway.endpoint)
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", service.endpoint)
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        yield service


@pytest.fixture
def serve(endpoint, gateway, queue):
    """Starts a worker in this process, with the given functions as its activities. The gateway outlasts it."""
    workers = []

    def serve(*handlers, **options):
        worker = Worker(**{"queues": [queue], "endpoint": endpoint, **options})
        for handler in handlers:
            worker.activity(handler)
        workers.append(worker)
        worker.start()
        return worker

    yield serve
    for worker in workers:
        worker.stop(grace=0)


@pytest.fixture
def program(gateway, queue):
    """Starts a file of `programs` behind the gateway. Its arguments are the queue and any others that are given."""
    programs = []

    def start(name="worker", *arguments, **variables):
        environment = os.environ | {"TASKBERTH_ENDPOINT": gateway.endpoint, "PYTHONPATH": str(ROOT / "sdk/python/src")}
        command = [sys.executable, ROOT / f"sdk/python/tests/programs/{name}.py", queue, *arguments]
        programs.append(Program(command, environment | {"PYTHONUNBUFFERED": "1"} | variables))
        return programs[-1]

    yield start
    for started in programs:
        started.close()
