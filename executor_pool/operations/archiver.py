"""The recorder's second job: copying runs to the audit, moving idle ones there, and bringing them back.

Any number of recorders may do it at once, and each may die at any point. lua/runs/archive.lua has the ledger's part.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable

from planner_client.core.errors import PoolError
from planner_client.redis.store import Store

from ..audit.archive import Archive, Contents, Copy
from ..audit.database import Database
from ..ledger.archive import ArchiveLedger, Copied, Due, DueRun, Part, RunRecord, parts_of
from .archived_runs import masked, with_new_epoch

_log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1
_BYTES_TO_A_TRANSACTION = 8 << 20
_BLOBS_TO_A_PART = 32
_SECONDS_BETWEEN_SCRUBS = 3600  # each copies the whole journal


class Archiver:
    def __init__(self, store: Store, database: Database) -> None:
        self._ledger, self._archive = ArchiveLedger(store), Archive(database, store.address.namespace)
        self._scrubbed_at = -math.inf

    async def run(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        """Works until it is cancelled. `catch_up` records all that the journal holds."""

        async def keep_copying() -> None:
            await self.adopt()
            if not await self.copy_due(catch_up):
                await asyncio.sleep(_PAUSE_SECONDS)

        await asyncio.gather(_keep_at(keep_copying), _keep_at(self.bring_back_wanted))

    async def adopt(self) -> None:
        """Gives a Redis that was emptied, or restored from an old copy, the runs that it has lost."""
        known_until = await self._ledger.known_until()
        last = await asyncio.to_thread(self._archive.last_written_at)
        if known_until is not None and known_until >= last:
            return
        place = (known_until or 0, "")
        while True:
            copies, place = await asyncio.to_thread(self._archive.written_after, place)
            if not copies:
                break
            await self._ledger.adopt(copies)
        await self._ledger.note_known_until(last)

    async def copy_due(self, catch_up: Callable[[], Awaitable[None]]) -> bool:
        """Copies some of the runs that are due, and moves those that may leave. False if there were none."""
        due = await self._ledger.due()
        read: list[tuple[Copy, Copied]] = []
        size = 0
        for count, run in enumerate(due["runs"], 1):
            try:
                if copy := await self._read(run, due):
                    read.append(copy)
                    size += _size_of(copy[0])
            except (LookupError, TypeError, ValueError):  # one that the pool did not write must hold up no other
                _log.exception("The run %r cannot be read, and stays in Redis.", run["record"]["ref"])
            if size > _BYTES_TO_A_TRANSACTION or count == len(due["runs"]):
                await self._write(read, due["now"], catch_up)
                read, size = [], 0
        if time.monotonic() - self._scrubbed_at > _SECONDS_BETWEEN_SCRUBS and await self._ledger.scrub_said_secrets():
            self._scrubbed_at = time.monotonic()
        return bool(due["runs"])

    async def bring_back_wanted(self, wait_seconds: float = _PAUSE_SECONDS) -> None:
        wanted = await self._ledger.wanted(wait_seconds)
        for error in await asyncio.gather(*map(self._bring_back, wanted, wanted.values()), return_exceptions=True):
            if error:
                raise error

    async def prune(self, before: int) -> None:
        """Ends the archived conversations that were last used before then, unless a message waits for one."""
        refs = await asyncio.to_thread(self._archive.unused_since, before)
        await asyncio.to_thread(self._archive.prune, await self._ledger.prune(refs, before), before)

    async def _read(self, run: DueRun, due: Due) -> tuple[Copy, Copied] | None:
        """A masked copy of the run, and what the ledger is to be told of it. None if the run has changed meanwhile."""
        ref = run["record"]["ref"]
        record: RunRecord = run["record"] | {"subjects": await self._ledger.all_subjects(run["record"])}
        copy = Copy(record)
        copied = Copied(
            ref=ref, stamp=run["stamp"], active_at=record["active_at"], is_whole=False, blobs=[], said_secret=False
        )
        keys = {} if "away" in record else await self._ledger.read_keys(ref, due["contents"])
        blobs = await self._ledger.read_blobs(ref) if "files" in record and "away" not in record else []
        if keys or blobs:
            keys |= await self._ledger.read_keys(ref, due["leads"])
            if not await self._ledger.is_unchanged(run):
                return None
            if shown := await asyncio.to_thread(masked, keys, record):
                in_redis = [blob["blob"] for blob in blobs if not blob["url"]]
                archived = await asyncio.to_thread(self._archive.blobs_with_data, ref) if in_redis else set()
                data = {blob: await self._ledger.read_bytes(blob) for blob in in_redis if blob not in archived}
                copy = Copy(record, Contents(record["active_at"], shown.keys, blobs), data)
                copied.update({"is_whole": shown.is_whole, "blobs": in_redis, "said_secret": shown.said_secret})
        return (copy, copied) if await self._ledger.is_unchanged(run) else None

    async def _write(self, read: list[tuple[Copy, Copied]], now: int, catch_up: Callable[[], Awaitable[None]]) -> None:
        if any(copied["said_secret"] for _, copied in read):
            await catch_up()  # before the journal loses those lines
        if refused := await asyncio.to_thread(self._archive.write, [copy for copy, _ in read], now):
            await self._ledger.adopt(await asyncio.to_thread(self._archive.summaries, refused))
        await self._ledger.report_copied([copied for _, copied in read if copied["ref"] not in refused])

    async def _bring_back(self, ref: str, away: str) -> None:
        part = Part(ref=ref, away=away)
        contents = await asyncio.to_thread(self._archive.contents, ref)
        if contents is None:
            if await self._ledger.put_back(part | {"is_gone": True, "is_last": True}):
                _log.warning("The audit no longer has the conversation of the run %r, which goes on without it.", ref)
            return
        is_latest = away.startswith(f"{contents.active_at} ")
        for pieces in parts_of(contents.keys if is_latest else with_new_epoch(contents.keys)):
            if not await self._ledger.put_back(part | {"pieces": pieces}):
                return
        for start in range(0, len(contents.blobs), _BLOBS_TO_A_PART):
            blobs = contents.blobs[start : start + _BLOBS_TO_A_PART]
            if not await self._ledger.put_back(part | {"blobs": blobs}):
                return
            for blob in (blob for blob in blobs if not blob["url"]):
                if (data := await asyncio.to_thread(self._archive.data, ref, blob["blob"])) is not None:
                    await self._ledger.put_back_bytes(blob, data)
        await self._ledger.put_back(part | {"is_last": True})


async def _keep_at(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await work()
        except PoolError:  # the recorder's own loop reports an outage
            await asyncio.sleep(_PAUSE_SECONDS)
        except Exception:
            _log.exception("A run could not be moved to the audit or back. It stays where it is.")
            await asyncio.sleep(_PAUSE_SECONDS)


def _size_of(copy: Copy) -> int:
    keys = copy.contents.keys.values() if copy.contents else ()
    return sum(map(len, copy.data.values())) + sum(len(text) for key in keys for text in key["items"].values())
