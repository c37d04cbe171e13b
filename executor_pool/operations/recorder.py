"""Moves the journal into the audit. It only reads the journal, which others read too."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from planner_client.core.errors import ConfigError, PoolError
from planner_client.redis.store import Store

from ..audit.database import Database
from ..audit.history import cause_of_gap
from ..audit.writer import Batch, Cursor, Writer
from ..ledger import FORMAT
from ..ledger.journal import Entry, last_mark, read_stretch, redis_micros, say_recorder_is_alive
from ..ledger.migration import migrate
from .archiver import Archiver

_log = logging.getLogger(__name__)

_WAIT_MS = 1000
_GATHER_SECONDS = 0.05  # a transaction for each event would cost more than the events
_RETRY_SECONDS = 1


class _Progress(NamedTuple):
    head: int
    """The mark of the journal's last entry when a step began."""
    reached: int = -1
    """The mark up to which the audit is known to follow that journal."""


class Recorder:
    """Any number may run at once: they race to move the cursor, and only the winner's rows are kept."""

    def __init__(
        self, store: Store, database: Database, in_thread: Callable[..., Awaitable[Any]] = asyncio.to_thread
    ) -> None:
        self._store, self._database, self._in_thread = store, database, in_thread
        self._writer = Writer(database, store.address.namespace)

    async def run(self) -> None:
        """Records, and keeps the archive of runs, until it is cancelled, through outages of Redis and the database."""
        archiving = asyncio.create_task(Archiver(self._store, self._database).run(self.catch_up))
        try:
            await self._keep_recording()
        finally:
            archiving.cancel()
            await asyncio.wait([archiving], timeout=_RETRY_SECONDS)

    async def _keep_recording(self) -> None:
        began, trouble = False, None
        while True:
            try:
                steady = began and not trouble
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
            if not began:
                _log.info("Recording %s into %s. Recorder ready.", self._store.address.namespace, self._where)
            elif trouble:
                _log.info("Recording again.")
            began, trouble = True, None
            if progress.reached >= progress.head:
                await asyncio.sleep(_GATHER_SECONDS)

    async def catch_up(self) -> None:
        """Records all that the journal holds now, without chasing what is written meanwhile."""
        goal = math.inf
        while True:
            progress = await self._step()
            if progress.reached >= (goal := min(goal, progress.head)):
                return

    async def _step(self, wait_ms: int | None = None) -> _Progress:
        cursor = await self._in_thread(self._writer.cursor)
        # Read before the entries: if there are none, a different mark here cannot be one that was just written.
        head = await last_mark(self._store)
        entries = await read_stretch(self._store, cursor.entry_id, block_ms=wait_ms if head == cursor.mark else None)
        genuine = [entry for entry in entries if entry.version]
        if not entries and head == cursor.mark:
            return _Progress(head, head)
        if genuine and genuine[0].previous == cursor.mark:
            return _Progress(head, genuine[-1].mark if await self._record(entries, cursor) else cursor.mark)
        if entries and not genuine:
            await self._record(entries, cursor)
        else:
            await self._find_place(cursor, head)
        return _Progress(head)

    @property
    def _where(self) -> str:
        return self._database.location.shown

    async def _find_place(self, cursor: Cursor, head: int) -> None:
        """The journal does not go on from the cursor. Ids can repeat or go back, so only marks say what is new."""
        after = "0"
        while entries := await read_stretch(self._store, after):
            known = await self._in_thread(self._writer.recorded, [(entry.mark, entry.at) for entry in entries])
            if fresh := [entry for entry in entries if entry.version and entry.mark not in known]:
                await self._record(fresh, cursor)
                return
            after = entries[-1].id
        batch, now = Batch(self._store.address.namespace), await redis_micros(self._store)
        causes = [] if head == cursor.mark else [_add_gap(batch, cursor, now, now // 1000, head)]
        await self._write(batch, cursor, Cursor(after, head, now // 1000), causes)

    async def _record(self, entries: list[Entry], start: Cursor) -> bool:
        batch, cursor, causes = Batch(self._store.address.namespace), start, []
        for entry in entries:
            if not entry.version:
                cursor = cursor._replace(entry_id=entry.id)
                continue
            if entry.version > FORMAT:
                raise ConfigError(f"The journal has format {entry.version}. Run the workers' release here too.")
            if entry.previous != cursor.mark:
                causes.append(_add_gap(batch, cursor, entry.mark, entry.at, entry.previous))
            for position, event in enumerate(entry.events):
                batch.add(entry.mark, position, entry.at, event)
            cursor = Cursor(entry.id, entry.mark, entry.at)
        return await self._write(batch, start, cursor, causes)

    async def _write(self, batch: Batch, old: Cursor, new: Cursor, causes: list[str]) -> bool:
        written: bool = await self._in_thread(self._writer.write, batch, old, new)
        for cause in causes if written else ():
            _log.warning("The audit has a gap: events may be missing, as %s. See `executor-pool audit status`.", cause)
        return written


def _add_gap(batch: Batch, cursor: Cursor, mark: int, at: int, previous: int) -> str:
    cause = cause_of_gap(cursor.mark, previous)
    # Never before the last event recorded, though another Redis's clock may be: replays trust what follows a gap.
    batch.add(mark, -1, max(at, cursor.at), {"type": "gap", "data": {"since": cursor.at, "cause": cause}})
    return cause
