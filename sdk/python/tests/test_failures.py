"""What a task keeps of its handler's exception."""

import asyncio
import subprocess
import sys
from dataclasses import dataclass

import pytest
from support import ONCE, WAIT, error_of

if sys.version_info < (3, 11):
    from exceptiongroup import ExceptionGroup


@dataclass
class RefusedError(Exception):
    status: int


class VendorError(Exception):
    def __init__(self, message, status):
        super().__init__(message)
        self.status = status
        self.request = {"authorization": "sec" + "ret"}


class UnprintableError(Exception):
    def __str__(self):
        raise TypeError


class ResponseError(Exception):
    """It reads missing attributes from its body, and so raises KeyError for them."""

    __slots__ = ("status",)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return {}[name]


def caused(error, cause):
    error.__cause__ = cause
    return error


@pytest.fixture
def failure_of(serve, client, queue):
    def failure_of(handler):
        serve(activities={"fail": handler})
        return error_of(client.submit(queue, "fail", retry=ONCE).result, WAIT)

    return failure_of


def raising(error):
    def handler(input):
        raise error

    return handler


def test_the_message_says_what_went_wrong(serve, client, queue):
    group = ExceptionGroup("uploads", [OSError("disk full"), ExceptionGroup("inner", [TimeoutError(), KeyError(7)])])
    messages = {
        "The card was declined.": ValueError("The card was declined."),
        "SystemExit: 0": SystemExit(0),
        "KeyError: 'user'": KeyError("user"),
        "IndexError: 3": IndexError(3),
        "RefusedError: status=429": RefusedError(status=429),
        "UnprintableError": UnprintableError(),
        "Bad gateway.": ResponseError("Bad gateway."),
        "TimeoutError": caused(TimeoutError(), asyncio.CancelledError()),
        "ConnectionError; OSError: no route": caused(ConnectionError(), OSError("no route")),
        "ExceptionGroup: uploads (2 sub-exceptions); OSError: disk full; TimeoutError; KeyError: 7": group,
    }
    serve(activities={str(index): raising(error) for index, error in enumerate(messages.values())})
    tasks = [client.submit(queue, str(index), retry=ONCE) for index in range(len(messages))]

    assert [error_of(task.result, WAIT).message for task in tasks] == list(messages)


def test_the_stack_has_the_plain_fields_of_every_error_and_no_objects(failure_of):
    error = caused(VendorError("The upload failed.", 502), VendorError("Slow down.", 429))
    stack = failure_of(raising(error)).details["stack"]

    assert "VendorError: The upload failed.\n  With: status=502" in stack
    assert "VendorError: Slow down.\n  With: status=429" in stack
    assert "secret" not in stack


def test_a_long_stack_still_names_the_errors_in_its_middle(failure_of):
    error = None
    for depth in range(8):
        error = caused(OSError(f"cause {depth} " + "x" * 1000), error)
    stack = failure_of(raising(error)).details["stack"]

    assert len(stack) <= 4000
    assert [depth for depth in range(8) if f"OSError: cause {depth}" in stack] == list(range(8))


@pytest.mark.parametrize("text", [True, False])
def test_the_message_has_the_end_of_a_subprocesss_stderr(failure_of, text):
    def transcode(input):
        command = [sys.executable, "-c", "raise SystemExit('banner ' * 2000 + 'no such ' + 'codec')"]
        subprocess.run(command, check=True, capture_output=True, text=text)

    message = failure_of(transcode).message

    assert "exit status 1" in message
    assert message.endswith("no such codec")
