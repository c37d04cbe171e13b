"""Putting the journal's events into the tables, and taking old ones out."""

import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, Text, and_, bindparam, delete, exists, func, literal_column, or_, select, update

from planner_client.core.codec import dumps, loads
from planner_client.core.masking import Clue
from planner_client.core.refs import Ref
from planner_client.core.results import MILLIONTHS, Status

from .bulk import insert_all
from .database import Database
from .erasing import erase
from .history import effect_key
from .late_secrets import mask_earlier_lines, take_clues
from .search import SearchRows
from .tables import ACTIONS, CURSORS, EVENTS, SUB_RUNS, TAGS, TEXT_KEY, TEXTS, label, storable
from .usage_writer import USAGE_ID, UsageEntry, UsageWriter, read_event

Row = dict[str, Any]

_KEPT_UNLESS_REPLACED = ("input", "output", "report", "replayed_by", "dismissed_at")
_FIXED = ("namespace", "id", "tool", "planner", "tenant", "run_id", "submitted_at", "sequence")
_WITH_ERROR = frozenset(("retrying", "fell_back", "ended", "amended"))
_DECISIONS = {
    "submitted": "replay",
    "approved": "approval",
    "cancel_requested": "cancel",
    "amended": "resolution",
    "dismissed": "dismissal",
}
_SUCCEEDED = literal_column("'succeeded'", Text)
_PRUNED_AT_ONCE = 2000
_MOST_FOLLOWED = 10_000


class Cursor(NamedTuple):
    entry_id: str = "0"
    mark: int = 0
    at: int = 0


class Batch:
    """The rows for a stretch of the journal: one for each event, and one for each action."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self.events: list[Row] = []
        self.actions: dict[str, Row] = {}
        self.stubs: dict[str, Row] = {}
        """The actions of which Redis had only a remembered key. They get a row only if they have none."""
        self.sub_runs: set[tuple[str, str]] = set()
        self.search = SearchRows()
        self.requests: dict[tuple[int, int], UsageEntry] = {}
        """To models, by the mark and position of their event."""
        self.budgets: set[str] = set()
        """The tenants whose budgets may have changed or lost their spending; "*" for all."""
        self.erased: dict[str, Row] = {}
        self.clues: dict[str, set[Clue]] = {}
        """By conversation, to the secrets that its calls have shown."""

    def add(self, mark: int, position: int, at: int, event: Row) -> None:
        row: Row = {"namespace": self._namespace, "mark": mark, "position": position, "at": at}
        try:
            if event["type"] == "conversation" and (clues := take_clues(event["data"])):
                self.clues.setdefault(label(str(event.get("of"))), set()).update(clues)
            row.update(self._read(event, at))
            if row["action_id"] is None:
                self._note_spending(row, event)
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):  # kept, and blocks nothing
            row.update(self._read({"type": "unreadable", "data": {"event": event}}, at))
        if row["type"] == "conversation":  # so that the index by action finds a run's
            row["action_id"] = label(str(event.get("of")))
            self.search.add_conversation(self._namespace, Ref.read(str(event.get("of")).removeprefix("run ")))
        self.events.append(row)

    def _note_spending(self, row: Row, event: Row) -> None:
        data = event["data"]
        if row["type"] == "usage":
            fields, request = read_event(event, row["at"])
            row.update(fields)
            if request:
                self.requests[row["mark"], row["position"]] = request
        elif row["type"] == "gap" or data.get("command") == "policy":
            self.budgets.add("*")
        elif data.get("command") == "budget":
            self.budgets.add(str(data["details"]["name"]))

    def _read(self, event: Row, at: int) -> Row:
        kind, state = label(event["type"]), event.get("action")
        if state is None:
            data, action_id = dumps(dict(event["data"])), _optional(event.get("id"))
            if action_id:
                self.erased.setdefault(action_id, {**event["data"], "at": at})
            return {"type": kind, "action_id": action_id, "status": None, "attempt": None, "worker": None, "data": data}
        if kind == "submitted":  # a call that is rejected at once has no status until its next event
            state.setdefault("status", "rejected")
        action = self._action(state, at)
        details = _details(kind, state, event)
        row = {
            "type": kind,
            "action_id": action["id"],
            "status": action["status"],
            "attempt": action["attempts"],
            "worker": _optional(state.get("worker")),
            "data": dumps(details) if details else None,
        }
        earlier = self.actions.get(action["id"], {})
        for name in ("input", "output", "report"):
            action[name] = dumps(event[name]) if name in event else earlier.get(name)
        for ref in state.get("ancestors", ()):
            self.sub_runs.add((label(Ref.read(ref).id), label(state["run_id"])))
        if kind in ("joined", "ended") or "input" in event:  # its end too, in case a gap hid its start
            joiner = event.get("data") if kind == "joined" else None
            self.search.add(self._namespace, state, given=event.get("input"), joiner=joiner)
        (self.stubs if "remembered" in state else self.actions)[action["id"]] = action
        return row

    def _action(self, state: Row, at: int) -> Row:
        error, dismissal = state.get("error"), state.get("dismissal") or state.get("erasure")
        return {
            "namespace": self._namespace,
            "id": label(state["id"]),
            "status": Status(state["status"]).value,
            "tool": label(state["tool"]),
            "planner": label(state["planner"]),
            "tenant": _optional(state.get("tenant")),
            "run_id": _optional(state.get("run_id")),
            "submitted_at": _whole(state["submitted_at"]),
            "sequence": _whole(state["order"]),
            "ended_at": _whole(state["ended_at"]) if "ended_at" in state else None,
            "changed_at": at,
            "attempts": _whole(state["attempts"], 31),
            "cost": _whole(state.get("cost", 0), 1000) / MILLIONTHS,
            "idempotency_key": _optional(state.get("idempotency_key")),
            "effect_key": _optional(effect_key(state)),
            "replay_of": _optional(state.get("replay_of")),
            "replayed_by": _optional(state.get("replayed_by")),
            "dismissed_at": _whole(dismissal["at"]) if dismissal else None,
            "error_code": label(error["code"]) if error else None,
            "error_message": storable(error["message"]) if error else None,
            "state": state,
        }


def _whole(value: float, bits: int = 63) -> int:
    """The number as an integer of this many bits. Raises here, since a column's refusal would stop the recorder."""
    if not abs(value) < 1 << bits:
        raise ValueError(value)
    return int(value)


