"""Payloads, durations and names, which need no runtime."""

import json
from datetime import date, timedelta
from decimal import Decimal

import pytest
from support import ROOT, error_of

from taskberth import Continuation, SubmitRequest, TaskDescription
from taskberth._durations import milliseconds
from taskberth._payloads import snapshot
from taskberth._records import snake_case


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def circular():
    loop = []
    loop.append({"self": loop})
    return loop


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"ids": [1, 2**53 + 1]}, "input.ids[1] is an integer beyond 2^53"),
        (-(10**5000), "input is an integer beyond 2^53"),
        ({"a b": float("nan")}, "input['a b'] is NaN"),
        ([float("-inf")], "input[0] is -Infinity"),
        ({"image": b"\x89PNG"}, "input.image is bytes"),
        ({"counts": {1: 2}}, "input.counts has a key that is not text (1)"),
        ({None: 2}, "input has a key that is not text (None)"),
        ([{1}], "input[0] is an instance of set"),
        ([Decimal(1)], "input[0] is an instance of Decimal"),
        ([date.min], "input[0] is an instance of date"),
        (circular(), "input[0].self is a circular reference"),
        (nested(257), "is nested deeper than the limit of 256 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_json_would_distort_is_refused_with_its_path(value, words):
    error = error_of(snapshot, value, "input")

    assert error.code == "INVALID_REQUEST"
    assert words in error.message


def test_a_snapshot_is_a_copy_within_the_limits():
    shared = [1]
    copy = snapshot({"pair": (shared, shared), "deep": nested(255)}, "input")
    shared.append(2)

    assert copy["pair"] == [[1], [1]]
    assert snapshot("é" * (128 * 1024 - 1), "input")
    assert error_of(snapshot, "é" * 128 * 1024, "input").details["bytes"] == 256 * 1024 + 2


@pytest.mark.parametrize(
    ("duration", "expected"),
    [("500ms", 500), (" 30 S ", 30_000), ("1h30m", 5_400_000), ("1.5 weeks", 907_200_000), (timedelta(1), 86_400_000)],
)
def test_durations_are_read(duration, expected):
    assert milliseconds(duration, "delay") == expected


@pytest.mark.parametrize("duration", ["", "30", "1M", "-1s", "1 fortnight", "367d", 30, 0.5, None, timedelta(-1)])
def test_other_durations_are_refused(duration):
    assert error_of(milliseconds, duration, "delay").details == {"field": "delay"}


@pytest.mark.parametrize(
    ("kind", "name"),
    [(SubmitRequest, "submission"), (Continuation, "continuation"), (TaskDescription, "producer.describe.value")],
)
def test_the_types_have_the_fields_of_the_protocol(kind, name):
    schema = json.loads((ROOT / "schema/taskberth.protocol.schema.json").read_text())

    assert set(kind.__annotations__) == set(map(snake_case, schema["$defs"][name]["properties"]))
