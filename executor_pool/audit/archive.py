"""The archive: the latest copy of each run, from which its conversation, memory and files come back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, delete, func, select, tuple_, update
from sqlalchemy.dialects import postgresql, sqlite

from planner_client.core.codec import dumps, loads, present

from .database import Database
from .tables import RUN_FILES, RUNS, label

RunRecord = dict[str, Any]
Summary = Any
"""ledger/archive.py declares these, and the keys and blobs of `Contents`."""

_RUN, _FILE = RUNS.c, RUN_FILES.c
_PAGE = 64
_NO_CONTENTS = dict.fromkeys(("contents", "last_event", "leads", "blobs"))


@dataclass(frozen=True)
class Contents:
    active_at: int
    """The run's, when these were read."""
    keys: dict[str, Any]
    """By kind, with secrets masked."""
    blobs: list[Any]


@dataclass(frozen=True)
class Copy:
    record: RunRecord
    contents: Contents | None = None
    """None if the run has none that the audit may keep, or if they are in the archive already."""
    data: dict[str, bytes] = field(default_factory=dict)
    """The bytes of those of its blobs that were in Redis, unless the archive has them."""


class Archive:
    def __init__(self, database: Database, namespace: str) -> None:
        self._database, self._namespace = database, namespace
        self._own = _RUN.namespace == namespace

    def write(self, copies: Sequence[Copy], now: int) -> set[str]:
        """Stores the copies.

        Returns the refs of those that it refuses, since it has a later copy or has erased the run.
        """
        refused = set()
        with self._database.writing(durable=True) as connection:  # Redis lets go on the strength of it
            for copy in sorted(copies, key=lambda copy: copy.record["ref"]):
                ref = copy.record["ref"]
                row = {"active_at": copy.record["active_at"], "written_at": now, "record": dumps(copy.record)}
                if "away" in copy.record:
                    is_kept = _put(connection, self._namespace, ref, row)
                elif is_kept := _put(connection, self._namespace, ref, row | _columns_of(copy.contents)):
                    self._write_files(connection, label(ref), copy)
                if not is_kept:
                    refused.add(ref)
        return refused

    def contents(self, ref: str) -> Contents | None:
        with self._database.reading() as connection:
            text = connection.scalar(select(_RUN.contents).where(self._own, _RUN.id == label(ref)))
        return Contents(**loads(text)) if text else None

    def blobs_with_data(self, ref: str) -> set[str]:
        with self._database.reading() as connection:
            return set(connection.scalars(select(_FILE.blob).where(*_files_of(self._namespace, [label(ref)]))))

    def data(self, ref: str, blob: str) -> bytes | None:
        query = select(_FILE.data).where(*_files_of(self._namespace, [label(ref)]), _FILE.blob == blob)
        with self._database.reading() as connection:
            data: bytes | None = connection.scalar(query)
        return data

    def last_written_at(self) -> int:
        with self._database.reading() as connection:
            return connection.scalar(select(func.max(_RUN.written_at)).where(self._own)) or 0

    def written_after(self, place: tuple[int, str]) -> tuple[list[Summary], tuple[int, str]]:
        """A page of the copies that come after a time of writing and an id, and the place of its last."""
        rows = self._summaries(tuple_(_RUN.written_at, _RUN.id) > place)
        return list(map(_summary, rows)), (rows[-1].written_at, rows[-1].id) if rows else place

    def summaries(self, refs: Collection[str]) -> list[Summary]:
        return list(map(_summary, self._summaries(_RUN.id.in_(map(label, refs)))))

    def runs(self) -> list[RunRecord]:
        """Each one's record, with the `users` and the calls (`about`) that its contents hold something of."""
        query = select(_RUN.record, _RUN.leads).where(self._own, _RUN.record.is_not(None))
        with self._database.reading() as connection:
            rows = connection.execution_options(yield_per=1000).execute(query)
            return [loads(record) | (loads(leads) if leads else {}) for record, leads in rows]

    def unused_since(self, before: int) -> list[str]:
        """The refs of the runs that have contents here, and were last used before then."""
        query = select(_RUN.ref).where(self._own, _RUN.active_at < before, _RUN.last_event.is_not(None))
        with self._database.reading() as connection:
            return list(connection.scalars(query))

    def prune(self, refs: Sequence[str], before: int) -> None:
        """Deletes the contents of those runs, unless they were used since. Their records stay."""
        old = (self._own, _RUN.active_at < before)
        for start in range(0, len(refs), _PAGE):
            meant = _RUN.id.in_(map(label, refs[start : start + _PAGE]))
            with self._database.writing() as connection:
                emptied = connection.scalars(update(RUNS).where(*old, meant).values(_NO_CONTENTS).returning(_RUN.id))
                connection.execute(delete(RUN_FILES).where(*_files_of(self._namespace, emptied.all())))
        with self._database.writing() as connection:
            connection.execute(delete(RUNS).where(*old, _RUN.record.is_(None)))

    def _summaries(self, condition: Any) -> Sequence[Any]:
        query = select(*_RUN["id", "ref", "active_at", "written_at", "record", "last_event", "blobs"])
        query = query.where(self._own, condition).order_by(_RUN.written_at, _RUN.id).limit(_PAGE)
        with self._database.reading() as connection:
            return connection.execute(query).all()

    def _write_files(self, connection: Connection, run: str, copy: Copy) -> None:
        kept = [blob["blob"] for blob in copy.contents.blobs] if copy.contents else []
        connection.execute(delete(RUN_FILES).where(*_files_of(self._namespace, [run]), _FILE.blob.not_in(kept)))
        for blob, data in copy.data.items():
            row = {"namespace": self._namespace, "run": run, "blob": blob, "data": data}
            connection.execute(self._database.insert(RUN_FILES).on_conflict_do_nothing(), row)


