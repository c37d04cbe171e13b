"""The pool's tools in OpenAI Agents: `Agent(name="support", tools=await pool_tools(run))`."""

from functools import partial
from typing import Any

from agents import FunctionTool, Tool
from agents.tool_context import ToolContext

from .._run import Run
from .._sync import SyncRun
from .._turns.formats import ToolCall
from .._turns.wording import OUTPUT_CHARS
from ._bridge import Bridge

__all__ = ["pool_tools"]


async def pool_tools(run: Run | SyncRun, *, output_chars: int = OUTPUT_CHARS) -> list[Tool]:
    """The tools that the run may call now. A call that needs approval waits for it."""
    bridge = Bridge(run, output_chars)

    async def invoke(name: str, ctx: ToolContext[Any], arguments: str) -> str:
        # The framework itself refuses an id that is reused for another call.
        return (await bridge.wait(bridge.call(bridge.run, ToolCall(name, arguments), ctx.tool_call_id))).text

    return [
        FunctionTool(tool.name, tool.description, tool.schema, partial(invoke, tool.name), strict_json_schema=False)
        for tool in await bridge.wait(bridge.tools(bridge.run))
    ]
