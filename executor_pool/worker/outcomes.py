"""Says how an attempt ended. What follows from that is the ledger's decision, in outcomes.lua."""

import re
import traceback
from dataclasses import dataclass
from typing import Any

from tenacity import RetryCallState, Retrying, wait_random_exponential

from planner_client.protocol import codec
from planner_client.protocol.submission import invalid_arguments

from ..tools.signals import OutcomeUnknown, RetryLater, ToolError
from ..tools.signature import InvalidArguments
from ..tools.tool import Tool

_RUNNERS = ("executor_pool.worker.", "concurrent.futures.")
_WRITE_HINT = (
    "This tool is a write, so the action ends unknown. If the tool is safe to repeat, give it effect='read' or "
    "'idempotent'. If this exception means that nothing happened, list it in retry_on= or raise ToolError."
)


@dataclass(slots=True)
class Outcome:
    kind: str
    code: str | None = None
    message: str = ""
    """For the model."""
    detail: str | None = None
    """For operators."""
    output: str | None = None
    push_back: RetryLater | None = None


def returned(value: Any) -> Outcome:
    try:
        return Outcome("returned", output=codec.encode(value))
    except codec.NotJSON as error:
        code = "output_too_large" if isinstance(error, codec.TooLarge) else "output_not_json"
        notice = codec.clean(f"The call succeeded, but its output was dropped: it {error}.", 500)
        return Outcome("bad_output", code, f"The tool's output {error}.", output=codec.dumps({"notice": notice}))


def raised(tool: Tool, error: BaseException, *, called: bool, has_returned: bool) -> Outcome:
    """`called` and `has_returned` say how far the tool itself got, as opposed to middleware."""
    try:
        return _of_exception(tool, error, called, has_returned)
    except Exception as fault:
        return unreadable(fault)


def _of_exception(tool: Tool, error: BaseException, called: bool, has_returned: bool) -> Outcome:
    if isinstance(error, InvalidArguments) and not called:
        return Outcome("invalid", "invalid_arguments", invalid_arguments(tool.name, str(error)))
    # Nobody can vouch that nothing happened once a write has returned.
    if not (has_returned and tool.spec.effect == "write"):
        if isinstance(error, ToolError):
            code = str(getattr(error, "code", None) or "")  # a subclass may set none, or an HTTP status
            return Outcome("refused", code if re.fullmatch(r"\w{1,64}", code) else "tool_error", str(error))
        if isinstance(error, RetryLater):
            return Outcome("retry", "retries_exhausted", str(error), push_back=error)
    detail = _traceback(error)
    if isinstance(error, OutcomeUnknown) and called:
        return Outcome("crashed", "tool_exception", str(error), detail)
    message = f"The tool failed with an unexpected {type(error).__name__}."
    if not called or (isinstance(error, tool.options.retry_on) and not has_returned):
        return Outcome("retry", "retries_exhausted", message, detail)
    return Outcome("crashed", "tool_exception", message, _hinted(tool, detail))


def cut_short(tool: Tool, kind: str) -> Outcome:
    code, message = {
        "timeout": ("timeout", f"The call did not finish within {tool.options.timeout:g} s."),
        "cancelled": ("cancelled", "The call was cancelled while it ran."),
        "shutdown": ("worker_shutdown", "The worker shut down during the call."),
        "lost": ("worker_lost", "The worker was lost during the call."),
    }[kind]
    return Outcome(kind, code, message, _hinted(tool, "") if kind == "timeout" else None)


def unreadable(error: BaseException) -> Outcome:
    """The tool left something that no report can be made of, such as an exception that has no text."""
    return Outcome("crashed", "tool_exception", "The tool's outcome could not be read.", _traceback(error))


def backoff(tool: Tool, attempt: int) -> float:
    """Seconds before the next attempt: exponential, with full jitter."""
    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = attempt
    first, cap = tool.options.backoff
    return wait_random_exponential(multiplier=first, max=cap)(state)


def _traceback(error: BaseException) -> str:
    """From the first frame that is the user's."""
    frame = error.__traceback__
    while frame and frame.tb_next and frame.tb_frame.f_globals.get("__name__", "").startswith(_RUNNERS):
        frame = frame.tb_next
    return "".join(traceback.format_exception(type(error), error, frame))


def _hinted(tool: Tool, detail: str) -> str | None:
    return (detail + _WRITE_HINT if tool.spec.effect == "write" else detail) or None
