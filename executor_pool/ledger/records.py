"""Actions as operators see them."""

from dataclasses import dataclass, field
from typing import Any

from planner_client.core.files import is_stowed
from planner_client.core.results import MILLIONTHS, Error, Status, describe_wait
from planner_client.judging.defaults import filled, pinned_for

from .rulings import Ruling


@dataclass(frozen=True)
class Decision:
    """Who approved, denied, cancelled, resolved, replayed, dismissed or erased an action, and why."""

    by: str | None = None
    reason: str | None = None
    verdict: str | None = None
    at: float | None = None


def decision_of(made: dict[str, Any]) -> Decision:
    return Decision(made.get("by"), made.get("reason"), made.get("verdict"), _seconds(made.get("at")))


@dataclass(frozen=True, kw_only=True)
class ActionRecord:
    """An action as an operator sees it. Secret arguments are masked. Times are Unix seconds."""

    id: str
    tool: str
    planner: str
    status: Status
    attempts: int
    waiting: str | None
    error: Error | None
    """Why it ended badly; while it is retried, why the last attempt did."""
    arguments: Any
    """As given. For a call that needs approval, also the defaults that it runs with."""
    masked: bool
    """Some of `arguments` is masked."""
    output: Any
    tenant: str | None
    run_id: str | None
    key: str | None
    idempotency_key: str
    priority: int
    metadata: dict[str, Any]
    cost: float
    worker: str | None
    answered_by: str | None
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    replay_of: str | None
    replayed_by: str | None
    decisions: dict[str, Decision]
    """By kind: approval, cancel, resolution, replay, dismissal, erasure."""
    progress: dict[str, Any] | None
    detail: str | None
    """The last attempt's traceback, and a hint; for operators only."""
    logs: list[dict[str, Any]]
    subjects: list[str] = field(default_factory=list)
    abridged: bool = False
    """Some of `arguments` are large, and stand here as references to the file store."""
    request: int | None = None
    """The number of its latest request for approval, from 1. A decision names it."""
    summary: str | None = None
    """What the tool asked a person to approve."""
    role: str | None = None
    """Who may approve it."""
    start_at: float | None = None
    parent_id: str | None = None
    """The action whose tool made this call."""
    undoes: str | None = None
    undone_by: str | None = None
    user: str | None = None
    rulings: list[Ruling] = field(default_factory=list)
    """The rules that it has not passed."""
    _behind: str | None = field(default=None, repr=False, compare=False)
    _state: dict[str, Any] = field(repr=False, compare=False)


def record_of(view: dict[str, Any]) -> ActionRecord:
    """Reads a view: {action, waiting, input, output, report, progress}, of which only `action` is needed."""
    state, given, report = view["action"], view.get("input") or {}, view.get("report") or {}
    arguments: Any = given.get("arguments")
    if ("asked" in state or "judged" in state) and "defaults" in given:
        arguments = filled(arguments, pinned_for(view["input"], state["tool"]))
    return ActionRecord(
        id=state["id"],
        tool=state["tool"],
        planner=state["planner"],
        status=Status(state["status"]),
        attempts=state["attempts"],
        waiting=describe_wait(view.get("waiting")),
        error=state.get("error") and Error(state["error"]["code"], state["error"]["message"]),
        arguments=arguments,
        masked=given.get("masked", False),
        output=view.get("output"),
        tenant=state.get("tenant"),
        user=state.get("user"),
        run_id=state.get("run_id"),
        key=state.get("key"),
        idempotency_key=state.get("idempotency_key", state["id"]),
        priority=state.get("priority", 0),
        metadata=given.get("metadata", {}),
        cost=state.get("cost", 0) / MILLIONTHS,
        worker=state.get("worker"),
        answered_by=state.get("via", state["tool"]) if "first_started_at" in state else None,
        submitted_at=state["submitted_at"] / 1000,
        started_at=_seconds(state.get("first_started_at")),
        ended_at=_seconds(state.get("ended_at")),
        replay_of=state.get("replay_of"),
        replayed_by=state.get("replayed_by"),
        decisions={
            kind: decision_of(made)
            for kind in ("approval", "cancel", "resolution", "replay", "dismissal", "erasure")
            if (made := state.get(kind))
        },
        progress=view.get("progress"),
        detail=report.get("detail"),
        logs=report.get("logs", []),
        subjects=state.get("subjects", []),
        abridged=isinstance(arguments, dict) and any(map(is_stowed, arguments.values())),
        request=state.get("asked"),
        summary=state.get("question", {}).get("summary"),
        role=(view.get("waiting") or {}).get("role") or state.get("question", {}).get("role"),
        start_at=_seconds(state.get("start_at")),
        parent_id=state.get("parent"),
        undoes=state.get("undoes"),
        undone_by=state.get("undone_by"),
        rulings=list(map(Ruling.of, state.get("rulings", ()))),
        _behind=(view.get("waiting") or {}).get("behind"),
        _state={**state, "input": given} if given else state,
    )


def stored_state(record: ActionRecord) -> dict[str, Any]:
    """The action's `Record`, with its `Input` as shown under "input". Users' code is not to depend on it."""
    return record._state


def waits_behind(record: ActionRecord) -> str | None:
    """The id of the action ahead of it in an ordered line."""
    return record._behind


def _seconds(ms: int | None) -> float | None:
    return None if ms is None else ms / 1000
