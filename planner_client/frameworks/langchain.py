"""The pool's tools in a LangChain or LangGraph agent: `create_agent(model, middleware=[PoolMiddleware(client)])`."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.runtime import ExecutionInfo
from langgraph.types import Command, Interrupt

from .._client import Client
from .._run import Run
from .._scope import RunOptions
from .._sync import SyncClient, SyncRun
from ..core.codec import digest
from ..core.errors import ConfigError
from ..core.results import Status
from ..providers.definitions import definitions
from ..providers.formats import ToolCall
from ..providers.wording import OUTPUT_CHARS
from ..turns.search import MAX_TOOLS, unwrapped
from ..turns.turn import Answer
from ._bridge import Bridge
from ._langchain_files import with_files
from ._langchain_saving import await_until_saved, wait_until_saved
from ._langchain_turns import stop_reason, watching

__all__ = ["PoolMiddleware"]

_log = logging.getLogger("planner_client")

_Outcome = ToolMessage | Command[Any]


class PoolMiddleware(AgentMiddleware[Any, Any]):
    """Gives a LangChain agent the pool's tools.

    Given a client, each thread is a run with `options`. Given a run, all threads share it.

    A call that awaits approval interrupts the graph with {action_id, tool, arguments}. Decide it in
    the pool and resume: the resume value itself approves nothing.
    """

    def __init__(
        self,
        pool: Client | SyncClient | Run | SyncRun,
        *,
        output_chars: int = OUTPUT_CHARS,
        strict: bool = False,
        max_tools: int = MAX_TOOLS,
        files: bool = True,
        **options: Unpack[RunOptions],
    ) -> None:
        self._bridge, self._options = Bridge(pool, output_chars, max_tools, files), options
        self._strict, self._left_out = strict, set[str]()
        if options and isinstance(self._bridge.inner, Run):
            raise ConfigError("A run has its options already. Give them to client.run(), or pass the client.")
        if not isinstance(allow := options.get("allow"), str | None):
            options["allow"] = list(allow)  # it is read again for each thread

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        """LangChain calls this around each request to the model, which gains the run's tools."""
        request = self._bridge.block(self._with_tools(request))
        with watching() as stream:
            return stream.mark(handler(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        """`wrap_model_call` for an async agent."""
        request = await self._bridge.wait(self._with_tools(request))
        with watching() as stream:
            return stream.mark(await handler(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Outcome]) -> _Outcome:
        """LangChain calls this for each tool call. The pool runs it, unless the tool is the agent's own."""
        if request.tool:
            return handler(request)
        if self._bridge.block(self._is_write(request)):
            wait_until_saved(request.runtime.config)
        return _reply(request, self._bridge.block(self._call(request)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Outcome]]
    ) -> _Outcome:
        """`wrap_tool_call` for an async agent."""
        if request.tool:
            return await handler(request)
        if await self._bridge.wait(self._is_write(request)):
            await await_until_saved(request.runtime.config)
        return _reply(request, await self._bridge.wait(self._call(request)))

    async def _with_tools(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        """The agent's own tools keep their names."""
        own = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        run = self._run(request.runtime.execution_info)
        if self._bridge.shows_files:
            request = request.override(messages=await with_files(request.messages, run))
        tools = await self._bridge.tools(run, len(request.tools))
        tools = [tool for tool in tools if tool.name not in own]
        if _is_a(request.model, "ChatAnthropic"):
            return request.override(tools=[*request.tools, *definitions("anthropic", tools, strict=self._strict)])
        only_strict = _takes_only_strict_tools(request)
        added = definitions("openai-chat", tools, strict=self._strict or only_strict)
        if only_strict:
            self._warn({tool["function"]["name"] for tool in added if "strict" not in tool["function"]})
            added = [tool for tool in added if "strict" in tool["function"]]
        return request.override(tools=[*request.tools, *added])

    def _warn(self, left_out: set[str]) -> None:
        if new := left_out - self._left_out:
            self._left_out |= new
            _log.warning(
                "With response_format, OpenAI takes only strict tools, so these are left out: %s. "
                "Give their arguments types, or pass response_format=ToolStrategy(...).",
                ", ".join(sorted(new)),
            )

    async def _is_write(self, request: ToolCallRequest) -> bool:
        made = ToolCall(request.tool_call["name"], request.tool_call["args"])
        return await self._bridge.is_write(self._run(request.runtime.execution_info), made)

    async def _call(self, request: ToolCallRequest) -> Answer:
        info, call, (at, message) = request.runtime.execution_info, request.tool_call, _turn(request)
        # Unlike the task's id, the saved message is the same in a fork of the checkpoint.
        alike = [position for position, other in enumerate(message.tool_calls) if other == call]
        saved = [message.id, at, alike[0]] if message.id and len(alike) == 1 else None
        place = [info and info.thread_id, saved or (info and info.task_id)]
        made = ToolCall(call["name"], call["args"])
        return await self._bridge.call(self._run(info), made, place, stop_reason(message), wait_for_approval=False)

    def _run(self, info: ExecutionInfo | None) -> Run:
        if not isinstance(client := self._bridge.inner, Client):
            return self._bridge.run
        if not (info and info.thread_id):
            raise ConfigError("Put a thread_id in the graph's config, or give PoolMiddleware a run, not a client.")
        return client.run(str(info.thread_id), **self._options)


def _is_a(model: object, name: str) -> bool:
    """By name, so that no provider's package is imported."""
    return any(base.__name__ == name for base in type(model).__mro__)


def _takes_only_strict_tools(request: ModelRequest[Any]) -> bool:
    """OpenAI's SDK raises on any other when it parses a structured answer."""
    parses = request.response_format is not None and not isinstance(request.response_format, ToolStrategy)
    return parses and _is_a(request.model, "BaseChatOpenAI") and not getattr(request.model, "use_responses_api", False)


def _turn(request: ToolCallRequest) -> tuple[int, AIMessage]:
    """The message that made the call, and its position."""
    messages = request.state["messages"]
    found = ((at, messages[at]) for at in reversed(range(len(messages))) if isinstance(messages[at], AIMessage))
    return next(found, (0, AIMessage("")))


def _reply(request: ToolCallRequest, answer: Answer) -> ToolMessage:
    call, result = request.tool_call, answer.result
    if result.status is Status.AWAITING_APPROVAL:
        # A turn's approvals share one id, since LangGraph refuses a plain resume while several are pending.
        # The task starts afresh on each resume and asks the pool, so the resume value is never read.
        info, (at, message) = request.runtime.execution_info, _turn(request)
        arguments = unwrapped(ToolCall(call["name"], call["args"])).arguments
        asked = {"action_id": result.id, "tool": result.tool, "arguments": arguments}
        raise GraphInterrupt([Interrupt(asked, id=digest(info and info.thread_id, at, message.id))])
    status = "error" if answer.is_error else "success"
    return ToolMessage(answer.text, tool_call_id=call["id"] or "", name=call["name"], status=status)
