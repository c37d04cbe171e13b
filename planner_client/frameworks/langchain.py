"""The pool's tools in a LangChain or LangGraph agent: `create_agent(model, middleware=[PoolMiddleware(client)])`."""

from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.runtime import ExecutionInfo
from langgraph.types import Command, interrupt

from .._client import Client
from .._run import Run, RunOptions
from .._sync import SyncClient, SyncRun
from .._turns.formats import ToolCall, definition
from .._turns.turn import Answer
from .._turns.wording import OUTPUT_CHARS
from ..protocol.errors import ConfigError
from ..protocol.results import Status
from ._bridge import Bridge

__all__ = ["PoolMiddleware"]

_Outcome = ToolMessage | Command[Any]


class PoolMiddleware(AgentMiddleware[Any, Any]):
    """Given a client, each thread is a run with `options`. Given a run, all threads share it.

    A call that awaits approval interrupts the graph with {action_id, tool, arguments}. Decide it in
    the pool and resume: the resume value itself approves nothing.
    """

    def __init__(
        self,
        pool: Client | SyncClient | Run | SyncRun,
        *,
        output_chars: int = OUTPUT_CHARS,
        **options: Unpack[RunOptions],
    ) -> None:
        self._bridge, self._options = Bridge(pool, output_chars), options
        if options and isinstance(self._bridge.inner, Run):
            raise ConfigError("A run has its options already. Give them to client.run(), or pass the client.")
        if not isinstance(allow := options.get("allow"), str | None):
            options["allow"] = list(allow)  # it is read again for each thread

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._bridge.block(self._with_tools(request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return await handler(await self._bridge.wait(self._with_tools(request)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Outcome]) -> _Outcome:
        return handler(request) if request.tool else _reply(request, self._bridge.block(self._call(request)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Outcome]]
    ) -> _Outcome:
        return await handler(request) if request.tool else _reply(request, await self._bridge.wait(self._call(request)))

    async def _with_tools(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        """The agent's own tools keep their names."""
        own = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        tools = await self._bridge.tools(self._run(request.runtime.execution_info))
        added = [definition("openai-chat", tool) for tool in tools if tool.name not in own]
        return request.override(tools=[*request.tools, *added])

    async def _call(self, request: ToolCallRequest) -> Answer:
        info, call = request.runtime.execution_info, request.tool_call
        place = [info and info.thread_id, _place(request) or (info and info.task_id)]
        made = ToolCall(call["name"], call["args"])
        return await self._bridge.call(self._run(info), made, place, wait_for_approval=False)

    def _run(self, info: ExecutionInfo | None) -> Run:
        if not isinstance(client := self._bridge.inner, Client):
            return self._bridge.run
        if not (info and info.thread_id):
            raise ConfigError("Put a thread_id in the graph's config, or give PoolMiddleware a run, not a client.")
        return client.run(str(info.thread_id), **self._options)


def _place(request: ToolCallRequest) -> list[object] | None:
    """The saved message that made the call. Unlike the task's id, it is the same in a fork of the checkpoint."""
    messages = request.state["messages"]
    for at in reversed(range(len(messages))):
        if isinstance(message := messages[at], AIMessage):
            alike = [position for position, call in enumerate(message.tool_calls) if call == request.tool_call]
            return [message.id, at, alike[0]] if message.id and len(alike) == 1 else None
    return None


def _reply(request: ToolCallRequest, answer: Answer) -> ToolMessage:
    call, result = request.tool_call, answer.result
    # The task starts afresh on each resume. Until a person decides, past resume values are used up and it stops again.
    while result.status is Status.AWAITING_APPROVAL:
        interrupt({"action_id": result.id, "tool": result.tool, "arguments": call["args"]})
    status = "error" if answer.is_error else "success"
    return ToolMessage(answer.text, tool_call_id=call["id"] or "", name=call["name"], status=status)
