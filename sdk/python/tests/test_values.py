"""Payloads, durations and names."""

import json
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import PurePosixPath
from uuid import UUID

import numpy
import pytest
from support import ROOT, WAIT, error_of

from taskberth import Continuation, SubmitRequest, TaskDescription
from taskberth._durations import milliseconds
from taskberth._payloads import snapshot
from taskberth._records import snake_case


@dataclass(slots=True)
class Box:
    content: object


class Colour(Enum):
    RED = "red"
    EPOCH = date(1970, 1, 1)


class Level(IntEnum):
    HIGH = 3


ORDINARY = [
    (datetime(2030, 1, 2, 3, 4, 5, 678901, timezone.utc), "2030-01-02T03:04:05.678901+00:00"),
    ([datetime(2030, 1, 2), date(2030, 1, 2), time(3, 4)], ["2030-01-02T00:00:00", "2030-01-02", "03:04:00"]),
    (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    (Decimal("12345678901234567890.10"), "12345678901234567890.10"),
    (PurePosixPath("/scenes/7"), "/scenes/7"),
    ([Colour.RED, Colour.EPOCH, Level.HIGH], ["red", "1970-01-01", 3]),
    ({Colour.RED: 1, date(2030, 1, 2): 2, numpy.str_("cat"): 3}, {"red": 1, "2030-01-02": 2, "cat": 3}),
    (Box([Box(Decimal("9.90"))]), {"content": [{"content": "9.90"}]}),
    ([numpy.float32(0.1), numpy.int64(7), numpy.bool_(True)], [0.10000000149011612, 7, True]),
    ([numpy.eye(2, dtype="float16"), numpy.array(5), numpy.array(["a"])], [[[1.0, 0.0], [0.0, 1.0]], 5, ["a"]]),
    (numpy.datetime64("2030-01-02T03:04:05.123456789"), "2030-01-02T03:04:05.123456789"),
    (numpy.array(["2030-01-02"], "datetime64[D]"), ["2030-01-02"]),
]


def test_ordinary_values_arrive_as_their_natural_json(serve, client, queue):
    values, expected = map(list, zip(*ORDINARY, strict=True))
    serve(activities={"give": lambda input: {"input": input, "result": values}})

    arrived = client.submit(queue, "give", values).result(WAIT)

    # As text, True differs from 1.
    assert json.dumps(arrived) == json.dumps({"input": expected, "result": expected})


def test_a_float_that_is_wider_than_a_double_keeps_its_digits():
    third = numpy.longdouble(1) / 3

    assert numpy.longdouble(snapshot(third, "input")) == third


def box_within_itself():
    box = Box(None)
    box.content = box
    return box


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
        ([timedelta(1)], "input[0] is an instance of timedelta"),
        ([Decimal("sNaN")], "input[0] is NaN"),
        ({date.min: 1, "0001-01-01": 2}, "input has two keys that are both written '0001-01-01'"),
        (Box({"size": float("inf")}), "input.content.size is Infinity"),
        (Box, "input is an instance of type"),
        (box_within_itself(), "input.content is a circular reference"),
        (numpy.array([[0, 2**60]]), "input[0][1] is an integer beyond 2^53"),
        (numpy.float32("nan"), "input is NaN"),
        (numpy.timedelta64(1, "ns"), "input is an instance of timedelta64"),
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
