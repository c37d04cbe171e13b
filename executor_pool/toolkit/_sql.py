"""SQL on SQLite and PostgreSQL."""

from pathlib import Path
from typing import Any, Unpack

from ..tools.context import Context
from ..tools.options import ToolOptions
from ..tools.registry import Registry
from ._common import MAX_BYTES, check_positive, register
from ._databases import Statement, open_database

_CONNECTIONS = 10


def sql_query(
    registry: Registry,
    database: str | Path,
    *,
    max_rows: int = 200,
    max_bytes: int = MAX_BYTES,
    statement_timeout: float = 10,
    **options: Unpack[ToolOptions],
) -> None:
    """Adds a `read` tool that runs one query, on a connection that the database keeps from writing."""
    _add(registry, database, False, max_rows, max_bytes, statement_timeout, options)


def sql_execute(
    registry: Registry,
    database: str | Path,
    *,
    max_rows: int = 200,
    max_bytes: int = MAX_BYTES,
    statement_timeout: float = 10,
    **options: Unpack[ToolOptions],
) -> None:
    """Adds a `write` tool that runs one statement and commits it."""
    _add(registry, database, True, max_rows, max_bytes, statement_timeout, options)


def _add(
    registry: Registry, url: str | Path, writes: bool, rows: int, size: int, seconds: float, options: ToolOptions
) -> None:
    check_positive(max_rows=rows, max_bytes=size, statement_timeout=seconds)
    database = open_database(url)

    def run(ctx: Context, sql: str, parameters: list[str | int | float | bool | None] | None = None) -> dict[str, Any]:
        """
        Args:
            sql: One statement.
            parameters: The values of its placeholders, in order.
        """
        statement = Statement(ctx, sql, parameters or [], writes, seconds, rows, size)
        database.run(statement)
        found = {"columns": statement.columns, "rows": statement.rows, "truncated": statement.truncated}
        return {"changed": statement.changed, **found} if writes else found

    what = "statement that changes data, and commit it" if writes else f"query, and get at most {rows} rows"
    defaults: ToolOptions = {
        "name": "sql_execute" if writes else "sql_query",
        "description": f"Run one {database.dialect} {what}. "
        f"Put values in parameters, and {database.placeholders} in their places.",
        "effect": "write" if writes else "read",
        "concurrency": _CONNECTIONS,
        "timeout": seconds + 30,
    }
    register(registry, run, options, defaults)
