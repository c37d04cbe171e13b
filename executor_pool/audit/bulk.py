"""Inserting many rows at once. SQLAlchemy's and psycopg's work for each row would take longer than the database's."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, cast

from sqlalchemy import Connection, Insert, column, select, text
from sqlalchemy.sql.compiler import SQLCompiler

from planner_client.core.codec import dumps


def insert_all(connection: Connection, statement: Insert, rows: Sequence[Mapping[str, Any]]) -> None:
    """The rows have the same columns, and no two have the same key. The statement may have no values of its own."""
    if not rows:
        return
    names = list(rows[0])
    if connection.dialect.name == "sqlite":
        compiled = cast(SQLCompiler, statement.compile(dialect=connection.dialect, column_keys=names))
        connection.exec_driver_sql(compiled.string, list(map(itemgetter(*compiled.positiontup or ()), rows)))
    else:
        source = text(f"json_populate_recordset(NULL::{statement.table.name}, CAST(:rows AS json))")
        query = select(*map(column, names)).select_from(source)
        connection.execute(statement.from_select(names, query), {"rows": dumps(rows)})
