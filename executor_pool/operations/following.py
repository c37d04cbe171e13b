"""Following the journal from the audit's cursor, and finding the place again where the two do not meet."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from planner_client.core.errors import ConfigError
from planner_client.redis.store import Store

from ..audit.database import Database
from ..audit.history import cause_of_gap
from ..audit.usage_reader import UsageReader
from ..audit.writer import Batch, Cursor, Writer
from ..ledger import FORMAT
from ..ledger.journal import Entry, last_mark, read_stretch, redis_micros
from .tenant_budgets import count_recorded_spending

_log = logging.getLogger(__name__)

_STRETCHES_IN_A_ROW = 8

Check = Callable[[], Awaitable[None]]
"""Raises if what has just been read from Redis must not be recorded."""


class Headway(NamedTuple):
    head: int
    """The mark of the journal's last entry when a step began."""
    reached: int = -1
    """The mark up to which the audit is known to follow that journal."""
    entry_id: str | None = None
    """The last entry that the step has recorded."""


class _Stretch(NamedTuple):
    batch: Batch
    start: Cursor
    end: Cursor
    causes: list[str]
    """Of its gaps."""


class Follower:
    """Records the journal.

    Several may run at once: they race to move the cursor, and only the winner's rows are kept.
    """

    def __init__(self, store: Store, database: Database, in_thread: Callable[..., Awaitable[Any]]) -> None:
        self._store, self._in_thread = store, in_thread
        self._writer = Writer(database, store.address.namespace)
        self._usage, self._budgets = UsageReader(database, store.address.namespace), set[str]()

    async def cursor(self) -> Cursor:
        cursor: Cursor = await self._in_thread(self._writer.cursor)
        return cursor

    async def follow(self, cursor: Cursor, check: Check, wait_ms: int | None = None) -> Headway:
        """Records what comes next in the journal."""
        # Read before the entries: if there are none, a different mark here cannot be one that was just written.
        head = await last_mark(self._store)
        entries = await read_stretch(self._store, cursor.entry_id, block_ms=wait_ms if head == cursor.mark else None)
        genuine = [entry for entry in entries if entry.version]
        if not entries and head == cursor.mark:
            await check()
            return Headway(head, head)
        goes_on = bool(genuine) and genuine[0].previous == cursor.mark
        if not goes_on and (genuine or not entries):
            entries, after = await self._first_unrecorded()
        if entries:
            stretch = self._stretch_of(entries, cursor)
        else:
            batch, now = Batch(self._store.address.namespace), await redis_micros(self._store)
            causes = [] if head == cursor.mark else [_add_gap(batch, cursor, now, now // 1000, head)]
            stretch = _Stretch(batch, cursor, Cursor(after, head, now // 1000), causes)
        moved = await self._write_on(stretch, head if goes_on else 0, check)
        return Headway(head, moved.mark if goes_on else -1, moved.entry_id if moved != cursor else None)

    async def _write_on(self, stretch: _Stretch, head: int, check: Check) -> Cursor:
        """Writes the stretch, and some that follow it up to `head`. Each is read while the database takes the last."""
        for left in reversed(range(_STRETCHES_IN_A_ROW)):
            await check()
            writing = asyncio.ensure_future(
                self._in_thread(self._writer.write, stretch.batch, stretch.start, stretch.end)
            )
            try:
                entries = (
                    await read_stretch(self._store, stretch.end.entry_id) if left and stretch.end.mark < head else []
                )
                goes_on = bool(entries) and entries[0].previous == stretch.end.mark
                following = self._stretch_of(entries, stretch.end) if goes_on else None
            finally:
                is_written = await writing
            if not is_written:
                return stretch.start
            self._budgets |= stretch.batch.budgets
            for cause in stretch.causes:
                _log.warning(
                    "The audit has a gap: events may be missing, as %s. See `executor-pool audit status`.", cause
                )
            if not following:
                break
            stretch = following
        return stretch.end

    def _stretch_of(self, entries: list[Entry], cursor: Cursor) -> _Stretch:
        batch = Batch(self._store.address.namespace)
        return _Stretch(batch, cursor, *_add_entries(batch, entries, cursor))

    async def update_budgets(self) -> None:
        """Has the budgets that were changed in the recorded stretches count what their periods already hold."""
        for tenant in ["*"] if "*" in self._budgets else list(self._budgets):
            await count_recorded_spending(self._store, partial(self._in_thread, self._usage.sums, ["tenant"]), tenant)
        self._budgets.clear()

    async def joint(self, cursor: Cursor) -> int:
        """The mark after which the journal holds news. If that is before the cursor, Redis has lost data."""
        head = await last_mark(self._store)
        ahead = [entry for entry in await read_stretch(self._store, cursor.entry_id) if entry.version]
        if head == cursor.mark or (ahead and ahead[0].previous == cursor.mark):
            return cursor.mark
        entries, _ = await self._first_unrecorded()
        return entries[0].previous if entries else head

    async def time_of(self, mark: int) -> float | None:
        """When the entry with this mark was written, as a Unix time."""
        at = mark and (await self._in_thread(self._writer.time_of, mark) or mark // 1000)
        return at / 1000 or None

    async def _first_unrecorded(self) -> tuple[list[Entry], str]:
        """The first entries that the audit lacks, and the id before them. Ids can repeat, so marks say what is new."""
        after = "0"
        while entries := await read_stretch(self._store, after):
            known = await self._in_thread(self._writer.recorded, [(entry.mark, entry.at) for entry in entries])
            if fresh := [entry for entry in entries if entry.version and entry.mark not in known]:
                return fresh, after
            after = entries[-1].id
        return [], after


def _add_entries(batch: Batch, entries: list[Entry], cursor: Cursor) -> tuple[Cursor, list[str]]:
    """Adds the entries' events to the batch. Returns the cursor after them, and the cause of each gap."""
    causes = []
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
    return cursor, causes


def _add_gap(batch: Batch, cursor: Cursor, mark: int, at: int, previous: int) -> str:
    cause = cause_of_gap(cursor.mark, previous)
    # Never before the last event recorded, though another Redis's clock may be: replays trust what follows a gap.
    batch.add(mark, -1, max(at, cursor.at), {"type": "gap", "data": {"since": cursor.at, "cause": cause}})
    return cause
