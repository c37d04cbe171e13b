"""An action's life as stretches of waiting and running."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..audit.history import Event, PastAttempt, approvals_in, attempts_in
from ..ledger.records import ActionRecord, stored_state


@dataclass(frozen=True)
class Segment:
    name: str
    kind: str
    """queued, awaiting_approval, or an attempt's outcome."""
    since: float
    until: float
    attempt: PastAttempt | None = None


@dataclass(frozen=True)
class Scale:
    since: float
    until: float

    def place(self, stretch: Segment) -> str:
        """As CSS, within a track."""
        whole = max(self.until - self.since, 0.001)
        left, right = (max(0, at - self.since) / whole for at in (stretch.since, stretch.until))
        return f"left:{min(left, 0.995):.2%};width:{right - left:.2%}"


def is_current(record: ActionRecord, events: Sequence[Event]) -> bool:
    """Whether the audit has all of the action's events so far."""
    if not events or events[0].type != "submitted":
        return False
    tries = [attempt for attempt in attempts_in(events) if attempt.outcome != "handed_back"]
    return [event.status for event in events if event.status][-1] == record.status and len(tries) >= record.attempts


def stretches(record: ActionRecord, events: Sequence[Event], now: float) -> list[Segment]:
    """Each attempt, if the audit has them. The record alone tells only when the first began and the last ended."""
    end, is_whole = record.ended_at or now, is_current(record, events)
    marked = [
        Segment("Approval", "awaiting_approval", since, until or end)
        for since, until in (approvals_in(events) if is_whole else _approvals_as_one(record))
    ]
    for attempt in attempts_in(events) if is_whole else _attempts_as_one(record):
        if attempt.outcome != "handed_back":  # it never began, so the wait went on
            name = (
                f"Attempt {attempt.number}" if is_whole or record.attempts < 2 else f"Attempts 1 to {record.attempts}"
            )
            marked.append(Segment(name, attempt.outcome, attempt.started_at, attempt.ended_at or end, attempt))
    found: list[Segment] = []
    at = record.submitted_at
    for stretch in sorted(marked, key=lambda stretch: (stretch.since, stretch.until)):
        if stretch.attempt or at < stretch.since:
            found.append(Segment(_wait_after(found, record, at), "queued", at, stretch.since))
        found.append(stretch)
        at = stretch.until
    if at < end or not found:
        found.append(Segment(_wait_after(found, record, at), "queued", at, end))
    return found


def _wait_after(earlier: list[Segment], record: ActionRecord, at: float) -> str:
    if "steps" in stored_state(record):
        return "Queue and its calls"
    if earlier and earlier[-1].attempt:
        return "Deferred" if earlier[-1].kind == "deferred" else "Backoff and queue"
    return "Start time and queue" if at < (record.start_at or 0) else "Queued"


def _approvals_as_one(record: ActionRecord) -> list[tuple[float, float | None]]:
    verdict = record.decisions.get("approval")
    until = verdict.at if verdict else None
    ran_first = record.started_at is not None and (until is None or record.started_at < until)
    return [(record.submitted_at, until)] if (verdict or record.status == "awaiting_approval") and not ran_first else []


def _attempts_as_one(record: ActionRecord) -> list[PastAttempt]:
    if record.started_at is None:
        return []
    return [
        PastAttempt(
            number=record.attempts,
            worker=record.worker,
            started_at=record.started_at,
            ended_at=record.ended_at,
            outcome="retrying" if record.status == "queued" else record.status.value,
            error=record.error,
            detail=record.detail,
            logs=record.logs,
        )
    ]
