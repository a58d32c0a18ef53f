"""Inputs that are annotated as dataclasses. These tests hold both with pydantic and without it."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from datetime import datetime, timezone
from decimal import Decimal
from enum import Enum
from typing import TYPE_CHECKING, Annotated
from uuid import UUID

from support import ONCE, WAIT, error_of

if TYPE_CHECKING:
    from collections.abc import Mapping

    from taskberth import Context


class Quality(Enum):
    DRAFT = "draft"


def render(scene: Scene, ctx: Context):
    return [scene == SCENE, ctx.attempt]


@dataclass
class Frame:
    number: int

    def __post_init__(self):
        if self.number < 0:
            raise ValueError("There is no such frame.")


@dataclass
class Scene:
    frames: list[Frame]
    id: UUID | None = None
    due: datetime | None = None
    price: Decimal = Decimal(0)
    quality: Quality = Quality.DRAFT
    size: tuple[int, int] = (4, 3)
    covers: dict[str, str | Frame] = field(default_factory=dict)


DUE = datetime(2030, 1, 2, tzinfo=timezone.utc)
SCENE = Scene([Frame(1)], UUID(int=1), DUE, Decimal("9.90"), covers={"front": Frame(2), "back": "none"})


def logged(function):
    @functools.wraps(function)
    def wrapper(input, ctx):
        return function(input, ctx)

    return wrapper


class Renderer:
    async def __call__(self, frames: Annotated[list[Frame] | None, "in order"]):
        return [frame.number for frame in frames or []]


def test_a_dataclass_arrives_as_it_was_sent(serve, client, queue):
    def with_model(model, scene: Scene):
        return [scene == SCENE, model]

    handlers = {"plain": render, "wrapped": logged(render), "bound": functools.partial(with_model, 1)}
    serve(activities=handlers | {"frames": Renderer()})

    for name in handlers:
        assert client.submit(queue, name, SCENE, retry=ONCE).result(WAIT) == [True, 1]
    assert client.submit(queue, "frames", [{"number": 7, "unknown": 0}], retry=ONCE).result(WAIT) == [7]
    assert client.submit(queue, "frames", retry=ONCE).result(WAIT) == []


def test_bad_input_fails_once_with_its_path(serve, client, queue):
    inputs = {
        "input: ": "a scene",
        "input.frames: Field required": {},
        "input.frames[1].number: Field required": {"frames": [{"number": 1}, {}]},
        "There is no such frame.": {"frames": [{"number": -1}]},
        "input.due: ": {"frames": [], "due": "soon"},
        "input.price: ": {"frames": [], "price": "free"},
        "input.quality: ": {"frames": [], "quality": "best"},
        "input.size: ": {"frames": [], "size": [1, 2, 3]},
    }
    serve(render)

    for words, input in inputs.items():
        task = client.submit(queue, "render", input)
        error = error_of(task.result, WAIT)
        assert (error.code, task.describe().run) == ("INVALID_INPUT", 1)
        assert words in error.message


def test_middleware_sees_the_json_and_other_annotations_change_nothing(serve, client, queue):
    def untyped(input: Mapping[str, int]):
        return input

    serve(render, untyped, middleware=[lambda input, ctx, next: [type(input).__name__, next(input)]])

    assert client.submit(queue, "render", SCENE).result(WAIT) == ["dict", [True, 1]]
    assert client.submit(queue, "untyped", "no mapping").result(WAIT) == ["str", "no mapping"]


def test_the_bad_input_of_another_task_is_an_ordinary_failure(serve, client, queue):
    serve(render, activities={"outer": lambda input: client.submit(queue, "render", {}).result(WAIT)})

    assert error_of(client.submit(queue, "outer", retry=ONCE).result, WAIT).code == "ACTIVITY_FAILED"


def test_an_annotation_that_cannot_be_read_is_refused_at_the_start(serve):
    @dataclass
    class Local:
        size: int

    def resize(input: Local):
        return input.size

    assert "resize is annotated 'Local', which cannot be read" in error_of(serve, resize).message
