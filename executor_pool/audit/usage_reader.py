"""Summing up usage. Whole days come from the table of days, so the time goes by groups and not by calls."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Select, Table, func, literal_column, select, union_all

from planner_client.core.codec import loads
from planner_client.core.results import MILLIONTHS

from .database import Database
from .filter import Filter
from .tables import EVENTS, USAGE, USAGE_DAYS, label
from .usage import Grouping, Usage
from .usage_writer import AMOUNTS, DAY_MS, day_of, usage_id

_END_OF_TIME = day_of(2**62)


class UsageReader:
    def __init__(self, database: Database, namespace: str) -> None:
        self._database, self._namespace = database, namespace

    def sums(self, by: Sequence[Grouping], which: Filter) -> list[Usage]:
        """By day if it is split so, and then the dearest first. One query, so the parts are of one moment."""
        since = 0 if which.since is None else round(which.since * 1000)
        until = _END_OF_TIME if which.until is None else round(which.until * 1000)
        first, last = day_of(since + DAY_MS - 1), day_of(until)
        spans = [(USAGE, since, first), (USAGE_DAYS, first, last), (USAGE, last, until)]
        if "user" in by or which.user or first >= last:
            spans = [(USAGE, since, until)]
        parts = union_all(*(self._part(by, which, *span) for span in spans)).subquery()
        names = [parts.c[name] for name in by]
        query = select(*names, *(func.sum(parts.c[name]).label(name) for name in AMOUNTS)).group_by(*names)
        with self._database.reading() as connection:
            groups = [_usage(by, row) for row in connection.execute(query) if any(row[len(by) :])]
        return sorted(groups, key=lambda u: (u.day or "", -u.cost, -u.calls, -u.tokens, repr(u)))

    def totals_of_run(self, ref: str) -> tuple[int, int, float] | None:
        """Its turns, and the tokens and cost of its models and its delegates', as its loop last saved them."""
        events = EVENTS.c
        query = select(events.data).where(
            events.namespace == self._namespace, events.action_id == usage_id(f"run {ref}"), events.data.is_not(None)
        )
        with self._database.reading() as connection:
            text = connection.scalar(query.order_by(events.mark.desc(), events.position.desc()).limit(1))
        if not text:
            return None
        turns, tokens, cost = loads(text)["totals"]
        return turns, tokens, cost

    def _part(self, by: Sequence[Grouping], which: Filter, table: Table, since: int, until: int) -> Select[Any]:
        columns = table.c
        day = columns.at - columns.at % literal_column(str(DAY_MS))
        names = [day.label(name) if name == "day" else columns[name] for name in by]
        given = {name: getattr(which, name) for name in ("tenant", "user", "planner", "tool")}
        return (
            select(*names, *(func.sum(columns[name]).label(name) for name in AMOUNTS))
            .where(columns.namespace == self._namespace, columns.at >= since, columns.at < until)
            .where(*(columns[name] == label(value) for name, value in given.items() if value))
            .group_by(*names)
        )


def _usage(by: Sequence[Grouping], row: Sequence[Any]) -> Usage:
    names: dict[str, Any] = {name: value or None for name, value in zip(by, row, strict=False)}
    if "day" in by:
        names["day"] = f"{datetime.fromtimestamp((names['day'] or 0) / 1000, UTC):%Y-%m-%d}"
    calls, tokens, tool_cost, model_cost = row[len(by) :]
    cost = (tool_cost + model_cost) / MILLIONTHS
    return Usage(**names, calls=int(calls), tokens=int(tokens), cost=cost, model_cost=model_cost / MILLIONTHS)
