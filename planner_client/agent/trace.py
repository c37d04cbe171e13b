"""A transcript as THOUGHT, ACTION and OBSERVATION lines."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from .._stored_run import StoredRun
from ..core.codec import NotJSON, clean, dumps, loads
from ..core.masking import CLUE, Clue, Mask
from ..judging.catalog import ToolSpec
from ..judging.schemas import parse_arguments
from ..providers.endings import Ending, ending_of
from ..providers.formats import ToolCall, arguments_text
from ..turns.search import CALLER, unwrapped
from .states import is_at_rest, loop_view, state_of, steps_of
from .steps import CallOutcome, Step, Thought

_SHOWN_CHARS = 300
_AUDITED_CHARS = 100_000
_FOLLOW_SECONDS = 0.2


@dataclass(frozen=True)
class TraceLine:
    """`str()` of it is one line that is safe to print; `text` is whole."""

    run_id: str
    turn: int
    kind: str
    """USER, THOUGHT, ACTION, PROGRESS, OBSERVATION, NOTE, ANSWER or STOP."""
    text: str
    action_id: str | None = None
    user: str | None = None
    """Who wrote a USER line."""
    tokens: int | None = None
    cost: float | None = None
    """What the model used for a turn. The turn's first line has these."""

    def __str__(self) -> str:
        text = self.text if len(self.text) <= _SHOWN_CHARS or self.kind == "ANSWER" else f"{self.text[:_SHOWN_CHARS]}…"
        line = f"{self.run_id} {self.turn:>2} {self.kind:<11} {text}"
        return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)


OnTrace = Callable[[TraceLine], object]


class Tracer:
    """Turns a run's steps into lines, without the secrets that its calls have held so far."""

    def __init__(self, run_id: str, mask: Mask | None = None, *, with_outputs: bool = True) -> None:
        self._with_outputs = with_outputs
        self._run_id, self.turn, self.mask = run_id, 0, mask or Mask()

    def lines(self, steps: Sequence[Step]) -> list[TraceLine]:
        self.learn(steps)
        return [line for step in steps for line in self._lines(step)]

    def learn(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if "secrets" in step:
                self.mask.add(step["secrets"])

    def line(self, kind: str, text: str, action_id: str | None = None) -> TraceLine:
        return TraceLine(self._run_id, self.turn, kind, self.mask(text), action_id)

    def _lines(self, step: Step) -> Iterator[TraceLine]:
        if step["kind"] == "thought":
            self.turn = step["turn"]
            for at, line in enumerate(self._lines_of_thought(step)):
                yield line if at else replace(line, tokens=step.get("tokens"), cost=step.get("cost"))
        elif step["kind"] == "observation" or step["kind"] == "outcome":
            for seen in step["seen"]:
                text = f"{seen['name']} {seen['status']}" + (f": {outcome_text(seen)}" if self._with_outputs else "")
                yield self.line("OBSERVATION", text, seen["action_id"] or None)
        elif step["kind"] == "summary":
            if not step.get("is_cut"):
                yield self.line("NOTE", f"Earlier turns were summarised: {step['text']}")
        elif step["kind"] == "stop":
            yield self.line("STOP", ": ".join(filter(None, (step["reason"], step.get("question") or step["detail"]))))
        elif step["kind"] == "note":
            yield self.line("NOTE", step["text"])
        else:
            yield TraceLine(self._run_id, self.turn, "USER", self.mask(step["text"]), user=step.get("user"))

    def _lines_of_thought(self, step: Thought) -> Iterator[TraceLine]:
        is_whole = ending_of(step.get("stop_reason")) is Ending.WHOLE
        if (left_out := step.get("left_out")) is not None:
            yield self.line("NOTE", f"Left out of the model's request: {left_out or 'nothing any more'}.")
        if step["text"]:
            yield self.line("ANSWER" if is_whole and not step["calls"] else "THOUGHT", step["text"])
        if not is_whole:
            yield self.line("NOTE", f"The turn ended with {step['stop_reason']}.")
        for call in step["calls"]:
            yield self.line("ACTION", f"{call['name']} {respelled(call['arguments'])}")


def audited(steps: Sequence[Step], turn: int, mask: Mask) -> list[list[object]]:
    """Each line's fields, from its turn on. The audit has the outputs already, under their actions.

    A clue to each secret follows, by which the recorder masks it in the lines that it has had before.
    """
    tracer = Tracer("", mask, with_outputs=False)
    tracer.turn = turn
    lines: list[list[object]] = [
        [line.turn, line.kind, clean(line.text, _AUDITED_CHARS), line.action_id, line.user, line.tokens, line.cost]
        for line in tracer.lines(steps)
    ]
    return lines + clues({secret for step in steps for secret in step.get("secrets", ())}, tracer.turn)


def clues(secrets: Iterable[str], turn: int) -> list[list[object]]:
    return [[turn, CLUE, Clue.to(secret), None] for secret in sorted(secrets) if secret]


def secrets_in(calls: Iterable[ToolCall], tools: Mapping[str, ToolSpec]) -> list[str]:
    """`tools` holds the whole catalog by shown name, since a call that is refused has its secrets too."""
    found: list[str] = []
    secretive = [name for name, tool in tools.items() if tool.parsed.schema.has_secrets]
    for call in map(unwrapped, calls if secretive else ()):
        meant = [call.name] if call.name in tools else get_close_matches(call.name[:200], secretive, 1)
        if call.name == CALLER.name:
            found.append(arguments_text(call))
        elif meant and (schema := tools[meant[0]].parsed.schema).has_secrets:
            try:
                schema.mask(parse_arguments(call.arguments), found)
            except NotJSON:
                found.append(arguments_text(call))
    return [secret for secret in found if secret.strip('{}[]": ')]


async def read_trace(run: StoredRun, follow: bool) -> AsyncGenerator[TraceLine]:
    tracer, read = Tracer(run.specs[-1]["id"]), 0
    while True:
        view = loop_view(await state_of(run))
        steps = await steps_of(run.store, view["ref"], read, view["steps"])
        read += len(steps)
        for line in tracer.lines(steps):
            yield line
        if not follow or is_at_rest(view):
            return
        await asyncio.sleep(_FOLLOW_SECONDS)


def respelled(arguments: str) -> str:
    """In one spelling, so that no escape hides a secret from the mask."""
    try:
        return dumps(parse_arguments(arguments))
    except NotJSON:
        return arguments


def outcome_text(seen: CallOutcome) -> str:
    reply = loads(seen["text"])
    said = reply["error"]["message"] if "error" in reply else reply.get("output")
    return said if isinstance(said, str) else dumps(said)
