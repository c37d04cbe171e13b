"""A conversation as each provider takes it back, whatever its model wrote.

Every call gets a name, an id and arguments that the strictest server reads. A provider's own messages supply
only the rest, such as reasoning.
"""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from ..core.codec import NotJSON, digest, dumps, valid_text
from ..judging.schemas import parse_arguments
from .attachments import FROM_TOOLS, LEFT_OUT, PAGE_CHARS, Room, content, noted
from .deltas import dicts
from .formats import Format, Json, Native, ToolCall, arguments_text, check_format
from .names import allowed
from .viewable import Attachment

_THINKING = ("thinking", "redacted_thinking")

GO_ON = "[Go on.]"
_RECEIVED = "I have the results."
_LABELS = {"openai-chat": r"\S{1,40}", "openai-responses": r"\S{1,64}", "anthropic": r"[A-Za-z0-9_-]{1,64}"}
_CHAT_FIELDS = ("role", "content", "tool_calls", "function_call", "refusal", "annotations", "audio")
_CHAT_CALL_FIELDS = ("id", "type", "function", "custom", "index")
# Responses refuses these without an answer, and the pool has none to give.
_UNANSWERED = ("custom_tool_call", "computer_call", "local_shell_call", "apply_patch_call", "mcp_approval_request")


@dataclass(frozen=True)
class Message:
    """One message, in no provider's format."""

    role: Literal["user", "assistant", "tool"]
    text: str
    calls: Sequence[ToolCall] = ()
    """Those that an assistant's message makes."""
    call_id: str = ""
    """The call that a tool's message replies to."""
    is_error: bool = False
    attachments: Sequence[Attachment] = field(default=(), kw_only=True)
    """The pictures and PDFs that the model is to see with it."""
    _native: Native = field(default=Native(), repr=False, compare=False)
    _is_note: bool = field(default=False, repr=False, compare=False)

    @cached_property
    def _size(self) -> int:
        if self._native.messages:
            return len(dumps(self._native.messages))
        files = PAGE_CHARS * sum(file.pages for file in self.attachments)
        return files + len(self.text) + sum(len(call.name) + len(arguments_text(call)) for call in self.calls)


def native_in(message: Message) -> Native:
    """Its `messages`, if it has any, are a list of JSON objects."""
    return message._native


def is_note(message: Message) -> bool:
    """Whether the loop wrote it, and not the user."""
    return message._is_note


def size_of(message: Message) -> int:
    """About how many characters it takes in a request."""
    return message._size