def erase_runs(connection: Connection, namespace: str, erased_at: Mapping[str, int]) -> None:
    """Erases runs, by ref. A bare row stays for each, which shuts out a copy that a recorder had read earlier."""
    for ref, at in sorted(erased_at.items()):
        if _put(connection, namespace, ref, {"active_at": at, "written_at": at, "record": None, **_NO_CONTENTS}):
            connection.execute(delete(RUN_FILES).where(*_files_of(namespace, [label(ref)])))


def _put(connection: Connection, namespace: str, ref: str, columns: dict[str, Any]) -> bool:
    """Sets those columns of the run's row, unless the row is of a later time."""
    insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(RUNS)
    is_later = tuple_(_RUN.active_at, _RUN.written_at) <= tuple_(insert.excluded.active_at, insert.excluded.written_at)
    upsert = insert.on_conflict_do_update(
        RUNS.primary_key, set_={name: insert.excluded[name] for name in columns}, where=is_later
    )
    row = {"namespace": namespace, "id": label(ref), "ref": ref, **columns}
    return connection.execute(upsert.returning(_RUN.id), row).first() is not None


def _files_of(namespace: str, runs: Sequence[str]) -> tuple[Any, ...]:
    return _FILE.namespace == namespace, _FILE.run.in_(runs)


def _columns_of(contents: Contents | None) -> dict[str, Any]:
    if contents is None:
        return _NO_CONTENTS

    def items(kind: str) -> dict[str, str]:
        return contents.keys[kind]["items"] if kind in contents.keys else {}

    return {
        "contents": dumps(vars(contents)),
        "last_event": items("run-data:").get("last_event", "0"),
        "leads": dumps({"users": list(items("run-users:")), "about": list(map(loads, items("run-about:")))}),
        "blobs": dumps([blob for blob in contents.blobs if blob["url"]]),
    }


def _summary(row: Any) -> Summary:
    known = present(record=row.record and loads(row.record), last_event=row.last_event)
    return {"ref": row.ref, "active_at": row.active_at, "blobs": loads(row.blobs or "[]")} | known
