"""Answers MCP requests, each for the planner that it comes from."""

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from planner_client import ConfigError, Handle, PoolError, Progress, Result, Status
from planner_client.core import codec
from planner_client.core.calls import CallOptions, start_time
from planner_client.core.errors import did_you_mean
from planner_client.judging.values import with_long_numbers

from ..access.identity import Identity
from ..access.planner import Planner, Ticket
from ..access.pool import Access
from ..access.trouble import explain
from ..access.waits import LONGEST_WAIT
from . import replies
from .shares import END_TURN

Request = ServerRequestContext[Any]

SENT_AS = "sent-as"
"""In the `_meta` of a request over stdio: its own text, if that has numbers which the SDK may round."""

_META = "executor-pool/"
_NEAR_META = re.compile(r"executor\W?_?pool[\W_](?P<option>\w{1,30})|(idempotency[_-]?)?key", re.IGNORECASE)
_OPTIONS = (*CallOptions.__annotations__, "wait", "run")


class Gateway:
    def __init__(
        self,
        access: Access,
        wait: float,
        identify: Callable[[Request], Identity],
        fixed: Mapping[str, str] | None = None,
    ) -> None:
        """`fixed` has the `user` and the `run` of every request, if the server is for one."""
        self._access, self._wait, self._identify, self._fixed = access, wait, identify, fixed or {}
        self.server: Server[Any] = Server(
            "executor-pool",
            version=version("executor-pool"),
            get_tool_input_schema=lambda name: None,  # or the SDK would list the tools for every call
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def _list_tools(self, request: Request, _: object) -> types.ListToolsResult:
        try:
            specs = await self._access.planner(self._identify(request)).catalog()
        except PoolError as error:
            raise MCPError(types.INTERNAL_ERROR, explain(error).message) from None
        own = {tool.name: tool for tool in (replies.RESULT, replies.CANCEL)}
        return types.ListToolsResult(tools=[*(replies.tool(s) for s in specs if s.name not in own), *own.values()])

    async def _call_tool(self, request: Request, params: types.CallToolRequestParams) -> types.CallToolResult:
        planner, arguments = self._access.planner(self._identify(request)), params.arguments or {}
        try:
            options = _options(request.meta or {})
            wait = options.pop("wait", self._wait)
            for name, value in self._fixed.items():
                if options.setdefault(name, value) != value:
                    raise ConfigError(f"This server acts for one {name}, so _meta cannot name another.")
            if params.name not in (replies.RESULT.name, replies.CANCEL.name):
                exact = await _exact_arguments(request) or arguments
                return await self._start(request, planner, params.name, exact, options, wait)
            ticket = await planner.find(str(arguments.get("id")).strip(), options.get("user"))
            if params.name == replies.CANCEL.name:
                await ticket.cancel("Cancelled over MCP.")
            return await self._answer(request, ticket, wait)
        except PoolError as error:
            return replies.trouble(explain(error))

    async def _start(
        self, request: Request, planner: Planner, tool: str, arguments: Any, options: dict[str, Any], wait: float
    ) -> types.CallToolResult:
        ticket = await planner.submit(
            tool, arguments, options.pop("run", None), from_model=not options.get("key"), **options
        )
        if request.request and (end_turn := request.request.scope.get(END_TURN)):
            end_turn()
        try:
            return await self._answer(request, ticket, wait)
        except asyncio.CancelledError:
            # A duplicate's action is an earlier request's.
            if not (self._access.waits.leaving or ticket.handle.duplicate):
                with anyio.CancelScope(shield=True), suppress(PoolError):
                    if _was_told_to_cancel(request) or not await _goes_on(planner, ticket.handle, tool, options):
                        await ticket.cancel("The MCP request was cancelled.")
            raise

    async def _answer(self, request: Request, ticket: Ticket, wait: float) -> types.CallToolResult:
        """The result if it comes in time, and otherwise the id to come back with."""
        reporter = _Reporter(request)
        listener = reporter.report if "progress_token" in (request.meta or {}) else None
        try:
            outcome = await self._access.waits.outcome(ticket, wait, listener)
            await reporter.flush()
        finally:
            reporter.close()
        if not isinstance(outcome, Result):
            return replies.pending(ticket.id, outcome)
        reply = await replies.ended(ticket.id, outcome, ticket.handle)
        if outcome.changed_arguments is not None:
            replies.tell_changes(reply, outcome.changed_arguments)
        return reply


class _Reporter:
    """Passes progress on, skipping what a slow reader has no time for."""

    def __init__(self, request: Request) -> None:
        self._session = request.session
        self._latest: Progress | None = None
        self._sent: Progress | None = None
        self._count = -1.0
        self._sender: asyncio.Task[None] | None = None

    def report(self, progress: Progress) -> None:
        self._latest = progress
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())

    async def flush(self) -> None:
        if self._sender:
            await asyncio.wait([self._sender], timeout=1)

    def close(self) -> None:
        if self._sender:
            self._sender.cancel()

    async def _send(self) -> None:
        while self._latest and self._latest != self._sent:
            progress = self._sent = self._latest
            # MCP wants a number that always rises. A tool may give none, and a retry starts again.
            done = progress.done or 0
            self._count = done if done > self._count else self._count + 0.001
            await self._session.report_progress(self._count, progress.total, progress.message or None)


async def _exact_arguments(request: Request) -> Any:
    """The arguments with all the digits that were sent, or None if the SDK has lost none."""
    text: Any = await request.request.body() if request.request else (request.meta or {}).get(SENT_AS)
    message = with_long_numbers(text, None) if text else None
    return message and message["params"].get("arguments")


def _was_told_to_cancel(request: Request) -> bool:
    """Whether the client cancelled the request, and did not merely leave.

    The SDK interrupts a handler alike for both.
    """
    return request.session._request_outbound.cancel_requested.is_set()


async def _goes_on(planner: Planner, handle: Handle, tool: str, options: Mapping[str, Any]) -> bool:
    """Whether an action outlives its caller's connection: if a resend can join it, or stopping it leaves doubt."""
    if options.get("key"):
        return True
    if not (spec := await planner.spec(tool)):
        return False
    return bool(spec.key) or (spec.effect != "read" and (await handle.state()).status is Status.RUNNING)


def _options(meta: Mapping[str, Any]) -> dict[str, Any]:
    """A call's options, from `_meta`. A misspelt key is refused, since without it a retry would repeat the effect."""
    options = {name.removeprefix(_META): value for name, value in meta.items() if name.startswith(_META)}
    for name in options.keys() - set(_OPTIONS):
        shown = codec.clean(name, 100)
        raise ConfigError(f"_meta has no option {_META + shown!r}.{did_you_mean(shown, _OPTIONS)}")
    for name in meta:
        if not name.startswith(_META) and (near := _NEAR_META.fullmatch(name)):
            meant = _META + (near["option"] or "key").lower()
            raise ConfigError(f"_meta has {name!r}, which the pool would not honour. Call it {meant!r}.")
    options = {name: value for name, value in options.items() if value is not None}
    if "start_at" in options:
        options["start_at"] = start_time(options["start_at"])
    wait = options.get("wait", 0)
    if type(wait) not in (int, float) or not 0 <= wait <= LONGEST_WAIT:
        raise ConfigError(f"{_META}wait must be a number of seconds from 0 to {LONGEST_WAIT}.")
    return options
