"""The wire shapes of OpenAI Chat Completions, OpenAI Responses and Anthropic Messages."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Self, get_args

from ..protocol.calls import Arguments
from ..protocol.catalog import ToolSpec
from ..protocol.codec import NotJSON
from ..protocol.errors import ConfigError, did_you_mean
from ..protocol.schemas import parse_arguments

Format = Literal["openai-chat", "openai-responses", "anthropic"]
Json = dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    """A call as a model made it. `id` only labels the reply, so it may be empty or reused."""

    name: str
    arguments: Arguments = None
    id: str = ""
    _: KW_ONLY
    cut_off: bool = False
    """The model ran out of tokens within the call, so arguments that look whole may not be."""


@dataclass(frozen=True)
class Reply:
    """One turn of a model: what it said, and the calls it made."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    _: KW_ONLY
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    _format: Format | None = field(default=None, repr=False, compare=False)
    _native: Any = field(default=None, repr=False, compare=False)
    """The provider's own messages, which hold reasoning that it wants back unchanged."""

    @classmethod
    def _read(cls, turn: Any) -> Self:
        """From a response, its message or its list of items, as SDK objects or as dicts."""
        if isinstance(turn, cls):
            return turn
        if (choices := _get(turn, "choices")) is not None:
            if not choices:
                raise ConfigError("The completion has no choices, so it holds no turn of the model.")
            reply = cls._read(choices[0])
        elif (message := _get(turn, "message")) is not None:
            reply = cls._from_chat(message, _get(turn, "finish_reason") == "length")
        elif (output := _get(turn, "output")) is not None:
            reply = cls._from_responses(output)
        elif isinstance(turn, list | tuple):
            is_responses = any(_get(item, "type") in ("function_call", "message", "reasoning") for item in turn)
            if not all(_get(item, "type") and _get(item, "type") != "function" for item in turn):
                raise ConfigError("A list must hold one turn's output items or content blocks. Pass the message.")
            return cls._from_responses(turn) if is_responses else cls._from_anthropic(turn, False)
        elif _get(turn, "type") in ("function_call", "tool_use"):
            return cls._read([turn])
        elif isinstance(content := _get(turn, "content"), list) and not _get(turn, "tool_calls"):
            reply = cls._from_anthropic(content, _get(turn, "stop_reason") == "max_tokens")
        elif _get(turn, "role") == "assistant" or _get(turn, "tool_calls"):
            reply = cls._from_chat(turn, False)
        else:
            raise ConfigError(
                f"This {type(turn).__name__} is not a model's turn. Pass a response or an assistant message of "
                "OpenAI Chat Completions, OpenAI Responses or Anthropic Messages."
            )
        usage = _get(turn, "usage")
        return replace(reply, input_tokens=_sum(usage, _INPUT_TOKENS), output_tokens=_sum(usage, _OUTPUT_TOKENS))

    @classmethod
    def _from_chat(cls, message: Any, ran_out: bool) -> Self:
        calls = []
        for call in _get(message, "tool_calls") or ():
            function = _get(call, "function") or _get(call, "custom")
            if function is None:
                raise ConfigError("A tool call has no `function`. Pass the message as the provider returned it.")
            arguments = _get(function, "arguments" if _get(call, "function") else "input")
            calls.append(_call(_get(function, "name"), arguments, _get(call, "id")))
        # Text that was cut off shows it by not parsing, unless none of it was written.
        if ran_out and calls and not (isinstance(calls[-1].arguments, str) and calls[-1].arguments.strip()):
            calls[-1] = replace(calls[-1], cut_off=True)
        content = _get(message, "content") or _get(message, "refusal") or ""
        text = content if isinstance(content, str) else _text(content)
        return cls(text, calls, _format="openai-chat", _native=[message])

    @classmethod
    def _from_responses(cls, items: Sequence[Any]) -> Self:
        calls = [
            _call(
                _get(item, "name"), _get(item, "arguments"), _get(item, "call_id"), _get(item, "status") == "incomplete"
            )
            for item in items
            if _get(item, "type") == "function_call"
        ]
        parts = [part for item in items if _get(item, "type") == "message" for part in _get(item, "content") or ()]
        return cls(_text(parts), calls, _format="openai-responses", _native=items)

    @classmethod
    def _from_anthropic(cls, blocks: Sequence[Any], ran_out: bool) -> Self:
        calls = [
            _call(_get(block, "name"), _get(block, "input"), _get(block, "id"), ran_out and block is blocks[-1])
            for block in blocks
            if _get(block, "type") == "tool_use"
        ]
        return cls(_text(blocks), calls, _format="anthropic", _native=[{"role": "assistant", "content": blocks}])


