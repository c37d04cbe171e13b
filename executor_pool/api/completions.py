"""Finishing a deferred call from outside. The call's completion token, in the path, is the only credential."""

from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import Field
from typing_extensions import TypedDict

from planner_client import ConfigError

from .callers import access_of, refuse_query
from .gate import COMPLETIONS
from .shapes import Body, Json, described
from .webhook_bodies import output_of

router = APIRouter(tags=["completions"])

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
    """For a provider that sends a body of its own. The call succeeds, with the whole body as its output."""
    return Receipt(accepted=await access_of(request).completer(token).complete(await output_of(request)))
