"""A model's turn, read from the wire shapes of OpenAI Chat Completions, OpenAI Responses and Anthropic Messages."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

from ..core.calls import Arguments
from ..core.codec import clean, encode, loads, valid_text
from ..core.errors import ConfigError, did_you_mean
from ..judging.schemas import parse_arguments
from .counts import counts_of, field_of
from .endings import MISSING, Ending, ending_of

Format = Literal["openai-chat", "openai-responses", "anthropic"]
Json = dict[str, Any]

UNREADABLE = "{"
"""Stands in for arguments that must not run. The pool records them as incomplete JSON."""

_LONGEST_REASON = 500


class NoTurn(ConfigError):
    """A provider's response that holds no turn. The provider is at fault, and not the program."""


@dataclass(frozen=True)
class ToolCall:
    """A call as a model made it. `id` only labels the reply, so it may be empty or reused."""

    name: str
    arguments: Arguments = None
    id: str = ""
    _: KW_ONLY
    cut_off: bool = False
    """Its turn did not end whole, so it is rejected even if its arguments look whole."""


class Native(NamedTuple):
    """A turn in its provider's own form, which holds reasoning that the provider wants back unchanged."""

    format: Format | None = None
    messages: Any = None
    seal: str | None = None
    """The `HistoryWriter.seal` of the request that the turn answered."""


@dataclass(frozen=True)
class Reply:
    """One turn of a model: what it said, and the calls it made."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    _: KW_ONLY
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    stop_reason: str | None = None
    """Why the turn ended, in the provider's word. Unless that means a whole turn, none of the calls runs."""
    _native: Native = field(default=Native(), repr=False, compare=False)
    _cached: tuple[int, int] = field(default=(0, 0), repr=False, compare=False)


def native_of(reply: Reply) -> Native:
    return reply._native


def cached_tokens(reply: Reply) -> tuple[int, int]:
    """Of its `input_tokens`, those that the provider read from its cache, and those that it wrote to it."""
    return reply._cached


def read_turn(turn: Any) -> Reply:
    """Reads a turn from a response, its message or its list of items, as SDK objects or as dicts."""
    reply = turn if isinstance(turn, Reply) else _from_any(turn)
    if ending_of(reply.stop_reason) is Ending.WHOLE:
        return reply
    return replace(reply, calls=[replace(call, cut_off=True) for call in reply.calls])


def _from_any(turn: Any) -> Reply:
    if isinstance(turn, list | tuple):
        if len(turn) == 1 and field_of(turn[0], "error") and not field_of(turn[0], "type"):  # as Gemini wraps one
            return _from_any(turn[0])
        if not all(field_of(item, "type") and field_of(item, "type") != "function" for item in turn):
            raise ConfigError("A list must hold one turn's output items or content blocks. Pass the message.")
        is_responses = any(field_of(item, "type") in ("function_call", "message", "reasoning") for item in turn)
        return _from_responses({"output": turn}) if is_responses else _from_anthropic({"content": turn})
    if field_of(turn, "type") in ("function_call", "tool_use"):
        return _from_any([turn])
    if _has(turn, "choices"):
        choice = next(iter(_list(turn, "choices")), None)
        if field_of(choice, "message") is None and not field_of(choice, "finish_reason"):
            raise NoTurn(_reason("The completion has no choices that hold a turn of the model", turn))
        reply = _from_chat(choice)
    elif _has(turn, "output"):
        reply = _from_responses(turn)
    elif field_of(turn, "message") is not None:
        reply = _from_chat(turn)
    elif _has(turn, "stop_reason") or (
        isinstance(field_of(turn, "content"), list) and not field_of(turn, "tool_calls")
    ):
        reply = _from_anthropic(turn)
    elif field_of(turn, "role") == "assistant" or field_of(turn, "tool_calls"):
        reply = _from_chat({"message": turn})
    elif field_of(turn, "error"):
        raise NoTurn(_reason("The response is an error", turn))
    else:
        raise ConfigError(
            f"This {type(turn).__name__} is not a model's turn. Pass a response or an assistant message of "
            "OpenAI Chat Completions, OpenAI Responses or Anthropic Messages."
        )
    return with_usage(reply, field_of(turn, "usage"))


def with_usage(reply: Reply, usage: Any) -> Reply:
    """The reply, with the counts of a response's `usage`."""
    asked, wrote, read, written = counts_of(usage)
    return replace(reply, input_tokens=asked, output_tokens=wrote, _cached=(read, written))


