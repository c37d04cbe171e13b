"""The steps of a transcript. They are stored as JSON, and are all that a run is resumed from."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, Literal, NotRequired, TypedDict, TypeVar, cast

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
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"

    def __repr__(self) -> str:
        return repr(self.value)


class Used(TypedDict):
    turns: float
    seconds: float
    tokens: float
    cost: float


class Sender(TypedDict):
    """Who sent a message. The calls that answer it have this user and metadata, and are part of this trace."""

    user: str | None
    metadata: dict[str, Any]
    trace: dict[str, str] | None


class InboxMessage(TypedDict):
    """A message in a run's inbox."""

    text: str
    key: str | None
    metadata: dict[str, Any]
    user: NotRequired[str | None]
    trace: NotRequired[dict[str, str] | None]


class _ListsSecrets(TypedDict):
    secrets: NotRequired[list[str]]
    """Those of the run's parent and delegates that no earlier step lists. Goals and answers carry them between runs."""


class UserMessage(_ListsSecrets):
    """A goal or a follow-up."""

    kind: Literal["user"]
    text: str
    key: str | None
    user: NotRequired[str | None]
    used: Used
    """What the run had used before; the caps count from here."""
    sent: NotRequired[bool]
    """It came through the inbox."""


class Answered(_ListsSecrets):
    """The user's answer to the question asked by the call at `position` in the last thought."""

    kind: Literal["answer"]
    text: str
    key: str | None
    user: NotRequired[str | None]
    position: int


class Thought(TypedDict):
    kind: Literal["thought"]
    turn: int
    text: str
    calls: list[dict[str, Any]]
    secrets: list[str]
    """Values among the arguments that a trace must not show."""
    delegates: NotRequired[dict[str, str | None]]
    """Those that its calls name, each with its own planner if it has one. A deploy may change them in mid-turn."""
    format: Format | None
    native: list[dict[str, Any]] | None
    stop_reason: NotRequired[str | None]
    source: NotRequired[str]
    """Stands for the model that wrote it. No other is sent `native`."""
    seal: NotRequired[str]
    """Stands for the request that it answered, to which Anthropic binds its thinking."""
    tokens: NotRequired[int]
    cost: NotRequired[float]
    """What the requests for this turn used."""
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
    in_doubt: bool
    id: str
    """The call's turn and position."""
    repeats: NotRequired[list[str]]
    """The same of the later calls that repeated it while it was unsettled."""
    request: NotRequired[int]
    """The number of the request for approval that it awaits."""
    asks: NotRequired[dict[str, Any]]
    """What it asks of its user, as the fields of its `progress` event. `wait` tells that from the next."""
    sender: NotRequired[Sender]
    """For whom it was made, if it is unsettled."""
    interrupted: NotRequired[bool]
    """An interrupt cancelled it before it had ended, so its outcome needs no answer."""
    aside: NotRequired[bool]
    """It is pending, and a `LateOutcome` will say how it ended."""
    delegated: NotRequired[bool]
    """`action_id` is that of a sub-run."""
    of: NotRequired[str]
    """In a `LateOutcome`, the id that the model was given for the pending call."""


class Observed(_ListsSecrets):
    kind: Literal["observation"]
    seen: list[CallOutcome]
    makes_way: NotRequired[bool]
    """The turn had paused, and was ended so that the model could have the news that follows."""


class LateOutcome(_ListsSecrets):
    """How calls ended that the model was told were pending or unknown. The caps count from here, as from a message."""

    kind: Literal["outcome"]
    seen: list[CallOutcome]
    used: Used


class Summary(TypedDict):
    """In prompts it stands for the steps before the one at `until`, other than the goal."""

    kind: Literal["summary"]
    text: str
    until: int
    is_cut: NotRequired[bool]
    """No model wrote it. It stands for steps that no prompt has room for any more."""
    unsettled: NotRequired[list[CallOutcome]]
    secrets: NotRequired[list[str]]
    """What a driver must know of all earlier steps, so that it need not load those before `until`."""


class Note(_ListsSecrets):
    """The loop's own word to the model. With `ends`, the next turn is the last."""

    kind: Literal["note"]
    text: str
    ends: NotRequired[str]
    detail: NotRequired[str]


class Stopped(_ListsSecrets):
    kind: Literal["stop"]
    reason: str
    detail: str
    answer: NotRequired[str | None]
    question: NotRequired[str]
    position: NotRequired[int]
    pending: NotRequired[list[str]]
    decisions: NotRequired[list[str]]
    ends: NotRequired[list[str]]
    """The pending calls: those that await approval, and the others."""
    requests: NotRequired[dict[str, int]]
    """The numbers of those requests for approval that are not a call's first."""
    interrupt: NotRequired[int]
    """The number of the interrupt that it records."""


Step = UserMessage | Answered | Thought | Observed | LateOutcome | Summary | Note | Stopped
AnyStep = TypeVar("AnyStep", bound=Step)

UNLOADED: Step = Stopped(kind="stop", reason="", detail="")
"""Holds the place of a step that a driver has not read. Like any stop, it is in no prompt."""


class Head(TypedDict):
    """What is saved beside a run's steps, and read with each view of it. The totals are those of the whole run."""

    epoch: str
    """Random, and part of its calls' keys. A conversation that begins anew under the same id has another."""
    turns: int
    seconds: float
    tokens: int
    model_cost: float
    stop: Stopped | None
    """None while it is under way."""
    user: NotRequired[str | None]
    metadata: NotRequired[dict[str, Any]]
    trace: NotRequired[dict[str, str] | None]
    """The `Sender` of the message that it answers."""
    standings: NotRequired[dict[str, str]]
    """The calls that it follows while it is not driven, each as it was last seen."""
    is_busy: NotRequired[bool]
    """It was let go while a slow call ran, and that time counts."""
    first_needed: NotRequired[int]
    """A driver needs the goal, and the steps from this position on."""
    audited: NotRequired[tuple[int, int]]
    """The steps and the turns that the audit has had."""
    on_record: NotRequired[bool]
    """The audit may have the conversation, since none of its agents had `audit=False`."""
    asking: NotRequired[dict[str, Any]]
    """What `asking` remembers of the model."""


def sender_of(holder: Mapping[str, Any]) -> Sender:
    """Of a message, or of the message that a head's run answers."""
    return Sender(user=holder.get("user"), metadata=holder.get("metadata", {}), trace=holder.get("trace"))


def last_step(steps: Sequence[Step]) -> Step | None:
    """The latest step other than an interrupted call's outcome, which neither ends a stop nor calls for a turn."""
    return next((s for s in reversed(steps) if not (s["kind"] == "outcome" and s["seen"][0].get("interrupted"))), None)


def since(steps: Sequence[Step], *kinds: str) -> Sequence[Step]:
    """The last step of one of those kinds, and all after it."""
    return steps[next(at for at in reversed(range(len(steps))) if steps[at]["kind"] in kinds) :]


def without_secrets(step: AnyStep) -> AnyStep:
    """A copy that does not list secrets: to compare with a new step, or to keep in the head, which many read."""
    return cast(AnyStep, {name: value for name, value in step.items() if name != "secrets"})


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


def calls_of(thought: Thought) -> list[ToolCall]:
    return [ToolCall(**call) for call in thought["calls"]]
