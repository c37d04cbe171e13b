"""A worker's connection to one MCP server, made again whenever it is lost."""

import asyncio
import errno
import logging
import os
import ssl
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, cast

import anyio
import httpx2
import mcp_types as types
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from planner_client.core import codec
from planner_client.core.errors import PoolError

from ..tools.context import Context
from ..tools.signals import OutcomeUnknown, RetryLater, ToolError, Unreachable
from ._hosts import checked_headers
from ._http import push_back
from ._mcp_config import Endpoint
from ._mcp_listing import Listing
from ._mcp_streams import Watched
from ._sandbox import CONFINE, Sandbox
from ._secrets import GivenSecrets

KEY = "executor-pool/key"

_log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_RESTART_SECONDS = 3  # for so long after a loss, calls wait for the server in their slots
_MAX_EVENT_BYTES = 64 << 20
_NEVER_LEFT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)

# The SDK hides HTTP statuses, but makes each request in its caller's context.
_replies: ContextVar[list[httpx2.Response]] = ContextVar("mcp_replies")


class ServerDown(ConnectionError):
    """The server did not answer, for a cause that may pass by itself."""


class LoginNeeded(ConnectionError):
    """The server lists its tools only to somebody who is logged in."""


class ServerLink:
    def __init__(self, name: str, endpoint: Endpoint, start_timeout: float, sandbox: Sandbox | None) -> None:
        self.name, self.endpoint, self.start_timeout, self._sandbox = name, endpoint, start_timeout, sandbox
        self.secrets = GivenSecrets(endpoint.secrets())
        self.origin = codec.digest(self.secrets.mask(" ".join(map(str, endpoint.command or [str(endpoint.url)]))))
        """Stands for the command or URL, whatever credentials are in it."""
        self._was_listed = False
        self._client: Client | None = None
        self._trouble = "it has not been started"
        self._lost_at = 0.0

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """Loading the certificates takes longer than a request."""
        return httpx2.create_ssl_context()

    @property
    def is_up(self) -> bool:
        return self._client is not None

    async def list_tools(self) -> Listing:
        """On a connection of its own. Raises `ConnectionError`."""
        replies = collect_replies()
        try:
            with anyio.fail_after(self.start_timeout):
                async with self._connect(lambda: None) as (_, listing):
                    self._was_listed = True
                    return listing.masked(self.secrets)
        except Exception as error:
            reply = replies[-1] if replies and replies[-1].is_error else None
            is_refused = reply and reply.is_client_error and not push_back(reply.status_code, reply.headers)
            is_set_up_wrongly = is_refused or isinstance(error, FileNotFoundError | PermissionError)
            said = self._describe(error) + (f" (HTTP {reply.status_code})" if reply else "")
            if reply and reply.status_code == 401:
                raise LoginNeeded(said) from None
            raise (ConnectionError if is_set_up_wrongly else ServerDown)(said) from None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """The worker's start waits for the first try, unless the server is known to be down."""
        self._tried, self._lost, self._closing = asyncio.Event(), asyncio.Event(), anyio.CancelScope()
        keeper = asyncio.create_task(self._keep())
        try:
            if self._was_listed:
                await self._tried.wait()
            yield
        finally:
            self._closing.cancel()  # not the task: only anyio's cancellation lets the SDK stop its process
            await keeper

    async def call(self, ctx: Context, tool: str, arguments: dict[str, Any], *, is_rated: bool) -> types.CallToolResult:
        """An error that may have come from the tool's own code is a result with `is_error`."""
        self.secrets.keep_out_of_logs(ctx, self.endpoint.url)
        if self._client is None:
            # A write that is stopped here was never sent, so is not in doubt.
            with suppress(asyncio.CancelledError, TimeoutError):
                async with asyncio.timeout(self._lost_at + _RESTART_SECONDS - time.monotonic()):
                    await self._tried.wait()
            if ctx.should_stop:
                raise Unreachable(f"The MCP server {self.name} was not up in time.", alone=True)
            if self._client and is_rated:  # calls that waited here would all reach the server at once
                raise Unreachable(f"The MCP server {self.name} was restarting.", alone=True)
        if (client := self._client) is None:
            raise Unreachable(f"The MCP server {self.name} is down: {self._trouble}.")
        return await self._call_on(client, ctx, tool, arguments)

    async def _call_on(
        self, client: Client, ctx: Context, tool: str, arguments: dict[str, Any]
    ) -> types.CallToolResult:
        async def pass_on(progress: float, total: float | None, message: str | None) -> None:
            ctx.progress(self.secrets.mask(message or ""), done=progress, total=total)

        replies = collect_replies()
        try:
            meta = cast(types.RequestParamsMeta, {KEY: ctx.idempotency_key})
            return await client.call_tool(tool, arguments, progress_callback=pass_on, meta=meta)
        except MCPError as error:
            if isinstance(error, SessionNotFoundError) and client is self._client:
                self._lose()
            # The official SDKs also say "invalid parameters" when a tool has run and its output fails a check.
            if error.code == types.INVALID_PARAMS and all(reply.status_code in (200, 400) for reply in replies):
                return types.CallToolResult(content=[types.TextContent(text=error.message)], is_error=True)
            raise self._explain(error, replies) from None
        except ValidationError:  # it would quote the answer, unmasked
            raise OutcomeUnknown(f"The MCP server {self.name} gave an answer that is no tool's result.") from None

    def _explain(self, error: MCPError, replies: list[httpx2.Response]) -> PoolError:
        who, cause = f"The MCP server {self.name}", error.__cause__
        if isinstance(error, ConnectionClosedError):
            # With a reply, it is the attempt to resume the answer that could not connect.
            if isinstance(cause, _NEVER_LEFT) and not replies:
                return Unreachable(f"{who} cannot be reached.")
            return OutcomeUnknown(f"{who} was lost during the call.")
        said = f"{who} answered: {self.secrets.mask(error.message)}"
        if len(replies) > 1 and replies[0].is_success:
            return OutcomeUnknown(said)
        if isinstance(error, SessionNotFoundError):
            return RetryLater(f"{who} had ended its session.", alone=True)
        if replies and replies[-1].is_error:
            reply = replies[-1]
            if refusal := self._refusal(reply):
                return refusal
            if reply.is_client_error:
                return ToolError(f"{said} (HTTP {reply.status_code})", code="mcp_error")
        if error.code == types.METHOD_NOT_FOUND:
            return ToolError(said, code="mcp_error")
        return OutcomeUnknown(said)

    def _refusal(self, reply: httpx2.Response) -> PoolError | None:
        """For a reply that says that the request was not handled, and may be made again."""
        return push_back(reply.status_code, reply.headers)

    async def _keep(self) -> None:
        pause = _FIRST_PAUSE
        with self._closing:
            while True:
                began = time.monotonic()
                try:
                    await self._hold()
                except Exception as error:
                    self._trouble = self._describe(error)
                    self._client = None
                    self._next_try()
                pause = _FIRST_PAUSE if time.monotonic() - began > _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
                _log.warning("MCP server %s: %s. Trying again in %.1f s.", self.name, self._trouble, pause)
                await asyncio.sleep(pause)

    async def _hold(self) -> None:
        self._lost = asyncio.Event()
        with anyio.fail_after(self.start_timeout) as start:
            async with self._connect(self._lose) as (client, _):
                if self._lost.is_set():
                    raise ConnectionError("it ended as soon as it had started")
                start.deadline, self._client = float("inf"), client
                self._next_try()
                await self._lost.wait()

    def _lose(self) -> None:
        if self._client:
            self._lost_at = time.monotonic()
        self._client, self._trouble = None, "the connection was lost"
        self._lost.set()

    def _next_try(self) -> None:
        tried, self._tried = self._tried, asyncio.Event()
        tried.set()

    @asynccontextmanager
    async def _connect(self, on_end: Callable[[], object]) -> AsyncIterator[tuple[Client, Listing]]:
        listing, transport = Listing(), self._transport(on_end)
        async with Client(transport, validate_tool_results=False, cache=None, middleware=[listing.screen]) as client:
            await listing.read(client)  # the SDK also learns from it which arguments must go in headers too
            yield client, listing

    @asynccontextmanager
    async def _transport(self, on_end: Callable[[], object]) -> AsyncIterator[Any]:
        endpoint = self.endpoint
        async with AsyncExitStack() as stack:
            if endpoint.command:
                program, *args = map(str, endpoint.command)
                server = StdioServerParameters(command=program, args=args, env=dict(endpoint.env or {}))
                server.cwd = endpoint.cwd
                if self._sandbox:
                    home = tempfile.TemporaryDirectory(prefix="executor-pool-", ignore_cleanup_errors=True)
                    server = _confined(server, endpoint.program(), self._sandbox, stack.enter_context(home))
                transport = stdio_client(server, sys.__stderr__ or sys.stderr)  # Celery's stand-in has no descriptor
            else:
                requests_log, mask_line = logging.getLogger("httpx2"), partial(_mask_line, self.secrets)
                requests_log.addFilter(mask_line)  # it logs each URL, where some servers take their key
                stack.callback(requests_log.removeFilter, mask_line)
                http = httpx2.AsyncClient(
                    headers=checked_headers(endpoint.headers or {}),
                    verify=self.tls,
                    timeout=httpx2.Timeout(None, connect=10),
                    limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32),
                    event_hooks={"response": [_note_reply]},
                )
                transport = streamable_http_client(
                    str(endpoint.url),
                    http_client=await stack.enter_async_context(http),
                    max_sse_event_size=_MAX_EVENT_BYTES,
                    keep_open_on_network_error=True,
                )
            read, write = await stack.enter_async_context(transport)
            yield Watched(read, on_end), write

    def _describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"it did not answer within {self.start_timeout:g} s"
        if isinstance(error, ConnectionClosedError) and self.endpoint.command:
            return "its process ended; its own output says why"
        return self.secrets.mask(str(error.__cause__ or "") or str(error) or type(error).__name__)


def _confined(server: StdioServerParameters, program: str | None, sandbox: Sandbox, home: str) -> StdioServerParameters:
    """The server may write its `cwd` and `home`. Without a `cwd` it starts in `home`, and not where the worker is."""
    if program is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), server.command)
    folder = os.path.abspath(server.cwd or home)
    words = [*CONFINE, sandbox.rules(folder, home), program, *server.args]
    env = {"HOME": home, "TMPDIR": home, **(server.env or {})}
    return StdioServerParameters(command=words[0], args=words[1:], env=env, cwd=folder)


def collect_replies() -> list[httpx2.Response]:
    _replies.set([])
    return _replies.get()


async def _note_reply(reply: httpx2.Response) -> None:
    with suppress(LookupError):
        if reply.request.method == "POST" and not reply.is_redirect:
            _replies.get().append(reply)


def _mask_line(secrets: GivenSecrets, record: logging.LogRecord) -> bool:
    record.msg, record.args = secrets.mask(record.getMessage()), ()
    return True
