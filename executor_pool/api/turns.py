"""A model's turn in, and the next messages out."""

import asyncio
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import Field
from typing_extensions import TypedDict

from planner_client import ConfigError, NotFound, Reply, Result
from planner_client.providers.formats import Format, read_turn
from planner_client.providers.wording import OUTPUT_CHARS

from ..access.planner import Planner
from ..access.waits import Lost
from .callers import access_of, planner_of, while_connected
from .shapes import USUAL_WAIT, Body, Call, Json, Label, Tenant, Wait, call_of, described

router = APIRouter(tags=["runs"])

MOST_CALLS = 128


class NewTurn(Body):
    turn: int | Label
    """A number or a text that no other turn of this run has."""
    message: Json | list[Any]
    """The model's response, or its assistant message, as the provider returned it."""
    wait: Wait = USUAL_WAIT
    format: Format | None = None
    """The format of the messages that come back. By default, the one that the turn came in."""
    in_order: bool = False
    """Start each call only when the one before it has ended."""
    stop_on_failure: bool = False
    """Run them in order, and skip those after the first that does not succeed."""
    output_chars: Annotated[int, Field(ge=100, le=1 << 21)] = OUTPUT_CHARS
    """A longer output is cut in its message."""
    tenant: Tenant = None
    user: Label | None = None
    """The person for whom the turn's calls are made, within the tenant."""
    metadata: Json | None = None


@described
class Turn(TypedDict):
    messages: list[Json]
    """The replies to append to the conversation. There are none if the model made no call."""
    history: list[Json]
    """The model's turn and then those replies, mended where a provider would not take them back."""
    calls: list[Call]
    """In the model's order. The `id` is empty for a call that has not reached the pool."""
    stop_reason: str | None
    """Why the model's turn ended, in the provider's word. If it was cut short, none of its calls runs."""
    pending: bool
    """Some call has not ended. Send the same turn again to wait for it."""


@router.post("/v1/runs/{run_id}/turns")
async def execute_turn(request: Request, run_id: str, body: NewTurn) -> Turn:
    """Executes the tool calls in a model's turn. Sending the same turn again repeats nothing."""
    planner, turn = planner_of(request), None
    run = await planner.run(run_id, tenant=body.tenant, user=body.user, metadata=body.metadata)
    execute = partial(
        run.execute,
        _read(body.message),
        turn=body.turn,
        in_order=body.in_order,
        stop_on_failure=body.stop_on_failure,
        output_chars=body.output_chars,
    )
    try:
        with while_connected(request), access_of(request).waits.open():
            turn = await execute(timeout=body.wait)
        turn = turn or await execute(timeout=0)  # the server is leaving
    except NotFound:
        raise Lost from None
    calls = await asyncio.gather(*(_call(planner, result, body.user, run_id) for result in turn.results))
    messages, history = turn.to_messages(body.format), turn.to_history(body.format)
    return Turn(
        messages=messages, history=history, calls=calls, stop_reason=turn.stop_reason, pending=bool(turn.pending)
    )


def _read(message: object) -> Reply:
    try:
        reply = read_turn(message)
    except ConfigError:
        raise
    except (TypeError, ValueError, LookupError, OverflowError, RecursionError):
        raise ConfigError("A field of the message has the wrong type. Send it as the provider returned it.") from None
    if len(reply.calls) > MOST_CALLS:
        raise ConfigError(f"A turn has at most {MOST_CALLS} calls, and this one has {len(reply.calls):,}.")
    return reply


async def _call(planner: Planner, result: Result, user: str | None, run_id: str) -> Call:
    call_id = await planner.joined_id(result.id, user, run_id) if result.duplicate else result.id
    return call_of(call_id, result, result.duplicate)
