"""The audit's tables. Times are milliseconds on Redis's clock, and secrets are already masked.

JSON is kept as text, because PostgreSQL's jsonb refuses an escaped NUL. A change here needs a
migration, and `REVISION` must name it.
"""

from typing import Any

from sqlalchemy import BigInteger, Double, Index, LargeBinary, PrimaryKeyConstraint, Text, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

from planner_client.core.codec import digest, valid_text

REVISION = "0003"
VERSION_TABLE = "audit_version"

_LONGEST_LABEL_BYTES = 400


class AuditTable(SQLModel, registry=registry()):
    """Has a registry of its own, so that an application's `SQLModel.metadata` stays free of these tables."""

    namespace: str = Field(primary_key=True, sa_type=Text)


def _index(name: str, columns: str, where: str | None = None) -> Index:
    partial: dict[str, Any] = {"sqlite_where": text(where), "postgresql_where": text(where)} if where else {}
    return Index(f"audit_{name}", "namespace", *columns.split(), **partial)


class ActionRow(AuditTable, table=True):
    """An action as its latest event left it."""

    __tablename__ = "audit_actions"
    # The columns after `sequence` let the rest of a filter be checked without reading the rows.
    __table_args__ = (
        _index("actions_by_time", "submitted_at sequence"),
        _index("actions_by_planner", "planner submitted_at sequence status"),
        _index("actions_by_tool", "tool submitted_at sequence status planner"),
        _index("actions_by_tenant", "tenant submitted_at sequence status planner tool", "tenant IS NOT NULL"),
        _index("actions_by_run", "run_id submitted_at sequence", "run_id IS NOT NULL"),
        _index("actions_by_key", "effect_key", "effect_key IS NOT NULL"),
        _index(
            "actions_by_status",
            "status submitted_at sequence id planner tool tenant error_code replayed_by dismissed_at",
            "status != 'succeeded'",
        ),
    )

    id: str = Field(primary_key=True, sa_type=Text)
    status: str = Field(sa_type=Text)
    tool: str = Field(sa_type=Text)
    planner: str = Field(sa_type=Text)
    tenant: str | None = Field(sa_type=Text)
    run_id: str | None = Field(sa_type=Text)
    submitted_at: int = Field(sa_type=BigInteger)
    sequence: int = Field(sa_type=BigInteger)
    """Orders the actions of one millisecond."""
    ended_at: int | None = Field(sa_type=BigInteger)
    changed_at: int = Field(sa_type=BigInteger)
    attempts: int
    cost: float = Field(sa_type=Double)
    idempotency_key: str | None = Field(sa_type=Text)
    effect_key: str | None = Field(sa_type=Text)
    """The same for all calls that stand for one side effect."""
    replay_of: str | None = Field(sa_type=Text)
    replayed_by: str | None = Field(sa_type=Text)
    dismissed_at: int | None = Field(sa_type=BigInteger)
    """When it was dismissed or erased."""
    error_code: str | None = Field(sa_type=Text)
    error_message: str | None = Field(sa_type=Text)
    state: str = Field(sa_type=Text)
    input: str | None = Field(sa_type=Text)
    output: str | None = Field(sa_type=Text)
    report: str | None = Field(sa_type=Text)


class EventRow(AuditTable, table=True):
    """One event of the journal, or a gap in it. Commands and gaps have no action."""

    __tablename__ = "audit_events"
    __table_args__ = (_index("events_by_action", "action_id mark position"),)

    mark: int = Field(primary_key=True, sa_type=BigInteger)
    position: int = Field(primary_key=True)
    at: int = Field(sa_type=BigInteger)
    type: str = Field(sa_type=Text)
    action_id: str | None = Field(sa_type=Text)
    status: str | None = Field(sa_type=Text)
    attempt: int | None
    worker: str | None = Field(sa_type=Text)
    data: str | None = Field(sa_type=Text)


class SubRunRow(AuditTable, table=True):
    """Leads from a run to each run below it, at any depth."""

    __tablename__ = "audit_sub_runs"

    ancestor_id: str = Field(primary_key=True, sa_type=Text)
    run_id: str = Field(primary_key=True, sa_type=Text)


class TagRow(AuditTable, table=True):
    """Leads to an action from a `key`, a `user`, a `subject`, the id of a run that `joined` it, or its `source`'s.

    A `conversation` tag leads from "<planner>/<id>" to the events of a tenant's run.
    """

    __tablename__ = "audit_tags"
    __table_args__ = (
        PrimaryKeyConstraint("namespace", "kind", "value", "submitted_at", "sequence", "id"),
        _index("tags_by_action", "id"),
        {"sqlite_with_rowid": False},
    )

    kind: str = Field(primary_key=True, sa_type=Text)
    value: str = Field(primary_key=True, sa_type=Text)
    submitted_at: int = Field(primary_key=True, sa_type=BigInteger)
    sequence: int = Field(primary_key=True, sa_type=BigInteger)
    id: str = Field(primary_key=True, sa_type=Text)