def _optional(value: str | None) -> str | None:
    return None if value is None else label(value)


def _details(kind: str, state: Row, event: Row) -> Row:
    """What the event adds to the story, beyond the action's status."""
    details = {**event.get("report", {}), **event.get("data", {})}
    if kind == "joined":
        details["through"] = details.pop("by", None)
    elif kind == "replayed":
        details["replayed_by"] = state["replayed_by"]
    elif kind == "started" and "via" in state:
        details["tool"] = state["via"]
    elif kind == "held":
        details.update({name: text for name, text in state.get("question", {}).items() if name != "digest"})
    elif kind == "approved" and "input" in event and "changed" in state:
        details["changed"] = loads(state["changed"])
    elif kind == "submitted":
        details.update({name: state[name] for name in ("parent", "undoes") if name in state})
        details.update({"start_at": state["start_at"] / 1000} if "start_at" in state else {})
    if kind in _WITH_ERROR and "error" in state:
        details["error"] = state["error"]
    decision = state.get(_DECISIONS.get(kind, ""))
    if kind == "ended" and state["status"] == "cancelled":
        decision = state.get("cancel")
    elif kind == "ended" and state.get("approval", {}).get("verdict") == "deny":
        decision = state["approval"]
    if decision:
        details.update({name: decision[name] for name in ("by", "reason", "verdict") if name in decision})
    return details


