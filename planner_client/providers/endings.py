"""What each reason that a provider gives for the end of a turn means."""

from enum import Enum, auto


class Ending(Enum):
    WHOLE = auto()
    """The model said all that it meant to. Only such a turn's calls run."""
    CUT = auto()
    """It ran out of tokens or time."""
    PAUSED = auto()
    """The provider wants the turn sent back, to go on with it."""
    OVERFLOWED = auto()
    """The conversation filled the model's context window."""
    FAILED = auto()
    """The turn is of no use, and asking again may help."""
    REFUSED = auto()
    UNKNOWN = auto()


MISSING = "no_stop_reason"
"""Stands for the reason of a response that should have one, as when its stream broke off."""

# OpenAI's and Anthropic's reasons come first in each line. The others are those of compatible servers and frameworks.
_SPELLINGS = {
    Ending.WHOLE: "stop tool_calls function_call completed end_turn tool_use stop_sequence "
    "tool_call complete eos eos_token",
    Ending.CUT: "length max_output_tokens max_messages reasoning_deadline_exceeded steered incomplete "
    "max_tokens server_timeout",
    Ending.PAUSED: "pause_turn compaction",
    Ending.OVERFLOWED: "model_context_window_exceeded model_length",
    Ending.FAILED: "failed cancelled queued in_progress schema_enforcement_failed "
    "error abort interrupted malformed_function_call function_call_filter malformed_tool_use malformed_model_output "
    f"unexpected_tool_call insufficient_system_resource {MISSING}",
    Ending.REFUSED: "content_filter refusal "
    "safety recitation blocklist prohibited_content spii content_filtered guardrail_intervened",
}
_ENDINGS = {reason: ending for ending, reasons in _SPELLINGS.items() for reason in reasons.split()}


def ending_of(stop_reason: str | None) -> Ending:
    """What a stop reason means, up to any colon. A bare message has none, and whoever passes one vouches for it."""
    if stop_reason is None:
        return Ending.WHOLE
    return _ENDINGS.get(stop_reason.partition(":")[0].strip().lower(), Ending.UNKNOWN)
