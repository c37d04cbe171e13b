"""The audit as an operator reaches it: opened at first use, and never created."""

import asyncio
import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from planner_client.protocol.store import Store

from ..audit.location import AuditUnavailable, Location

if TYPE_CHECKING:
    from ..audit.database import Database
    from ..audit.reader import Reader

T = TypeVar("T")

_log = logging.getLogger(__name__)


class NoAudit(AuditUnavailable):
    """No recorder has written there."""


class Trail:
    def __init__(self, store: Store, url: str | None) -> None:
        self.location = Location.resolve(url)
        self._store, self._namespace = store, store.address.namespace
        self._database: Database | None = None
        self._has_schema = False
        self._opening = threading.Lock()
        self._trouble = ""

    def close(self) -> None:
        if self._database:
            self._database.close()

    async def ask(self, query: Callable[["Reader"], T]) -> T:
        def answer() -> T:
            database = self._open()
            from ..audit.reader import Reader

            return query(Reader(database, self._namespace))

        return await asyncio.to_thread(answer)

    async def ask_or(self, query: Callable[["Reader"], T], otherwise: T) -> T:
        """For what must still work from Redis alone. An audit that is there but fails gets a warning."""
        try:
            answer = await self.ask(query)
        except AuditUnavailable as error:
            self.warn(error)
            return otherwise
        self._trouble = ""
        return answer

    def warn(self, error: AuditUnavailable) -> None:
        if not isinstance(error, NoAudit) and str(error) != self._trouble:
            self._trouble = str(error)
            _log.warning("%s Going on with what Redis holds.", error)

    async def catch_up(self) -> None:
        """Does the recorder's work, for a decision that must not rest on an audit that lags."""
        database = await asyncio.to_thread(self._open)
        from .recorder import Recorder

        await Recorder(self._store, database).catch_up()

    async def prune(self, before: float, dry_run: bool) -> int:
        database = await asyncio.to_thread(self._open)
        from ..audit.writer import Writer

        return await asyncio.to_thread(Writer(database, self._namespace).prune, round(before * 1000), dry_run=dry_run)

    def _open(self) -> "Database":
        where = self.location.shown
        missing = NoAudit(
            f"There is no audit at {where}. Start `executor-pool recorder`, or set EXECUTOR_POOL_DATABASE_URL."
        )
        if self.location.file and not self.location.file.exists():
            raise missing
        with self._opening:
            from ..audit.database import Database
            from ..audit.tables import REVISION

            self._database = self._database or Database(self.location)
        if not self._has_schema:
            revision = self._database.revision()
            if revision is None:
                raise missing
            if revision != REVISION:
                raise AuditUnavailable(
                    f"The audit at {where} has schema {revision}, and this release reads {REVISION}. "
                    "Run the same release here and as the recorder."
                )
            self._has_schema = True
        return self._database
