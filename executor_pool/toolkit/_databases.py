"""One statement in one transaction, on a connection of its own, so that no call leaves anything for the next."""

import math
import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planner_client.core import codec
from planner_client.core.errors import ConfigError, PoolError

from ..tools.context import Context
from ..tools.signals import OutcomeUnknown, RetryLater, ToolError
from ._cells import cell, load_as_text, text_or_bytes
from ._common import require

if TYPE_CHECKING:
    import psycopg

_SCHEMA_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list"}
_NEEDED_BY_FULL_TEXT_SEARCH = {"data_version", "page_size"}
_LONGEST_SQLITE_VALUE = 64 << 20
_ROWS_A_FETCH = 50
# Bad data, a broken constraint, a conflict, a denied right and a trigger's own error. Any other may follow the commit.
_ROLLED_BACK = ("22", "23", "40001", "40002", "40P01", "42", "55P03", "P0")


@dataclass
class Statement:
    """What is asked, and the rows that came of it."""

    ctx: Context
    sql: str
    parameters: Sequence[Any]
    writes: bool
    seconds: float
    max_rows: int
    bytes_left: int
    columns: list[str] = field(default_factory=list)
    rows: list[list[Any]] = field(default_factory=list)
    truncated: bool = False
    changed: int = 0
    _began: float = field(default_factory=time.monotonic)

    def seconds_left(self) -> float:
        return 0 if self.ctx.should_stop else max(0, self._began + self.seconds - time.monotonic())

    def check_time(self) -> None:
        if not self.seconds_left():
            raise self.too_slow()

    def too_slow(self) -> ToolError:
        said = f"The statement was stopped, and nothing was changed. It may take at most {self.seconds:g} s."
        return ToolError(said, code="statement_timeout")

    def take(self, rows: Iterable[Sequence[Any]]) -> None:
        for row in rows:
            cells = [cell(value) for value in row]
            self.bytes_left -= len(codec.dumps(cells).encode()) + 1
            if len(self.rows) == self.max_rows or self.bytes_left < 0:
                self.truncated = True
                return
            self.rows.append(cells)


class SQLite:
    dialect, placeholders = "SQLite", "?"

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().absolute()

    def run(self, statement: Statement) -> None:
        uri = f"{self._path.as_uri()}?mode={'rw' if statement.writes else 'ro'}"
        try:
            with closing(sqlite3.connect(uri, min(5, statement.seconds), isolation_level=None, uri=True)) as connection:
                self._run(connection, statement)
        except (sqlite3.Error, OverflowError) as error:
            raise self._explain(error, statement) from None

    def _run(self, connection: sqlite3.Connection, statement: Statement) -> None:
        connection.text_factory = text_or_bytes
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_SQLITE_VALUE)
        connection.execute("PRAGMA foreign_keys = ON" if statement.writes else "PRAGMA query_only = ON")
        connection.execute("BEGIN IMMEDIATE" if statement.writes else "BEGIN")
        connection.set_authorizer(self._authorize)
        connection.set_progress_handler(lambda: not statement.seconds_left(), 1000)
        with closing(connection.execute(statement.sql, statement.parameters)) as cursor:
            statement.columns = [column[0] for column in cursor.description or ()]
            statement.take(cursor)
        if statement.writes:
            statement.check_time()
            connection.set_authorizer(None)
            connection.set_progress_handler(None, 0)
            (statement.changed,) = connection.execute("SELECT changes()").fetchone()
            connection.commit()

    @staticmethod
    def _authorize(action: int, subject: str | None, *_: object) -> int:
        """Keeps a statement within this file and this transaction. ATTACH is also how VACUUM INTO writes."""
        if action == sqlite3.SQLITE_PRAGMA:
            allowed = str(subject).lower() in _SCHEMA_PRAGMAS | _NEEDED_BY_FULL_TEXT_SEARCH
        else:
            allowed = action not in (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT)
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    @staticmethod
    def _explain(error: Exception, statement: Statement) -> PoolError:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_INTERRUPT:
                return statement.too_slow()
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return RetryLater("The database is locked by another writer.")
            case sqlite3.SQLITE_IOERR:
                return OutcomeUnknown(f"The database failed: {error}")
            case sqlite3.SQLITE_CANTOPEN:
                return ToolError("The database's file does not exist, or cannot be opened.", code="sql_error")
        return ToolError(f"The database refused the statement: {error}", code="sql_error")


