"""Conversations: messages in, and the run's state and events out. A Python process serves the agent."""

from dataclasses import fields
from typing import Annotated, Any, Literal, NotRequired, cast

import anyio
import fastapi
from fastapi import APIRouter, Header, Request, Response
from pydantic import Field
from typing_extensions import TypedDict

from planner_client import Status, Stop

from ..access.waits import LONGEST_WAIT
from .callers import KEY, access_of, key_of, planner_of, while_connected
from .runs import RunQuery
from .shapes import Body, Json, Label, Tenant, Wait, described
from .streams import EventStream

router = APIRouter(tags=["conversations"])

_CURSOR = r"^(0|[0-9]{1,18}-[0-9]{1,18})$"
_STREAM = "Server-sent events, each with a RunEvent as its data. One named `problem` has a Problem, and is the last."


class NewMessage(Body):
    text: Annotated[str, Field(min_length=1)]
    agent: Label | None = None
    """The name under which it is served. Without it, the run keeps the agent that it has."""
    tenant: Tenant = None
    user: Label | None = None
    """Who sent it. The calls that answer it have this user and this metadata."""
    metadata: Json | None = None


class Interrupt(Body):
    tenant: Tenant = None


class StateQuery(RunQuery):
    wait: Wait = 0


class EventsQuery(RunQuery):
    after: Annotated[str, Field(pattern=_CURSOR)] = "0"
    """The cursor to go on from, unless the request has a Last-Event-ID."""
    wait: Annotated[float, Field(ge=0, le=LONGEST_WAIT)] = LONGEST_WAIT
    """The stream ends after this many seconds."""


@described
class Sent(TypedDict):
    cursor: str
    """That of the message's own event."""


@described
class Interrupted(TypedDict):
    interrupted: bool
    """False if no turn was under way."""


class _AboutACall(TypedDict, total=False):
    user: str
    turn: int
    key: str
    call_id: str
    tool: str
    status: Status
    action_id: str


@described
class ChatMessage(_AboutACall):
    """The user's words, the agent's, or one call of a tool with its outcome as `text`."""

    role: Literal["user", "assistant", "tool"]
    text: str
    arguments: NotRequired[str]


@described
class Conversation(TypedDict):
    messages: list[ChatMessage]
    cursor: str
    """The events after it are all that came later."""


@described
class RunEvent(_AboutACall):
    """The `data` of a server-sent event, whose `event` is the kind and whose `id` is the cursor."""

    cursor: str
    kind: Literal["message", "text", "reset", "call", "progress", "result", "stop"]
    text: str
    stop: NotRequired[Stop]
    request: NotRequired[int]
    """The number of the request for approval that a call has begun to wait for."""
    role: NotRequired[str]
    """It is "user" if the call's own user is to decide that request."""
    summary: NotRequired[str]
    """What that user is asked to confirm."""
    account: NotRequired[str]
    """The account that the call's user has yet to connect."""
    connect_url: NotRequired[str]
    """Where to send that user, unless the account takes an API key."""


@described
class RunState(TypedDict):
    id: str
    agent: str
    stop: Stop | None
    """Null while the run is under way or has a message to read."""
    detail: str
    answer: str | None
    question: str | None
    pending: list[str]
    """The calls that it waits for."""
    running: bool
    turns: int
    tokens: int
    cost: float


@router.post("/v1/runs/{run_id}/messages", openapi_extra={"parameters": [KEY]})
async def send_message(request: Request, run_id: str, message: NewMessage) -> Sent:
    """Stores a message, which starts or continues the run, and answers at once."""
    run = await planner_of(request).run(run_id, tenant=message.tenant, metadata=message.metadata)
    return Sent(cursor=await run.send(message.text, agent=message.agent, key=key_of(request), user=message.user))


@router.post("/v1/runs/{run_id}/interrupt")
async def interrupt_run(request: Request, run_id: str, body: Interrupt | None = None) -> Interrupted:
    """Ends the turn that is under way, and cancels its calls. The text so far stays, and the next message goes on."""
    run = await planner_of(request).run(run_id, tenant=(body or Interrupt()).tenant)
    with anyio.CancelScope(shield=True):  # a caller that leaves must not leave the turn's calls running
        is_done = await run.interrupt()
    return Interrupted(interrupted=is_done)


@router.get("/v1/runs/{run_id}/messages")
async def list_messages(request: Request, run_id: str, query: Annotated[RunQuery, fastapi.Query()]) -> Conversation:
    """The conversation so far, to draw a chat from."""
    messages = await (await planner_of(request).run(run_id, tenant=query.tenant)).messages()
    return Conversation(messages=[_given(message) for message in messages], cursor=messages.cursor)


@router.get("/v1/runs/{run_id}/state")
async def get_state(request: Request, run_id: str, query: Annotated[StateQuery, fastapi.Query()]) -> RunState:
    """Says where the run stands. With `wait`, it first waits until every message is read and the run has stopped."""
    run, state = await planner_of(request).run(run_id, tenant=query.tenant), None
    if query.wait:
        with while_connected(request), access_of(request).waits.open(query.wait):
            state = await run.wait()
    state = state or await run.state()
    return cast(RunState, {name: getattr(state, name) for name in RunState.__annotations__})


@router.get("/v1/runs/{run_id}/events", response_class=EventStream, response_description=_STREAM)
async def follow_events(
    request: Request,
    run_id: str,
    query: Annotated[EventsQuery, fastapi.Query()],
    last_event_id: Annotated[str | None, Header(pattern=_CURSOR)] = None,
) -> Response:
    """The run's events after a cursor, and then each as it happens. Reconnect with Last-Event-ID when it ends."""
    planner = planner_of(request)
    at_hand, later = await planner.follow(await planner.run(run_id, tenant=query.tenant), last_event_id or query.after)
    return EventStream(request, at_hand, later, lambda event: (event.kind, event.cursor, _given(event)), query.wait)


def _given(item: Any) -> Any:
    """A dataclass's fields that have a value."""
    return {field.name: value for field in fields(item) if (value := getattr(item, field.name)) is not None}
