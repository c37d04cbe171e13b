"""Users' accounts, for an app that passes on what the user who is logged in has done."""

from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import Field, SecretStr
from typing_extensions import TypedDict

from .callers import planner_of
from .shapes import ForUser, described

router = APIRouter(tags=["accounts"])


class Redirect(ForUser):
    url: Annotated[str, Field(min_length=1)]
    """The whole URL that the provider sent the user back to."""


class NewCredential(ForUser):
    credential: SecretStr
    """The user's API key. It is stored so that only workers can read it."""


@described
class Connected(TypedDict):
    account: str


@described
class Disconnected(TypedDict):
    was_connected: bool


@router.post("/v1/accounts/connect")
async def connect_account(request: Request, body: Redirect) -> Connected:
    """Finishes what a call's `connect_url` began. It is 409 if that was another user's, or if anybody said no."""
    return Connected(account=await planner_of(request).connect(body.url, body.tenant, body.user))


@router.put("/v1/accounts/{account}/credential")
async def set_credential(request: Request, account: str, body: NewCredential) -> Connected:
    """Stores a user's API key. The calls that waited for it go on."""
    await planner_of(request).set_credential(account, body.credential.get_secret_value(), body.tenant, body.user)
    return Connected(account=account)


@router.post("/v1/accounts/{account}/disconnect")
async def disconnect_account(request: Request, account: str, body: ForUser) -> Disconnected:
    """Deletes a user's credential."""
    return Disconnected(was_connected=await planner_of(request).disconnect(account, body.tenant, body.user))