class PostgreSQL:
    dialect, placeholders = "PostgreSQL", "$1, $2"

    def __init__(self, url: str) -> None:
        require("psycopg", "postgres")
        import psycopg

        try:
            self._settings: dict[str, Any] = {"connect_timeout": 10, **psycopg.conninfo.conninfo_to_dict(url)}
            self._settings["client_encoding"] = "UTF8"
        except psycopg.Error:  # its message would quote the password
            raise ConfigError("The PostgreSQL URL cannot be read. Percent-encode its password.") from None

    def run(self, statement: Statement) -> None:
        import psycopg

        if "\0" in statement.sql:  # the driver would send only what comes before it
            raise ToolError("The statement has a NUL character in it.", code="sql_error")
        try:
            connection = psycopg.connect(**self._settings, prepare_threshold=None)  # PgBouncer may keep none
        except psycopg.OperationalError as error:
            raise RetryLater(f"Could not connect to the database: {str(error).splitlines()[0]}") from None
        committing = False
        with closing(connection):
            try:
                connection.read_only = not statement.writes
                load_as_text(connection)
                (self._write if statement.writes else self._read)(connection, statement)
                if statement.writes:
                    statement.check_time()
                    committing = True
                    # A pooler closes a session that is left in a transaction. It would hand any other on to
                    # its next client, with whatever role, settings and temporary tables the statement left.
                    connection.execute("COMMIT AND CHAIN")
            except psycopg.Error as error:
                if committing and (connection.broken or not (error.sqlstate or "").startswith(_ROLLED_BACK)):
                    raise OutcomeUnknown("The database did not say whether the commit went through.") from error
                if not connection.broken:
                    raise self._explain(error, statement) from None
                raise RetryLater("The connection to the database was lost, and nothing was changed.") from None

    def _read(self, connection: "psycopg.Connection[Any]", statement: Statement) -> None:
        """The server declares a cursor only for a single query, and computes only the rows that are fetched."""
        import psycopg

        self._limit_time(connection, statement)
        with psycopg.RawServerCursor(connection, "rows") as cursor:
            cursor.execute(statement.sql.encode(), statement.parameters)
            statement.columns = [column.name for column in cursor.description or ()]
            if connection.info.parameter_status("server_encoding") == "SQL_ASCII":
                # Or the server would fail the query at the first text that is not UTF-8.
                connection.execute("SET LOCAL client_encoding = 'SQL_ASCII'")
            while not statement.truncated:
                self._limit_time(connection, statement)
                rows = cursor.fetchmany(min(_ROWS_A_FETCH, statement.max_rows + 1 - len(statement.rows)))
                if not rows:
                    return
                statement.take(rows)

    def _write(self, connection: "psycopg.Connection[Any]", statement: Statement) -> None:
        import psycopg

        self._limit_time(connection, statement)
        cursor = psycopg.RawCursor(connection)
        with connection.pipeline():  # in which the server takes only a single statement, so none can commit early
            cursor.execute(statement.sql.encode(), statement.parameters)
        statement.changed = max(0, cursor.rowcount)
        if cursor.description:
            statement.columns = [column.name for column in cursor.description]
            statement.take(cursor)

    @staticmethod
    def _limit_time(connection: "psycopg.Connection[Any]", statement: Statement) -> None:
        statement.check_time()
        ms = max(1, math.ceil(1000 * statement.seconds_left()))  # 0 would mean no limit
        connection.execute("SELECT set_config('statement_timeout', %s, true)", [str(ms)])

    @staticmethod
    def _explain(error: "psycopg.Error", statement: Statement) -> PoolError:
        state, facts = error.sqlstate or "", error.diag
        said = " ".join(filter(None, (facts.message_primary, facts.message_detail, facts.message_hint))) or str(error)
        if state == "57014":
            return statement.too_slow()
        if state in ("40001", "40P01", "55P03"):
            return RetryLater(f"The statement conflicted with another transaction: {said}", alone=True)
        only = "" if statement.writes or state not in ("42601", "0A000") else " This tool runs one SELECT, and no more."
        return ToolError(f"The database refused the statement: {said.rstrip('.')}.{only}", code="sql_error")


def open_database(url: str | Path) -> SQLite | PostgreSQL:
    if isinstance(url, Path):
        return SQLite(url)
    scheme, _, rest = str(url).strip().partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
        return SQLite(Path(rest[1:]))
    if scheme.partition("+")[0] in ("postgres", "postgresql"):
        return PostgreSQL(f"postgresql://{rest}")
    raise ConfigError("The database must be a Path, sqlite:///path/to/file.db or postgresql://user:password@host/name.")
