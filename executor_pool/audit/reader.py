"""Queries on one namespace's audit. Actions come back as views, in the shape that the ledger gives them."""

import heapq
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Executable, Select, UnaryExpression, custom_op, func, literal_column, or_, select

from planner_client.core.codec import dumps, loads
from planner_client.core.refs import Ref, meant_tenant
from planner_client.core.results import Error, Status

from .archive import Archive
from .database import Database
from .filter import Filter, Match, Place, needle, runs_of
from .history import Event, Gap, RecordedRun, approvals_in, attempts_in
from .tables import ACTIONS, CURSORS, EVENTS, SUB_RUNS, TAGS, TEXTS, label, storable
from .usage_reader import UsageReader
from .writer import Cursor, Writer

View = dict[str, Any]

_PAGE = 100
_HOUR_MS = 3_600_000
_A, _E = ACTIONS.c, EVENTS.c
_BRIEF = (_A.state, _A.replayed_by, _A.changed_at)
_FULL = (*_BRIEF, _A.input, _A.output, _A.report)
# Spelled as in the partial index, which is used only if the query repeats its condition.
_NOT_SUCCEEDED = _A.status != literal_column("'succeeded'")


class _Range(NamedTuple):
    """Matches that one index holds in the order of time."""

    conditions: list[ColumnElement[bool]]
    at: ColumnElement[int]
    sequence: ColumnElement[int]


