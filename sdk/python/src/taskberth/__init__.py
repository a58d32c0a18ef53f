"""Workers and a client for Taskberth, a serverless task dispatcher."""

from ._async_client import AsyncClient
from ._async_task import AsyncTask
from ._client import Client
from ._durations import Duration
from ._errors import TaskberthError
from ._records import ChildOutcome, Chunk, Health, TaskDescription
from ._requests import Continuation, SubmitRequest
from ._task import Task
from ._worker.batch import BatchItem
from ._worker.context import Context
from ._worker.outcomes import Outcome
from ._worker.signal import Signal
from ._worker.worker import Worker

__all__ = [
    "AsyncClient",
    "AsyncTask",
    "BatchItem",
    "ChildOutcome",
    "Chunk",
    "Client",
    "Context",
    "Continuation",
    "Duration",
    "Health",
    "Outcome",
    "Signal",
    "SubmitRequest",
    "Task",
    "TaskDescription",
    "TaskberthError",
    "Worker",
]
