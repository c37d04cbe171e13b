"""Actions, events, sub-runs and cursors."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, PrimaryKeyConstraint, Text, text

revision = "0001"
down_revision = None


def _columns(kind: Any, names: str, *, nullable: bool = False) -> list[Column[Any]]:
    return [Column(name, kind, nullable=nullable) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "audit_actions",
        *_columns(Text, "namespace id status tool planner"),
        *_columns(Text, "tenant run_id", nullable=True),
        *_columns(BigInteger, "submitted_at sequence changed_at"),
        Column("ended_at", BigInteger),
        Column("attempts", Integer, nullable=False),
        Column("cost", Double, nullable=False),
        *_columns(Text, "idempotency_key effect_key replay_of replayed_by error_code error_message", nullable=True),
        Column("state", Text, nullable=False),
        *_columns(Text, "input output report", nullable=True),
        PrimaryKeyConstraint("namespace", "id"),
    )
    for name, columns, where in (
        ("time", "submitted_at sequence", None),
        ("planner", "planner submitted_at sequence status", None),
        ("tool", "tool submitted_at sequence status planner", None),
        ("tenant", "tenant submitted_at sequence status planner tool", text("tenant IS NOT NULL")),
        ("run", "run_id submitted_at sequence", text("run_id IS NOT NULL")),
        ("key", "effect_key", text("effect_key IS NOT NULL")),
        (
            "status",
            "status submitted_at sequence id planner tool tenant error_code replayed_by",
            text("status != 'succeeded'"),
        ),
    ):
        indexed = ["namespace", *columns.split()]
        op.create_index(
            f"audit_actions_by_{name}", "audit_actions", indexed, sqlite_where=where, postgresql_where=where
        )
    op.create_table(
        "audit_events",
        Column("namespace", Text, nullable=False),
        Column("mark", BigInteger, nullable=False),
        Column("position", Integer, nullable=False),
        Column("at", BigInteger, nullable=False),
        Column("type", Text, nullable=False),
        *_columns(Text, "action_id status", nullable=True),
        Column("attempt", Integer),
        *_columns(Text, "worker data", nullable=True),
        PrimaryKeyConstraint("namespace", "mark", "position"),
    )
    op.create_index("audit_events_by_action", "audit_events", ["namespace", "action_id", "mark", "position"])
    op.create_table(
        "audit_sub_runs",
        *_columns(Text, "namespace ancestor_id run_id"),
        PrimaryKeyConstraint("namespace", "ancestor_id", "run_id"),
    )
    op.create_table(
        "audit_cursors",
        *_columns(Text, "namespace entry_id"),
        *_columns(BigInteger, "mark at pruned_before"),
        PrimaryKeyConstraint("namespace"),
    )