def _from_chat(choice: Any) -> Reply:
    message, calls = field_of(choice, "message"), []
    for call in _list(message, "tool_calls"):
        function = field_of(call, "function") or field_of(call, "custom")
        if function is None:
            raise NoTurn("A tool call has no `function`. Pass the message as the provider returned it.")
        arguments = field_of(function, "arguments" if field_of(call, "function") else "input")
        calls.append(_call(field_of(function, "name"), arguments, field_of(call, "id")))
    refusal = _words(message, "refusal")
    text = _words(message, "content") or _text(_list(message, "content")) or refusal
    # Ollama's own API has the reason beside the message too, under another name.
    reason = "refusal" if refusal else field_of(choice, "finish_reason") or field_of(choice, "done_reason")
    if not reason and calls and _has(choice, "finish_reason"):
        reason = MISSING
    stop_reason = _reason(reason, choice) if reason else None
    return Reply(text, calls, stop_reason=stop_reason, _native=Native("openai-chat", [message]))


def _from_responses(response: Any) -> Reply:
    items = _list(response, "output")
    made = [item for item in items if field_of(item, "type") == "function_call"]
    calls = [_call(field_of(item, "name"), field_of(item, "arguments"), field_of(item, "call_id")) for item in made]
    said = [item for item in items if field_of(item, "type") == "message"]
    parts = [part for item in said for part in _list(item, "content")]
    reasons = [
        any(field_of(part, "type") == "refusal" for part in parts) and "refusal",
        field_of(response, "error") and "failed",
        field_of(field_of(response, "incomplete_details"), "reason"),
        field_of(response, "status"),
        *(field_of(item, "status") for item in made + said),
    ]
    given = [_reason(reason) for reason in reasons if reason]
    reason = next((each for each in given if ending_of(each) is not Ending.WHOLE), given[0] if given else None)
    reason = reason and _reason(reason, response)
    return Reply(_text(parts), calls, stop_reason=reason, _native=Native("openai-responses", items))


def _from_anthropic(message: Any) -> Reply:
    blocks = _list(message, "content")
    made = [block for block in blocks if field_of(block, "type") == "tool_use"]
    calls = [_call(field_of(block, "name"), field_of(block, "input"), field_of(block, "id")) for block in made]
    # The SDK completes the JSON of a stream that broke off, and only the lack of a reason shows it.
    is_response = field_of(message, "type") == "message" and _has(message, "stop_reason")
    reason = field_of(message, "stop_reason") or (MISSING if calls and is_response else None)
    container = _words(field_of(message, "container"), "id")
    native = [{"role": "assistant", "content": blocks, **({"container": container} if container else {})}]
    return Reply(_text(blocks), calls, stop_reason=reason and _reason(reason), _native=Native("anthropic", native))


def check_format(format: str) -> None:
    if format not in (known := get_args(Format)):
        hint = did_you_mean(str(format), known)
        raise ConfigError(f"There is no format {format!r}.{hint} The formats are: {', '.join(known)}.")


def arguments_text(call: ToolCall) -> str:
    given = {} if call.arguments is None else call.arguments
    try:
        return valid_text(given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=_jsonable))
    except (ValueError, TypeError, RecursionError):
        return UNREADABLE


def failure_of(error: Any) -> str:
    """The stop reason for an error that a stream reported."""
    return _reason("error", {"error": error})


def kept_native(reply: Reply) -> list[Json] | None:
    """The provider's own messages as JSON that can be saved and sent back, or None if they are no such thing."""
    try:
        native: list[Json] | None = loads(encode(_plain(native_of(reply).messages)))
    except (ValueError, RecursionError):
        return None
    return native if native and all(isinstance(each, dict) for each in native) else None


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        value = value.model_dump(by_alias=True, exclude_none=True, warnings=False)
    if isinstance(value, Mapping):
        return {valid_text(str(name)): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return valid_text(value) if isinstance(value, str) else value


def _jsonable(value: object) -> Any:
    return dict(value) if isinstance(value, Mapping) else parse_arguments([value])[0]


def _has(holder: Any, name: str) -> bool:
    return name in holder if isinstance(holder, Mapping) else hasattr(holder, name)


def _list(holder: Any, name: str) -> Sequence[Any]:
    return found if isinstance(found := field_of(holder, name), list | tuple) else ()


def _words(holder: Any, name: str) -> str:
    return found if isinstance(found := field_of(holder, name), str) else ""


def _label(value: object) -> str:
    return valid_text(str(value)) if isinstance(value, str | int) else ""


def _call(name: object, arguments: Any, label: object) -> ToolCall:
    return ToolCall(_label(name), arguments, _label(label))


def _reason(reason: object, holder: Any = None) -> str:
    """With the words of the error that `holder` has, if any."""
    error = field_of(holder, "error")
    said = (_label(field_of(error, "code")), _words(holder, "error") or _words(error, "message"))
    return clean(": ".join(filter(None, (_label(reason) or "unreadable", *said))), _LONGEST_REASON)


def _text(parts: Sequence[Any]) -> str:
    return "".join(_words(part, "text") or _words(part, "refusal") for part in parts)
