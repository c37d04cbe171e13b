"""What a model is asked: the transcript, trimmed to the context budget."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.codec import digest, dumps
from ..judging.catalog import ToolSpec
from ..providers.attachments import noted
from ..providers.definitions import definitions
from ..providers.formats import Format, Native, Reply, ToolCall
from ..providers.history import HistoryWriter, Message, is_note, native_in, size_of
from ..providers.wording import PAGER, trimmed
from .ladder import Fit
from .steps import CallOutcome, Step, Thought, calls_of

_DROPPED = "[Earlier turns were dropped to save space. The calls made in them did happen; do not repeat them.]"
_SUMMARY = "[My summary of the earlier turns. The calls made in them did happen.]"
_SKIPPED = (
    "[Some messages are left out here, because the request was refused with them. "
    "Any calls made in them did happen; do not repeat them.]"
)
_WITHHELD = "The output is left out, because the request was refused with it. Do not repeat the call."
_SHORTENED = "\n[{count:,} characters are left out here to save space. Say so if they may matter.]\n"
_NOT_SHOWN = "You are not shown {files}, because the request was refused with that. Say so if it matters."
_STEPS_TO_A_BUDGET = 4
_LEAST_KEPT = 300


@dataclass(frozen=True)
class Hints:
    """What the loop tells a ready model beside the prompt's public fields."""

    is_chat: bool = False
    """The run gets its messages through `send`."""
    without: Collection[str] = ()
    """The fields that the model must not add unasked, because its server has refused them."""
    report: Callable[[Reply], None] = field(default=lambda so_far: None)
    """Takes the tokens that a stream has been billed for, in case it does not come to its end."""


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
    _hints: Hints = field(default=Hints(), repr=False, compare=False)

    def to_tools(self, format: Format, *, strict: bool = False) -> list[Any]:
        """The tools as a provider takes them. `strict` has it hold the model to each schema that allows it."""
        return definitions(format, self.tools, strict=strict)

    def to_messages(self, format: Format) -> list[Any]:
        """Without the instructions, which each provider takes in a place of its own."""
        return _history(self, format).write(self.messages)


def hints_of(prompt: Prompt) -> Hints:
    return prompt._hints


def with_hints(prompt: Prompt, **changes: Any) -> Prompt:
    """A copy of the prompt, with these fields of its `Hints` changed."""
    return replace(prompt, _hints=replace(hints_of(prompt), **changes))


def seal_of(prompt: Prompt) -> str:
    """The `HistoryWriter.seal` of the whole prompt, as Anthropic gets it."""
    history = _history(prompt, "anthropic")
    history.write(prompt.messages)
    return history.seal


def _history(prompt: Prompt, format: Format) -> HistoryWriter:
    # Not in sorted form: to the provider, arguments in another order make another request.
    tools = dumps(prompt.to_tools(format)) if format == "anthropic" else None
    return HistoryWriter(format, digest(prompt.instructions, tools))


@dataclass
class _Group:
    """Messages that stay in a prompt or leave it together, such as a call and its reply."""

    step: int
    messages: list[Message]

    @property
    def size(self) -> int:
        return sum(size_of(message) for message in self.messages)


