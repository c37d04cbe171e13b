"""The pool's tools in a pydantic-ai agent: `agent.run(prompt, toolsets=[PoolToolset(run)])`."""

from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.exceptions import ModelRetry, ToolFailed
from pydantic_ai.messages import BinaryContent, ModelMessage, ModelResponse, ToolReturnPart
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from .._run import Run
from .._sync import SyncRun
from ..core.codec import NotJSON
from ..judging.schemas import parse_arguments
from ..providers.attachments import LEFT_OUT, attached_to, noted, too_old
from ..providers.definitions import portable
from ..providers.formats import ToolCall
from ..providers.pydantic_ai_messages import content, stop_reason_of
from ..providers.wording import OUTPUT_CHARS
from ..turns.search import MAX_TOOLS
from ._bridge import Bridge

__all__ = ["PoolToolset"]


class _AnyObject:
    """Only reads the arguments; the pool checks them against the tool's schema."""

    def validate_python(self, input: Any, **options: Any) -> dict[str, Any]:
        try:
            arguments = parse_arguments(input)
        except NotJSON as error:
            raise ModelRetry(f"The arguments {error}. Send one complete JSON object.") from None
        if not isinstance(arguments, dict):
            raise ModelRetry("The arguments must be a JSON object.")
        return arguments

    validate_json = validate_python


class PoolToolset(AbstractToolset[Any]):
    """Gives a Pydantic AI agent the tools of a run. A call that needs approval waits for it."""

    def __init__(
        self, run: Run | SyncRun, *, output_chars: int = OUTPUT_CHARS, max_tools: int = MAX_TOOLS, files: bool = True
    ) -> None:
        self._bridge = Bridge(run, output_chars, max_tools, files)
        self._run = self._bridge.run

    @property
    def id(self) -> str:
        """The name by which Pydantic AI knows this toolset."""
        return "executor-pool"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """Pydantic AI calls this at each step, for the tools that the run may call."""
        _drop_old_files(ctx.messages)
        return {
            tool.name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=tool.name, description=tool.description, parameters_json_schema=portable(tool.schema)
                ),
                max_retries=ctx.max_retries,
                args_validator=_AnyObject(),
            )
            for tool in await self._bridge.wait(self._bridge.tools(self._run))
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        """Pydantic AI calls this for each tool call. It has the pool run it, and returns what the model is told."""
        # `run_step` starts again when an agent is given a saved history; the count of responses does not.
        responses = [message for message in ctx.messages if isinstance(message, ModelResponse)]
        place, stop_reason = [len(responses), ctx.tool_call_id], stop_reason_of(responses[-1]) if responses else None
        received = responses[-1].timestamp.timestamp() if responses else None  # a saved history keeps it
        work = self._bridge.call(self._run, ToolCall(name, tool_args), place, stop_reason, response=received)
        answer = await self._bridge.wait(work)
        if answer.is_error:
            raise ToolFailed(answer.text)
        return content(answer.text, answer.attachments)


def _drop_old_files(messages: list[ModelMessage]) -> None:
    """From the pool's own replies. A toolset has no way to change only the request, so this changes the history."""
    replies: list[Any] = [part for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]
    replies = [reply for reply in replies if isinstance(reply.content, list) and attached_to(str(*reply.content[:1]))]
    sizes = [[len(part.data) for part in reply.content if isinstance(part, BinaryContent)] for reply in replies]
    for at in too_old(sizes):
        replies[at].content = noted(replies[at].content[0], LEFT_OUT)
