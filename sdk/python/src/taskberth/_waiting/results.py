"""One caller's wait for a result."""

import math
import time
from collections.abc import Sequence
from typing import Any

from .._errors import TaskberthError, copy_of, revive
from .._producer import Deadline, Producer
from .pace import LAST_READ
from .waitlist import Waiter


async def result_of(
    producer: Producer, id: str, namespace: str, deadline: Deadline, read_at: Sequence[float] = ()
) -> Any:
    """The task's value. `read_at` has the moments, in order, at which the task must be read, news or no news."""
    waitlist, waiter = producer.waitlist(namespace), Waiter(id)
    try:
        waitlist.add(waiter)
        for moment in read_at:
            if not await producer.wait(waiter.ended, max(0, moment - time.monotonic())):
                waitlist.hurry(id)
        if not await producer.wait(waiter.ended, deadline.left):
            waiter.is_out_of_time = True
            waitlist.hurry(id)
            await producer.wait(waiter.ended, LAST_READ)
    finally:
        waitlist.remove(waiter)

    latest = waiter.latest
    if isinstance(latest, TaskberthError):
        raise copy_of(latest, id=id)
    if latest and latest["status"] == "completed":
        return await producer.open(latest.get("result"), namespace, deadline, math.inf)
    if latest and latest["status"] == "failed":
        raise revive(latest["error"])
    if failure := waitlist.failure:
        raise deadline.passed(failure.message, id=id) from failure
    if latest is None:
        raise deadline.passed("No answer had come.", id=id)
    raise deadline.passed(f"Task {id!r} is {waiter.state}, and goes on.", id=id, state=waiter.state)
