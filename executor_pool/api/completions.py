"""Finishing a deferred call from outside. The call's completion token, in the path, is the only credential."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Request
from pydantic import Field
from typing_extensions import TypedDict

from planner_client import ConfigError, PoolFull, Refused
from planner_client.ledger.callbacks import MAX_CALLBACK_BYTES

from .callers import access_of, refuse_query
from .gate import COMPLETIONS
from .shapes import Body, Json, described
from .webhook_bodies import output_of

router = APIRouter(tags=["completions"])

_JUDGED_WITHIN = 10  # seconds
_NO_BEARER: Json = {"security": []}
_ANY_BODY: Json = {"requestBody": {"content": {"application/json": {"schema": {}}, "*/*": {"schema": {}}}}}


class Completion(Body):
    output: Any = None
    error: Annotated[str, Field(min_length=1)] | None = None
    """In place of `output`. The call ends `failed`, which says that it had no effect."""


@described
class Receipt(TypedDict):
    accepted: bool
    """False if the call had already been completed or had ended. Nothing changed then."""


@router.post(COMPLETIONS + "{token}", openapi_extra=_NO_BEARER)
async def complete_call(request: Request, token: str, body: Completion) -> Receipt:
    """Finishes the call with an output or an error. The first completion wins, and a repeat is harmless."""
    refuse_query(request)
    if body.error is None and "output" not in body.model_fields_set:
        raise ConfigError('Give an "output", which may be null, or an "error".')
    return Receipt(accepted=await access_of(request).completer(token).complete(body.output, body.error))


@router.post(COMPLETIONS + "{token}/webhook", openapi_extra=_NO_BEARER | _ANY_BODY)
async def receive_webhook(request: Request, token: str) -> Receipt:
    """For a provider that sends a body of its own.

    The tool's `webhook` function judges the request. If it has none, the call succeeds with the body as its output.
    """
    access = access_of(request)
    if not await (completer := access.completer(token)).is_judged():
        return Receipt(accepted=await completer.complete(await output_of(request)))
    if len(body := await request.body()) > MAX_CALLBACK_BYTES:
        raise HTTPException(413, f"A webhook's request takes at most {MAX_CALLBACK_BYTES:,} bytes, with its headers.")
    # A provider sends again what got no 2xx, with a fresh signature. So it gets one only once the request has counted.
    try:
        with access.waits.open(_JUDGED_WITHIN):
            return Receipt(accepted=await completer.hand_over(body, request.headers, request.url.query))
    except Refused as error:
        raise HTTPException(400, str(error)) from None
    except PoolFull:
        raise HTTPException(
            429, "This call has had too many callbacks, or the pool is full. Try again later."
        ) from None
    raise HTTPException(503, "The request is kept, but no worker has judged it yet. Sending it again is harmless.")
