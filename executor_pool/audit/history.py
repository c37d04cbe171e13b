"""What the audit tells of the past. Times are Unix seconds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from planner_client.core.results import Error

PRIVATE: dict[str, Any] = {
    "fields": [
        "user",
        "subjects",
        "key",
        "uses",
        "fallback",
        "borrows",
        "lines",
        "sublines",
        "lent_till",
        "logged",
        "question",
        "rulings",
        "amounts",
        "changed",
    ],
    "signed": ["approval", "cancel", "resolution", "dismissal", "replay"],
    "message": "Its details were erased.",
}
"""The fields that an erased action loses, those that lose their reason, and what an error then says."""

_ENDS_AN_ATTEMPT = ("retrying", "fell_back", "handed_back", "held", "deferred", "ended")


@dataclass(frozen=True, kw_only=True)
class Event:
    at: float
    type: str
    """submitted, judged, held, approved, started, retrying, handed_back, fell_back, deferred, cancel_requested, ended,
    amended, joined, replayed, dismissed or erased. Without an action: command, gap or unreadable."""
    action_id: str | None = None
    status: str | None = None
    """The action's, after the event."""
    attempt: int | None = None
    worker: str | None = None
    error: Error | None = None
    by: str | None = None
    reason: str | None = None
    detail: str | None = None
    """The attempt's traceback."""
    logs: list[dict[str, Any]] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
    """What else this type of event says, such as a command's name."""


@dataclass(frozen=True, kw_only=True)
class PastAttempt:
    number: int
    worker: str | None
    started_at: float
    ended_at: float | None = None
    outcome: str = "running"
    """The status that it ended the action with; or retrying, fell_back, handed_back, held or deferred."""
    error: Error | None = None
    detail: str | None = None
    logs: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class History:
    events: list[Event]
    attempts: list[PastAttempt]


@dataclass(frozen=True)
class RecordedRun:
    """The actions of a run and its sub-runs, oldest first."""

    views: list[dict[str, Any]]
    joined: dict[str, float]
    """Of those that another run made: when this run joined each."""
    tool_seconds: dict[str, float]
    """For each action, the time of its attempts."""
    approval_seconds: dict[str, float] = field(default_factory=dict)
    """For each action, the time of its waits for a person that are over."""


@dataclass(frozen=True)
class Gap:
    """Events between these times may be missing from the audit."""

    since: float | None
    """None if nothing was recorded before."""
    until: float
    cause: str


def cause_of_gap(recorded: int, previous: int) -> str:
    """Why there is a gap, from the mark last recorded and the one that the journal goes on from."""
    return "the journal no longer held them when a recorder came to read" if previous > recorded else "Redis lost data"


def effect_key(state: dict[str, Any]) -> str | None:
    """What calls have in common that stand for one side effect. A tool's key says so whatever the other arguments."""
    return None if "internal" in state else state.get("tool_key") or state.get("idempotency_key")


def attempts_in(events: Iterable[Event]) -> list[PastAttempt]:
    """An action's attempts, from its events in order."""
    attempts: list[PastAttempt] = []
    for event in events:
        if event.type == "started":
            attempts.append(PastAttempt(number=event.attempt or 0, worker=event.worker, started_at=event.at))
        elif event.type in _ENDS_AN_ATTEMPT and attempts and attempts[-1].ended_at is None:
            begun = attempts[-1]
            attempts[-1] = PastAttempt(
                number=begun.number,
                worker=begun.worker,
                started_at=begun.started_at,
                ended_at=event.at,
                outcome=str(event.status) if event.type == "ended" else event.type,
                error=event.error,
                detail=event.detail,
                logs=event.logs,
            )
    return attempts


def approvals_in(events: Iterable[Event]) -> list[tuple[float, float | None]]:
    """When each of an action's waits for a person began, and when it ended, if it has."""
    waits: list[tuple[float, float | None]] = []
    for event in events:
        is_waiting = bool(waits) and waits[-1][1] is None
        if event.status == "awaiting_approval" and not is_waiting:
            waits.append((event.at, None))
        elif event.status != "awaiting_approval" and is_waiting:
            waits[-1] = (waits[-1][0], event.at)
    return waits