_INPUT_TOKENS = ("prompt_tokens", "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_OUTPUT_TOKENS = ("completion_tokens", "output_tokens")


def check_format(format: str) -> None:
    if format not in (known := get_args(Format)):
        hint = did_you_mean(str(format), known)
        raise ConfigError(f"There is no format {format!r}.{hint} The formats are: {', '.join(known)}.")


def definition(format: Format, tool: ToolSpec) -> Json:
    schema = {"type": "object", "properties": {}, **deepcopy(tool.schema)}
    named = {"name": tool.name, "description": tool.description}
    if format == "anthropic":
        return {**named, "input_schema": schema}
    if format == "openai-chat":
        return {"type": "function", "function": {**named, "parameters": schema}}
    # Strict is the default here, and it forbids optional arguments.
    return {"type": "function", **named, "parameters": schema, "strict": False}


def assistant_messages(format: Format, text: str, calls: Sequence[ToolCall]) -> list[Json]:
    if format == "anthropic":
        blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
        blocks += [{"type": "tool_use", "id": call.id, "name": call.name, "input": _object(call)} for call in calls]
        return [{"role": "assistant", "content": blocks}] if blocks else []
    functions = [(call.id, {"name": call.name, "arguments": arguments_text(call)}) for call in calls]
    said: list[Json] = [{"role": "assistant", "content": text}] if text else []
    if format == "openai-responses":
        return said + [{"type": "function_call", "call_id": label, **function} for label, function in functions]
    tool_calls = [{"id": label, "type": "function", "function": function} for label, function in functions]
    return [{"role": "assistant", "content": text or None, "tool_calls": tool_calls}] if calls else said


def result_messages(format: Format, results: Sequence[tuple[str, str, bool]]) -> list[Json]:
    """Each of `results` is a call's id, the text of its reply, and whether that is an error."""
    if format == "openai-chat":
        return [{"role": "tool", "tool_call_id": label, "content": text} for label, text, _ in results]
    if format == "openai-responses":
        return [{"type": "function_call_output", "call_id": label, "output": text} for label, text, _ in results]
    blocks = [
        {"type": "tool_result", "tool_use_id": label, "content": text, "is_error": is_error}
        for label, text, is_error in results
    ]
    return [{"role": "user", "content": blocks}] if blocks else []


def arguments_text(call: ToolCall) -> str:
    given = {} if call.arguments is None else call.arguments
    return sendable(given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=_jsonable))


def sendable(text: str) -> str:
    """Both SDKs raise on a lone surrogate, so it is spelled as its escape."""
    return text.encode(errors="backslashreplace").decode()


def plain(value: Any) -> Any:
    """SDK objects as JSON values that can be sent back."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(by_alias=True, exclude_none=True, warnings=False)
    if isinstance(value, Mapping):
        return {sendable(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return sendable(value) if isinstance(value, str) else value


def _jsonable(value: object) -> Any:
    return dict(value) if isinstance(value, Mapping) else parse_arguments([value])[0]


def _object(call: ToolCall) -> Json:
    try:
        arguments = parse_arguments(call.arguments)
    except NotJSON:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def _get(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _call(name: object, arguments: Any, label: object, cut_off: bool = False) -> ToolCall:
    return ToolCall(sendable(str(name or "")), arguments, sendable(str(label or "")), cut_off=cut_off)


def _text(parts: Sequence[Any]) -> str:
    return "".join(_get(part, "text") or _get(part, "refusal") or "" for part in parts)


def _sum(usage: Any, names: Sequence[str]) -> int:
    """Some compatible servers give a count under both of OpenAI's names for it."""
    return int(_get(usage, names[0]) or sum(_get(usage, name) or 0 for name in names[1:]))
