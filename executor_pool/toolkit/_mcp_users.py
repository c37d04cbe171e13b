"""An MCP server that is called in each user's own name."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.oauth import Challenge

from planner_client.core.errors import PoolError

from ..tools.context import Context
from ..tools.signals import CredentialRefused, RetryLater, ToolError, Unreachable
from ._http import push_back
from ._mcp_link import ServerLink, collect_replies
from ._mcp_listing import Listing
from ._secrets import secrets_among

T = TypeVar("T")


class UserLink(ServerLink):
    """One call's connection, with its user's credential. No session is shared, so no user sees another's."""

    def __init__(self, mounted: ServerLink, ctx: Context) -> None:
        """`mounted` is the link through which the tools were listed. Its own credentials are not sent."""
        mounted.secrets.keep_out_of_logs(ctx, mounted.endpoint.url)
        given = mounted.endpoint.headers or {}
        headers = {name: value for name, value in given.items() if not any(secrets_among({name: value}))}
        if not ctx.credential.isascii():
            raise CredentialRefused("The credential is not ASCII text, so no header can hold it.")
        endpoint = type(mounted.endpoint)(
            url=mounted.endpoint.url, headers={**headers, "Authorization": f"Bearer {ctx.credential}"}
        )
        super().__init__(mounted.name, endpoint, mounted.start_timeout, None)
        self.tls = mounted.tls

    async def call(self, ctx: Context, tool: str, arguments: dict[str, Any], *, is_rated: bool) -> types.CallToolResult:
        return await self._connected(lambda client, _: self._call_on(client, ctx, tool, arguments))

    async def listing(self) -> Listing:
        """The tools that the server offers this user."""

        async def listed(_: Client, listing: Listing) -> Listing:
            return listing.masked(self.secrets)

        return await self._connected(listed)

    async def _connected(self, work: Callable[[Client, Listing], Awaitable[T]]) -> T:
        """What `work` returns or raises stands, whatever goes wrong in closing the connection after it."""
        replies, has_begun = collect_replies(), False
        outcome: asyncio.Future[T] = asyncio.Future()
        try:
            with anyio.fail_after(self.start_timeout) as start:
                async with self._connect(lambda: None) as (client, listing):
                    start.deadline, has_begun = float("inf"), True
                    try:
                        outcome.set_result(await work(client, listing))
                    except Exception as error:
                        outcome.set_exception(error)
        except (Exception, asyncio.CancelledError) as error:
            if not has_begun:  # so a write was never sent, and is not in doubt
                raise self._not_connected(error, replies) from None
            if not outcome.done():
                raise
        return outcome.result()

    def _not_connected(self, error: BaseException, replies: list[httpx2.Response]) -> PoolError:
        said = f"The MCP server {self.name} could not be asked: {self._describe(error)}."
        if not (replies and replies[-1].is_client_error):
            return RetryLater(said) if replies else Unreachable(said)
        return self._refusal(replies[-1]) or ToolError(f"{said} (HTTP {replies[-1].status_code})", code="mcp_error")

    def _refusal(self, reply: httpx2.Response) -> PoolError | None:
        if challenge := Challenge.from_response(reply, str(self.endpoint.url)):
            said = f"The MCP server {self.name} refused the credential (HTTP {reply.status_code})."
            return CredentialRefused(said, scopes=challenge.scopes if challenge.insufficient_scope else ())
        if later := push_back(reply.status_code, reply.headers):
            later.alone = True  # one user's quota says nothing of the others'
        return later
