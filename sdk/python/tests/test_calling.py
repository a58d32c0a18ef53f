"""Which arguments a handler is given, however it is wrapped."""

import functools

import pytest
from support import WAIT, error_of

from taskberth import Worker


def transparent(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def opaque(function):
    return lambda *args, **kwargs: function(*args, **kwargs)


def with_database(function):
    @functools.wraps(function)
    def wrapper(input):
        return function(input, "database")

    return wrapper


def without_context(function):
    @functools.wraps(function)
    def wrapper(input, ctx):
        return [function(input), ctx.attempt]

    return wrapper


def alone(input):
    return [input]


def with_context(input, context):
    return [input, context.attempt]


def purge(input, dry_run=False):
    return [input, dry_run]


class Model:
    @transparent
    def __call__(self, input):
        return [input]

    @transparent
    async def predict(self, input, ctx):
        return [input, ctx.attempt]


def test_a_handler_gets_the_context_only_if_it_has_a_place_for_it(serve, client, queue):
    calls = [
        (lambda input, ctx=None: [input, ctx.attempt], ["a", 1]),
        (lambda input, *, dry_run=False: [input, dry_run], ["a", False]),
        (lambda input, ctx, dry_run=False: [input, ctx.attempt, dry_run], ["a", 1, False]),
        (lambda input="default", **options: [input, options], ["a", {}]),
        (transparent(transparent(alone)), ["a"]),
        (transparent(with_context), ["a", 1]),
        (transparent(with_database(purge)), ["a", "database"]),
        (without_context(alone), [["a"], 1]),
        (functools.partial(purge, dry_run=True), ["a", True]),
        (functools.partial(transparent(purge), "bound"), ["bound", "a"]),
        (functools.cache(alone), ["a"]),
        (Model(), ["a"]),
        (Model().predict, ["a", 1]),
        (str.upper, "A"),
        (str, "a"),
    ]
    serve(activities={str(index): handler for index, (handler, _) in enumerate(calls)})
    tasks = client.submit_many({"queue": queue, "activity": str(index), "input": "a"} for index in range(len(calls)))

    assert [task.result(WAIT) for task in tasks] == [expected for _, expected in calls]


@pytest.mark.parametrize(
    ("handler", "words"),
    [
        (purge, "purge has the optional parameter 'dry_run' where ctx would go"),
        (transparent(purge), "purge has the optional parameter 'dry_run'"),
        (opaque(alone), "hides its parameters behind *args"),
        (lambda input, *rest: None, "hides its parameters behind *args"),
        (lambda ctx, input: None, "has ctx in another place"),
        (lambda input, *, ctx=None: None, "has ctx in another place"),
        (lambda: None, "takes (input, ctx) or (input); got <lambda>()"),
        (lambda input, *, model: None, "takes (input, ctx) or (input); got <lambda>(input, *, model)"),
        ("purge", "must be a function"),
    ],
)
def test_an_ambiguous_handler_is_refused_when_it_is_added(handler, words):
    error = error_of(Worker, ["queue"], activities={"purge": handler})

    assert error.code == "INVALID_REQUEST"
    assert words in error.message
