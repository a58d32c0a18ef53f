import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from itertools import pairwise

import pytest
from botocore.exceptions import ClientError, TokenRetrievalError
from gateway import DENIED, HANG, LOSE_ANSWER, THROTTLED
from support import ONCE, PATIENCE, WAIT, error_of, until, until_state

from taskberth import Client, Task, TaskberthError
from taskberth._aws_failures import Attempted, explain


def test_every_option_reaches_the_task(client, queue):
    options = {
        "node": "box",
        "requires": {"gpuModel": ["a10g"], "v_ram": {"min": 24}},
        "needs": {"gpu": 2},
        "priority": 2,
        "fairness_key": "tenant",
        "fairness_weight": 0.5,
        "max_worker_losses": 3,
        "group": {"key": queue, "concurrency": 2, "rate_limit": {"per_second": 5, "burst": 1}},
    }
    task = client.submit(
        queue,
        "resize",
        {"camelCase": None},
        id=f"{queue}-1",
        namespace="other",
        run_at=datetime.now(timezone(timedelta(hours=2))) + timedelta(days=1),
        headers={"traceParent": "00"},
        tags={"orderId": "A-17"},
        timeout=timedelta(minutes=2),
        progress_timeout="1m30s",
        schedule_to_start_timeout="2 hours",
        retry={"max_attempts": 5, "initial_delay": "1.5s", "max_delay": "1m", "factor": 3, "for": "3d"},
        **options,
    )
    description = client.task(task.id, namespace="other").describe()

    assert (task.id, task.namespace, task.created) == (f"{queue}-1", "other", True)
    assert (description.state, description["input"], description.finished_at) == ("delayed", {"camelCase": None}, None)
    assert (description.headers, description.tags) == ({"traceParent": "00"}, {"orderId": "A-17"})
    retry = {"max_attempts": 5, "initial_delay": 1500, "max_delay": 60_000, "factor": 3, "for": 259_200_000}
    limits = {"timeout": 120_000, "progress_timeout": 90_000, "schedule_to_start_timeout": 7_200_000}
    assert description.options.items() >= (options | limits | {"retry": retry}).items()


def test_ids_and_keys_make_a_submit_safe_to_repeat(client, queue):
    debounce = {"key": queue, "window": "1h", "max_wait": "2h"}
    for options in [{"id": queue}, {"unique": {"key": queue}}, {"debounce": debounce}]:
        first, second = [client.submit(queue, "resize", 1, **options) for _ in range(2)]
        assert (second.id, first.created, second.created) == (first.id, True, False)
    assert error_of(client.submit, queue, "resize", 2, id=queue).code == "ID_CONFLICT"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fairnessKey": "a"}, "fairnessKey is not a known key; the nearest is 'fairness_key'"),
        ({"retry": {"attempts": 3}}, "retry.attempts is not a known key; the nearest is 'max_attempts'"),
        ({"retry": 3}, "retry must be a dict"),
        ({"delay": 30}, "delay must be a duration"),
        ({"run_at": datetime(2030, 1, 1)}, "run_at must have a time zone"),
        ({"tags": {"order": b"17"}}, "tags.order is bytes"),
        ({"priority": 9}, "priority must be a whole number from 1 to 5"),
    ],
)
def test_a_bad_option_is_named(client, queue, options, words):
    error = error_of(client.submit, queue, "resize", **options)

    assert error.code == "INVALID_REQUEST"
    assert words in error.message


def test_submit_many_answers_for_each_task_and_splits_what_is_too_large(gateway, queue):
    large = {"queue": queue, "activity": "resize", "input": "x" * 250_000, "delay": "1h"}
    requests = [large | {"input": 2**60}, *[large] * 26, large | {"priority": 0}, "no task"]

    too_long, *accepted, out_of_range, no_task = Client(endpoint=gateway.endpoint).submit_many(requests)

    assert [type(answer) for answer in [too_long, out_of_range, no_task]] == [TaskberthError] * 3
    assert [type(answer) for answer in accepted] == [Task] * 26
    sent = [task["id"] for request in gateway.sent("submit") for task in request["tasks"]]
    assert list(dict.fromkeys(sent))[:26] == [task.id for task in accepted]


def test_a_submit_whose_answer_is_lost_makes_one_task(gateway, queue):
    gateway.fault = lambda request: len(gateway.requests) == 1 and LOSE_ANSWER

    task = Client(endpoint=gateway.endpoint).submit(queue, "resize")

    assert task.created
    assert [request["tasks"][0]["id"] for request in gateway.sent("submit")] == [task.id] * 2