class HistoryWriter:
    """Writes messages in a provider's format. Each call is followed by its reply, in the order of the calls."""

    def __init__(self, format: Format, start: str, *, whole: bool = True) -> None:
        """`start` stands for what comes before the messages. Unless they are the `whole` request, they are one turn."""
        check_format(format)
        self._format, self._whole = format, whole
        self._written: list[Json] = []
        self._labels: set[str] = set()
        self._item_ids: set[str] = set()
        self._unpaired: set[str] = set()
        self.seal = start
        """A digest of everything so far. Anthropic refuses thinking that was done after anything else."""

    def write(self, messages: Sequence[Message]) -> list[Json]:
        self._unpaired = _unpaired(messages)
        for message, replies in with_replies(messages):
            if is_note(message) and self._ends_with("tool"):
                self._note(message.text)
            elif message.role == "user":
                self._user(message.text, message.attachments)
            else:
                self._assistant(message, replies)
        if self._whole and self._ends_with("assistant") and not self._is_paused(messages[-1]):
            self._user(GO_ON)
        return self._written

    def _add(self, *messages: Json) -> None:
        self._written += messages
        if self._format == "anthropic":
            for message in messages:
                self.seal = digest(self.seal, message)

    def _ends_with(self, role: str) -> bool:
        return bool(self._written) and self._written[-1].get("role") == role

    def _is_paused(self, last: Message) -> bool:
        """Anthropic goes on with a turn of its own that comes back last."""
        return self._format == "anthropic" and _anthropic_turn(last) is not None

    def _note(self, text: str) -> None:
        """It joins the last reply. A message of its own would need an assistant's before it, which models parrot."""
        self._written[-1]["content"] = noted(self._written[-1]["content"], text)

    def _user(self, text: str, files: Sequence[Attachment] = ()) -> None:
        said = content(self._format, text, files)
        # Mistral, and many chat templates, take a user's message only at the start or after an assistant's.
        if self._format == "openai-chat":
            if self._ends_with("tool"):
                self._add({"role": "assistant", "content": _RECEIVED})
            elif self._ends_with("user"):
                said = _joined(self._written.pop()["content"], said)
        self._add({"role": "user", "content": said})

    def _assistant(self, message: Message, replies: Sequence[Message]) -> None:
        original = native_in(message)
        is_own = original.format == self._format
        native = deepcopy(original.messages or []) if is_own else []
        calls = [
            ToolCall(allowed(call.name), arguments_object(call), self._label(call.id, is_own)) for call in message.calls
        ]
        text = valid_text(message.text) if message.text.strip() else ""
        if self._format == "anthropic":
            keeps_thinking = original.seal == self.seal or not self._whole
            self._add(*self._blocks(text, calls, native[0]["content"] if native else [], keeps_thinking))
        elif self._format == "openai-responses":
            self._add(*self._items(text, calls, native))
        elif text or calls:
            if self._ends_with("assistant"):
                self._user(GO_ON)
            self._add(_chat_message(text, calls, native[0] if native else {}))
        results = [replace(reply, call_id=call.id) for call, reply in zip(calls, replies, strict=False)]
        self._add(*_results(self._format, results))
        if files := _apart(self._format, results):
            self._user(FROM_TOOLS, files)

    def _label(self, given: str, is_own: bool) -> str:
        """A new one has nine letters and digits, which is all that Mistral takes."""
        is_trusted = is_own or self._format != "openai-chat" or re.fullmatch("[A-Za-z0-9]{9}", given)
        label = given if is_trusted and re.fullmatch(_LABELS[self._format], given) else ""
        while not label or label in self._labels:
            label = digest("" if self._whole else self.seal, len(self._labels), label)[:9]
        self._labels.add(label)
        return label

    def _items(self, text: str, calls: Sequence[ToolCall], native: list[Json]) -> list[Json]:
        made = [{"type": "function_call", "call_id": call.id, **_function(call)} for call in calls]
        while native and native[-1].get("type") == "reasoning":  # it is refused without the item that it led to
            native.pop()
        ids = [str(item["id"]) for item in native if "id" in item]
        own = [item for item in native if item.get("type") == "function_call"]
        is_sound = all(isinstance(item.get("type"), str) and item["type"] not in _UNANSWERED for item in native)
        if not (native and is_sound and len(own) == len(made) and len(set(ids) - self._item_ids) == len(ids)):
            return ([{"role": "assistant", "content": text}] if text else []) + made
        self._item_ids.update(ids)
        for item, call in zip(own, made, strict=True):
            item |= call
        return native

    def _blocks(self, text: str, calls: Sequence[ToolCall], native: list[Any], keeps_thinking: bool) -> list[Json]:
        made: list[Json] = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls
        ]
        blocks: list[Json] = []
        for block in native:
            if self._is_sendable(block, keeps_thinking):
                blocks.append(block)
            elif any(each["type"] in _THINKING for each in blocks):
                keeps_thinking = False  # with a block gone from between two thoughts, the second counts as changed
        own = [block for block in blocks if block["type"] == "tool_use"]
        if blocks and len(own) == len(made):
            for block, call in zip(own, made, strict=True):
                block |= call
        else:
            blocks = ([{"type": "text", "text": text}] if text else []) + made
        while blocks and blocks[-1]["type"] in _THINKING:
            blocks.pop()
        if blocks and "text" in blocks[-1]:  # a request may not end in white space, and a later one may not differ
            blocks[-1]["text"] = blocks[-1]["text"].rstrip()
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def _is_sendable(self, block: Any, keeps_thinking: bool) -> bool:
        if not (isinstance(block, dict) and isinstance(block.get("type"), str)):
            return False
        if block["type"] == "text" or "text" in block:
            return isinstance(block.get("text"), str) and bool(block["text"].strip())
        if block["type"] in _THINKING:
            return keeps_thinking and bool(block.get("signature") or block.get("data"))
        return _hosted_id(block) not in self._unpaired


def open_container(messages: Sequence[Message]) -> str | None:
    """The container in which Anthropic runs code for the latest request. It wants that named until the work is done."""
    for message in reversed(messages):
        if (turn := _anthropic_turn(message)) and "container" in turn:
            return str(turn["container"])
        if message.role == "user" and not is_note(message):
            break
    return None


