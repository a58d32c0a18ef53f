"""Whatever is used in a child process works, or raises at once and says why."""

import json
import pickle

import boto3
import pytest
from support import ONCE, WAIT, error_of, until, until_state

from taskberth import Client


@pytest.mark.parametrize("has_session", [False, True])
def test_a_client_that_is_forked_during_its_first_request_works(sts, program, client, queue, has_session):
    sts.is_missed = lambda request: len(sts.requests) == 1
    worker = program("children")
    task = client.submit(queue, "fork_during_first_request", has_session, retry=ONCE)
    until(lambda: sts.requests)
    worker.release()

    assert task.result(WAIT) is True


def test_a_client_that_is_forked_while_it_looks_for_credentials_works(gateway, program, client, queue, tmp_path):
    # The first search waits for ever, and every later one finds keys.
    keys = json.dumps({"Version": 1, "AccessKeyId": "OWNKEY", "SecretAccessKey": "secret"})
    (tmp_path / "search.sh").write_text(f"mkdir {tmp_path}/searching && sleep 3600; echo '{keys}'")
    (tmp_path / "config").write_text(f"[default]\ncredential_process = sh {tmp_path}/search.sh\n")
    on_aws = {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_ENDPOINT_URL": gateway.endpoint}
    worker = program("children", AWS_ACCESS_KEY_ID="", **on_aws)
    task = client.submit(queue, "fork_during_first_request", False, retry=ONCE)
    until((tmp_path / "searching").exists)
    worker.release()

    assert task.result(WAIT) is True


def test_a_client_that_is_forked_while_it_waits_works(gateway, program, client, queue):
    worker = program("children")
    talking = client.submit(queue, "talk")
    until_state(talking, "suspended")
    task = client.submit(queue, "fork_while_waiting", talking.id, retry=ONCE)
    until(lambda: any("_reply_" in poll["QueueUrl"] for poll in gateway.sent("ReceiveMessage")))
    worker.release()

    assert task.result(WAIT) == ["woken", "done", [2]]


def test_a_context_or_a_worker_raises_in_a_child(program, client, queue):
    program("children")

    messages = client.submit(queue, "use_in_forked_child", retry=ONCE).result(WAIT)
    messages.append(error_of(client.submit(queue, "send_context", retry=ONCE).result, WAIT).message)

    assert ["cannot be used in a child process" in message for message in messages] == [True] * 8


def test_a_client_and_a_task_can_be_sent_to_a_spawned_child(program, client, queue):
    program("children")

    assert client.submit(queue, "send_client", retry=ONCE).result(WAIT) == "parked"
    assert "Make a Client in that process" in error_of(pickle.dumps, Client(session=boto3.Session())).message


def test_a_spawned_child_does_not_become_a_second_worker(program, gateway, client, queue):
    worker = program("children", "unguarded")

    error = error_of(client.submit(queue, "send_client", retry=ONCE).result, WAIT)

    assert error.details["name"] == "BrokenProcessPool"
    until(lambda: worker.said('Start the worker under `if __name__ == "__main__":`'))
    assert len(gateway.sent("register")) == 1


def test_a_child_of_a_bare_fork_ends_where_its_handler_does(program, client, queue):
    program("children")

    for activity in ["bare_fork", "bare_fork_async"]:
        statuses = [client.call(queue, activity, ending, timeout=WAIT) for ending in ["return", "exit", "raise"]]
        assert statuses == [0, 3, 1]
