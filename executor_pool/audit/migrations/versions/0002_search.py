"""Tags and the arguments' text, filled from what is already recorded; and dismissals."""

from collections.abc import Iterator, Sequence
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, PrimaryKeyConstraint, Text, text

from executor_pool.audit.search import SearchRows
from planner_client.core.codec import loads

revision = "0002"
down_revision = "0001"

_ACTIONS = """
    SELECT namespace, id, state, input FROM audit_actions
    WHERE (namespace, id) > (:namespace, :id) ORDER BY namespace, id LIMIT 200
"""
_JOINS = """
    SELECT e.namespace, e.mark, e.position, a.state, e.data
    FROM audit_events e JOIN audit_actions a ON a.namespace = e.namespace AND a.id = e.action_id
    WHERE e.type = 'joined' AND (e.namespace, e.mark, e.position) > (:namespace, :mark, :position)
    ORDER BY e.namespace, e.mark, e.position LIMIT 200
"""


def _columns(kind: Any, names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names.split()]


def _pages(query: str, **after: object) -> Iterator[Sequence[Any]]:
    while rows := op.get_bind().execute(text(query), after).all():
        yield rows
        after = {name: getattr(rows[-1], name) for name in after}


def _insert(table: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        columns, values = ", ".join(rows[0]), ", ".join(f":{name}" for name in rows[0])
        op.get_bind().execute(text(f"INSERT INTO {table} ({columns}) VALUES ({values}) ON CONFLICT DO NOTHING"), rows)


def upgrade() -> None:
    op.add_column("audit_actions", Column("dismissed_at", BigInteger))
    op.drop_index("audit_actions_by_status", "audit_actions")
    columns = "namespace status submitted_at sequence id planner tool tenant error_code replayed_by dismissed_at"
    rare = text("status != 'succeeded'")
    op.create_index(
        "audit_actions_by_status", "audit_actions", columns.split(), sqlite_where=rare, postgresql_where=rare
    )
    op.create_table(
        "audit_tags",
        *_columns(Text, "namespace kind value"),
        *_columns(BigInteger, "submitted_at sequence"),
        *_columns(Text, "id"),
        PrimaryKeyConstraint("namespace", "kind", "value", "submitted_at", "sequence", "id"),
        sqlite_with_rowid=False,
    )
    op.create_index("audit_tags_by_action", "audit_tags", ["namespace", "id"])
    op.create_table(
        "audit_texts",
        *_columns(Text, "namespace"),
        *_columns(BigInteger, "submitted_at sequence"),
        *_columns(Text, "id text"),
        PrimaryKeyConstraint("namespace", "submitted_at", "sequence", "id"),
        sqlite_with_rowid=False,
    )
    for actions in _pages(_ACTIONS, namespace="", id=""):
        found = SearchRows()
        for action in actions:
            found.add(action.namespace, loads(action.state), given=action.input and loads(action.input))
        _insert("audit_tags", found.tags)
        _insert("audit_texts", found.texts)
    for joins in _pages(_JOINS, namespace="", mark=0, position=0):
        found = SearchRows()
        for join in joins:
            found.add(join.namespace, loads(join.state), joiner=loads(join.data))
        _insert("audit_tags", found.tags)
