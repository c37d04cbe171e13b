"""Moves the journal into the audit. It only reads the journal, which others read too."""

import asyncio
import logging
from contextlib import suppress

from planner_client.protocol import FORMAT
from planner_client.protocol.errors import ConfigError, PoolError
from planner_client.protocol.store import Store

from ..audit.database import Database
from ..audit.writer import Batch, Cursor, Writer
from ..ledger.journal import Entry, last_mark, read_journal, redis_micros, say_recorder_is_alive

_log = logging.getLogger(__name__)

_ENTRIES = 500
_WAIT_MS = 1000
_GATHER_SECONDS = 0.05  # a transaction for each event would cost more than the events
_RETRY_SECONDS = 1

_TRIMMED = "the journal no longer held them when a recorder came to read"
_LOST = "Redis lost data"


class Recorder:
    """Any number may run at once: they race to move the cursor, and only the winner's rows are kept."""

    def __init__(self, store: Store, database: Database) -> None:
        self._store, self._database = store, database
        self._writer = Writer(database, store.address.namespace)

    async def run(self) -> None:
        """Records until it is cancelled, through outages of Redis and the database."""
        ready, trouble = False, None
        while True:
            try:
                if not ready:
                    await asyncio.to_thread(self._database.migrate)
                count = await self.step(_WAIT_MS if ready else None)
            except ConfigError:
                raise
            except PoolError as error:
                if str(error) != trouble:
                    _log.warning("%s The recorder keeps trying.", trouble := str(error))
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            with suppress(PoolError):  # a full Redis refuses this, and is still worth reading
                await say_recorder_is_alive(self._store)
            if not ready:
                _log.info("Recording %s into %s. Recorder ready.", self._store.address.namespace, self._where)
            elif trouble:
                _log.info("Recording again.")
            ready, trouble = True, None
            if count < _ENTRIES:
                await asyncio.sleep(_GATHER_SECONDS)

    async def catch_up(self) -> None:
        """Records all that the journal holds now."""
        while await self.step() >= _ENTRIES:
            pass

    async def step(self, wait_ms: int | None = None) -> int:
        """Records the next entries. Returns how many, or a full count if there may be more at once."""
        cursor = await asyncio.to_thread(self._writer.cursor)
        # Read before the entries: if there are none, a different mark here cannot be one that was just written.
        head = await last_mark(self._store)
        block_ms = wait_ms if head == cursor.mark else None
        entries = await read_journal(self._store, cursor.entry_id, count=_ENTRIES, block_ms=block_ms)
        following = next((entry.previous for entry in entries if entry.version), None)
        if following == cursor.mark or (following is None and (entries or head == cursor.mark)):
            return len(entries) if not entries or await self._record(entries, cursor) else _ENTRIES
        await self._find_place(cursor, head)
        return _ENTRIES

    @property
    def _where(self) -> str:
        return self._database.location.shown

    async def _find_place(self, cursor: Cursor, head: int) -> None:
        """The journal does not go on from the cursor. Ids can repeat or go back, so only marks say what is new."""
        after = "0"
        while entries := await read_journal(self._store, after, count=_ENTRIES):
            known = await asyncio.to_thread(self._writer.recorded, [(entry.mark, entry.at) for entry in entries])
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
        written = await asyncio.to_thread(self._writer.write, batch, old, new)
        for cause in causes if written else ():
            _log.warning("The audit has a gap: events may be missing, as %s. See `executor-pool audit status`.", cause)
        return written


def _add_gap(batch: Batch, cursor: Cursor, mark: int, at: int, previous: int) -> str:
    cause = _TRIMMED if previous > cursor.mark else _LOST
    batch.add(mark, -1, at, {"type": "gap", "data": {"since": cursor.at, "cause": cause}})
    return cause