class TextRow(AuditTable, table=True):
    """An action's arguments alone and in the order of time, so that a search for text reads little else."""

    __tablename__ = "audit_texts"
    __table_args__ = (PrimaryKeyConstraint("namespace", "submitted_at", "sequence", "id"), {"sqlite_with_rowid": False})

    submitted_at: int = Field(primary_key=True, sa_type=BigInteger)
    sequence: int = Field(primary_key=True, sa_type=BigInteger)
    id: str = Field(primary_key=True, sa_type=Text)
    text: str = Field(sa_type=Text)


class RunRow(AuditTable, table=True):
    """The latest copy of a run. One that was erased keeps only its times."""

    __tablename__ = "audit_runs"
    __table_args__ = (_index("runs_by_writing", "written_at id"),)

    id: str = Field(primary_key=True, sa_type=Text)
    """Its ref, as a label."""
    ref: str = Field(sa_type=Text)
    active_at: int = Field(sa_type=BigInteger)
    written_at: int = Field(sa_type=BigInteger)
    record: str | None = Field(sa_type=Text)
    """Its rules and spending."""
    last_event: str | None = Field(sa_type=Text)
    leads: str | None = Field(sa_type=Text)
    blobs: str | None = Field(sa_type=Text)
    """These three repeat what must be known of `contents` without reading it."""
    contents: str | None = Field(sa_type=Text)
    """Its conversation and memory, and where its files are."""


class RunFileRow(AuditTable, table=True):
    """The bytes of a run's file, where the pool has no file store."""

    __tablename__ = "audit_run_files"

    run: str = Field(primary_key=True, sa_type=Text)
    blob: str = Field(primary_key=True, sa_type=Text)
    data: bytes = Field(sa_type=LargeBinary)


class _UsageSums(AuditTable):
    """Costs are in millionths. No sum can overflow a float, which holds whole numbers exactly up to 2^53."""

    at: int = Field(primary_key=True, sa_type=BigInteger)
    tenant: str = Field(primary_key=True, sa_type=Text)
    """Empty for none, as `user` is."""
    planner: str = Field(primary_key=True, sa_type=Text)
    tool: str = Field(primary_key=True, sa_type=Text)
    calls: float = Field(sa_type=Double)
    tokens: float = Field(sa_type=Double)
    tool_cost: float = Field(sa_type=Double)
    model_cost: float = Field(sa_type=Double)


class UsageRow(_UsageSums, table=True):
    """What was used in one millisecond or, once that day has been pruned, in the day that begins then."""

    __tablename__ = "audit_usage"
    __table_args__ = {"sqlite_with_rowid": False}

    user: str = Field(primary_key=True, sa_type=Text)


class UsageDayRow(_UsageSums, table=True):
    """The same by the day in UTC, and for all users together."""

    __tablename__ = "audit_usage_days"
    __table_args__ = {"sqlite_with_rowid": False}


class CursorRow(AuditTable, table=True):
    """The last journal entry recorded. It moves in the transaction that records, so nothing is recorded twice."""

    __tablename__ = "audit_cursors"

    entry_id: str = Field(sa_type=Text)
    mark: int = Field(sa_type=BigInteger)
    at: int = Field(sa_type=BigInteger)
    pruned_before: int = Field(sa_type=BigInteger)


class LinkRow(AuditTable, table=True):
    """Makes this the audit of a ledger, which knows it by `id`."""

    __tablename__ = "audit_links"

    id: str = Field(sa_type=Text)
    saved: int = Field(sa_type=BigInteger)
    """The version up to which it has the ledger's standing data."""


class StandingRow(AuditTable, table=True):
    """A piece of the ledger's standing data, such as a schedule. One that was deleted has no name and no value."""

    __tablename__ = "audit_standing"
    __table_args__ = (_index("standing_by_version", "version"),)

    kind: str = Field(primary_key=True, sa_type=Text)
    digest: str = Field(primary_key=True, sa_type=Text)
    version: int = Field(sa_type=BigInteger)
    name: str | None = Field(sa_type=Text)
    value: str | None = Field(sa_type=Text)
    lapses_at: int | None = Field(sa_type=BigInteger)


LINKS, STANDING = (AuditTable.metadata.tables[name] for name in ("audit_links", "audit_standing"))
ACTIONS, EVENTS, SUB_RUNS, TAGS, TEXTS, CURSORS = (
    AuditTable.metadata.tables[f"audit_{name}"]
    for name in ("actions", "events", "sub_runs", "tags", "texts", "cursors")
)
RUNS, RUN_FILES = (AuditTable.metadata.tables[name] for name in ("audit_runs", "audit_run_files"))
USAGE, USAGE_DAYS = (AuditTable.metadata.tables[name] for name in ("audit_usage", "audit_usage_days"))
TEXT_KEY = ("namespace", "submitted_at", "sequence", "id")


def storable(value: str) -> str:
    """Text as a column holds it: PostgreSQL takes no NUL, and no database takes a lone surrogate."""
    return valid_text(value).replace("\0", "␀")


def label(value: str) -> str:
    """Text as an indexed column holds it. PostgreSQL bounds an index entry, so a digest ends what is too long."""
    if value.isascii() and "\0" not in value and len(value) <= _LONGEST_LABEL_BYTES:
        return value
    value = storable(value)
    return value if len(value.encode()) <= _LONGEST_LABEL_BYTES else f"{value[:80]}…{digest(value)}"
