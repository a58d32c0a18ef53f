from collections.abc import Mapping
from typing import Any

from ._producer import Deadline, Producer
from ._records import TaskDescription, read_record


async def read_description(producer: Producer, sent: Mapping[str, Any], deadline: Deadline) -> TaskDescription:
    """A description with the values of its payloads in the place of their travelling forms."""
    description = read_record(TaskDescription, sent)
    for field in ("input", "progress", "result"):
        if field in sent:
            description[field] = await producer.open(sent[field], sent["namespace"], deadline)
    return description