def result_messages(format: Format, replies: Sequence[Message]) -> list[Json]:
    files = _apart(format, replies)
    return _results(format, replies) + [{"role": "user", "content": content(format, FROM_TOOLS, files)}] * bool(files)


def within_one_request(replies: Sequence[Message]) -> list[Message]:
    room, fitted = Room(), []
    for reply in replies:
        files = list(filter(room.take, reply.attachments))
        is_whole = len(files) == len(reply.attachments)
        fitted.append(reply if is_whole else replace(reply, text=noted(reply.text, LEFT_OUT), attachments=files))
    return fitted


def _results(format: Format, replies: Sequence[Message]) -> list[Json]:
    if format == "openai-chat":
        return [{"role": "tool", "tool_call_id": reply.call_id, "content": reply.text} for reply in replies]
    said = [(reply, content(format, reply.text, reply.attachments)) for reply in replies]
    if format == "openai-responses":
        return [{"type": "function_call_output", "call_id": reply.call_id, "output": parts} for reply, parts in said]
    blocks = [
        {"type": "tool_result", "tool_use_id": reply.call_id, "content": parts, "is_error": reply.is_error}
        for reply, parts in said
    ]
    return [{"role": "user", "content": blocks}] if blocks else []


def _apart(format: Format, replies: Sequence[Message]) -> list[Attachment]:
    """Chat Completions takes files only in a user's message."""
    return [file for reply in replies for file in reply.attachments] if format == "openai-chat" else []


def _joined(*contents: Any) -> Any:
    if all(isinstance(each, str) for each in contents):
        return "\n\n".join(contents)
    lists = ([{"type": "text", "text": each}] if isinstance(each, str) else each for each in contents)
    return [part for parts in lists for part in parts]


def with_replies(messages: Sequence[Message]) -> list[tuple[Message, list[Message]]]:
    groups: list[tuple[Message, list[Message]]] = []
    for message in messages:
        if message.role != "tool":
            groups.append((message, []))
        elif groups:
            groups[-1][1].append(message)
    return groups


def _chat_message(text: str, calls: Sequence[ToolCall], native: Json) -> Json:
    message = {**_other_than(_CHAT_FIELDS, native), "role": "assistant", "content": text or None}
    if any(part.get("type") == "thinking" for part in dicts(native.get("content"))):  # Mistral's reasoning
        message["content"] = native["content"]
    if calls:
        own = native.get("tool_calls") or [{}] * len(calls)
        message["tool_calls"] = [
            {**_other_than(_CHAT_CALL_FIELDS, given), "id": call.id, "type": "function", "function": _function(call)}
            for call, given in zip(calls, own, strict=True)
        ]
    return message


def _other_than(known: Sequence[str], given: Json) -> Json:
    """A compatible server's own fields, in which it keeps reasoning and signatures."""
    return {name: value for name, value in given.items() if name not in known and value is not None}


def _function(call: ToolCall) -> Json:
    return {"name": call.name, "arguments": arguments_text(call)}


def arguments_object(call: ToolCall) -> Json:
    """What cannot be read goes back as no arguments. The call's reply says what was wrong."""
    try:
        arguments = parse_arguments(call.arguments)
    except NotJSON:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def _hosted_id(block: Json) -> str | None:
    """Of a call that Anthropic runs itself, or of its result."""
    found = block.get("id") if str(block.get("type")).endswith("_tool_use") else block.get("tool_use_id")
    return None if found is None else str(found)


def _unpaired(messages: Sequence[Message]) -> set[str]:
    """Hosted calls whose result can no longer come, and results whose call was trimmed."""
    unpaired: set[str] = set()
    waiting: set[str] = set()
    for message in messages:
        if message.role == "user":
            unpaired |= waiting
            waiting = set()
        for block in _anthropic_blocks(message):
            if (label := _hosted_id(block)) is None:
                continue
            if "tool_use_id" not in block:
                waiting.add(label)
            elif label in waiting:
                waiting.remove(label)
            else:
                unpaired.add(label)
    return unpaired


def _anthropic_turn(message: Message) -> Json | None:
    """The message as Anthropic gave it, if it did."""
    native = native_in(message)
    return native.messages[0] if native.format == "anthropic" and native.messages else None


def _anthropic_blocks(message: Message) -> Iterator[Json]:
    if (turn := _anthropic_turn(message)) is not None:
        yield from (block for block in turn["content"] if isinstance(block, dict))