def test_a_submit_that_gives_up_names_its_task(gateway, queue):
    gateway.fault = lambda request: HANG

    error = error_of(Client(endpoint=gateway.endpoint).submit, queue, "resize", id="mine", wait_timeout="200ms")

    assert (error.code, error.retryable, error.details["id"]) == ("WAIT_TIMEOUT", True, "mine")
    assert pickle.loads(pickle.dumps(error)).details == error.details


def test_a_result_is_awaited_through_an_outage(gateway, client, queue):
    task = client.submit(queue, "resize")
    assert error_of(task.result, "50ms").code == "WAIT_TIMEOUT"
    task.cancel()
    gateway.fault = lambda request: len(gateway.requests) <= 6 and THROTTLED

    assert error_of(Client(endpoint=gateway.endpoint).task(task.id).result).code == "CANCELLED"
    assert error_of(client.task("nobody").result).code == "NOT_FOUND"


def test_a_wait_that_cannot_be_read_fails_alone(gateway, queue):
    client = Client(endpoint=gateway.endpoint)
    unreadable, neighbour = client.submit_many([{"queue": queue, "activity": "resize"}] * 2)
    error = {"code": "UNSUPPORTED_FORMAT", "message": "It is of a later format.", "retryable": False, "details": {}}
    gateway.fault = lambda request: unreadable.id in str(request.args) and error

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(neighbour.result, WAIT)
        until(lambda: gateway.sent("results"))
        assert error_of(unreadable.result, WAIT).code == "UNSUPPORTED_FORMAT"
        neighbour.cancel()
        assert error_of(waiting.result).code == "CANCELLED"


def test_an_overloaded_deployment_is_asked_again_no_sooner_than_it_says(gateway, queue):
    overloaded = {"code": "UNAVAILABLE", "message": "Later.", "retryable": True, "details": {"retryAfterMs": 200}}
    times = []
    gateway.fault = lambda request: times.append(time.monotonic()) or overloaded

    error = error_of(Client(endpoint=gateway.endpoint).submit, queue, "resize")

    assert (error.code, error.details["retry_after_ms"]) == ("UNAVAILABLE", 200)
    assert min(later - earlier for earlier, later in pairwise(times)) >= 0.2


def test_boto3_adds_no_retries_of_its_own(gateway, queue, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", gateway.endpoint)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "3")
    gateway.fault = lambda request: THROTTLED

    assert error_of(Client().submit, queue, "resize").code == "UNAVAILABLE"
    assert len(gateway.requests) == 6


def test_retry_runs_a_failed_task_with_another_input(serve, client, queue):
    serve(activities={"invert": lambda number: 1 / number})
    task = client.submit(queue, "invert", 0, retry=ONCE)
    until_state(task, "failed")

    task.retry(input=4, fresh=True)

    assert task.result(WAIT) == 0.25
    assert error_of(task.retry).code == "INVALID_STATE"


def test_watch_follows_a_job_to_its_end(serve, client, queue):
    may_end = threading.Event()

    def first(input, ctx):
        ctx.progress("half")
        may_end.wait(PATIENCE)
        return ctx.continue_with("second")

    task = client.submit(queue, "first")
    updates = task.watch(WAIT)
    assert next(updates).state == "parked"
    serve(first, activities={"second": lambda input: "done"})
    next(update for update in updates if update.progress == "half")
    may_end.set()
    *_, last = updates

    assert (last.activity, last.state, last.result, last.root) == ("second", "completed", "done", task.id)
    assert error_of(list, client.submit(queue, "unserved").watch("100ms")).code == "WAIT_TIMEOUT"


def test_call_and_query_give_the_answer_or_the_reason(serve, client, queue):
    activities = {"tell": lambda input, ctx: [input, ctx.headers], "tags": lambda input, ctx: ctx.tags}
    serve(activities=activities, labels={"build": "v2"})

    assert client.call(queue, "tell", 1, headers={"a": "b"}, requires={"build": "v2"}, timeout=WAIT) == [1, {"a": "b"}]
    assert client.query(queue, "tell", timeout=WAIT) == [None, {}]
    assert client.call(queue, "tags", tags={"a": "b"}, group={"key": queue, "concurrency": 1}) == {"a": "b"}
    assert error_of(client.query, queue, "tell", group={"key": queue, "concurrency": 1}).details["field"] == "group"
    assert error_of(client.call, queue, "tell", priority=1).details["field"] == "priority"
    assert error_of(client.query, f"{queue}-unserved", "tell", timeout="1s").code in ("NO_RECENT_POLLER", "TIMED_OUT")


def test_awkward_values_come_back_as_they_went(serve, client, queue):
    value = {"é 🎬": ["\ud800", "\uffff\x00", 2**53, -(2**53), 1e20, 0.1, True], "__proto__": {}}
    serve(activities={"echo": lambda input: input})

    assert client.submit(queue, "echo", value).result(WAIT) == value


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ((403, "ExpiredTokenException"), "NO_CREDENTIALS", "Sign in to AWS"),
        ((502, "KMSAccessDeniedException"), "ACCESS_DENIED", "kms:Decrypt"),
        ((404, "ResourceNotFoundException"), "DEPLOYMENT_NOT_FOUND", "taskberth-submit does not exist"),
        ((413, "RequestEntityTooLargeException"), "PAYLOAD_TOO_LARGE", "6 MB"),
    ],
)
def test_a_permanent_aws_error_is_explained_and_not_retried(gateway, queue, fault, code, words):
    gateway.fault = lambda request: fault

    error = error_of(Client(endpoint=gateway.endpoint).submit, queue, "resize")

    assert (error.code, error.retryable, len(gateway.requests)) == (code, False, 1)
    assert words in error.message


