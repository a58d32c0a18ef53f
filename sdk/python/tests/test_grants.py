"""Programs whose credentials allow one namespace. The gateway plays IAM, and the runtime's functions do the rest."""

import threading

import pytest
from gateway import DENIED
from support import PATIENCE, WAIT, error_of, until

from taskberth import Client

ML = "XVjUGRPZ"
"""The digest of the namespace, as the protocol gives it."""


def allow(gateway, *functions):
    gateway.fault = lambda request: request.function not in ("", *functions) and DENIED


def test_a_job_runs_with_nothing_but_a_namespace(serve, gateway, queue):
    def split(input, ctx):
        return ctx.fork([{"activity": "half", "input": 8}], join={"activity": "gather"})

    allow(gateway, f"taskberth-submit:all-{ML}", f"taskberth-census:all-{ML}")
    activities = {"half": lambda input: input // 2, "gather": lambda input, ctx: [c.result for c in ctx.children()]}
    worker = serve(split, activities=activities, endpoint=gateway.endpoint, namespace="ml")

    assert Client(endpoint=gateway.endpoint, namespace="ml").submit(queue, "split").result(WAIT) == [4]
    assert gateway.sent("children")[0]["worker"] == worker.id
    denied = [request.function for request in gateway.requests if gateway.fault(request)]
    assert denied == ["taskberth-census", "taskberth-submit", "taskberth-submit:read"]


@pytest.mark.parametrize("namespaces", [["ml", "ml2", "ml"], ["ml2", "ml", "ml2"], ["ml2"] * 500 + ["ml"]])
def test_only_its_own_entries_of_a_mixed_submit_are_accepted(gateway, queue, namespaces):
    allow(gateway, f"taskberth-submit:all-{ML}")
    requests = [{"queue": queue, "activity": "resize", "namespace": namespace} for namespace in namespaces]

    answers = Client(endpoint=gateway.endpoint).submit_many(requests)

    for namespace, answer in zip(namespaces, answers, strict=True):
        if namespace == "ml":
            assert answer.created
        else:
            assert (answer.code, answer.retryable) == ("ACCESS_DENIED", False)
            assert 'grantSubmit() for the namespace "ml2"' in answer.message


def test_a_reader_lists_and_describes_and_cannot_cancel(gateway, client, queue):
    task = client.submit(queue, "resize", namespace="ml")
    allow(gateway, f"taskberth-submit:read-{ML}", f"taskberth-admin:read-{ML}")
    reader = Client(endpoint=gateway.endpoint, namespace="ml")

    assert until(lambda: [listed.id for listed in reader.tasks.list(queue=queue)]) == [task.id]
    assert reader.task(task.id).describe().state == "parked"
    assert "the function taskberth-submit is denied" in error_of(reader.task(task.id).cancel).message


def test_a_granted_namespace_that_is_not_declared_is_named(gateway, queue):
    gateway.fault = lambda request: (404, "ResourceNotFoundException") if ":" in request.function else DENIED

    error = error_of(Client(endpoint=gateway.endpoint, namespace="ml").submit, queue, "resize")

    assert error.code == "DEPLOYMENT_NOT_FOUND"
    assert "declares the namespace 'ml'" in error.message


@pytest.mark.short_lease
def test_the_heartbeat_process_finds_the_alias_too(serve, gateway, client, queue):
    may_end = threading.Event()

    async def block_the_loop(input):
        may_end.wait(PATIENCE)

    def own_beats():
        """Only the heartbeat process sends a report with no list of outcomes."""
        reports = [request for request in gateway.requests if request.op == "report"]
        return [report for report in reports if "outcomes" not in report.args and not gateway.fault(report)]

    allow(gateway, f"taskberth-census:all-{ML}")
    serve(block_the_loop, endpoint=gateway.endpoint, namespace="ml")
    task = client.submit(queue, "block_the_loop", namespace="ml")
    until(lambda: len(own_beats()) >= 2)
    may_end.set()

    task.result(WAIT)
    assert task.describe().worker_losses == 0
