"""The region, the proxy and the timeouts hold for the requests that fetch credentials too."""

import boto3
import pytest
from credential_service import CredentialService
from support import WAIT, error_of

from taskberth import Client

with_and_without_a_session = pytest.mark.parametrize("session", [lambda: None, boto3.Session], ids=["own", "given"])


@with_and_without_a_session
def test_a_role_is_assumed_through_the_proxy(sts, gateway, queue, monkeypatch, session):
    # Nothing listens on the discard port, so only the proxy can reach STS.
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", "http://127.0.0.1:9")
    gateway.proxied["127.0.0.1:9"] = f"127.0.0.1:{sts.server_port}"

    assert Client(session=session(), proxy=gateway.endpoint).submit(queue, "resize").created
    assert "=ROLEKEY/" in gateway.requests[0].authorization


def test_the_other_clients_of_a_session_keep_their_settings(sts, gateway, queue):
    session = boto3.Session(region_name="eu-west-1")
    gateway.proxied[f"127.0.0.1:{sts.server_port}"] = f"127.0.0.1:{sts.server_port}"
    Client(session=session, proxy=gateway.endpoint).submit(queue, "resize")

    config = session.client("sqs").meta.config

    assert (config.proxies, config.read_timeout) == (None, 60)


@with_and_without_a_session
def test_a_request_to_sts_has_the_timeout_of_the_request_that_needs_it(sts, session):
    sts.is_missed = lambda request: len(sts.requests) == 1
    connection = Client(session=session())._producer.connection

    error = error_of(connection.invoke, "submit", "ping", {}, timeout=0.5)

    # With botocore's own settings, a second request would have been sent after a minute, and been answered.
    assert (error.code, len(sts.requests)) == ("UNAVAILABLE", 1)
    assert "ReadTimeoutError" in error.message


@pytest.mark.parametrize(
    ("options", "region"),
    [
        (lambda: {}, "eu-north-1"),
        (lambda: {"session": boto3.Session()}, "eu-north-1"),
        (lambda: {"session": boto3.Session(region_name="eu-west-1")}, "eu-west-1"),
        (lambda: {"session": boto3.Session(region_name="eu-west-1"), "region": "eu-west-2"}, "eu-west-2"),
    ],
)
def test_the_region_is_the_arguments_then_the_sessions_then_aws_region(
    sts, gateway, queue, monkeypatch, options, region
):
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")

    Client(**options()).submit(queue, "resize")

    assert f"/{region}/lambda/" in gateway.requests[0].authorization
    assert f"/{region}/sts/" in sts.requests[0].headers["Authorization"]


def tokens_asked(metadata):
    return sum(request.command == "PUT" for request in metadata.requests)


def test_a_worker_starts_though_the_metadata_service_misses_a_reply(program, gateway, client, queue):
    with CredentialService() as metadata:
        # The heartbeat process looks first, and misses two replies. Then the worker misses one.
        metadata.is_missed = lambda request: tokens_asked(metadata) in (1, 2, 4) and request.command == "PUT"
        on_ec2 = {
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": metadata.endpoint,
            "AWS_EC2_METADATA_DISABLED": "false",
            "AWS_ENDPOINT_URL": gateway.endpoint,
            "AWS_ACCESS_KEY_ID": "",
            "TASKBERTH_ENDPOINT": "",
        }
        program(**on_ec2)

        assert client.submit(queue, "echo", 1).result(WAIT) == 1
        assert "=ROLEKEY/" in gateway.requests[0].authorization
