"""What a route is handed: the planner or approver that the token names, and a way to wait for it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
from fastapi import HTTPException, Request

from planner_client import ConfigError

from ..access.accountant import Accountant
from ..access.approver import Approver
from ..access.identity import Identity
from ..access.planner import Planner
from ..access.pool import Access
from .gate import IDENTITY

_WATCH_AFTER_SECONDS = 0.5  # most waits are over by then, and cost no task

# Described here and read by `key_of`: as a declared parameter it takes a tenth of what a call costs the server.
KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "schema": {"type": "string", "pattern": "^[ -~]{1,512}$"},
    "description": "Requests with the same key count as one. Without one, a request sent twice counts twice.",
}


def access_of(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


def planner_of(request: Request, *, takes_query: bool = False) -> Planner:
    if not takes_query:
        refuse_query(request)
    return access_of(request).planner(_identity(request))


def approver_of(request: Request) -> Approver:
    refuse_query(request)
    return access_of(request).approver(_identity(request))


def accountant_of(request: Request) -> Accountant:
    refuse_query(request)
    return access_of(request).accountant(_identity(request))


def refuse_query(request: Request) -> None:
    if request.scope["query_string"] and request.method in ("POST", "PUT"):  # or ?tenant= would be passed over
        raise HTTPException(422, f"A {request.method} takes its options in the body, and none in the URL.")


def _identity(request: Request) -> Identity:
    identity: Identity = request.scope[IDENTITY]
    return identity


def key_of(request: Request) -> str | None:
    if not (keys := request.headers.getlist("idempotency-key")):
        if any("idempot" in name for name in request.headers):  # without its key, a retry would repeat the effect
            raise ConfigError("The header for a key is called Idempotency-Key.")
        return None
    key = keys[0].strip()
    if len(keys) > 1 or not key.isascii():
        raise ConfigError("Send one Idempotency-Key, in printable ASCII.")
    return key[1:-1] if len(key) > 1 and key[0] == key[-1] == '"' else key  # its standard asks for quotes


@contextmanager
def while_connected(request: Request) -> Iterator[None]:
    """A block that is given up if the caller hangs up, so that a wait for nobody takes no room."""
    watchers: list[asyncio.Task[None]] = []

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        block.cancel()

    timer = asyncio.get_running_loop().call_later(
        _WATCH_AFTER_SECONDS, lambda: watchers.append(asyncio.create_task(watch()))
    )
    with anyio.CancelScope() as block:
        try:
            yield
        finally:
            timer.cancel()
            for watcher in watchers:
                watcher.cancel()
    if block.cancelled_caught:
        raise HTTPException(408, "The caller hung up.")
