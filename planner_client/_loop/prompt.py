"""What a model is asked: the transcript, trimmed to the context budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from .._turns import formats
from .._turns.formats import Format, Json, ToolCall
from .._turns.wording import trimmed
from ..protocol.catalog import ToolSpec
from ..protocol.codec import dumps
from .steps import Step, calls_of

_DROPPED = "[Earlier turns were dropped to save space. The calls made in them did happen; do not repeat them.]"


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
    _format: Format | None = field(default=None, repr=False, compare=False)
    _native: list[Json] | None = field(default=None, repr=False, compare=False)

    @property
    def _size(self) -> int:
        if self._native:
            return len(dumps(self._native))
        return len(self.text) + sum(len(call.name) + len(formats.arguments_text(call)) for call in self.calls)


@dataclass(frozen=True)
class Prompt:
    """The one argument of a model."""

    instructions: str
    messages: list[Message]
    tools: list[ToolSpec]
    run_id: str
    turn: int
    """Counted from 1, over the whole run."""
    must_answer: bool = False
    """The loop is stopping, so calls will not be executed."""

    def to_tools(self, format: Format) -> list[Json]:
        formats.check_format(format)
        return [formats.definition(format, tool) for tool in self.tools]

    def to_messages(self, format: Format) -> list[Json]:
        """Without the instructions, which each provider takes in a place of its own."""
        formats.check_format(format)
        messages: list[Json] = []
        results: list[tuple[str, str, bool]] = []
        for message in self.messages:
            if message.role == "tool":
                results.append((message.call_id, message.text, message.is_error))
                continue
            messages += formats.result_messages(format, results)
            results = []
            if message.role == "user":
                messages.append({"role": "user", "content": message.text})
            elif message._native and message._format == format:
                messages += formats.plain(message._native)
            else:
                messages += formats.assistant_messages(format, message.text, message.calls)
        return messages + formats.result_messages(format, results)


def messages_within(steps: Sequence[Step], most: int) -> list[Message]:
    """Old outputs go first, then whole old turns. The goal, the latest request and the last turn always stay."""
    groups: list[list[Message]] = []  # a call and its reply share one, and so stay or go together
    stand_ins: list[tuple[int, int, str]] = []
    request = last_turn = 0
    for step in steps:
        if step["kind"] == "user" or step["kind"] == "note":
            request = len(groups) if step["kind"] == "user" else request
            groups.append([Message("user", step["text"])])
        elif step["kind"] == "thought":
            last_turn = len(groups)
            said = Message("assistant", step["text"], calls_of(step), _format=step["format"], _native=step["native"])
            groups.append([said])
        elif step["kind"] == "observation":
            for seen in step["seen"]:
                if seen["status"] == "succeeded" and seen["action_id"]:
                    stand_in = trimmed(seen["name"], seen["status"], seen["action_id"])
                    stand_ins.append((last_turn, len(groups[last_turn]), stand_in))
                groups[last_turn].append(Message("tool", seen["text"], (), seen["label"], seen["is_error"]))

    excess = sum(message._size for group in groups for message in group) - most
    for at, position, text in stand_ins:
        saved = len(groups[at][position].text) - len(text)
        if excess > 0 and saved > 0 and at != last_turn:
            groups[at][position], excess = replace(groups[at][position], text=text), excess - saved

    if excess > 0 and (old := [at for at in range(1, last_turn) if at != request]):
        excess += len(_DROPPED)
        for at in old:
            if excess > 0:
                excess -= sum(message._size for message in groups[at])
                groups[at] = []
        groups[old[0]] = [Message("user", _DROPPED)]
    return [message for group in groups for message in group]
