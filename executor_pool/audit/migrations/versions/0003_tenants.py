"""The refs of runs gain their tenant, and a conversation gets a tag that leads to it from its run's id alone."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Connection, text

from executor_pool.audit.search import SearchRows
from executor_pool.audit.tables import label
from executor_pool.audit.usage_writer import UsageWriter, use_of
from planner_client.core.codec import dumps, loads
from planner_client.core.refs import Ref

revision = "0003"
down_revision = "0002"

_ACTIONS = """
    SELECT namespace, id, state FROM audit_actions
    WHERE (namespace, id) > (:namespace, :id) AND run_id IS NOT NULL AND tenant IS NOT NULL
    ORDER BY namespace, id LIMIT 200
"""
_ENDED = """
    SELECT namespace, id, ended_at, state FROM audit_actions
    WHERE (namespace, id) > (:namespace, :id) AND ended_at IS NOT NULL
    ORDER BY namespace, id LIMIT 2000
"""
_EVENTS = """
    SELECT namespace, mark, position, type, action_id, data FROM audit_events
    WHERE (namespace, mark, position) > (:namespace, :mark, :position) AND type IN ('conversation', 'joined')
    ORDER BY namespace, mark, position LIMIT 200
"""
_USES = """
    SELECT planner, tenant, min(submitted_at) AS since, max(submitted_at) AS until FROM audit_actions
    WHERE namespace = :namespace AND run_id = :run_id GROUP BY planner, tenant ORDER BY since
"""
_SET_STATE = "UPDATE audit_actions SET state = :state WHERE namespace = :namespace AND id = :id"
_SET_EVENT = """
    UPDATE audit_events SET action_id = :action_id, data = :data
    WHERE namespace = :namespace AND mark = :mark AND position = :position
"""
_ADD_TAG = """
    INSERT INTO audit_tags (namespace, submitted_at, sequence, id, kind, value)
    VALUES (:namespace, :submitted_at, :sequence, :id, :kind, :value) ON CONFLICT DO NOTHING
"""


def _pages(connection: Connection, query: str, **after: object) -> Iterator[Sequence[Any]]:
    while rows := connection.execute(text(query), after).all():
        yield rows
        after = {name: getattr(rows[-1], name) for name in after}


def _execute(connection: Connection, statement: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(text(statement), rows)


def _had_no_tenant(connection: Connection, namespace: str, ref: Ref) -> bool:
    """Tells by its calls. Tenants that used the id one after the other each had a run of their own."""
    found = connection.execute(text(_USES), {"namespace": namespace, "run_id": label(ref.id)})
    uses = [use for use in found if use.planner == ref.planner]
    return any(use.tenant is None for use in uses) or any(one.until >= other.since for one, other in pairwise(uses))


def _add_tenants(connection: Connection) -> None:
    had_no_tenant = lru_cache(4096)(partial(_had_no_tenant, connection))

    def convert(namespace: str, record: dict[str, Any]) -> dict[str, Any]:
        def new(old: str) -> str:
            ref = Ref.read(old)
            return old if ref.tenant or had_no_tenant(namespace, ref) else str(ref._replace(tenant=record["tenant"]))

        if "run" in record:
            record["run"] = new(record["run"])
        if "ancestors" in record:
            record["ancestors"] = list(map(new, record["ancestors"]))
        return record

    for actions in _pages(connection, _ACTIONS, namespace="", id=""):
        states = [{**row._asdict(), "state": dumps(convert(row.namespace, loads(row.state)))} for row in actions]
        _execute(connection, _SET_STATE, states)
    for events in _pages(connection, _EVENTS, namespace="", mark=0, position=0):
        changes, found = [], SearchRows()
        for row in events:
            if "tenant" in (data := loads(row.data or "{}")):
                changes.append({**row._asdict(), "data": dumps(convert(row.namespace, data))})
                if row.type == "conversation":
                    ref = Ref(data["planner"], data["run_id"], data["tenant"])
                    changes[-1]["action_id"] = label(f"run {ref}")
                    found.add_conversation(row.namespace, ref)
        _execute(connection, _SET_EVENT, changes)
        _execute(connection, _ADD_TAG, found.tags)


def _add_archive() -> None:
    op.create_table(
        "audit_runs",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("namespace", "id")),
        sa.Column("ref", sa.Text, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("active_at", "written_at")),
        *(sa.Column(name, sa.Text) for name in ("record", "last_event", "leads", "blobs", "contents")),
    )
    op.create_index("audit_runs_by_writing", "audit_runs", ["namespace", "written_at", "id"])
    op.create_table(
        "audit_run_files",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("namespace", "run", "blob")),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )


def _add_standing_data() -> None:
    op.create_table(
        "audit_links",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("saved", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "audit_standing",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("namespace", "kind", "digest")),
        sa.Column("version", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("name", "value")),
        sa.Column("lapses_at", sa.BigInteger),
    )
    op.create_index("audit_standing_by_version", "audit_standing", ["namespace", "version"])


def _add_usage(connection: Connection) -> None:
    """The calls on record count. What models used was not recorded."""
    for table, names in (("audit_usage", "tenant planner tool user"), ("audit_usage_days", "tenant planner tool")):
        op.create_table(
            table,
            sa.Column("namespace", sa.Text, primary_key=True),
            sa.Column("at", sa.BigInteger, primary_key=True),
            *(sa.Column(name, sa.Text, primary_key=True) for name in names.split()),
            *(sa.Column(name, sa.Double, nullable=False) for name in ("calls", "tokens", "tool_cost", "model_cost")),
            sqlite_with_rowid=False,
        )
    for actions in _pages(connection, _ENDED, namespace="", id=""):
        for namespace, own in groupby(actions, attrgetter("namespace")):
            UsageWriter(namespace).add(connection, [use_of(loads(row.state), row.ended_at) for row in own])


def upgrade() -> None:
    _add_usage(op.get_bind())
    _add_standing_data()
    _add_archive()
    _add_tenants(op.get_bind())