class Writer:
    def __init__(self, database: Database, namespace: str) -> None:
        self._database, self._namespace = database, namespace
        self._followed: dict[str, set[Clue]] = {}
        """The latest clues of each conversation, so that a secret which every turn uses is searched for once."""
        self._usage = UsageWriter(namespace)
        self._own_cursor = CURSORS.c.namespace == namespace
        insert = database.insert(ACTIONS)
        self._upsert = insert.on_conflict_do_update(
            index_elements=["namespace", "id"],
            set_={
                new.name: func.coalesce(new, ACTIONS.c[new.name]) if new.name in _KEPT_UNLESS_REPLACED else new
                for new in insert.excluded
                if new.name not in _FIXED
            },
            # A Redis that went back in time ends an action again. If that hid its success, a replay would repeat it.
            where=or_(ACTIONS.c.status != _SUCCEEDED, insert.excluded.status == _SUCCEEDED),
        )
        insert = database.insert(TEXTS)
        self._upsert_text = insert.on_conflict_do_update(TEXTS.primary_key, set_={"text": insert.excluded.text})

    def cursor(self) -> Cursor:
        with self._database.reading() as connection:
            found = connection.execute(select(*CURSORS.c[Cursor._fields]).where(self._own_cursor)).first()
        return Cursor(*found) if found else Cursor()

    def recorded(self, entries: Collection[tuple[int, int]]) -> set[int]:
        """Of entries given as (mark, at), the marks of those that were recorded, even if they were pruned since."""
        marks = select(EVENTS.c.mark).where(
            EVENTS.c.namespace == self._namespace, EVENTS.c.position == 0, EVENTS.c.mark.in_([m for m, _ in entries])
        )
        with self._database.reading() as connection:
            pruned_before = connection.scalar(select(CURSORS.c.pruned_before).where(self._own_cursor)) or 0
            return {*connection.scalars(marks), *(mark for mark, at in entries if at < pruned_before)}

    def time_of(self, mark: int) -> int | None:
        """When the entry with this mark was written, if it is on record."""
        query = select(EVENTS.c.at).where(EVENTS.c.namespace == self._namespace, EVENTS.c.mark == mark).limit(1)
        with self._database.reading() as connection:
            at: int | None = connection.scalar(query)
        return at

    def write(self, batch: Batch, old: Cursor, new: Cursor) -> bool:
        """Records the batch and moves the cursor, or does neither because another recorder has moved it."""
        with self._database.writing() as connection:
            if not self._move(connection, old, new):
                return False
            self._insert(connection, batch)
            for run, clues in batch.clues.items():
                if new_clues := clues - self._followed.get(run, set()):
                    mask_earlier_lines(connection, self._namespace, run, new_clues)
        if len(self._followed) > _MOST_FOLLOWED:
            self._followed.clear()
        self._followed |= batch.clues
        return True

    def resolve(self, action_id: str, outcome: str, output: Any, signature: dict[str, str]) -> bool:
        """Settles an `unknown` action that Redis has forgotten. False if the audit has it in another status."""

        def amended(state: Row, at: int) -> Row:
            state.update(status=outcome, amended_at=at, resolution={"verdict": outcome, "at": at, **signature})
            if outcome == "succeeded":
                state.pop("error", None)
                return {"type": "amended", "action": state, "output": output}
            because = f": {signature['reason']}" if "reason" in signature else "."
            state["error"] = {"code": "resolved", "message": f"The call took no effect{because}"}
            return {"type": "amended", "action": state}

        return self._change(action_id, "unknown", amended)

    def dismiss(self, action_id: str, signature: dict[str, str]) -> bool:
        """As `resolve`, for a `failed` action."""

        def dismissed(state: Row, at: int) -> Row:
            return {"type": "dismissed", "action": {"dismissal": {"at": at, **signature}, **state}}

        return self._change(action_id, "failed", dismissed)

    def _change(self, action_id: str, status: str, event_of: Callable[[Row, int], Row]) -> bool:
        query = select(ACTIONS.c.state, ACTIONS.c.changed_at).where(
            ACTIONS.c.namespace == self._namespace, ACTIONS.c.id == label(action_id), ACTIONS.c.status == status
        )
        with self._database.writing() as connection:
            if not (row := connection.execute(query.with_for_update()).first()):
                return False
            micros = max(time.time_ns() // 1000, 1000 * (row.changed_at + 1))
            batch = Batch(self._namespace)
            batch.add(micros, -2, micros // 1000, event_of(loads(row.state), micros // 1000))
            self._insert(connection, batch)
        return True

    def _insert(self, connection: Connection, batch: Batch) -> None:
        self._usage.record(connection, batch.actions, batch.requests)
        actions = [{**row, "state": dumps(row["state"])} for row in batch.actions.values()]
        stubs = [{**row, "state": dumps(row["state"])} for row in batch.stubs.values()]
        sub_runs = [{"namespace": self._namespace, "ancestor_id": top, "run_id": sub} for top, sub in batch.sub_runs]
        for statement, rows in (
            (self._database.insert(EVENTS).on_conflict_do_nothing(), batch.events),
            (self._database.insert(SUB_RUNS).on_conflict_do_nothing(), sub_runs),
            (self._database.insert(TAGS).on_conflict_do_nothing(), batch.search.tags),
            (self._upsert_text, batch.search.texts),
            (self._upsert, actions),
            (self._database.insert(ACTIONS).on_conflict_do_nothing(), stubs),
        ):
            insert_all(connection, statement, rows)
        erase(connection, self._namespace, batch.erased)

    def _move(self, connection: Connection, old: Cursor, new: Cursor) -> bool:
        if old == Cursor():
            first = {"namespace": self._namespace, "pruned_before": 0, **old._asdict()}
            connection.execute(self._database.insert(CURSORS).on_conflict_do_nothing(), first)
        unmoved = (CURSORS.c[name] == value for name, value in old._asdict().items())
        return connection.execute(update(CURSORS).where(self._own_cursor, *unmoved).values(new._asdict())).rowcount == 1

    def forget_users(self, *, tenant: str | None, user: str | None, planner: str | None) -> None:
        """Takes their names out of the usage."""
        with self._database.writing() as connection:
            self._usage.forget_users(connection, tenant=tenant, user=user, planner=planner)

    def _fold_usage(self, before: int) -> None:
        """Sums old usage into whole days. It takes a day at a time, which lets the recorder in between."""
        reached: int | None = 0
        while reached is not None:
            with self._database.writing() as connection:
                reached = self._usage.fold_a_day(connection, reached, before)

    def prune(self, before: int, signature: dict[str, str], *, dry_run: bool) -> int:
        """Deletes the actions that last changed before then, in short transactions that let the recorder in between."""
        actions, events = ACTIONS.c, EVENTS.c
        loose = and_(events.namespace == self._namespace, events.action_id.is_(None))
        with self._database.reading() as connection:
            last_gap = connection.scalar(select(func.max(events.at)).where(loose, events.type == "gap")) or 0
            # An action that looks open stays, unless its end may have fallen into a gap.
            over = or_(actions.ended_at.is_not(None), actions.changed_at < last_gap)
            own = actions.namespace == self._namespace
            old = and_(own, actions.submitted_at < before, actions.changed_at < before, over)
            if dry_run:
                return connection.scalar(select(func.count()).where(old)) or 0
        with self._database.writing() as connection:
            # What the recorder has yet to reach was not pruned, however old it is.
            reached = func.min if self._database.is_sqlite else func.least
            later = and_(self._own_cursor, CURSORS.c.pruned_before < before)
            connection.execute(update(CURSORS).where(later).values(pruned_before=reached(before, CURSORS.c.at + 1)))
        count = 0
        while True:
            with self._database.reading() as connection:
                ids = connection.scalars(select(actions.id).where(old).limit(_PRUNED_AT_ONCE)).all()
            if not ids:
                break
            with self._database.writing() as connection:
                still_old = delete(ACTIONS).where(own, actions.id.in_(ids), actions.changed_at < before)
                gone = connection.execute(still_old.returning(*actions[TEXT_KEY])).mappings().all()
                ids = [row["id"] for row in gone]
                connection.execute(delete(EVENTS).where(events.namespace == self._namespace, events.action_id.in_(ids)))
                connection.execute(delete(TAGS).where(TAGS.c.namespace == self._namespace, TAGS.c.id.in_(ids)))
                if gone:
                    its_text = (TEXTS.c[name] == bindparam(name) for name in TEXT_KEY)
                    connection.execute(delete(TEXTS).where(*its_text), [dict(row) for row in gone])
            count += len(ids)
        self._fold_usage(before)
        with self._database.writing() as connection:
            connection.execute(delete(EVENTS).where(loose, events.at < before))
            spoken = and_(events.namespace == self._namespace, events.action_id.startswith("run "))
            connection.execute(delete(EVENTS).where(spoken, events.type == "conversation", events.at < before))
            metered = and_(events.namespace == self._namespace, events.action_id.startswith(USAGE_ID))
            connection.execute(delete(EVENTS).where(metered, events.at < before))
            is_told = exists().where(events.namespace == self._namespace, events.action_id == TAGS.c.id)
            leads = and_(TAGS.c.namespace == self._namespace, TAGS.c.kind == "conversation")
            connection.execute(delete(TAGS).where(leads, ~is_told))
            in_use = exists().where(own, actions.run_id == SUB_RUNS.c.run_id)
            connection.execute(delete(SUB_RUNS).where(SUB_RUNS.c.namespace == self._namespace, ~in_use))
            batch, micros = Batch(self._namespace), time.time_ns() // 1000
            command = {"command": "prune", "details": {"before": before / 1000, "actions": count}, **signature}
            batch.add(micros, -2, micros // 1000, {"type": "command", "data": command})
            connection.execute(self._database.insert(EVENTS), batch.events)
        return count
