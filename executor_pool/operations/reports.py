"""What is made from the audit: a run's summary, and exports."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, TextIO

from planner_client.protocol.codec import clean
from planner_client.protocol.errors import ConfigError, NotFound

from ..audit.filter import Filter
from ..audit.history import Gap, attempts_in
from ..ledger.records import ActionRecord
from ..showing import public_fields

if TYPE_CHECKING:
    from ..audit.reader import Reader

ExportFormat = Literal["jsonl", "csv"]

_PAGE = 100
_LONGEST_CELL = 16_000  # Excel counts up to 32,767 UTF-16 units, and starts a new, unguarded cell with the rest
_BY_THE_POOL = ("reconcile", "late outcome")
_CSV_COLUMNS = (
    *("id", "tool", "planner", "tenant", "run_id", "status", "error_code", "error_message", "attempts", "cost"),
    *("submitted_at", "started_at", "ended_at", "worker", "key", "replay_of", "replayed_by"),
    *("arguments", "output", "metadata", "decisions"),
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
    """The time that actions waited for a person's verdict, added up."""
    cost: float
    retries: int
    human_steps: int
    """Approvals, denials, cancellations, resolutions and replays."""
    actions: list[ActionRecord]
    """Oldest first, without arguments and outputs."""


def sum_up(audit: "Reader", run_id: str, planner: str | None) -> RunSummary:
    def belongs(state: dict[str, Any]) -> bool:
        refs = [state.get("run", f"{state['planner']}/{state['run_id']}"), *state.get("ancestors", ())]
        return any(ref.partition("/")[2] == run_id and planner in (None, ref.partition("/")[0]) for ref in refs)

    views = [view for view in audit.run(run_id) if belongs(view["action"])]
    if not views:
        raise NotFound(f"The audit has no action of a run {run_id!r}. Check the id, and that a recorder runs.")
    actions = [ActionRecord._of(view) for view in views]
    planners = sorted({action.planner for action in actions})
    tool_seconds = 0.0
    for start in range(0, len(actions), _PAGE):
        for events in audit.events([action.id for action in actions[start : start + _PAGE]]).values():
            tool_seconds += sum(tried.ended_at - tried.started_at for tried in attempts_in(events) if tried.ended_at)
    verdicts = [(action, action.decisions["approval"]) for action in actions if "approval" in action.decisions]
    ends = [action.ended_at for action in actions if action.ended_at]
    return RunSummary(
        run_id=run_id,
        planners=planners,
        statuses=dict(Counter(action.status.value for action in actions)),
        started_at=actions[0].submitted_at,
        ended_at=max(ends) if len(ends) == len(actions) else None,
        seconds=round(max(view["changed_at"] for view in views) / 1000 - actions[0].submitted_at, 3),
        tool_seconds=round(tool_seconds, 3),
        approval_seconds=round(sum(made.at - action.submitted_at for action, made in verdicts if made.at), 3),
        cost=round(sum(action.cost for action in actions), 6),
        retries=sum(max(0, action.attempts - 1) for action in actions),
        human_steps=sum(
            made.by not in _BY_THE_POOL and not (kind == "cancel" and made.by in planners)
            for action in actions
            for kind, made in action.decisions.items()
        ),
        actions=actions,
    )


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
        """Returns whether there may be more."""
        self._views = self._views or audit.oldest_first(self._which)
        records = [ActionRecord._of(view) for view in islice(self._views, _PAGE)]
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
    for name in ("arguments", "output", "metadata", "decisions"):
        cells[name] = (
            None if cells[name] is None else json.dumps(cells[name], default=public_fields, ensure_ascii=False)
        )
    return [_as_text(cells[name]) if isinstance(cells[name], str) else cells[name] for name in _CSV_COLUMNS]


def _as_text(cell: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe, and does not work it out."""
    shown = clean(_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", cell), _LONGEST_CELL)
    return "'" + shown if _FORMULA.match(shown) else shown
