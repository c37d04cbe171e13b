"""The audit as an operator reaches it: opened at first use, and never created.

Unless it is told where that is, it takes the file that the ledger names, from whichever folder it is run.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from planner_client.core.errors import PoolError
from planner_client.redis.store import Store

from ..audit.history import Gap, cause_of_gap
from ..audit.location import AuditUnavailable, Location, another_audit
from ..audit.restores import restore_of
from ..ledger.audit_link import read_link
from ..ledger.journal import last_mark, read_journal, recorder_is_alive, redis_micros
from .reports import AuditStatus

if TYPE_CHECKING:
    from ..audit.database import Database
    from ..audit.reader import Reader
    from .recorder import Recorder

T = TypeVar("T")

_log = logging.getLogger(__name__)

_MOST_OVERDUE = 2


class NoAudit(AuditUnavailable):
    """No recorder has written there."""


class Trail:
    def __init__(self, store: Store, url: str | None) -> None:
        self.location = Location.resolve(url)
        self._store, self._namespace = store, store.address.namespace
        self._database: Database | None = None
        self._has_schema = False
        self._opening = threading.Lock()
        self._overdue: set[Future[Any]] = set()
        self.patience: float | None = None
        """The most seconds to wait for one answer."""
        self._logged = ""
        self.failure = (0.0, "")
        """When, on the monotonic clock, something last went on without the audit, and why."""

    @property
    def may_exist(self) -> bool:
        return not self.location.file or self.location.file.exists()

    def close(self) -> None:
        if self._database:
            self._database.close()

    async def ask(self, query: Callable[["Reader"], T]) -> T:
        def answer() -> T:
            database = self._open()
            from ..audit.reader import Reader

            return query(Reader(database, self._namespace))

        await self._locate()
        return await self._in_thread(answer)

    async def try_ask(self, query: Callable[["Reader"], T]) -> T | None:
        """As `ask`, but None without an audit, for what must work from Redis alone. One that fails gets a warning."""
        try:
            answer = await self.ask(query)
        except AuditUnavailable as error:
            self.warn(error)
            return None
        self._logged = ""
        return answer

    def warn(self, error: AuditUnavailable) -> None:
        if isinstance(error, NoAudit):
            return
        self.failure = (time.monotonic(), str(error))
        if str(error) != self._logged:
            self._logged = str(error)
            _log.warning("%s Going on with what Redis holds.", error)

    async def catch_up(self) -> None:
        """Does the recorder's work, for a decision that must not rest on an audit that lags.

        Raises `NoAudit` only if the ledger knows of none either.
        """
        await (await self._recorder()).catch_up()

    async def compare(self) -> bool:
        """Lets a halted ledger go on. False if the database has never been its audit."""
        return await (await self._recorder()).compare()

    async def _recorder(self) -> "Recorder":
        await self._locate()
        try:
            database = await self._in_thread(self._open)
        except NoAudit:
            if where := (await read_link(self._store)).where:
                raise AuditUnavailable(another_audit(where, self.location.shown)) from None
            raise
        from .recorder import Recorder

        return Recorder(self._store, database, self._in_thread, adopts=False)

    async def _locate(self) -> None:
        if not self.location.is_default:
            return
        try:
            where = (await read_link(self._store, patience=0)).where
        except PoolError:  # the audit is worth reading without Redis too
            return
        if where and (named := Location.of_file(where)):
            with self._opening:
                if named.file != self.location.file:
                    self.close()
                    self._database, self._has_schema = None, False
                self.location = named

    async def resolve(self, action_id: str, outcome: str, output: Any, signature: dict[str, str]) -> bool:
        """Settles an `unknown` action that Redis has forgotten. False if the audit has it in another status."""
        await self.catch_up()
        from ..audit.writer import Writer

        writer = Writer(await self._in_thread(self._open), self._namespace)
        return await asyncio.to_thread(writer.resolve, action_id, outcome, output, signature)

    async def dismiss(self, action_id: str, signature: dict[str, str]) -> bool:
        """Dismisses a `failed` action that Redis has forgotten. False if the audit has it in another status."""
        from ..audit.writer import Writer

        writer = Writer(await self._in_thread(self._open), self._namespace)
        return await asyncio.to_thread(writer.dismiss, action_id, signature)

    async def forget_users(self, *, tenant: str | None, user: str | None, planner: str | None) -> None:
        from ..audit.writer import Writer

        writer = Writer(await self._in_thread(self._open), self._namespace)
        await asyncio.to_thread(writer.forget_users, tenant=tenant, user=user, planner=planner)

    async def shred(self) -> None:
        await asyncio.to_thread(lambda: self._open().shred())

    async def prune(self, before: float, signature: dict[str, str], dry_run: bool) -> int:
        await self._locate()
        database = await asyncio.to_thread(self._open)
        from ..audit.writer import Writer

        if not dry_run:
            from .archiver import Archiver

            await Archiver(self._store, database).prune(round(before * 1000))
        writer = Writer(database, self._namespace)
        return await asyncio.to_thread(writer.prune, round(before * 1000), signature, dry_run=dry_run)

    async def status(self) -> AuditStatus:
        cursor, gaps = await self.ask(lambda audit: (audit.reached(), audit.gaps()))
        restores = await self.ask(lambda audit: audit.commands_named("restore"))
        head = await last_mark(self._store)
        waiting = [entry for entry in await read_journal(self._store, cursor.entry_id, count=4) if entry.version]
        now = await redis_micros(self._store)
        previous, oldest = (waiting[0].previous, waiting[0].mark) if waiting else (head, now)
        if previous != cursor.mark:  # not on record until a recorder comes
            gaps.append(Gap(cursor.at / 1000 or None, oldest / 1e6, cause_of_gap(cursor.mark, previous)))
        return AuditStatus(
            database=self.location.shown,
            recorder_alive=await recorder_is_alive(self._store),
            recorded_until=cursor.at / 1000 or None,
            behind_seconds=max(0, now - oldest) / 1e6,
            gaps=gaps,
            restore=restore_of(restores[-1].data["details"]) if restores else None,
        )

    async def _in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs blocking work.

        With `patience` it gets a daemon thread, so a database that hangs keeps no process alive.
        """
        if self.patience is None:
            return await asyncio.to_thread(work, *arguments)
        late = AuditUnavailable(f"The audit at {self.location.shown} did not answer within {self.patience:g} s.")
        if len(self._overdue) >= _MOST_OVERDUE:
            raise late
        answer: Future[T] = Future()
        answer.set_running_or_notify_cancel()

        def run() -> None:
            try:
                answer.set_result(work(*arguments))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=run, name="audit", daemon=True).start()
        try:
            return await asyncio.wait_for(asyncio.wrap_future(answer), self.patience)
        except TimeoutError:
            self._overdue.add(answer)
            answer.add_done_callback(self._overdue.discard)
            raise late from None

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
