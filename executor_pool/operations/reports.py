"""What is made from the audit: a run's summary, and exports."""

import csv
import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, TextIO

from planner_client.core.codec import clean
from planner_client.core.errors import ConfigError, NotFound

from ..audit.filter import Filter
from ..audit.history import Gap, RecordedRun
from ..audit.restores import Restore
from ..ledger.records import ActionRecord, record_of, stored_state
from .showing import public_fields

if TYPE_CHECKING:
    from ..audit.reader import Reader

ExportFormat = Literal["jsonl", "csv"]

_PAGE = 100
_LONGEST_CELL = 16_000  # Excel counts up to 32,767 UTF-16 units, and starts a new, unguarded cell with the rest
_BY_THE_POOL = ("reconcile", "late outcome", "completion")
_CSV_COLUMNS = (
    *("id", "tool", "planner", "tenant", "run_id", "status", "error_code", "error_message", "attempts", "cost"),
    *("submitted_at", "started_at", "ended_at", "worker", "key", "replay_of", "replayed_by"),
    *("arguments", "output", "metadata", "decisions", "subjects", "summary", "parent_id", "undoes", "user"),
)
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True, kw_only=True)
class AuditStatus:
    database: str
    recorder_alive: bool
    recorded_until: float | None
    """The time of the last event recorded."""
    behind_seconds: float
    """The age of the oldest event that is not yet recorded; 0 if there is none."""
    gaps: list[Gap]
    restore: Restore | None = None
    """The last time that Redis had lost data, and what became of that."""


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """A run with its sub-runs."""

    run_id: str
    planners: list[str]
    statuses: dict[str, int]
    started_at: float
    ended_at: float | None
    """None while an action is open."""
    seconds: float
    """From the first submission to the last event."""
    tool_seconds: float
    """The attempts' times, added up."""
    approval_seconds: float
    """The time that actions waited for a person's verdict, or have waited so far, added up."""
    cost: float
    retries: int
    human_steps: int
    """Approvals, denials, cancellations, resolutions and replays."""
    actions: list[ActionRecord]
    """Oldest first, without arguments and outputs."""
    joined: list[str]
    """The ids of those that another run made, and this one joined by key. Their cost and times count only there."""


def exact(cost: float) -> str:
    """A cost with every digit that the ledger counts."""
    return f"{cost:,.6f}".rstrip("0").rstrip(".")


def sum_up(audit: "Reader", run_id: str, planner: str | None, tenant: str | None = None) -> RunSummary:
    recorded = audit.run(run_id, planner, tenant)
    if not recorded.views:
        raise NotFound(f"The audit has no action of a run {run_id!r}. Check the id, and that a recorder runs.")
    return summary_of(run_id, [record_of(view) for view in recorded.views], recorded)


def summary_of(run_id: str, actions: list[ActionRecord], recorded: RecordedRun | None) -> RunSummary:
    """Sums up a run's actions. They may be more, and more recent, than what was `recorded`."""
    recorded = recorded or RecordedRun([], {}, {})
    joined = recorded.joined
    own = [action for action in actions if action.id not in joined]
    planners = sorted({action.planner for action in own or actions})
    starts = [joined.get(action.id, action.submitted_at) for action in actions]
    ends = [max(action.ended_at, start) for action, start in zip(actions, starts, strict=True) if action.ended_at]
    changes = [view["changed_at"] / 1000 for view in recorded.views if view["action"]["id"] not in joined]
    return RunSummary(
        run_id=run_id,
        planners=planners,
        statuses=dict(Counter(action.status.value for action in actions)),
        started_at=min(starts),
        ended_at=max(ends) if len(ends) == len(actions) else None,
        seconds=round(max(*starts, *ends, *changes, 0) - min(starts), 3),
        tool_seconds=round(sum(recorded.tool_seconds.get(action.id) or _span_of_attempts(action) for action in own), 3),
        approval_seconds=round(sum(_wait_for_approval(a, recorded.approval_seconds.get(a.id)) for a in own), 3),
        cost=round(sum(action.cost for action in own), 6),
        retries=sum(max(0, action.attempts - 1) for action in own),
        human_steps=sum(
            made.by not in _BY_THE_POOL and not (kind == "cancel" and made.by in planners)
            for action in own
            for kind, made in action.decisions.items()
        ),
        actions=actions,
        joined=list(joined),
    )


def _span_of_attempts(action: ActionRecord) -> float:
    """The seconds that the tool ran, as the record alone tells them: 0 unless there was one attempt."""
    return action.ended_at - action.started_at if action.attempts == 1 and action.started_at and action.ended_at else 0


def _wait_for_approval(action: ActionRecord, recorded: float | None) -> float:
    """The seconds that the action waited for a person. Without `recorded`, they count from its submission."""
    if recorded and action.status != "awaiting_approval":
        return recorded
    if verdict := action.decisions.get("approval"):
        until = verdict.at
    elif action.status == "awaiting_approval":
        until = time.time()
    else:  # it may have lapsed, or been cancelled, as it waited
        # The audit keeps records as they were written, and those of format 1 say "needs_approval" for "asked".
        until = action.ended_at if stored_state(action).keys() & {"asked", "needs_approval"} else None
    return max(0, until - action.submitted_at) if until else 0


class Export:
    """Writes a page at a time, so memory does not grow with the audit and no transaction stays open."""

    def __init__(self, file: TextIO, which: Filter, format: ExportFormat) -> None:
        if format not in ("jsonl", "csv"):
            raise ConfigError(f"The format must be 'jsonl' or 'csv', not {format!r}.")
        self._file, self._which = file, which
        self._csv = csv.writer(file, quoting=csv.QUOTE_ALL) if format == "csv" else None
        self._views: Iterator[dict[str, Any]] | None = None
        self.count = 0

    def write_page(self, audit: "Reader") -> bool:
        """Writes the next page, and returns whether there may be more."""
        self._views = self._views or audit.oldest_first(self._which)
        records = [record_of(view) for view in islice(self._views, _PAGE)]
        if self._csv:
            self._csv.writerows([*([] if self.count else [_CSV_COLUMNS]), *map(_csv_row, records)])
        else:
            events = audit.events([record.id for record in records])
            for record in records:
                self._file.write(
                    json.dumps({**public_fields(record), "events": events[record.id]}, default=public_fields) + "\n"
                )
        self.count += len(records)
        return len(records) == _PAGE


def _csv_row(record: ActionRecord) -> list[object]:
    cells = public_fields(record)
    cells.update(error_code=record.error and record.error.code, error_message=record.error and record.error.message)
    for name in ("submitted_at", "started_at", "ended_at"):
        cells[name] = cells[name] and datetime.fromtimestamp(cells[name], UTC).isoformat(timespec="milliseconds")
    for name in ("arguments", "output", "metadata", "decisions", "subjects"):
        cells[name] = (
            None if cells[name] is None else json.dumps(cells[name], default=public_fields, ensure_ascii=False)
        )
    return [_as_text(cells[name]) if isinstance(cells[name], str) else cells[name] for name in _CSV_COLUMNS]


def _as_text(cell: str) -> str:
    """A cell that a spreadsheet shows as text. What looks like a formula gets an apostrophe in front."""
    shown = clean(_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", cell), _LONGEST_CELL)
    return "'" + shown if _FORMULA.match(shown) else shown
