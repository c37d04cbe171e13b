import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from executor_pool import Context, CredentialRefused, Registry
from tests.accounts.provider import diary_at

URL = os.environ["PROVIDER_URL"]


@asynccontextmanager
async def lifespan() -> AsyncIterator[httpx.AsyncClient]:
    async with httpx.AsyncClient(base_url=URL, timeout=60) as http:
        yield http


registry = Registry(lifespan=lifespan)


@registry.tool(account=diary_at(URL, os.environ["REDIRECT_URL"]), effect="read")
async def whoami(ctx: Context) -> str:
    """Whose token the provider takes it for."""
    reply = await ctx.state.get("/me", headers={"Authorization": f"Bearer {ctx.credential}"})
    if reply.status_code == 401:
        raise CredentialRefused
    return str(reply.json()["user"])