class ContextWindow:
    """The transcript as messages, within a budget of characters.

    Old outputs go first, then whole old turns. The goal, a summary, the latest request and the last turn stay, though
    a message that would crowd out the rest loses its middle. Once the model has refused a prompt for its size, the
    budget is smaller, and the last turn's outputs can go too.
    """

    def __init__(self, steps: Sequence[Step], most: int, source: str = "", fit: Fit | None = None) -> None:
        """`source` stands for the model, and `fit` is what it has refused."""
        self._fit = fit = fit or Fit()
        self.most, self._groups = min([most, *fit.room]), list[_Group]()
        self._stand_ins: list[tuple[int, int, str]] = []
        self._request = self._last_turn = self._skipped = 0
        self._shortened: list[int] = []
        self._is_tight = self.most < most
        summaries = (step for at, step in enumerate(steps) if step["kind"] == "summary" and not self._is_skipped(at))
        summary = next(reversed(list(summaries)), None)
        self._first_old = 2 if summary else 1
        for at, step in enumerate(steps):
            if not summary or not 0 < at < summary["until"]:
                self._skip(at, step) if self._is_skipped(at) else self._add(at, step, source)
            if summary and at == 0:
                self._groups.append(_Group(at, [Message("assistant", f"{_SUMMARY}\n{summary['text']}")]))
        self._is_whole = self._excess() <= 0
        if not self._is_whole:
            self._shorten()
            self._trim_outputs(even_the_last=self._is_tight)

    def left_out(self) -> list[str]:
        """For the trace: what is missing, other than the old turns and outputs that any long run loses."""
        said = [f"the middle of a message of {length:,} characters" for length in self._shortened]
        said += [f"what does not fit in {self.most:,} characters"] * self._is_tight
        said += [f"{self._skipped} of the conversation's messages"] * bool(self._skipped)
        return said + ["the model's earlier reasoning"] * bool(self._fit.reasoning)

    def messages(self) -> list[Message]:
        groups = [group.messages for group in self._groups]
        if not self._is_whole and (excess := self._excess()) > 0 and (old := self._old()):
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

    def _is_skipped(self, at: int) -> bool:
        return any(start <= at < end for start, end in self._fit.steps)

    def _skip(self, at: int, step: Step) -> None:
        """Puts a note in the step's place. A call that is shown still gets a reply."""
        groups = self._groups
        if step["kind"] in ("stop", "summary", "note", "answer"):
            return
        self._skipped += 1
        if step["kind"] == "observation" and groups and groups[-1].messages[0].calls and len(groups[-1].messages) == 1:
            for seen in step["seen"]:
                text = dumps({"tool": seen["name"], "status": seen["status"], "note": _WITHHELD})
                groups[-1].messages.append(Message("tool", text, (), seen["label"], seen["is_error"]))
        elif not groups or groups[-1].messages[0].text != _SKIPPED:
            groups.append(_Group(at, [Message("user", _SKIPPED)]))

    def _shorten(self) -> None:
        """The latest request may fill three quarters of the budget, and another message one quarter."""
        for at, group in enumerate(self._groups):
            message, kept = group.messages[0], max(self.most * (3 if at == self._request else 1) // 4, _LEAST_KEPT)
            is_spared = is_note(message) or (message.role == "assistant" and not self._is_tight)
            if len(message.text) > kept + len(_SHORTENED) and not is_spared:
                text = message.text
                text = text[: kept // 2] + _SHORTENED.format(count=len(text) - kept // 2 * 2) + text[-(kept // 2) :]
                group.messages[0] = replace(message, text=text, _native=Native(native_in(message).format))
                self._shortened.append(len(message.text))

    def _add(self, at: int, step: Step, source: str) -> None:
        groups = self._groups
        if step["kind"] == "user" or step["kind"] == "note":
            self._request = len(groups) if step["kind"] == "user" else self._request
            groups.append(_Group(at, [Message("user", step["text"], _is_note=step["kind"] == "note")]))
        elif step["kind"] == "thought":
            if step["calls"] or step["text"].strip() or step["native"]:
                self._last_turn = len(groups)
                is_own = step.get("source", source) == source and at >= max(self._fit.reasoning, default=0)
                groups.append(_Group(at, [_said(step, is_own)]))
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
        return sum([size_of(message) for group in self._groups for message in group.messages]) - self.most

    def _in_steps(self, excess: int) -> int:
        """Trimming a little in each turn would change the prompt's start each time, and no cache would hold it."""
        return excess + -excess % max(1, self.most // _STEPS_TO_A_BUDGET)

    def _old(self) -> list[int]:
        return [at for at in range(self._first_old, self._last_turn) if at != self._request]


def _said(thought: Thought, is_own: bool) -> Message:
    """Reasoning and signatures mean nothing to another model, and its provider may refuse them."""
    native = Native(thought["format"], thought["native"], thought.get("seal")) if is_own else Native()
    return Message("assistant", thought["text"], calls_of(thought), _native=native)


def without_files(messages: list[Message], ids: Collection[str]) -> tuple[list[Message], list[str]]:
    """The messages with a note in place of those attachments, and the names of the files that this took out."""
    kept, names = list[Message](), list[str]()
    for message in messages:
        if refused := [file for file in message.attachments if file.file_id in ids]:
            names += [file.name for file in refused]
            note = _NOT_SHOWN.format(files=", ".join(f"the file {file.file_id}" for file in refused))
            text = noted(message.text, note) if message.role == "tool" else f"{message.text}\n[{note}]"
            message = replace(message, text=text, attachments=[f for f in message.attachments if f not in refused])
        kept.append(message)
    return kept, names
