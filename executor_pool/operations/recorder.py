"""Moves the journal and the ledger's standing data into the audit. It only reads the journal, which others read too."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from planner_client.core import codec
from planner_client.core.errors import ConfigError, PoolError
from planner_client.judging.catalog import Catalog
from planner_client.judging.secrets import masked
from planner_client.redis.store import Store

from ..audit.database import Database
from ..audit.location import AuditUnavailable, another_audit
from ..audit.standing import AuditIdentity, StandingData
from ..ledger.audit_link import AuditLink, ComparisonInterrupted, Standing, acknowledge, read_link, read_unsaved
from ..ledger.journal import say_recorder_is_alive
from ..ledger.migration import migrate
from .archiver import Archiver
from .comparison import compare
from .following import Follower, Headway

_log = logging.getLogger(__name__)

_WAIT_MS = 1000
_GATHER_SECONDS = 0.05  # a transaction for each event would cost more than the events
_RETRY_SECONDS = 1
_TIDY_SECONDS = 3600
_MOST_PAGES = 20  # of standing data between two stretches of the journal


class Recorder:
    """Fills the audit. Several may run at once. One that `adopts` becomes the audit of a ledger that has none."""

    def __init__(
        self,
        store: Store,
        database: Database,
        in_thread: Callable[..., Awaitable[Any]] = asyncio.to_thread,
        *,
        adopts: bool = True,
    ) -> None:
        self._store, self._database, self._in_thread, self._adopts = store, database, in_thread, adopts
        self._follower = Follower(store, database, in_thread)
        self._standing = StandingData(database, store.address.namespace)
        self._catalog: Catalog | None = None
        self._has_told_where, self._tidied_at, self._acknowledged = not adopts, -math.inf, ""

    async def run(self) -> None:
        """Records, and keeps the archive of runs, until it is cancelled, through outages of Redis and the database."""
        is_ready = asyncio.Event()

        async def keep_archive() -> None:
            await is_ready.wait()  # until then, the database may be another pool's
            await Archiver(self._store, self._database).run(self.catch_up)

        archiving = asyncio.create_task(keep_archive())
        try:
            await self._keep_recording(is_ready)
        finally:
            archiving.cancel()
            await asyncio.wait([archiving], timeout=_RETRY_SECONDS)

    async def catch_up(self) -> None:
        """Records all that the journal holds now, without chasing what is written meanwhile."""
        goal = math.inf
        while True:
            progress = await self._step()
            if progress.reached >= (goal := min(goal, progress.head)):
                return

    async def compare(self) -> bool:
        """Does only what lets a halted ledger go on. False if this database is not its audit."""
        link = await read_link(self._store)
        if identity := await self._identity(link):
            await self._agree(link, identity)
        return bool(identity)

    async def _keep_recording(self, is_ready: asyncio.Event) -> None:
        trouble = None
        while True:
            try:
                steady = is_ready.is_set() and not trouble
                if not steady:  # the database that comes back may be a new one
                    await self._in_thread(self._database.migrate)
                    await migrate(self._store)
                progress = await self._step(_WAIT_MS if steady else None)
            except ConfigError:
                raise
            except PoolError as error:
                if str(error) != trouble:
                    _log.warning("%s The recorder keeps trying.", trouble := str(error))
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            with suppress(PoolError):  # a full Redis refuses this, and is still worth reading
                await say_recorder_is_alive(self._store)
            if not is_ready.is_set():
                _log.info("Recording %s into %s. Recorder ready.", self._store.address.namespace, self._where)
            elif trouble:
                _log.info("Recording again.")
            is_ready.set()
            trouble = None
            if progress.reached >= progress.head:
                await asyncio.sleep(_GATHER_SECONDS)

    @property
    def _where(self) -> str:
        return self._database.location.shown

    async def _step(self, wait_ms: int | None = None) -> Headway:
        while True:
            link = await read_link(self._store)
            identity = await self._identity(link)
            try:
                if not identity or await self._agree(link, identity):
                    return await self._record(identity, wait_ms)
            except ComparisonInterrupted:
                pass
            await asyncio.sleep(_GATHER_SECONDS)

    async def _identity(self, link: AuditLink) -> AuditIdentity | None:
        """This audit's identity.

        None if the ledger has no audit and is not to get this one. Raises if it has another.
        """
        identity: AuditIdentity | None = await self._in_thread(self._standing.identity)
        takes_its_place = self._adopts and not identity and link.where == self._where
        if link.id and not takes_its_place and link.id != (identity and identity.id):
            raise (ConfigError if self._adopts else AuditUnavailable)(another_audit(str(link.where), self._where))
        if not (self._adopts or link.id or link.is_halted or link.saved is None):  # an operator has detached it
            return None
        if not identity and (self._adopts or (link.is_halted and (await self._follower.cursor()).mark)):
            await self._in_thread(self._standing.create_identity, link.id)
            identity = await self._in_thread(self._standing.identity)
        return identity

    async def _agree(self, link: AuditLink, identity: AuditIdentity) -> bool:
        """Compares the two if that is due. False while somebody else does."""
        has_moved, self._has_told_where = not self._has_told_where and link.where != self._where, True
        again = link.is_compared and (has_moved or (link.saved or 0) > identity.saved)
        if link.is_compared and not again:
            return True
        return await compare(self._store, self._database, identity, self._in_thread, again=again)

    async def _record(self, identity: AuditIdentity | None, wait_ms: int | None) -> Headway:
        cursor = await self._follower.cursor()
        progress = await self._follower.follow(cursor, partial(self._save_standing, identity), wait_ms)
        await self._follower.update_budgets()
        entry_id = progress.entry_id or (cursor.entry_id if progress.reached >= 0 else None)
        if identity and entry_id and entry_id != self._acknowledged:
            await acknowledge(self._store, identity.id, entry_id=entry_id)
            self._acknowledged = entry_id
        if identity and progress.entry_id and time.monotonic() - self._tidied_at > _TIDY_SECONDS:
            await self._in_thread(self._standing.drop_lapsed, cursor.at)
            self._tidied_at = time.monotonic()
        return progress

    async def _save_standing(self, identity: AuditIdentity | None) -> None:
        """Saves changed standing data. It goes ahead of the events, so a recorded command has its effect saved."""
        for _ in range(_MOST_PAGES if identity else 0):
            assert identity
            items, has_more = await read_unsaved(self._store, identity.id)
            if items:
                await self._in_thread(self._standing.save, await self._without_secrets(items))
                await acknowledge(self._store, identity.id, saved=items[-1]["version"])
            if not has_more:
                return

    async def _without_secrets(self, items: list[Standing]) -> list[Standing]:
        """The items, but a schedule whose arguments hold a secret comes without its call."""
        if schedules := [item for item in items if item["kind"] == "schedules" and "value" in item]:
            catalog = self._catalog = await Catalog.load(self._store, self._catalog)
        for item in schedules:
            stored = codec.loads(item["value"])
            call, spec = codec.loads(stored["call"]), catalog.tools.get(stored["tool"])
            if "secrets" in call or not spec or masked(spec, call["arguments"], ()) != call["arguments"]:
                item["value"] = codec.dumps({name: stored[name] for name in stored.keys() - {"call", "version"}})
        return items
