"""What a planner learns about an action."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from .codec import loads
from .errors import PoolError
from .wire import View, Waiting

MILLIONTHS = 1_000_000  # the ledger counts cost in these, so that sums are exact

USER = "user"
"""The role of a call's own user."""


class Status(StrEnum):
    """Where an action stands. The first three are open, and the others are ways to end."""

    AWAITING_APPROVAL = "awaiting_approval"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REJECTED = "rejected"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    UNKNOWN = "unknown"

    @property
    def ended(self) -> bool:
        """Whether the action is over, for better or worse."""
        return self not in (Status.AWAITING_APPROVAL, Status.QUEUED, Status.RUNNING)

    def __repr__(self) -> str:
        return repr(self.value)


_STATUSES = {status.value: status for status in Status}  # several times faster than Status(value)


@dataclass(frozen=True, slots=True)
class Error:
    """Why an action did not succeed. The message is written for a model to act on."""

    code: str
    message: str


@dataclass(slots=True)
class Result:
    """How an action ended. Times are Unix seconds on Redis's clock."""

    id: str
    tool: str
    status: Status
    output: Any = None
    error: Error | None = None
    attempts: int = 0
    duplicate: bool = False
    submitted_at: float | None = None
    started_at: float | None = None
    """When the first attempt started."""
    ended_at: float | None = None
    answered_by: str | None = None
    """The tool that made the last attempt: `tool`, or its fallback."""
    cost: float = 0
    replay_of: str | None = None
    in_doubt: bool = False
    """It did not succeed, and yet one of its attempts may have taken effect."""
    changed_arguments: dict[str, Any] | None = None
    """Those that an approver changed before it ran, with their new values."""
    memory_lost: bool = False
    """Its changes to the run's memory were not saved, because they did not fit or were no JSON."""
    output_lost: bool = False
    """It succeeded, and `output` is not all that the tool returned: it is what could be kept, or a notice."""

    @property
    def ok(self) -> bool:
        """Whether the call succeeded."""
        return self.status is Status.SUCCEEDED

    def unwrap(self) -> Any:
        """The output, or `ActionFailed` if the action did not succeed, or `OutputLost`."""
        if not self.ok:
            raise ActionFailed(self)
        if self.output_lost:
            raise OutputLost(self)
        return self.output


def result_of(view: View, duplicate: bool = False) -> Result:
    """From the view of an action that has ended."""
    action = view["action"]
    error, started = action.get("error"), action.get("first_started_at")
    return Result(
        action["id"],
        action["tool"],
        _STATUSES[action["status"]],
        view.get("output"),
        Error(error["code"], error["message"]) if error else None,
        action["attempts"],
        duplicate,
        action["submitted_at"] / 1000,
        started and started / 1000,
        action["ended_at"] / 1000,
        action.get("via", action["tool"]) if started else None,
        action.get("cost", 0) / MILLIONTHS,
        action.get("replay_of"),
        action["status"] == "unknown" or ("doubt" in action and action["status"] != "succeeded"),
        loads(action["changed"]) if "changed" in action else None,
        "memory_lost" in action,
        "output_lost" in action,
    )


class ActionFailed(PoolError):
    """Raised by `Result.unwrap`."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        return f"{result.tool} ended {result.status}" + (f": {result.error.message}" if result.error else "")


class OutputLost(PoolError):
    """Raised by `Result.unwrap`. It is no `ActionFailed`: the call has taken effect, and must not be repeated."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"{self.result.tool} succeeded, but not all of its output was kept. `result.output` has what is left."


@dataclass(frozen=True, slots=True)
class Progress:
    """What a tool last reported through `ctx.progress`."""

    message: str = ""
    done: float | None = None
    total: float | None = None


@dataclass(frozen=True, slots=True)
class ActionState:
    """Where an action stands now."""

    id: str
    tool: str
    planner: str
    status: Status
    attempts: int
    waiting: str | None
    """Why it has not ended, in words."""
    progress: Progress | None
    tenant: str | None = None
    summary: str | None = None
    """What the tool has asked a person to approve. If its user is to confirm, it is by default the call in full."""
    user: str | None = None
    request: int | None = None
    """While it awaits approval: the number of that request, from 1. A decision names it."""
    role: str | None = None
    """Who may decide that request. If it is "user", pass their answer to `client.approve` or `client.deny`."""
    account: str | None = None
    """The account that its user has yet to connect."""
    connect_url: str | None = field(default=None, repr=False)
    """Where to send them for that, unless the account takes an API key. Show it to that user only."""


def action_state_of(view: View) -> ActionState:
    action, progress = view["action"], view.get("progress")
    return ActionState(
        action["id"],
        action["tool"],
        action["planner"],
        Status(action["status"]),
        action["attempts"],
        describe_wait(view.get("waiting")),
        Progress(**progress) if progress else None,
        action.get("tenant"),
        action.get("summary"),
        action.get("user"),
        action.get("request"),
        view.get("waiting", {}).get("role"),
    )


_WAITS = {
    "awaiting_approval": "it awaits a person's approval",
    "running": "it is running",
    "no_worker": "no worker is up",
    "unserved": "no live worker serves this tool (queue {queue})",
    "paused": "an operator has paused the tool",
    "backoff": "it backs off before its next attempt",
    "breaker": "the tool's circuit breaker is open",
    "rate": "it waits on the rate limit {limit}",
    "cooldown": "the provider asked the limit {limit} to cool down",
    "concurrency": "it waits on the concurrency limit {limit}",
    "suspect": "it lost a worker before, and waits to run apart from other such calls",
    "account": "it waits for its user to connect their {account} account",
    "prompt": "it waits for its user, who has yet to answer its call {behind}",
    "later": "it waits for its start time",
    "deferred": "it waits to be completed from outside",
    "poll": "its work goes on outside, and it waits to look again",
    "behind": "it waits for the earlier action {behind}",
    "calls": "the program waits for its calls",
    "inner_approval": "the program waits for a person to approve its call {behind}",
    "ordered": "it waits behind {behind} under the ordered limit {limit}",
    "stuck": "it waits under the ordered limit {limit} until {behind}, whose outcome is unknown, is settled",
    "review": "a worker is checking the call's values",
    "memory": "Redis has too little memory left for the tool's large outputs",
    "replicas": "Redis has fewer replicas than the pool waits for",
    "slot": "it waits for a free worker slot",
}


def describe_wait(waiting: Waiting | None) -> str | None:
    if not waiting:
        return None
    limit = f"{waiting.get('limit')}" + (f" for {waiting['key']}" if "key" in waiting else "")
    facts = {"limit": limit, **{name: waiting.get(name) for name in ("queue", "behind", "account")}}
    text = _WAITS.get(waiting["reason"], waiting["reason"]).format(**facts)
    if waiting.get("role") == USER:
        return "it waits for its user to confirm it"
    if "callback" in waiting:
        return f"a webhook has come, and {waiting['callback']} has yet to judge it"
    if "role" in waiting:
        text += f" (role {waiting['role']})"
    return f"{text}, for {_length(waiting['seconds'])} more" if waiting.get("seconds", 0) >= 0.1 else text


def _length(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 172_800 else f"{seconds / 86400:,.0f} days"
