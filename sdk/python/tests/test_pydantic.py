"""The SDK with pydantic, and with FastAPI, which needs it."""

import signal
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import numpy
import pydantic
import pydantic.v1
import pytest
from support import PATIENCE, WAIT, error_of, until

from taskberth import BatchItem, Worker


class Line(pydantic.BaseModel):
    price: Decimal
    count: int = pydantic.Field(gt=0)


class Order(pydantic.BaseModel):
    placed_at: datetime = pydantic.Field(alias="placedAt", strict=True)
    lines: list[Line]


ORDER = Order(placedAt=datetime(2030, 1, 2, tzinfo=timezone.utc), lines=[Line(price="9.90", count=2)])


def test_a_model_arrives_as_pydantic_writes_it(serve, client, queue):
    class Scores(pydantic.BaseModel, arbitrary_types_allowed=True):
        values: numpy.ndarray

    serve(activities={"give": lambda input: [ORDER, Scores(values=numpy.array([0.5]))]})

    assert client.submit(queue, "give").result(WAIT) == [
        {"placedAt": "2030-01-02T00:00:00Z", "lines": [{"price": "9.90", "count": 2}]},
        {"values": [0.5]},
    ]


def test_an_input_is_converted_to_its_model_and_checked(serve, client, queue):
    @dataclass
    class Size:
        width: int

    def total(order: Order) -> Line:
        return Line(price=sum(line.price * line.count for line in order.lines), count=order.placed_at.day)

    def resize(size: Size):
        return size.width

    serve(total, resize)
    bad_order = client.submit(queue, "total", {"placedAt": "2030-01-02T00:00:00Z", "lines": [{"price": 1, "count": 0}]})
    bad_size = client.submit(queue, "resize", {"width": "wide"})

    assert client.submit(queue, "total", ORDER).result(WAIT) == {"price": "19.80", "count": 2}
    for task, words in [(bad_order, "input.lines[0].count: Input should be greater"), (bad_size, "input.width: ")]:
        error = error_of(task.result, WAIT)
        assert (error.code, task.describe().run) == ("INVALID_INPUT", 1)
        assert words in error.message


@pytest.mark.parametrize("pixels", [b"text", b"\x89PNG\xff"])
def test_bytes_in_a_model_stay_bytes(serve, client, queue, pixels):
    class Photo(pydantic.BaseModel, strict=True):
        layers: dict[int, bytes]
        exposure: timedelta
        order: Order

    def develop(photo: Photo):
        return [photo == sent, photo]

    sent = Photo(layers={1: pixels}, exposure=timedelta(seconds=2), order=ORDER)
    serve(develop)

    assert client.submit(queue, "develop", sent).result(WAIT) == [
        True,
        {"layers": {"1": pixels}, "exposure": "PT2S", "order": ORDER.model_dump(mode="json", by_alias=True)},
    ]


def test_a_type_that_json_cannot_fill_is_refused_at_the_start(serve):
    @dataclass
    class Image:
        pixels: numpy.ndarray

    def classify(image: Image):
        return image.pixels.max()

    def resize(size: pydantic.v1.BaseModel):
        return size

    assert "cannot be read from JSON" in error_of(serve, classify).message
    assert "is a model of pydantic 1" in error_of(serve, resize).message


def test_what_pydantic_would_lose_is_refused(client, queue):
    class Report(pydantic.BaseModel):
        metrics: dict[str, Any]

    class Login(pydantic.BaseModel):
        password: pydantic.SecretStr

    login = Login(password="swordfish")
    report = Report(metrics={"loss": [float("nan")]})

    assert "input.metrics.loss[0] is NaN" in error_of(client.submit, queue, "store", report).message
    assert "input.password is an instance of SecretStr" in error_of(client.submit, queue, "store", login).message


def test_sigterm_stops_a_fastapi_server_and_the_worker_within_it(program, client, queue):
    host = program("hosts", "within_fastapi")
    task = client.submit(queue, "wind_up")
    until(lambda: host.said("winding up"))

    host.process.terminate()

    # Once it has shut down, uvicorn ends itself with the signal that it heard.
    assert host.process.wait(PATIENCE) == -signal.SIGTERM
    assert task.describe().result == "finished"
    until(lambda: host.said("Application shutdown complete"))


def test_a_batch_takes_models_and_may_give_an_array(endpoint, client, queue):
    worker = Worker([queue], endpoint=endpoint)

    @worker.batch(size=2, wait="1h")
    def embed(items: list[BatchItem[Line]]):
        return numpy.array([[item.input.count, len(items)] for item in items])

    with worker:
        first, bad, last = (client.submit(queue, "embed", {"price": "1", "count": count}) for count in [5, 0, 7])
        assert error_of(bad.result, WAIT).code == "INVALID_INPUT"
        assert [first.result(WAIT), last.result(WAIT)] == [[5, 2], [7, 2]]
