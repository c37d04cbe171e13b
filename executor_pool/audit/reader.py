"""Queries on one namespace's audit. Actions come back as views, in the shape that the ledger gives them."""

import heapq
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Executable, Select, UnaryExpression, custom_op, func, literal_column, or_, select

from planner_client.protocol.codec import loads
from planner_client.protocol.results import Error, Status

from .database import Database
from .filter import Filter, Match
from .history import Event, Gap
from .tables import ACTIONS, EVENTS, SUB_RUNS, label, storable
from .writer import Cursor, Writer

View = dict[str, Any]

_PAGE = 100
_A, _E = ACTIONS.c, EVENTS.c
_BRIEF = (_A.state, _A.replayed_by, _A.changed_at)
_FULL = (*_BRIEF, _A.input, _A.output, _A.report)
# Spelled as in the partial index, which is used only if the query repeats its condition.
_NOT_SUCCEEDED = _A.status != literal_column("'succeeded'")


class Reader:
    def __init__(self, database: Database, namespace: str) -> None:
        self._database, self._namespace = database, namespace
        self._own = _A.namespace == namespace

    def read(self, ids: Collection[str], *, brief: bool = False) -> list[View]:
        return self._views(select(*_BRIEF if brief else _FULL).where(self._own, _A.id.in_([label(id_) for id_ in ids])))

    def newest(self, which: Filter, limit: int) -> list[View]:
        """Brief views, newest first."""
        views = []
        for conditions in self._ranges(which):
            order = (_A.submitted_at.desc(), _A.sequence.desc())
            views += self._views(select(*_BRIEF).where(*conditions).order_by(*order).limit(limit))
        return sorted(views, key=place, reverse=True)[:limit]

    def oldest_first(self, which: Filter) -> Iterator[View]:
        """Full views of all matches. They are read a page at a time, and no transaction stays open between pages."""
        return heapq.merge(*map(self._walk, self._ranges(which)), key=place)

    def matches(self, which: Filter) -> list[Match]:
        query = select(*_A[Match._fields])
        return [Match(*row) for conditions in self._ranges(which) for row in self._rows(query.where(*conditions))]

    def ids(self, status: str) -> set[str]:
        (conditions,) = self._ranges(Filter(status=status, replayed=False))
        with self._database.reading() as connection:
            return set(connection.scalars(select(_A.id).where(*conditions)).all())

    def successes(self, keys: Collection[str]) -> dict[str, tuple[int, str]]:
        """For each effect key under which an action succeeded: when the last one did, and its id."""
        query = select(_A.effect_key, _A.status, _A.ended_at, _A.id).where(self._own, _A.effect_key.in_(keys))
        found = sorted((at, key, id_) for key, status, at, id_ in self._rows(query) if status == "succeeded")
        return {key: (at, action_id) for at, key, action_id in found}

    def run(self, run_id: str) -> list[View]:
        """Brief views of the actions in runs of this id, and in runs with the ids of their sub-runs."""
        run_id = label(run_id)
        below = select(SUB_RUNS.c.run_id).where(
            SUB_RUNS.c.namespace == self._namespace, SUB_RUNS.c.ancestor_id == run_id
        )
        views = []
        for found in {run_id, *(row[0] for row in self._rows(below))}:
            views += self._views(select(*_BRIEF).where(self._own, _A.run_id == found))
        return sorted(views, key=place)

    def events(self, ids: Collection[str]) -> dict[str, list[Event]]:
        found: dict[str, list[Event]] = {action_id: [] for action_id in map(label, ids)}
        query = self._events(_E.action_id.in_(found)).order_by(_E.action_id, _E.mark, _E.position)
        for row in self._rows(query):
            found[row.action_id].append(_event(row))
        return found

    def commands(self, limit: int) -> list[Event]:
        query = self._events(_E.action_id.is_(None), _E.type == "command")
        return [_event(row) for row in self._rows(query.order_by(_E.mark.desc(), _E.position.desc()).limit(limit))]

    def gaps(self) -> list[Gap]:
        events = map(_event, self._rows(self._events(_E.action_id.is_(None), _E.type == "gap").order_by(_E.mark)))
        return [Gap(event.data["since"] / 1000 or None, event.at, event.data["cause"]) for event in events]

    def reached(self) -> Cursor:
        return Writer(self._database, self._namespace).cursor()

    def _walk(self, conditions: list[ColumnElement[bool]]) -> Iterator[View]:
        order = (_A.submitted_at, _A.sequence)
        query, onward = select(*_FULL).order_by(*order).limit(_PAGE), conditions
        while views := self._views(query.where(*onward)):
            yield from views
            at, sequence = place(views[-1])
            # First, because of two lower bounds SQLite seeks to the first, and scans from there.
            onward = [_A.submitted_at >= at, or_(_A.submitted_at > at, _A.sequence > sequence), *conditions]

    def _ranges(self, which: Filter) -> list[list[ColumnElement[bool]]]:
        """The conditions of one query for each status, so that each reads one index in the order of time."""
        statuses: Sequence[str | None] = which.statuses or [None]
        if which.error is not None or which.message is not None or (which.replayed and not which.statuses):
            statuses = [str(status) for status in which.statuses or Status if status != "succeeded"]
        return [self._conditions(which, status) for status in statuses]

    def _conditions(self, which: Filter, status: str | None) -> list[ColumnElement[bool]]:
        rare_status = None if status == "succeeded" else status
        ranked = (
            (_A.run_id, which.run_id),
            (_A.status, rare_status),
            (_A.tenant, which.tenant),
            (_A.tool, which.tool),
            (_A.planner, which.planner),
        )
        conditions = [self._own]
        for column, value in ranked:
            if value is not None:
                # SQLite has no statistics to choose an index by, so all but the first are hidden from it by a +.
                hidden = self._database.is_sqlite and len(conditions) > 1
                conditions.append(
                    (UnaryExpression(column, operator=custom_op("+")) if hidden else column) == label(value)
                )
        if status == "succeeded":
            conditions.append(_A.status == status)
        elif status and which.run_id is None:
            conditions.append(_NOT_SUCCEEDED)
        if which.error is not None:
            conditions.append(_A.error_code == label(which.error))
        if which.message is not None:
            find = func.instr if self._database.is_sqlite else func.strpos
            conditions.append(find(_A.error_message, storable(which.message)) > 0)
        if which.since is not None:
            conditions.append(_A.submitted_at >= round(which.since * 1000))
        if which.until is not None:
            conditions.append(_A.submitted_at < round(which.until * 1000))
        if which.replayed is not None:
            conditions.append(_A.replayed_by.is_not(None) if which.replayed else _A.replayed_by.is_(None))
        return conditions

    def _events(self, *conditions: ColumnElement[bool]) -> Select[Any]:
        columns = _E["at", "type", "action_id", "status", "attempt", "worker", "data"]
        return select(*columns).where(_E.namespace == self._namespace, *conditions)

    def _rows(self, query: Executable) -> Sequence[Any]:
        with self._database.reading() as connection:
            return connection.execute(query).all()

    def _views(self, query: Select[Any]) -> list[View]:
        views = []
        for state, replayed_by, changed_at, *rest in self._rows(query):
            view = {name: loads(json) for name, json in zip(("input", "output", "report"), rest, strict=False) if json}
            view.update(action=loads(state), changed_at=changed_at)
            if replayed_by:  # a Redis that went back in time reports the action as not replayed
                view["action"]["replayed_by"] = replayed_by
            views.append(view)
        return views


def place(view: View) -> tuple[int, int]:
    """Where an action stands in the order of submission."""
    return view["action"]["submitted_at"], view["action"]["order"]


def _event(row: Sequence[Any]) -> Event:
    at, kind, action_id, status, attempt, worker, json = row
    data = loads(json) if json else {}
    error = data.pop("error", None)
    return Event(
        at=at / 1000,
        type=kind,
        action_id=action_id,
        status=status,
        attempt=attempt,
        worker=worker,
        error=error and Error(error["code"], error["message"]),
        by=data.pop("by", None),
        reason=data.pop("reason", None),
        detail=data.pop("detail", None),
        logs=data.pop("logs", []),
        data=data,
    )
