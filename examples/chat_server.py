"""Serves a model's answers as server-sent events, with at most two at a time for each tenant.

    pip install ./sdk/python "fastapi>=0.135" uvicorn
    export TASKBERTH_ENDPOINT=http://127.0.0.1:4570
    python3 examples/chat_worker.py &
    uvicorn --app-dir examples chat_server:app &
    curl localhost:8000/acme/answers --json '{"prompt": "tell me a story"}'
    curl -N localhost:8000/acme/answers/ID

A browser's EventSource that loses its connection goes on where it was, on this server or on another.
"""

from collections.abc import AsyncIterator
from typing import Annotated
from uuid import UUID, uuid4

from fastapi import FastAPI, Header
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel

from taskberth import AsyncClient, TaskberthError

app = FastAPI()
client = AsyncClient()


class Question(BaseModel):
    prompt: str


# A real service takes the tenant from the caller's credentials, and not from the path.
@app.post("/{tenant}/answers")
async def ask(tenant: str, question: Question) -> dict[str, UUID]:
    id = uuid4()
    await client.submit("chat", "answer", question.prompt, id=f"{tenant}.{id}", group={"key": tenant, "concurrency": 2})
    return {"id": id}


@app.get("/{tenant}/answers/{id}", response_class=EventSourceResponse)
async def read(
    tenant: str, id: UUID, last_event_id: Annotated[str | None, Header()] = None
) -> AsyncIterator[ServerSentEvent]:
    try:
        async for chunk in client.task(f"{tenant}.{id}").stream(after=last_event_id):
            if chunk.restarted:
                yield ServerSentEvent(event="restart", data="Clear the text, since the answer begins again.")
            yield ServerSentEvent(id=chunk.cursor, data=chunk.value)
    except TaskberthError as error:
        yield ServerSentEvent(event="failed", data=error.code)
    else:
        yield ServerSentEvent(event="completed", data="That is the whole answer.")
