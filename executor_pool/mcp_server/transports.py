"""The gateway over stdio and over streamable HTTP."""

import asyncio
import json
import sys
from contextlib import suppress

import anyio
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.auth.provider import AccessToken
from mcp.server.stdio import stdio_server
from sse_starlette.sse import AppStatus
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from planner_client.judging.values import with_long_numbers

from ..access.identity import Identity
from ..access.pool import Access
from ..access.tokens import Tokens
from ..toolkit._mcp_streams import Watched
from .gateway import SENT_AS, Gateway, Request
from .hosts import allowed_host, security
from .shares import Shares

PATH = "/mcp"


async def serve_stdio(access: Access, wait: float, identity: Identity, fixed: dict[str, str]) -> None:
    server = Gateway(access, wait, lambda request: identity, fixed).server
    sys.stdin.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        async with stdio_server(_Stdin(sys.stdin)) as (read, write):
            await server.run(Watched(read, access.waits.leave), write, server.create_initialization_options())
    finally:
        with anyio.CancelScope(shield=True):
            await access.close()


def http_app(access: Access, wait: float, tokens: Tokens, address: str, hosts: list[str]) -> ASGIApp:
    """Its server must call `end_streams` when it leaves."""
    verifier = _Verifier(tokens)
    app = Gateway(access, wait, _bearer).server.streamable_http_app(
        streamable_http_path=PATH,
        transport_security=security(address, [allowed_host(name) for name in hosts]),
        token_verifier=verifier,
        max_sessions=None,
    )
    app.add_middleware(Shares)
    app.add_middleware(AuthenticationMiddleware, backend=BearerAuthBackend(verifier))
    # It would cut streams before their calls are answered.
    AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
    return app


def end_streams() -> None:
    asyncio.get_running_loop().call_later(1, setattr, AppStatus, "should_exit", True)


def beside(mcp: ASGIApp, other: ASGIApp) -> ASGIApp:
    """Both on one port. Only MCP is told when the server starts and stops."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        is_mcp = scope["type"] == "lifespan" or scope["path"].rstrip("/") == PATH
        await (mcp if is_mcp else other)(scope, receive, send)

    return app


class _Stdin(anyio.AsyncFile[str]):
    """Gives a call that has long numbers its own text to carry, since the SDK hands on only floats."""

    async def readline(self) -> str:
        line = await super().readline()
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):  # the SDK answers for those
            if (message := with_long_numbers(line, None)) and message["method"] == "tools/call":
                message["params"]["_meta"] = (message["params"].get("_meta") or {}) | {SENT_AS: line}
                return json.dumps(message)
        return line


class _Verified(AccessToken):
    identity: Identity


class _Verifier:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    async def verify_token(self, token: str) -> AccessToken | None:
        identity = self._tokens.identify(token)
        if not identity or identity.role != "planner":
            return None
        # The SDK lets a session be used only with the client id and the subject that opened it.
        return _Verified(
            token="", client_id=identity.name, subject=repr(identity.tenants), scopes=[], identity=identity
        )


def _bearer(request: Request) -> Identity:
    assert request.request is not None
    verified: _Verified = request.request.user.access_token
    return verified.identity
