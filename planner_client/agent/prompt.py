"""What a model is asked: the transcript, trimmed to the context budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.codec import digest, dumps
from ..judging.catalog import ToolSpec
from ..providers.definitions import definitions
from ..providers.formats import Format, ToolCall
from ..providers.history import History, Message
from ..providers.wording import PAGER, trimmed
from .steps import CallOutcome, Step, Thought, calls_of

_DROPPED = "[Earlier turns were dropped to save space. The calls made in them did happen; do not repeat them.]"
_SUMMARY = "[My summary of the earlier turns. The calls made in them did happen.]"
_STEPS_TO_A_BUDGET = 4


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
    write: Callable[[str], None] = field(default=lambda piece: None, repr=False, compare=False)
    """Sends a piece of the turn's text to the run's followers, from any thread. The reply still holds all of it."""
    _is_chat: bool = field(default=False, repr=False, compare=False)
    """The run gets its messages through `send`."""

    def to_tools(self, format: Format, *, strict: bool = False) -> list[Any]:
        """The tools as a provider takes them. `strict` has it hold the model to each schema that allows it."""
        return definitions(format, self.tools, strict=strict)

    def to_messages(self, format: Format) -> list[Any]:
        """Without the instructions, which each provider takes in a place of its own."""
        return self._history(format).write(self.messages)

    def _seal(self) -> str:
        history = self._history("anthropic")
        history.write(self.messages)
        return history.seal

    def _history(self, format: Format) -> History:
        # Not in sorted form: to the provider, arguments in another order make another request.
        tools = dumps(self.to_tools(format)) if format == "anthropic" else None
        return History(format, digest(self.instructions, tools))


@dataclass
class _Group:
    """A call and its reply share one, and so stay or go together."""

    step: int
    messages: list[Message]

    @property
    def size(self) -> int:
        return sum(message._size for message in self.messages)


class Context:
    """The transcript as messages, within a budget of characters.

    Old outputs go first, then whole old turns. The goal, a summary, the latest request and the last turn always stay.
    Once the model's context has overflowed, the budget is smaller, and the last turn's outputs can go too.
    """

    def __init__(self, steps: Sequence[Step], most: int, source: str = "") -> None:
        rooms = [s["room"] for s in steps if s["kind"] == "thought" and "room" in s and s["source"] == source]
        self.most, self._groups = min([most, *rooms]), list[_Group]()
        self._stand_ins: list[tuple[int, int, str]] = []
        self._request = self._last_turn = 0
        summary = next((step for step in reversed(steps) if step["kind"] == "summary"), None)
        self._first_old = 2 if summary else 1
        for at, step in enumerate(steps):
            if not summary or not 0 < at < summary["until"]:
                self._add(at, step, source)
            if summary and at == 0:
                self._groups.append(_Group(at, [Message("assistant", f"{_SUMMARY}\n{summary['text']}")]))
        self.has_overflowed = bool(rooms)
        self._trim_outputs(even_the_last=self.has_overflowed)

    def messages(self) -> list[Message]:
        groups = [group.messages for group in self._groups]
        if (excess := self._excess()) > 0 and (old := self._old()):
            excess = self._in_steps(excess + len(_DROPPED))
            for at in old:
                if excess > 0:
                    excess, groups[at] = excess - self._groups[at].size, []
            groups[old[0]] = [Message("user", _DROPPED)]
        return [message for group in groups for message in group]

    def to_summarise(self) -> tuple[list[Message], int] | None:
        """If turns would be dropped: the messages whose summary frees half the budget, and the step after them."""
        if self._excess() <= 0:
            return None
        excess, end = self._excess() + self.most // 2, self._first_old
        # A request that is not the goal stays, and with it all that follows.
        while excess > 0 and end < min(self._last_turn, self._request or self._last_turn):
            excess, end = excess - self._groups[end].size, end + 1
        if end == self._first_old:
            return None
        return [message for group in self._groups[:end] for message in group.messages], self._groups[end].step

    def _add(self, at: int, step: Step, source: str) -> None:
        groups = self._groups
        if step["kind"] == "user" or step["kind"] == "note":
            self._request = len(groups) if step["kind"] == "user" else self._request
            groups.append(_Group(at, [Message("user", step["text"], _is_note=step["kind"] == "note")]))
        elif step["kind"] == "thought":
            if step["calls"] or step["text"].strip() or step["native"]:
                self._last_turn = len(groups)
                groups.append(_Group(at, [_said(step, source)]))
        elif step["kind"] == "observation":
            for seen in step["seen"]:
                self._add_reply(seen, seen["label"])
        elif step["kind"] == "outcome":
            # A provider takes a tool's data only as the reply to a call, so the model is shown asking for it.
            calls = [ToolCall(PAGER.name, {"id": seen["of"]}, f"end_{at}_{n}") for n, seen in enumerate(step["seen"])]
            self._last_turn = len(groups)
            groups.append(_Group(at, [Message("assistant", "", calls)]))
            for seen, call in zip(step["seen"], calls, strict=True):
                self._add_reply(seen, call.id)

    def _add_reply(self, seen: CallOutcome, label: str) -> None:
        messages = self._groups[self._last_turn].messages
        if seen["status"] == "succeeded" and seen["action_id"]:
            stand_in = trimmed(seen["name"], seen["status"], seen["action_id"])
            self._stand_ins.append((self._last_turn, len(messages), stand_in))
        messages.append(Message("tool", seen["text"], (), label, seen["is_error"]))

    def _trim_outputs(self, *, even_the_last: bool) -> None:
        needed = self._excess()
        excess = self._in_steps(needed)
        for at, position, text in self._stand_ins:
            messages = self._groups[at].messages
            saved = len(messages[position].text) - len(text)
            if saved > 0 and (excess > 0 if at != self._last_turn else even_the_last and needed > 0):
                messages[position] = replace(messages[position], text=text)
                excess, needed = excess - saved, needed - saved

    def _excess(self) -> int:
        return sum(group.size for group in self._groups) - self.most

    def _in_steps(self, excess: int) -> int:
        """Trimming a little in each turn would change the prompt's start each time, and no cache would hold it."""
        return excess + -excess % max(1, self.most // _STEPS_TO_A_BUDGET)

    def _old(self) -> list[int]:
        return [at for at in range(self._first_old, self._last_turn) if at != self._request]


def _said(thought: Thought, source: str) -> Message:
    """Reasoning and signatures mean nothing to another model, and its provider may refuse them."""
    said = Message("assistant", thought["text"], calls_of(thought))
    if thought.get("source", source) != source:
        return said
    return replace(said, _format=thought["format"], _native=thought["native"], _seal=thought.get("seal"))
