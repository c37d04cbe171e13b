"""Deletes the bytes of files that nothing keeps any more."""

import asyncio
import logging

from planner_client.core.errors import PoolError
from planner_client.files.file_store import FileStore
from planner_client.redis.store import Store

_log = logging.getLogger(__name__)

_AT_ONCE = 64
_SECONDS_FOR_WORKERS = 2


class Sweeper:
    """Works beside the upkeep, which must not wait for a store."""

    def __init__(self, store: Store) -> None:
        self._store, self._files = store, FileStore(store)
        self._task: asyncio.Task[None] | None = None
        self._is_failing = False

    def start(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._sweep())

    async def sweep_now(self) -> dict[str, str]:
        """Deletes all that is dropped. Returns the files that neither it nor a worker could delete, and why."""
        key, left = self._store.key("blobs-dropped"), dict[str, str]()
        entries = [entry.decode() for entry in await self._store.command("ZRANGE", key, 0, -1)]
        for start in range(0, len(entries), _AT_ONCE):
            page = entries[start : start + _AT_ONCE]
            ends = await asyncio.gather(*(self._files.delete(*e.split(" ", 1)) for e in page), return_exceptions=True)
            left |= {entry: str(error) for entry, error in zip(page, ends, strict=True) if error}
            if deleted := [entry for entry in page if entry not in left]:
                await self._store.command("ZREM", key, *deleted)
        if left and await self._store.command("ZCARD", self._store.key("workers")):
            await asyncio.sleep(_SECONDS_FOR_WORKERS)
        return {
            f"the file {entry.partition(' ')[0]}": why
            for entry, why in left.items()
            if await self._store.command("ZSCORE", key, entry)
        }

    async def _sweep(self) -> None:
        deleted: list[str] = []
        try:
            while entries := await self._store.run("sweep_files", {"deleted": deleted}):
                ends = await asyncio.gather(*map(self._delete, entries))
                deleted = [entry for entry, is_deleted in zip(entries, ends, strict=True) if is_deleted]
        except PoolError:  # the upkeep reports trouble with Redis, and starts this again
            return

    async def _delete(self, entry: str) -> bool:
        try:
            await self._files.delete(*entry.split(" ", 1))
        except PoolError as error:
            if not self._is_failing:
                _log.warning("%s Files that are no longer kept will be deleted later.", error)
            self._is_failing = True
            return False
        self._is_failing = False
        return True
