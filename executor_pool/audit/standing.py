"""The audit's identity, and its copy of the ledger's standing data: the policy, pauses, schedules and the like."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, select, update

from planner_client.core.codec import digest_text, present

from .database import Database
from .tables import LINKS, STANDING

Standing = Mapping[str, Any]
"""As ledger/audit_link.py declares it."""

_PAGE = 200
_S = STANDING.c


class AuditIdentity(NamedTuple):
    id: str
    saved: int
    """The version up to which it has the standing data."""


class StandingData:
    """The audit's copy. A deleted field leaves the digest of its name, by which a restore finds it in an old Redis."""

    def __init__(self, database: Database, namespace: str) -> None:
        self._database, self._namespace = database, namespace
        self._own, self._own_link = _S.namespace == namespace, LINKS.c.namespace == namespace
        insert = database.insert(STANDING)
        self._upsert = insert.on_conflict_do_update(
            STANDING.primary_key,
            set_={name: insert.excluded[name] for name in ("version", "name", "value", "lapses_at")},
            where=_S.version < insert.excluded.version,
        )

    def identity(self) -> AuditIdentity | None:
        """None until a recorder has made this the audit of a ledger."""
        with self._database.reading() as connection:
            found = connection.execute(select(LINKS.c.id, LINKS.c.saved).where(self._own_link)).first()
        return AuditIdentity(*found) if found else None

    def create_identity(self, audit_id: str | None) -> None:
        """Makes this a ledger's audit, under a new id or that of the audit which it replaces."""
        with self._database.writing() as connection:
            row = {"namespace": self._namespace, "id": audit_id or os.urandom(12).hex(), "saved": 0}
            connection.execute(self._database.insert(LINKS).on_conflict_do_nothing(), row)

    def save(self, items: Sequence[Standing]) -> None:
        """Stores changes, which are in the order of their versions."""
        kept, gone, version = list[dict[str, Any]](), list[dict[str, Any]](), int(items[-1]["version"])
        for item in items:
            row: dict[str, Any] = {
                "namespace": self._namespace,
                "kind": item["kind"],
                "digest": digest_text(item["name"]),
            }
            row |= {"name": item["name"] if "value" in item else None, "version": int(item["version"])}
            values = {"value": item.get("value"), "lapses_at": item.get("lapses_at")}
            (kept if "value" in item or "is_field" in item else gone).append(row | values)
        with self._database.writing() as connection:
            connection.execute(update(LINKS).where(self._own_link, LINKS.c.saved < version).values(saved=version))
            if kept:
                connection.execute(self._upsert, kept)
            if gone:
                named = (_S[name] == bindparam(name) for name in ("namespace", "kind", "digest"))
                connection.execute(delete(STANDING).where(*named, _S.version < bindparam("version")), gone)

    def drop_lapsed(self, now: int) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(STANDING).where(self._own, _S.lapses_at < now))

    def clear(self) -> None:
        """Drops the values, for a ledger that has changed them without telling."""
        with self._database.writing() as connection:
            connection.execute(delete(STANDING).where(self._own, _S.value.is_not(None)))

    def values_after(self, version: int) -> list[Standing]:
        """The next page, in the order of versions."""
        query = select(_S.kind, _S.name, _S.version, _S.value, _S.lapses_at).where(self._own, _S.value.is_not(None))
        with self._database.reading() as connection:
            rows = connection.execute(query.where(_S.version > version).order_by(_S.version).limit(_PAGE)).mappings()
            return [present(**{**row, "version": str(row["version"])}) for row in rows]

    def deletions_after(self, version: int) -> dict[str, dict[str, int]]:
        """By kind and by the digest of a name, the version that deleted it."""
        query = select(_S.kind, _S.digest, _S.version).where(self._own, _S.value.is_(None), _S.version > version)
        deletions: dict[str, dict[str, int]] = {}
        with self._database.reading() as connection:
            for kind, digest, deleted_in in connection.execute(query):
                deletions.setdefault(kind, {})[digest] = deleted_in
        return deletions
