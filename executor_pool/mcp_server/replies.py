"""The pool's tools and results in MCP's terms."""

import logging
from dataclasses import replace
from typing import Any

import mcp_types as types

from planner_client import ActionState, Handle, PoolError, Result, Status, ToolSpec
from planner_client.core import codec
from planner_client.providers.wording import OUTPUT_LOST, next_step

from ..access.trouble import Trouble
from .blocks import blocks_of

_log = logging.getLogger(__name__)

_ID_SCHEMA = {
    "type": "object",
    "properties": {"id": {"type": "string", "description": "The id that the call gave."}},
    "required": ["id"],
}
RESULT = types.Tool(
    name="pool_result",
    description="Wait for the result of an earlier call that had not ended and gave an id.",
    input_schema=_ID_SCHEMA,
    annotations=types.ToolAnnotations(read_only_hint=True),
)
CANCEL = types.Tool(
    name="pool_cancel",
    description="Cancel an earlier call that had not ended and gave an id.",
    input_schema=_ID_SCHEMA,
    annotations=types.ToolAnnotations(idempotent_hint=True),
)


def tool(spec: ToolSpec) -> types.Tool:
    is_repeatable = spec.effect != "write" and spec.program is None
    hints = types.ToolAnnotations(read_only_hint=spec.effect == "read", idempotent_hint=is_repeatable)
    return types.Tool(name=spec.name, description=spec.description, input_schema=spec.schema, annotations=hints)


async def ended(ticket: str, result: Result, handle: Handle) -> types.CallToolResult:
    facts = {
        "id": ticket,
        "status": result.status.value,
        "attempts": result.attempts,
        "duplicate": result.duplicate,
        "in_doubt": result.in_doubt,
    }
    if result.ok:
        text = result.output if isinstance(result.output, str) else codec.dumps(result.output)
        try:
            blocks = await blocks_of(result.output, text, handle)
        except PoolError as fault:  # an error would have the model make the call again
            again = f'Do not repeat the call, which succeeded. Call {RESULT.name} with {{"id": "{ticket}"}} later.'
            facts["next"] = said = f"Its files cannot be read now. {again}"
            blocks = [types.TextContent(text=text), types.TextContent(text=f"[{said}]")]
            _log.warning("The files of %s were not sent: %s", result.id, fault)
        if result.output_lost:
            facts["output_lost"], blocks = True, [*blocks, types.TextContent(type="text", text=OUTPUT_LOST)]
        return types.CallToolResult(content=blocks, structured_content={**facts, "output": result.output})
    error = result.error and {"code": result.error.code, "message": result.error.message}
    step = next_step(replace(result, status=Status.UNKNOWN) if result.in_doubt else result)
    text = f"{result.status}: {error['message'] if error else ''}\n{step}"
    return _reply(text, {**facts, "error": error, "next": step}, is_error=True)


def pending(ticket: str, state: ActionState) -> types.CallToolResult:
    """The reply for a call that has not ended. It is no error, because a model answers an error by calling again."""
    why = state.waiting
    step = f'Do not repeat it. Call {RESULT.name} with {{"id": "{ticket}"}} to wait.'
    facts = {"id": ticket, "status": state.status.value, "waiting": why, "next": f"The call has not ended. {step}"}
    asking = codec.present(request=state.request, summary=state.summary, account=state.account)
    reply = _reply(f"The call has not ended: {why}. {step}", facts | asking, is_error=False)
    if state.connect_url:  # for the client's own code, since its model sees the rest
        reply.meta = {"executor-pool/connect_url": state.connect_url}
    return reply


def tell_changes(reply: types.CallToolResult, changed: dict[str, Any]) -> None:
    """Adds what an approver changed, or the model would take the outcome for that of its own arguments."""
    said = f"An approver changed these arguments before the call ran: {codec.dumps(changed)}"
    reply.content.append(types.TextContent(text=said))
    reply.structured_content = {**(reply.structured_content or {}), "changed_arguments": changed}


def trouble(met: Trouble) -> types.CallToolResult:
    """For a request that has no result to show."""
    facts = {"error": {"code": met.code, "message": met.message}, "in_doubt": met.in_doubt}
    return _reply(met.message, facts, is_error=True)


def _reply(text: str, facts: dict[str, Any], *, is_error: bool) -> types.CallToolResult:
    """Some clients show their model only the text and others only the facts, so each must say all that matters."""
    return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=facts, is_error=is_error)
