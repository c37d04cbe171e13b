"""Connections to SQLite or PostgreSQL, and the schema's version."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, inspect
from sqlalchemy.dialects import postgresql, sqlite
from tenacity import retry, retry_if_exception_message, stop_after_delay, wait_random

from planner_client.core.errors import ConfigError

from .location import AuditUnavailable, Location
from .tables import REVISION, VERSION_TABLE

_MIGRATIONS = Path(__file__).parent / "migrations"
_MIGRATION_LOCK = 0x6175646974  # "audit"
_BUSY_SECONDS = 10
_ANY_TEXT = ("UTF8", "SQL_ASCII")


class Database:
    """The audit's database. It blocks, and is safe to share between threads."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.is_sqlite = location.file is not None
        self._engine = _sqlite(location.file) if location.file else _postgres(location.url)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._explained(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[Connection]:
        """A transaction that writes. A power cut may take back its commit on SQLite, unless it is `durable`."""
        if self.location.file and not self.location.file.exists():
            self._engine.dispose()  # its connections would go on writing to a file that nobody can open
            raise AuditUnavailable(f"The audit at {self.location.shown} was moved or deleted.")
        with self._explained(), self._engine.begin() as connection:
            if self.is_sqlite:  # a lost commit of events takes the cursor back with it, so they are recorded again
                connection.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            # Waits for the lock now, where a later upgrade from reading would fail at once. On PostgreSQL,
            # a recorder that freezes within its transaction must not hold up the others for good.
            connection.exec_driver_sql(
                "BEGIN IMMEDIATE" if self.is_sqlite else "SET LOCAL idle_in_transaction_session_timeout = '30s'"
            )
            if self.is_sqlite:  # room for the indexes' busy pages; an export would only fill it
                connection.exec_driver_sql("PRAGMA cache_size = -32768")
            yield connection

    def insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """An insert that can say what to do on a conflict."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def shred(self) -> None:
        """Empties SQLite's write-ahead log, which holds earlier versions of the rows."""
        with self.reading() as connection:
            if self.is_sqlite and connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise AuditUnavailable(f"The audit at {self.location.shown} is too busy to be cleaned. Erase again.")

    def revision(self) -> str | None:
        with self.reading() as connection:
            if not inspect(connection).has_table(VERSION_TABLE):
                return None
            return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()

    def migrate(self) -> None:
        """Creates or upgrades the schema. Of several processes that try at once, one does it."""
        if self.location.file:
            _keep_private(self.location.file)
        if self.revision() == REVISION:
            return
        from alembic import command, config, util

        with self.reading() as connection:
            if self.is_sqlite:
                _turn_on_wal(connection)
            elif (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) not in _ANY_TEXT:
                raise ConfigError(
                    f"The database at {self.location.shown} has the encoding {encoding}, which cannot hold all text. "
                    "Create one with ENCODING 'UTF8'."
                )
        with self.writing() as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise ConfigError(
                    f"The audit at {self.location.shown} was written by a newer release. Run that release here too."
                ) from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
            raise AuditUnavailable(
                f"The audit at {self.location.shown} cannot be used: {cause}. "
                "Check the database, or EXECUTOR_POOL_DATABASE_URL."
            ) from error


@retry(
    retry=retry_if_exception_message(match=".*database is locked"),
    wait=wait_random(0.005, 0.05),
    stop=stop_after_delay(_BUSY_SECONDS),
    reraise=True,
)
def _turn_on_wal(connection: Connection) -> None:
    """Keeps readers and the recorder from waiting for each other. It retries, as SQLite does not wait for its lock."""
    connection.exec_driver_sql("PRAGMA journal_mode = WAL")


def _keep_private(file: Path) -> None:
    """Creates the file for its owner alone, or closes one that exists to all but its owner and its group.

    SQLite gives its other two files the rights of this one.
    """
    with suppress(OSError):  # opening the database then says what is wrong
        if not file.exists():  # closing a file that SQLite has open would drop this process's locks on it
            file.touch(0o600)
        for path in (file, Path(f"{file}-wal"), Path(f"{file}-shm")):
            path.chmod(path.stat().st_mode & 0o770)


def _sqlite(file: Path) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def tune(connection: Any, _: object) -> None:
        connection.execute("PRAGMA secure_delete = ON")  # or the file would keep what was erased
        connection.execute("PRAGMA wal_autocheckpoint = 10000")

    return engine


def _postgres(url: str) -> Engine:
    options = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 30_000, "client_encoding": "utf8"}
    try:
        return create_engine(url, connect_args=options, pool_pre_ping=True, hide_parameters=True)
    except ImportError:
        raise ConfigError("PostgreSQL needs its driver. In the pool's clone: pip install '.[postgres]'") from None
    except (exc.ArgumentError, ValueError):  # its message may quote the password
        raise ConfigError("The database URL cannot be read. Check its port, and percent-encode the password.") from None
