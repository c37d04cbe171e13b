"""Adding up usage as the journal is recorded, in the same transaction.

A call counts when it ends, and a later change of its cost when that comes. So the figures of a past time stay.
"""

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, delete, func, select
from sqlalchemy.dialects import postgresql, sqlite

from planner_client.core.codec import digest, dumps, loads

from .bulk import insert_all, is_among
from .tables import ACTIONS, CURSORS, EVENTS, USAGE, USAGE_DAYS, label

Row = dict[str, Any]

DAY_MS = 86_400_000
AMOUNTS = ("calls", "tokens", "tool_cost", "model_cost")
USAGE_ID = "usage "


class UsageEntry(NamedTuple):
    """A row of `audit_usage`. A name that there is none of is empty."""

    at: int
    tenant: str
    planner: str
    tool: str
    user: str
    calls: float = 0
    tokens: float = 0
    tool_cost: float = 0
    model_cost: float = 0


def day_of(at: int) -> int:
    return at - at % DAY_MS


def usage_id(of: str) -> str:
    """Leads to a run's `usage` events. They hold only figures, and outlast its erasure so that none counts again."""
    return USAGE_ID + digest(of)


def read_event(event: Row, at: int) -> tuple[Row, UsageEntry | None]:
    """What the row of a `usage` event differs in, and the request to a model that it reports, if any."""
    data = event["data"]
    totals = dumps({"totals": data["totals"]}) if "totals" in data else None
    row = {"action_id": usage_id(str(event.get("of"))), "data": totals}
    if "agent" not in data:
        return row, None
    tenant, user, tool = label(data.get("tenant", "")), label(data.get("user", "")), label(f"model/{data['agent']}")
    return row, UsageEntry(
        at, tenant, label(data["planner"]), tool, user, 0, float(data["tokens"]), 0, float(data["cost"])
    )


def use_of(state: Row, at: int) -> UsageEntry:
    """What an action counts for. The pool's own follow-ups, other than undos, count with their cost alone."""
    names = label(state.get("tenant", "")), label(state["planner"]), label(state["tool"]), label(state.get("user", ""))
    if not ("ended_at" in state and "first_started_at" in state):
        return UsageEntry(at, *names)
    return UsageEntry(at, *names, not state.get("internal") or "undoes" in state, 0, state.get("cost", 0))


class UsageWriter:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace

    def record(
        self, connection: Connection, actions: Mapping[str, Row], requests: Mapping[tuple[int, int], UsageEntry]
    ) -> None:
        """Adds up a batch, before its other rows are written.

        `requests` are by the mark and position of their event.
        """
        self.add(connection, [*self._of_actions(connection, actions), *self._unrecorded(connection, requests)])

    def add(self, connection: Connection, uses: Collection[UsageEntry]) -> None:
        self._add_to(connection, USAGE, uses)
        self._add_to(connection, USAGE_DAYS, [UsageEntry(day_of(use.at), *use[1:]) for use in uses])

    def fold_a_day(self, connection: Connection, since: int, before: int) -> int | None:
        """Drops the times of day from the first day that has any, and is within that span. Returns its end."""
        at, own = USAGE.c.at, USAGE.c.namespace == self._namespace
        found = connection.scalar(select(func.min(at)).where(own, at >= since, at < day_of(before), at % DAY_MS != 0))
        if found is None:
            return None
        day = day_of(found)
        self._rewrite(connection, [at > day, at < day + DAY_MS], lambda use: use._replace(at=day))
        return day + DAY_MS

    def forget_users(
        self, connection: Connection, *, tenant: str | None, user: str | None, planner: str | None
    ) -> None:
        """Keeps what they used as their tenant's. None stands for any, and the tenant "" for none."""
        given = {"tenant": tenant, "user": user, "planner": planner}
        which = [USAGE.c[name] == label(value) for name, value in given.items() if value is not None]
        self._rewrite(connection, [*which, USAGE.c.user != ""], lambda use: use._replace(user=""))

    def _of_actions(self, connection: Connection, actions: Mapping[str, Row]) -> Iterator[UsageEntry]:
        """How each action differs from what it was last counted for, which its row in the audit tells."""
        counted = self._ended_states(connection, list(actions))
        pruned = select(CURSORS.c.pruned_before).where(CURSORS.c.namespace == self._namespace)
        pruned_before = (connection.scalar(pruned) or 0) if actions else 0
        for action_id, row in actions.items():
            if (before := counted.get(action_id)) is None:
                if row["ended_at"] is not None and row["ended_at"] >= pruned_before:  # or it was counted, and pruned
                    yield use_of(row["state"], row["ended_at"])
            elif before["status"] != "succeeded" or row["status"] == "succeeded":  # or the audit keeps the old row
                old, new = use_of(before, 0), use_of(row["state"], row["changed_at"])
                yield new._replace(calls=new.calls - old.calls, tool_cost=new.tool_cost - old.tool_cost)

    def _ended_states(self, connection: Connection, ids: Sequence[str]) -> dict[str, Row]:
        actions = ACTIONS.c
        ended = select(actions.id, actions.state).where(
            actions.namespace == self._namespace, actions.ended_at.is_not(None)
        )
        rows = connection.execute(ended.where(is_among(connection, actions.id, ids))) if ids else ()
        return {row.id: loads(row.state) for row in rows}

    def _unrecorded(self, connection: Connection, requests: Mapping[tuple[int, int], UsageEntry]) -> list[UsageEntry]:
        """The requests that have not been counted. A journal that has come back from a copy of Redis is read again."""
        if not requests:
            return []
        events, marks = EVENTS.c, [mark for mark, _ in requests]
        query = select(events.mark, events.position).where(
            events.namespace == self._namespace, events.mark.between(min(marks), max(marks))
        )
        recorded = set(map(tuple, connection.execute(query)))
        return [use for place, use in requests.items() if place not in recorded]

    def _rewrite(
        self, connection: Connection, which: list[ColumnElement[bool]], change: Callable[[UsageEntry], UsageEntry]
    ) -> None:
        taken = (
            delete(USAGE).where(USAGE.c.namespace == self._namespace, *which).returning(*USAGE.c[UsageEntry._fields])
        )
        self._add_to(connection, USAGE, (change(UsageEntry(*row)) for row in connection.execute(taken)))

    def _add_to(self, connection: Connection, table: Table, uses: Iterable[UsageEntry]) -> None:
        """Adds the uses to a table, in the order of its key, so that two transactions never wait for each other."""
        names = [column.name for column in table.primary_key if column.name != "namespace"]
        sums: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        for use in uses:
            key, amounts = use[: len(names)], use[-len(AMOUNTS) :]
            sums[key] = tuple(map(operator.add, sums[key], amounts)) if key in sums else amounts
        fields = ("namespace", *names, *AMOUNTS)
        rows = [
            dict(zip(fields, (self._namespace, *key, *map(float, amounts)), strict=True))
            for key, amounts in sorted(sums.items())
            if any(amounts)
        ]
        if rows:
            insert = sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
            added = {name: table.c[name] + insert.excluded[name] for name in AMOUNTS}
            insert_all(connection, insert.on_conflict_do_update(table.primary_key, set_=added), rows)
