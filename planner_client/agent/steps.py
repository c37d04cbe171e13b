"""The steps of a transcript. They are stored as JSON, and are all that a run is resumed from."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal, NotRequired, TypedDict

from ..providers.formats import Format, ToolCall


class Stop(StrEnum):
    """Why a loop stopped."""

    FINAL_ANSWER = "final_answer"
    SUCCESS = "success"
    NEEDS_INPUT = "needs_input"
    AWAITING_APPROVAL = "awaiting_approval"
    WAITING = "waiting"
    BLOCKED = "blocked"
    TOOL_FAILING = "tool_failing"
    LOOPING = "looping"
    MAX_TURNS = "max_turns"
    MAX_SECONDS = "max_seconds"
    MAX_TOKENS = "max_tokens"
    MAX_COST = "max_cost"
    MODEL_ERROR = "model_error"
    CANCELLED = "cancelled"

    def __repr__(self) -> str:
        return repr(self.value)


class Used(TypedDict):
    turns: float
    seconds: float
    tokens: float
    cost: float


class InboxMessage(TypedDict):
    """A message in a run's inbox."""

    text: str
    key: str | None
    metadata: dict[str, Any]


class UserMessage(TypedDict):
    """A goal or a follow-up."""

    kind: Literal["user"]
    text: str
    key: str | None
    used: Used
    """What the run had used before; the caps count from here."""
    sent: NotRequired[bool]
    """It came through the inbox."""


class Answered(TypedDict):
    """The user's answer to the question asked by the call at `position` in the last thought."""

    kind: Literal["answer"]
    text: str
    key: str | None
    position: int


class Thought(TypedDict):
    kind: Literal["thought"]
    turn: int
    text: str
    calls: list[dict[str, Any]]
    secrets: list[str]
    """Values among the arguments that a trace must not show."""
    format: Format | None
    native: list[dict[str, Any]] | None
    stop_reason: NotRequired[str | None]
    source: NotRequired[str]
    """Stands for the model that wrote it. No other is sent `native`."""
    seal: NotRequired[str]
    """Stands for the request that it answered, to which Anthropic binds its thinking."""
    left_out: NotRequired[str]
    """What its request went without, if that differs from the request before."""


class CallOutcome(TypedDict):
    """How one call came out."""

    label: str
    name: str
    action_id: str
    status: str
    code: str | None
    is_error: bool
    text: str
    call: str
    """The call's signature."""
    outcome: str | None
    """A digest of the result; None for a poll, which is never a repeat."""
    in_doubt: NotRequired[bool]
    id: NotRequired[str]
    """The call's turn and position."""
    aside: NotRequired[bool]
    """It is pending, and an `Outcome` will say how it ended."""
    delegated: NotRequired[bool]
    """`action_id` is that of a sub-run."""
    of: NotRequired[str]
    """In an `Outcome`, the id that the model was given for the pending call."""


class Observed(TypedDict):
    kind: Literal["observation"]
    seen: list[CallOutcome]
    secrets: NotRequired[list[str]]
    """Those that the turn's delegates came to hold."""


class Outcome(TypedDict):
    """How calls ended that the model was told were pending. The caps count from here, as from a message."""

    kind: Literal["outcome"]
    seen: list[CallOutcome]
    used: Used
    secrets: NotRequired[list[str]]


class Summary(TypedDict):
    """In prompts it stands for the steps before the one at `until`, other than the goal."""

    kind: Literal["summary"]
    text: str
    until: int


class Note(TypedDict):
    """The loop's own word to the model. With `ends`, the next turn is the last."""

    kind: Literal["note"]
    text: str
    ends: NotRequired[str]
    detail: NotRequired[str]


class Stopped(TypedDict):
    kind: Literal["stop"]
    reason: str
    detail: str
    answer: NotRequired[str | None]
    question: NotRequired[str]
    position: NotRequired[int]
    pending: NotRequired[list[str]]
    decisions: NotRequired[list[str]]
    ends: NotRequired[list[str]]
    """The run is ready when one of `decisions` is approved or denied, or one of these has ended."""


Step = UserMessage | Answered | Thought | Observed | Outcome | Summary | Note | Stopped


def since(steps: Sequence[Step], *kinds: str) -> Sequence[Step]:
    """The last step of one of those kinds, and all after it."""
    return steps[next(at for at in reversed(range(len(steps))) if steps[at]["kind"] in kinds) :]


def open_thought(steps: Sequence[Step]) -> Thought | None:
    """The latest, if the model has yet to be told how its calls came out."""
    last = next((step for step in reversed(steps) if step["kind"] not in ("stop", "answer")), None)
    return last if last and last["kind"] == "thought" and last["calls"] else None


def observations(steps: Sequence[Step]) -> list[list[CallOutcome]]:
    """Each turn's, since the user's latest request."""
    return [step["seen"] for step in since(steps, "user") if step["kind"] == "observation" or step["kind"] == "outcome"]


def answers_given(steps: Sequence[Step]) -> dict[int, Answered]:
    """To the questions of the latest thought, by position."""
    return {step["position"]: step for step in since(steps, "thought") if step["kind"] == "answer"}


def waits_of(stop: Stopped) -> tuple[list[str], list[str]]:
    """Its `decisions` and `ends`, which the first release did not save."""
    approvals = stop.get("pending", []) if stop["reason"] == Stop.AWAITING_APPROVAL else []
    return stop.get("decisions", approvals), stop.get("ends", [])


def is_in_doubt(seen: CallOutcome) -> bool:
    return seen.get("in_doubt", seen["status"] == "unknown")


def calls_of(thought: Thought) -> list[ToolCall]:
    return [ToolCall(**call) for call in thought["calls"]]
