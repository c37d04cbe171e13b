"""Single calls: submit, wait, cancel, and pass on their user's decision."""

from typing import Annotated, Literal

import fastapi
from fastapi import APIRouter, Request
from pydantic import Field

from planner_client.core.calls import MAX_PRIORITY, MAX_SECONDS, start_time
from planner_client.judging.values import with_long_numbers

from ..access.planner import Ticket
from .callers import KEY, access_of, key_of, planner_of, while_connected
from .shapes import USUAL_WAIT, Body, Call, ForUser, Json, Label, Query, Reason, Subject, Tenant, Wait, call_of

router = APIRouter(tags=["calls"])


class NewCall(Body):
    tool: Label
    arguments: Json | str | None = None
    """An object, or JSON text as a model wrote it."""
    wait: Wait = USUAL_WAIT
    run: Label | None = None
    """The run whose rights and budget the call is under."""
    tenant: Tenant = None
    user: Label | None = None
    """The person for whom the call is made, within the tenant."""
    priority: Annotated[int, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] = 0
    expires_in: Annotated[float, Field(gt=0, le=MAX_SECONDS)] | None = None
    """It ends `expired` if it has not started within this many seconds."""
    metadata: Json | None = None
    subject: Subject = None
    start_at: Annotated[str, Field(json_schema_extra={"format": "date-time"})] | None = None
    """It is `queued` until this time, and `expires_in` counts from then."""
    delay: Annotated[float, Field(ge=0)] | None = None
    """In place of `start_at`: this many seconds from now."""


class CallQuery(Query):
    wait: Wait = 0
    user: Label | None = None
    """If it is given, another user's call is not found."""


class CancelCall(Body):
    reason: Reason = None
    user: Label | None = None
    """If it is given, another user's call is not found."""
    wait: Wait = USUAL_WAIT


class UsersVerdict(ForUser):
    request: Annotated[int, Field(ge=1, le=10**9)] = 1
    """The `request` that the user was shown. If the call has asked anew since, the answer is 409."""
    reason: Reason = None
    wait: Wait = USUAL_WAIT


@router.post("/v1/calls", openapi_extra={"parameters": [KEY]})
async def submit_call(request: Request, call: NewCall) -> Call:
    """Submits a call and waits for its end. The action goes on if the wait runs out or the connection drops."""
    exact = with_long_numbers(await request.body(), None) if isinstance(call.arguments, dict) else None
    ticket = await planner_of(request).submit(
        call.tool,
        exact["arguments"] if exact else call.arguments,
        call.run,
        key=key_of(request),
        tenant=call.tenant,
        user=call.user,
        priority=call.priority,
        expires_in=call.expires_in,
        metadata=call.metadata,
        subject=call.subject,
        start_at=None if call.start_at is None else start_time(call.start_at),
        delay=call.delay,
    )
    return await _answer(request, ticket, call.wait)


@router.get("/v1/calls/{id}")
async def get_call(request: Request, id: str, query: Annotated[CallQuery, fastapi.Query()]) -> Call:
    """Says where a call stands, after waiting for its end if `wait` is given."""
    return await _answer(request, await planner_of(request).find(id, query.user), query.wait)


@router.post("/v1/calls/{id}/cancel")
async def cancel_call(request: Request, id: str, body: CancelCall | None = None) -> Call:
    """Stops a call, and says how it ended. A write that was running may still succeed, or end `unknown`."""
    body = body or CancelCall()
    ticket = await planner_of(request).find(id, body.user)
    await ticket.cancel(body.reason)
    return await _answer(request, ticket, body.wait)


@router.post("/v1/calls/{id}/approve")
async def approve_call(request: Request, id: str, body: UsersVerdict) -> Call:
    """Confirms a call whose `role` is "user", in that user's name, and waits for its end."""
    return await _decided(request, id, "approve", body)


@router.post("/v1/calls/{id}/deny")
async def deny_call(request: Request, id: str, body: UsersVerdict) -> Call:
    """Refuses such a call. The model is told the reason."""
    return await _decided(request, id, "deny", body)


async def _decided(request: Request, id: str, verdict: Literal["approve", "deny"], body: UsersVerdict) -> Call:
    ticket = await planner_of(request).decide(id, verdict, body.request, body.tenant, body.user, body.reason)
    return await _answer(request, ticket, body.wait)


async def _answer(request: Request, ticket: Ticket, wait: float) -> Call:
    with while_connected(request):
        return call_of(ticket.id, await access_of(request).waits.outcome(ticket, wait), ticket.handle.duplicate)
