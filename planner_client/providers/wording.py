"""What a model is told about a result: one JSON object that names its source."""

from typing import Any

from ..core.codec import clean, dumps
from ..core.errors import ConfigError
from ..core.results import Result, Status
from ..judging.catalog import ToolSpec

OUTPUT_CHARS = 16_000
_FEWEST_CHARS = 100

PAGER = ToolSpec(
    "read_output",
    "Read the output of an earlier tool call that was cut, trimmed or still pending, or read a file. "
    "It runs nothing again.",
    {
        "type": "object",
        "properties": {
            "id": {"type": "string", "description": "The id given in the earlier reply, or a file_id."},
            "offset": {"type": "integer", "minimum": 0, "description": "The character to start at. Default: 0."},
        },
        "required": ["id"],
        "additionalProperties": False,
    },
    effect="read",
)

_NEXT_BY_CODE = {
    "invalid_arguments": "Nothing ran. Correct the arguments and call again.",
    "unknown_tool": "Nothing ran. Use one of the tools that you were given.",
    "forbidden": "Nothing ran. Do not try this tool again; use another, or say that you are not allowed.",
    "over_budget": "Nothing ran. Answer with what you have.",
    "denied": "Nothing ran. Do not ask again or work round the decision; tell the user.",
    "key_conflict": "Nothing ran. This was already requested with other arguments; tell the user.",
    "approval_expired": "Nothing ran. Tell the user that nobody approved it.",
    "not_connected": "Nothing ran. Tell the user that this needs their account to be connected.",
    "no_user": "Nothing ran. Do not try this tool again; say that it needs a user who is logged in.",
    "retries_exhausted": "It was already retried. Use another way, or say that the tool is unavailable.",
    "output_too_large": "Ask for less at a time.",
    "skipped": "Nothing ran. Deal with the earlier call first, and call this again if it is still needed.",
    "not_started": "It has not run. Call it again once the calls before it have ended, if it is still needed.",
}
_NEXT_BY_STATUS = {
    Status.FAILED: "The same call will probably fail again. Change it, use another way, or report the failure.",
    Status.REJECTED: "Nothing ran. Change the call, or report why it was refused.",
    Status.CANCELLED: "Do not call it again unless the user asks.",
    Status.EXPIRED: "Nothing ran. Call it again if it is still needed.",
}
_IN_DOUBT = (
    "Do not repeat this call: it may have taken effect. Check with a tool that only reads, "
    "or tell the user that the outcome is not known."
)
OUTPUT_LOST = "The call succeeded, but not all of its output was kept. Do not repeat it to get the rest."
_MEMORY_LOST = "The call took effect, but its changes to the run's memory were not saved. Do not repeat it."
_PENDING = "Do not repeat this call: it is still under way. Tell the user that it is pending."


def check_budget(output_chars: int) -> None:
    if not (isinstance(output_chars, int) and output_chars >= _FEWEST_CHARS):
        raise ConfigError(f"output_chars must be a whole number from {_FEWEST_CHARS} up, not {output_chars!r}.")


def next_step(result: Result) -> str:
    """What a model should do about a result that is no success."""
    # A tool chooses its own codes, so none may soften the warning.
    if result.in_doubt or result.status is Status.UNKNOWN:
        return _IN_DOUBT
    by_code = result.error and _NEXT_BY_CODE.get(result.error.code)
    return by_code or _NEXT_BY_STATUS.get(result.status, _PENDING)


def describe(result: Result, source: str, most: int = OUTPUT_CHARS, offset: int = 0, **facts: Any) -> str:
    """The output takes at most `most` characters of the reply, escapes included. `facts` are further fields."""
    reply: dict[str, Any] = {"tool": source, "status": result.status, **facts}
    if result.changed_arguments is not None:
        reply["arguments_changed_by_approver"] = result.changed_arguments
    if warnings := [OUTPUT_LOST] * result.output_lost + [_MEMORY_LOST] * (result.ok and result.memory_lost):
        reply["warning"] = " ".join(warnings)
    if not result.ok:
        if result.id and not result.status.ended:
            reply["id"] = result.id
        if result.error:
            reply["error"] = {"code": result.error.code, "message": clean(result.error.message, max(most, 1000))}
        return dumps({**reply, "next": next_step(result)})
    encoded = dumps(result.output)
    if len(encoded) <= most and not offset:
        return dumps({**reply, "output": result.output})
    text = result.output if isinstance(result.output, str) else encoded
    page = text[offset : offset + most]
    while (size := len(dumps(page))) > most:
        page = page[: len(page) * most // size]
    end = min(offset + len(page), len(text))
    reply |= {"output": page, "cut": {"id": result.id, "from": min(offset, end), "to": end, "total": len(text)}}
    if end < len(text):
        reply["next"] = (
            f"The output was cut. To read on, call {PAGER.name} with this id and offset {end}. "
            "Without that tool, ask for less."
        )
    return dumps(reply)


def not_whole(stop_reason: str | None) -> str:
    """Why a call that may look fine was rejected."""
    cause = f" ({stop_reason})" if stop_reason else ""
    return f"The reply that made this call was not completed{cause}, so the call may not be whole."


def trimmed(source: str, status: str, action_id: str) -> str:
    """Stands in for an old output that no longer fits the context."""
    hint = f"The output was trimmed to save space. Call {PAGER.name} with this id to see it again."
    return dumps({"tool": source, "status": status, **({"id": action_id, "next": hint} if action_id else {})})
