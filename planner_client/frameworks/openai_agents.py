"""The pool's tools in OpenAI Agents: `Agent(name="support", tools=await pool_tools(run))`."""

from functools import partial
from typing import Any

from agents import Tool, ToolOutputFileContent, ToolOutputImage, ToolOutputText
from agents.tool_context import ToolContext

from .._run import Run
from .._sync import SyncRun
from ..providers.attachments import data_url, label, pdf_name
from ..providers.definitions import definitions
from ..providers.formats import ToolCall
from ..providers.viewable import PDF, Attachment
from ..providers.wording import OUTPUT_CHARS
from ..turns.search import MAX_TOOLS
from ._agents_chat import PoolTool, disowned, watch_chat_models
from ._agents_files import watch_responses_models
from ._bridge import Bridge

__all__ = ["pool_tools"]


async def pool_tools(
    run: Run | SyncRun,
    *,
    output_chars: int = OUTPUT_CHARS,
    strict: bool = False,
    max_tools: int = MAX_TOOLS,
    files: bool = True,
) -> list[Tool]:
    """The tools that the run may call now. A call that needs approval waits for it."""
    bridge = Bridge(run, output_chars, max_tools, files)
    watch_chat_models()
    watch_responses_models()

    async def invoke(name: str, ctx: ToolContext[Any], arguments: str) -> Any:
        stop_reason = disowned(arguments) or (ctx.tool_call.status if ctx.tool_call else None)
        # The framework itself refuses an id that is reused for another call, but only within one `Runner.run`.
        work = bridge.call(
            bridge.run, ToolCall(name, arguments), ctx.tool_call_id, stop_reason, response=_response(ctx)
        )
        answer = await bridge.wait(work)
        files = [part for file in answer.attachments for part in _parts(file)]
        return [ToolOutputText(text=answer.text), *files] if files else answer.text

    return [
        PoolTool(
            tool["name"],
            tool["description"],
            tool["parameters"],
            partial(invoke, tool["name"]),
            strict_json_schema=tool["strict"],
        )
        for tool in definitions("openai-responses", await bridge.wait(bridge.tools(bridge.run)), strict=strict)
    ]


def _response(ctx: ToolContext[Any]) -> object:
    """Whatever ids the provider has given the response, and the user's message that it answers."""
    call, asked = ctx.tool_call, [item.get("content") for item in ctx.turn_input if item.get("role") == "user"]
    provided = getattr(call, "provider_data", None) or {}
    return [provided.get("response_id"), call and call.id, _words(asked[-1]) if asked else None]


def _words(content: Any) -> str:
    """The same whether a message is text or a list of parts, as a saved state may have turned it into."""
    return content if isinstance(content, str) else "".join(str(part.get("text", "")) for part in content or ())


def _parts(file: Attachment) -> list[Any]:
    if file.media_type == PDF:
        return [
            ToolOutputText(text=label(file)),
            ToolOutputFileContent(file_data=data_url(file), filename=pdf_name(file)),
        ]
    return [ToolOutputText(text=label(file)), ToolOutputImage(image_url=data_url(file))]