def test_credentials_that_were_missing_are_looked_for_again(gateway, queue, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", gateway.endpoint)
    client = Client(deployment="taskberth")
    with monkeypatch.context() as signed_out:
        signed_out.delenv("AWS_ACCESS_KEY_ID")
        assert error_of(client.submit, queue, "resize").code == "NO_CREDENTIALS"

    assert client.submit(queue, "resize").created


@pytest.mark.parametrize(
    ("cause", "code", "permission"),
    [
        (TokenRetrievalError(provider="sso", error_msg="expired"), "NO_CREDENTIALS", "lambda:InvokeFunction"),
        (ClientError({"Error": {"Code": "AccessDenied"}}, "AssumeRole"), "ACCESS_DENIED", "sts:AssumeRole"),
    ],
)
def test_a_failure_to_get_credentials_is_permanent(cause, code, permission):
    error = explain(cause, Attempted("lambda:InvokeFunction", "the function", "grantWork"), None)

    assert (error.code, error.retryable, error.details["permission"]) == (code, False, permission)


def test_a_local_runtime_is_reached_whatever_the_aws_settings(endpoint, queue, monkeypatch):
    settings = {"AWS_PROFILE": "missing", "AWS_USE_FIPS_ENDPOINT": "true", "HTTP_PROXY": "http://127.0.0.1:9"}
    for name, value in (settings | {"TASKBERTH_ENDPOINT": endpoint}).items():
        monkeypatch.setenv(name, value)

    assert Client().submit(queue, "resize").created


def test_requests_go_through_the_proxy(gateway, queue):
    assert Client(endpoint="http://127.0.0.1:9", proxy=gateway.endpoint).submit(queue, "resize").created
    assert "secret" not in error_of(Client, proxy="socks5://user:secret@127.0.0.1").message


def test_tasks_are_listed_by_a_filter_across_pages(gateway, client, queue):
    began = datetime.now(timezone.utc) - timedelta(minutes=1)
    plain = {"queue": queue, "activity": "resize", "delay": "1h"}
    tasks = client.submit_many([plain] * 110)
    tagged = client.submit(**plain, namespace="other", tags={"orderId": queue}, group={"key": queue, "concurrency": 1})
    listing = Client(endpoint=gateway.endpoint).tasks

    assert sorted(task.id for task in listing.list(queue=queue, since=began)) == sorted(task.id for task in tasks)
    assert len(gateway.sent("tasks.list")) > 1
    [found] = listing.list(namespace="other", tags={"orderId": queue}, group=queue, state="delayed")
    assert (found.id, found.tags, found.finished_at) == (tagged.id, {"orderId": queue}, None)
    assert list(listing.list(queue=queue, until=began)) == []


def test_a_listing_names_a_bad_filter_and_a_missing_grant(gateway):
    listing = Client(endpoint=gateway.endpoint).tasks

    assert "the nearest is 'error_code'" in error_of(list, listing.list(errorCode="REJECTED")).message
    assert "state must be" in error_of(list, listing.list(state="lost")).message
    gateway.fault = lambda request: DENIED
    assert "grantOperate()" in error_of(list, listing.list()).message
