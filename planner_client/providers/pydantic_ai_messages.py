"""A conversation as pydantic-ai's messages, and its responses as replies. Only a program that has it imports this."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from ..core.codec import digest, valid_text
from .attachments import label
from .endings import Ending, ending_of
from .formats import Native, Reply, ToolCall
from .history import GO_ON, Message, arguments_object, native_in, with_replies
from .names import allowed
from .viewable import Attachment

_RESPONSE = TypeAdapter(ModelResponse)
_NOT_KEPT = {"usage", "timestamp", "request_timestamp", "duration", "failed_attempts"}
_LABEL = re.compile("[A-Za-z0-9_-]{1,40}")


def messages_of(messages: Sequence[Message], instructions: str) -> list[ModelMessage]:
    """Requests and responses alternate, and each call has an id of its own and arguments that are an object."""
    written, parts, labels = list[ModelMessage](), list[ModelRequestPart](), set[str]()
    for message, replies in with_replies(messages):
        if message.role == "user":
            parts.append(UserPromptPart(content(message.text, message.attachments)))
            continue
        calls = [
            ToolCall(allowed(call.name), arguments_object(call), _label(call.id, labels)) for call in message.calls
        ]
        if not (response := _response(message, calls)).parts:
            continue
        if parts or not _is_paused(written):
            written.append(ModelRequest(parts or [UserPromptPart(GO_ON)], instructions=instructions or None))
        written.append(response)
        parts = [
            ToolReturnPart(
                call.name,
                content(reply.text, reply.attachments),
                call.id,
                outcome="failed" if reply.is_error else "success",
            )
            for call, reply in zip(calls, replies, strict=False)
        ]
    if parts or not _is_paused(written):
        written.append(ModelRequest(parts or [UserPromptPart(GO_ON)], instructions=instructions or None))
    return [replace(each, state="complete") for each in written[:-1]] + written[-1:]


def content(text: str, files: Sequence[Attachment]) -> Any:
    """Text alone as it is. With files, a list of parts."""
    pairs = [(label(file), BinaryContent(file.data, media_type=file.media_type)) for file in files]
    return [text, *(part for pair in pairs for part in pair)] if files else text


def reply_of(response: ModelResponse) -> Reply:
    try:
        native = [_RESPONSE.dump_python(response, mode="json", exclude=_NOT_KEPT, exclude_none=True)]
    except ValueError:  # a lone surrogate, or a provider's detail that is no JSON
        native = None
    usage, details = response.usage, response.provider_details or {}
    # Without the provider's own word, the framework's is a guess.
    whole = response.finish_reason if details.get("finish_reason") else None
    return Reply(
        "".join(part.content for part in response.parts if isinstance(part, TextPart)),
        [ToolCall(call.tool_name, call.args, call.tool_call_id) for call in response.tool_calls],
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        stop_reason="pause_turn" if response.state == "suspended" else stop_reason_of(response) or whole,
        _native=Native(messages=native),
        _cached=(usage.cache_read_tokens, usage.cache_write_tokens),
    )


def stop_reason_of(response: ModelResponse) -> str | None:
    """The provider's word, or the framework's for it, if either speaks against a whole turn."""
    details = response.provider_details or {}
    own = details.get("finish_reason") and str(details["finish_reason"])
    if response.finish_reason and ending_of(own) is Ending.UNKNOWN:
        own = None  # the framework knows this provider's spelling
    unfinished = response.state != "complete" and not (own or response.finish_reason) and "interrupted"
    reasons = (details.get("refusal") and "refusal", own, response.finish_reason, unfinished)
    return next((reason for reason in reasons if reason and ending_of(reason) is not Ending.WHOLE), None)


def _response(message: Message, calls: Sequence[ToolCall]) -> ModelResponse:
    """The model's own response, which holds its reasoning, if that was kept. Otherwise its text and calls."""
    made = [ToolCallPart(call.name, call.arguments, call.id) for call in calls]  # type: ignore[arg-type]
    own = _kept(message)
    if own is None or len(own.tool_calls) != len(made):
        return ModelResponse([*([TextPart(valid_text(message.text))] if message.text.strip() else []), *made])
    for part, call in zip(own.tool_calls, made, strict=True):
        part.tool_name, part.args, part.tool_call_id = call.tool_name, call.args, call.tool_call_id
    return own


def _kept(message: Message) -> ModelResponse | None:
    native = native_in(message)
    try:
        return _RESPONSE.validate_python(native.messages[0]) if native.messages and not native.format else None
    except ValidationError:  # another version of the framework wrote it
        return None


def _is_paused(written: Sequence[ModelMessage]) -> bool:
    return bool(written) and written[-1].state == "suspended"


def _label(given: str, taken: set[str]) -> str:
    made = given if _LABEL.fullmatch(given) else ""
    while not made or made in taken:
        made = digest(len(taken), made)[:9]
    taken.add(made)
    return made