class Reader:
    def __init__(self, database: Database, namespace: str) -> None:
        self._database, self._namespace = database, namespace
        self._own = _A.namespace == namespace
        self.usage = UsageReader(database, namespace)

    def read(self, ids: Collection[str], *, brief: bool = False) -> list[View]:
        return self._views(select(*_BRIEF if brief else _FULL).where(self._own, _A.id.in_([label(id_) for id_ in ids])))

    def newest(self, which: Filter, limit: int, before: Place | None = None) -> list[View]:
        """Brief views, newest first."""
        views = []
        for conditions, at, sequence in self._ranges(which):
            onward = [at <= before[0], or_(at < before[0], sequence < before[1])] if before else []
            query = select(*_BRIEF).where(*onward, *conditions)
            views += self._views(query.order_by(at.desc(), sequence.desc()).limit(limit))
        return sorted(views, key=place, reverse=True)[:limit]

    def oldest_first(self, which: Filter) -> Iterator[View]:
        """Full views of all matches. They are read a page at a time, and no transaction stays open between pages."""
        return heapq.merge(*map(self._walk, self._ranges(which)), key=place)

    def matches(self, which: Filter) -> list[Match]:
        query = select(*_A[Match._fields])
        return [Match(*row) for part in self._ranges(which) for row in self._rows(query.where(*part.conditions))]

    def briefly(self, which: Filter) -> list[View]:
        return [view for part in self._ranges(which) for view in self._views(select(*_BRIEF).where(*part.conditions))]

    def made_of(self, ids: Sequence[str]) -> list[View]:
        """Brief views of the inner calls, replays, undos, reconciles and notices of these actions."""
        tagged = select(*_BRIEF).where(
            self._own, _A.id == self._unindexed(TAGS.c.id), TAGS.c.namespace == self._namespace, TAGS.c.kind == "source"
        )
        pages = (ids[start : start + _PAGE] for start in range(0, len(ids), _PAGE))
        return [view for page in pages for view in self._views(tagged.where(TAGS.c.value.in_(list(map(label, page)))))]

    def ids(self, status: str) -> set[str]:
        ((conditions, _, _),) = self._ranges(Filter(status=status, replayed=False))
        with self._database.reading() as connection:
            return set(connection.scalars(select(_A.id).where(*conditions)).all())

    def successes(self, keys: Collection[str]) -> dict[str, tuple[int, str]]:
        """For each effect key under which an action succeeded: when the last one did, and its id."""
        query = select(_A.effect_key, _A.status, _A.ended_at, _A.id).where(self._own, _A.effect_key.in_(keys))
        found = sorted((at, key, id_) for key, status, at, id_ in self._rows(query) if status == "succeeded")
        return {key: (at, action_id) for at, key, action_id in found}

    def run(self, run_id: str, planner: str | None, tenant: str | None = None) -> RecordedRun:
        """`planner` and `tenant` tell apart runs of the same id. The tenant "" means none.

        A tenant's own calls in a run that has no tenant count as that tenant's run.
        """
        if tenant is None:
            tenant = meant_tenant(self.tenants_of_run(run_id, planner), f"a run {run_id!r}") or ""

        def is_meant(text: str, call_for: str | None) -> bool:
            ref = Ref.read(text)
            is_tenants = (ref.tenant or call_for) == tenant if tenant else ref.tenant is None
            return ref.id == run_id and planner in (None, ref.planner) and is_tenants

        views, refs, shared = {}, set(), set()
        for found in self._family(run_id):
            for view in self._views(select(*_BRIEF).where(self._own, _A.run_id == found)):
                if any(is_meant(ref, view["action"].get("tenant")) for ref in runs_of(view["action"])):
                    views[view["action"]["id"]] = view
                    refs.add(runs_of(view["action"])[0])
            shared |= {row.id for row in self._rows(select(TAGS.c.id).where(*self._tagged(TAGS, "joined", found)))}
        ids, joined, seconds, waits = list(views.keys() | shared), {}, {}, {}
        for start in range(0, len(ids), _PAGE):
            for action_id, events in self.events(ids[start : start + _PAGE]).items():
                if action_id in views:
                    seconds[action_id] = sum(a.ended_at - a.started_at for a in attempts_in(events) if a.ended_at)
                    waits[action_id] = sum(until - since for since, until in approvals_in(events) if until)
                    continue
                joins = (each for each in events if each.type == "joined" and "run" in each.data)
                if times := [
                    join.at
                    for join in joins
                    if join.data["run"] in refs or is_meant(join.data["run"], join.data.get("tenant"))
                ]:
                    joined[action_id] = times[0]
                    views[action_id] = self.read([action_id], brief=True)[0]
        return RecordedRun(sorted(views.values(), key=place), joined, seconds, waits)

    def tenants_of_run(self, run_id: str, planner: str | None) -> set[str | None]:
        """Those with a run of this id that has made or joined a call. None stands for a run that has no tenant."""
        refs = set[str]()
        for found in self._family(run_id):
            states = (view["action"] for view in self._views(select(*_BRIEF).where(self._own, _A.run_id == found)))
            refs.update(ref for state in states if "run" in state for ref in runs_of(state))
        joined = self._rows(select(TAGS.c.id).where(*self._tagged(TAGS, "joined", run_id)))
        refs |= self.joiners([row.id for row in joined])
        return {ref.tenant for ref in map(Ref.read, refs) if ref.id == run_id and planner in (None, ref.planner)}

    def hours(self, tool: str, since: int) -> list[tuple[int, str, int]]:
        """The tool's calls from then on, counted by the hour of their submission, which starts at 0, and status."""
        hour = ((_A.submitted_at - since) // _HOUR_MS).label("hour")
        query = select(hour, _A.status, func.count()).where(self._own, _A.tool == label(tool), _A.submitted_at >= since)
        return [tuple(row) for row in self._rows(query.group_by("hour", _A.status))]

    def whole_between(self) -> tuple[float, float]:
        """The audit has every event between these Unix times."""
        cursor = select(CURSORS.c.pruned_before, CURSORS.c.at).where(CURSORS.c.namespace == self._namespace)
        pruned_before, reached = next(iter(self._rows(cursor)), (0, 0))
        return max([pruned_before / 1000, *(gap.until for gap in self.gaps())]), reached / 1000

    def events(self, ids: Collection[str]) -> dict[str, list[Event]]:
        found: dict[str, list[Event]] = {action_id: [] for action_id in map(label, ids)}
        query = self._events(_E.action_id.in_(found)).order_by(_E.action_id, _E.mark, _E.position)
        for row in self._rows(query):
            found[row.action_id].append(_event(row))
        return found

    def conversation(self, planner: str, run_id: str, tenant: str | None = None) -> list[list[Any]]:
        """[turn, kind, text, action id] for each line. The tenant "" means none."""
        run = Ref(planner, run_id, self.speaking_tenant(Ref(planner, run_id)) if tenant is None else tenant)
        query = self._events(_E.action_id == label(f"run {run}"), _E.type == "conversation")
        return [
            line
            for row in self._rows(query.order_by(_E.mark, _E.position))
            for line in loads(row.data).get("lines", ())
        ]

    def runs_that_spoke(self, run_id: str) -> set[Ref]:
        """The runs of this id that have a recorded conversation."""
        tagged = self._rows(select(TAGS.c.id).where(*self._tagged(TAGS, "conversation", f"/{run_id}")).limit(_PAGE))
        queries = (self._events(_E.action_id == row.id, _E.type == "conversation").limit(1) for row in tagged)
        told = (loads(row.data) for query in queries for row in self._rows(query))
        return {Ref(each["planner"], run_id, each.get("tenant")) for each in told if "planner" in each}

    def speakers(self) -> list[dict[str, Any]]:
        """For each recorded conversation: its run's planner, id, tenant, users, subjects and ancestors."""
        spoken = (_E.namespace == self._namespace, _E.action_id.startswith("run "), _E.type == "conversation")
        last = select(func.max(_E.mark)).where(*spoken).group_by(_E.action_id)
        with self._database.reading() as connection:
            texts = connection.execution_options(yield_per=_PAGE).scalars(
                select(_E.data).where(*spoken, _E.mark.in_(last))
            )
            return [{**loads(text), "lines": None} for text in texts]

    def archived_runs(self) -> list[dict[str, Any]]:
        return Archive(self._database, self._namespace).runs()

    def joins_naming(self, name: str) -> list[tuple[str, dict[str, Any]]]:
        """The calls that joined an action and may have this user or subject, each after that action's id."""
        named = _E.data.contains(dumps(name), autoescape=True)
        query = select(_E.action_id, _E.data).where(_E.namespace == self._namespace, _E.type == "joined", named)
        return [(row.action_id, loads(row.data)) for row in self._rows(query)]

    def joiners(self, ids: Sequence[str]) -> set[str]:
        """The refs of the runs that joined these actions."""
        return {ref for _, call in self.joins_of(ids) if (ref := call.get("run"))}

    def joins_of(self, ids: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
        """The calls that joined these actions, each after that action's id."""
        joins = select(_E.action_id, _E.data).where(_E.namespace == self._namespace, _E.type == "joined")
        pages = (list(map(label, ids[start : start + _PAGE])) for start in range(0, len(ids), _PAGE))
        rows = (row for page in pages for row in self._rows(joins.where(_E.action_id.in_(page))))
        return [(row.action_id, loads(row.data)) for row in rows]

    def commands(self, limit: int) -> list[Event]:
        query = self._events(_E.action_id.is_(None), _E.type == "command")
        return [_event(row) for row in self._rows(query.order_by(_E.mark.desc(), _E.position.desc()).limit(limit))]

    def gaps(self) -> list[Gap]:
        events = map(_event, self._rows(self._events(_E.action_id.is_(None), _E.type == "gap").order_by(_E.mark)))
        return [Gap(event.data["since"] / 1000 or None, event.at, event.data["cause"]) for event in events]

    def changed_after(self, mark: int, count: int) -> Iterator[list[View]]:
        """Pages of brief views of the actions that have events after this mark, oldest first."""
        if not mark:
            place_of_last: Place = (-1, -1)
            query = select(*_BRIEF).where(self._own).order_by(_A.submitted_at, _A.sequence).limit(count)
            while views := self._views(query.where(*_after(_A.submitted_at, _A.sequence, place_of_last))):
                yield views
                place_of_last = place(views[-1])
            return
        changed = select(_E.action_id).where(_E.namespace == self._namespace, _E.mark > mark)
        found = self._rows(select(_A.submitted_at, _A.sequence, _A.id).where(self._own, _A.id.in_(changed)))
        ids = [action_id for _, _, action_id in sorted(found)]
        for start in range(0, len(ids), count):
            yield sorted(self.read(ids[start : start + count], brief=True), key=place)

    def commands_named(self, name: str, since: float = 0) -> list[Event]:
        """The commands of this name, oldest first."""
        named = self._holds(_E.data, f'"command":"{name}"')
        query = self._events(_E.action_id.is_(None), _E.type == "command", _E.at > round(since * 1000), named)
        return [event for row in self._rows(query.order_by(_E.mark)) if (event := _event(row)).data["command"] == name]

    def removals_after(self, since: float) -> tuple[float, int]:
        """Before when actions have been pruned, and how many erasures were made after `since`."""
        pruned = self._rows(select(CURSORS.c.pruned_before).where(CURSORS.c.namespace == self._namespace))
        return (pruned[0][0] / 1000 if pruned else 0), len(self.commands_named("erase", since))

    def reached(self) -> Cursor:
        return Writer(self._database, self._namespace).cursor()

    def _family(self, run_id: str) -> set[str]:
        """The id, and those of the sub-runs of any run that has it, as labels."""
        below = select(SUB_RUNS.c.run_id).where(
            SUB_RUNS.c.namespace == self._namespace, SUB_RUNS.c.ancestor_id == label(run_id)
        )
        return {label(run_id), *(row[0] for row in self._rows(below))}

    def speaking_tenant(self, run: Ref) -> str | None:
        """The tenant whose recorded conversation the run's name alone means."""
        tagged = self._rows(select(TAGS.c.id).where(*self._tagged(TAGS, "conversation", run.name)).limit(_PAGE))
        queries = (
            self._events(_E.action_id == name, _E.type == "conversation").limit(1)
            for name in [label(f"run {run}"), *(row.id for row in tagged)]
        )
        tenants = {loads(row.data).get("tenant") for query in queries for row in self._rows(query)}
        return meant_tenant(tenants, f"a run {run.id!r}")

    def _walk(self, part: _Range) -> Iterator[View]:
        query, onward = select(*_FULL).order_by(part.at, part.sequence).limit(_PAGE), part.conditions
        while views := self._views(query.where(*onward)):
            yield from views
            # First, because of two lower bounds SQLite seeks to the first, and scans from there.
            onward = [*_after(part.at, part.sequence, place(views[-1])), *part.conditions]

    def _ranges(self, which: Filter) -> list[_Range]:
        """The stretches of indexes that hold the matches: one for a search, and otherwise one for each status."""
        if which.key or which.subject or which.user or which.text:
            return [self._search(which)]
        statuses: Sequence[str | None] = which.statuses or [None]
        if which.error is not None or which.message is not None or (which.replayed and not which.statuses):
            statuses = [str(status) for status in which.statuses or Status if status != "succeeded"]
        return [self._listing(which, status) for status in statuses]

    def _search(self, which: Filter) -> _Range:
        tables: list[Any] = []
        conditions = [self._own]
        for kind, value in (("key", which.key), ("subject", which.subject), ("user", which.user)):
            if value:
                tables.append(TAGS.alias())
                conditions += self._tagged(tables[-1], kind, value)
        if which.text:
            tables.append(TEXTS)
            conditions += [TEXTS.c.namespace == self._namespace, self._holds(TEXTS.c.text, needle(which.text))]
        first, *others = tables
        conditions.append(_A.id == self._unindexed(first.c.id))
        for other in others:
            conditions += [
                other.c[name] == self._unindexed(first.c[name]) for name in ("submitted_at", "sequence", "id")
            ]
        for name in ("run_id", "tenant", "tool", "planner"):
            if value := getattr(which, name):
                conditions.append(self._unindexed(_A[name]) == label(value))
        if which.statuses:
            conditions.append(self._unindexed(_A.status).in_([str(status) for status in which.statuses]))
        return self._narrowed(which, _Range(conditions, first.c.submitted_at, first.c.sequence))

    def _listing(self, which: Filter, status: str | None) -> _Range:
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
                conditions.append((self._unindexed(column) if len(conditions) > 1 else column) == label(value))
        if status == "succeeded":
            conditions.append(_A.status == status)
        elif status and which.run_id is None:
            conditions.append(_NOT_SUCCEEDED)
        return self._narrowed(which, _Range(conditions, _A.submitted_at, _A.sequence))

    def _narrowed(self, which: Filter, part: _Range) -> _Range:
        conditions = part.conditions
        if which.error is not None:
            conditions.append(_A.error_code == label(which.error))
        if which.message is not None:
            conditions.append(self._holds(_A.error_message, storable(which.message)))
        if which.since is not None:
            conditions.append(part.at >= round(which.since * 1000))
        if which.until is not None:
            conditions.append(part.at < round(which.until * 1000))
        if which.replayed is not None:
            conditions.append(_A.replayed_by.is_not(None) if which.replayed else _A.replayed_by.is_(None))
        if which.dismissed is not None:
            conditions.append(_A.dismissed_at.is_not(None) if which.dismissed else _A.dismissed_at.is_(None))
        return part

    def _unindexed(self, column: ColumnElement[Any]) -> ColumnElement[Any]:
        """Keeps SQLite from choosing this column's index, by a +. It has no statistics to choose by."""
        return UnaryExpression(column, operator=custom_op("+")) if self._database.is_sqlite else column

    def _holds(self, column: ColumnElement[str], text: str) -> ColumnElement[bool]:
        return (func.instr if self._database.is_sqlite else func.strpos)(column, text) > 0

    def _tagged(self, tags: Any, kind: str, value: str) -> list[ColumnElement[bool]]:
        return [tags.c.namespace == self._namespace, tags.c.kind == kind, tags.c.value == label(value)]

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


def place(view: View) -> Place:
    return view["action"]["submitted_at"], view["action"]["order"]


def _after(at: ColumnElement[int], sequence: ColumnElement[int], last: Place) -> list[ColumnElement[bool]]:
    return [at >= last[0], or_(at > last[0], sequence > last[1])]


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
