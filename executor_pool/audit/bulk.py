"""Statements with many values, for each of which SQLAlchemy and psycopg would take longer than the database."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from sqlalchemy import JSON, ColumnElement, Connection, Insert, any_, column, func, literal, select, text

from planner_client.core.codec import dumps


def insert_all(connection: Connection, statement: Insert, rows: Sequence[Mapping[str, Any]]) -> None:
    """Inserts rows in one statement, which has no values of its own. They have the same columns, and distinct keys."""
    if not rows:
        return
    names = list(rows[0])
    if connection.dialect.name == "sqlite":
        compiled = statement.compile(dialect=connection.dialect, column_keys=names)
        connection.exec_driver_sql(compiled.string, list(map(itemgetter(*compiled.positiontup or ()), rows)))
    else:
        source = text(f"json_populate_recordset(NULL::{statement.table.name}, CAST(:rows AS json))")
        columns: list[ColumnElement[Any]] = [column(name) for name in names]
        query = select(*columns).select_from(source)
        connection.execute(statement.from_select(names, query), {"rows": dumps(rows)})


def is_among(connection: Connection, name: ColumnElement[str], values: Sequence[str]) -> ColumnElement[bool]:
    """`name IN values`, with one parameter however many they are."""
    given = literal(values, JSON)
    if connection.dialect.name == "sqlite":
        return name.in_(select(func.json_each(given).table_valued("value").c.value))
    return name == any_(func.array(select(func.json_array_elements_text(given)).scalar_subquery()))
