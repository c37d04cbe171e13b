"""Keeping, finding and reading files. The ledger knows whose each is and what holds it: see files.lua."""

import asyncio
import logging
import os
import tempfile
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from ..core import codec
from ..core.errors import FilesUnavailable, NotFound, PoolFull
from ..core.files import (
    MARK,
    PIECE,
    STOWED,
    File,
    Reference,
    identify,
    ids_in,
    is_stowed,
    known_id,
    reference_to,
    stored_file,
    with_references,
)
from ..core.wire import RunSpec
from ..ledger import operations
from ..redis.retrying import retry_for
from ..redis.store import Store
from .blobs import Blobs, open_blobs
from .bucket import longest_silence

T = TypeVar("T")

MOST_FILES = 256
MOST_IN_REDIS = 8 << 20
MOST_IN_STORE = 5 << 30
STOW_FROM = 256 << 10
"""With a store, a JSON value of this many bytes is kept there."""
MOST_STOWED = 64 << 20

_AT_ONCE = 4

_log = logging.getLogger("planner_client")


@dataclass(frozen=True)
class Owner:
    """Whose files these are. Within `runs`, the tenant is theirs, and their planners' files count too."""

    planner: str
    tenant: str | None = None
    runs: Sequence[RunSpec] | None = None

    def on_wire(self) -> dict[str, Any]:
        return codec.present(planner=self.planner, tenant=self.tenant, runs=self.runs)


@dataclass(frozen=True)
class Found:
    reference: Reference
    blob: str
    url: str


class NoSuchFile(NotFound):
    def __init__(self, file_id: str) -> None:
        super().__init__(f"There is no file {file_id} for this planner and tenant, or it is no longer kept.")


class FileStore:
    """Keeps, finds and reads files. It rides out an outage for `patience` seconds, by default as long as Redis's."""

    def __init__(self, store: Store, patience: float | None = None) -> None:
        self._store, self._patience = store, store.patience if patience is None else patience
        self._places: dict[tuple[str, int], Blobs] = {}
        self._is_down = False

    def within(self, patience: float) -> "FileStore":
        other = FileStore(self._store, patience)
        other._places = self._places
        return other

    async def url(self) -> str:
        """Where new files go. It is empty for Redis."""
        url: str = (await operations.ask(self._store, "find_files", {"ids": []}, {"url": ""}))["url"]
        return url

    async def find(self, file_id: str, owner: Owner, *, any_tenant: bool = True) -> Found:
        """With `any_tenant`, an owner that names no tenant finds those of all its tenants."""
        found = await self.find_all([file_id], owner, any_tenant=any_tenant)
        if not found:
            raise NoSuchFile(file_id)
        return found[file_id]

    async def find_all(self, ids: Sequence[str], owner: Owner, *, any_tenant: bool = False) -> dict[str, Found]:
        request = {**owner.on_wire(), "ids": ids[:MOST_FILES], "any_tenant": any_tenant}
        reply = await operations.ask(self._store, "find_files", request, {"files": []})
        return {found.reference["file_id"]: found for found in (Found(**item) for item in reply["files"])}

    async def pieces(self, found: Found, start: int = 0, end: int | None = None) -> AsyncGenerator[bytes]:
        place, size = self._place(found.url), found.reference["size"]
        end = size if end is None else min(end, size)
        source: AsyncGenerator[bytes] | None = None

        async def next_piece() -> bytes | None:
            nonlocal source
            reading, source = source or place.read(found.blob, start, end), None  # after a fault, a new one goes on
            piece = await anext(reading, None)
            source = reading
            return piece

        while start < end:
            if (piece := await self._persist(next_piece)) is None:
                raise NoSuchFile(found.reference["file_id"])
            start += len(piece)
            yield piece

    async def read(self, found: Found, start: int = 0, end: int | None = None) -> bytes:
        return b"".join([piece async for piece in self.pieces(found, start, end)])

    async def fetch(self, found: Found, on_piece: Callable[[], object] = lambda: None) -> File:
        """Downloads a file: into memory, or onto this machine's disk if it is large."""
        if found.reference["size"] <= PIECE:
            return stored_file(found.reference, await self.read(found))
        with tempfile.TemporaryFile() as copy:
            async for piece in self.pieces(found):
                await asyncio.to_thread(copy.write, piece)
                on_piece()
            return stored_file(found.reference, copy)

    async def unstowed(self, value: Any, owner: Owner) -> Any:
        """The large value that `value` stands for, or else itself."""
        if not is_stowed(value):
            return value
        data = await self.read(found := await self.find(value["file_id"], owner, any_tenant=False))
        return codec.loads(data) if found.reference["media_type"] == STOWED else value

    async def stowed(self, text: str, name: str, holder: Mapping[str, Any], owner: Owner) -> Reference:
        file = File(text, f"{name}.json", STOWED)
        return (await self.keep([file], (), holder, owner))[known_id(file)]

    async def upload(self, file: File, owner: Owner) -> Reference:
        """Stores a file for an hour, and for as long as any call that is then given its reference."""
        return (await self.keep([file], (), {"upload": True}, owner))[known_id(file)]

    async def keep_all(
        self, value: Any, new: Mapping[str, File], holder: Mapping[str, Any], owner: Owner
    ) -> tuple[Any, list[str]]:
        """Has the holder keep the files of a JSON value. `new` are those gathered when it was written.

        Returns the value with their true references, and the ids in it that lead to no file of the owner's.
        """
        ids = ids_in(value)
        if not ids:
            return value, []
        files = {stand_in: new[stand_in] for stand_in in ids if stand_in in new}
        known = [file_id for file_id in ids if file_id not in new]
        kept = await self.keep(files.values(), known, holder, owner)
        kept |= {stand_in: kept[known_id(file)] for stand_in, file in files.items()}
        true = with_references(value, lambda reference: kept.get(reference["file_id"], reference))
        return true, [file_id for file_id in known if file_id not in kept]

    async def keep(
        self, files: Collection[File], known: Collection[str], holder: Mapping[str, Any], owner: Owner
    ) -> dict[str, Reference]:
        """`holder` is {action: id}, {upload: true}, or {run: true} for the owner's run. Raises `codec.TooLarge`.

        The ledger hears of a file before its first byte is written, so a crash leaves nothing behind for good.
        """
        if len(files) + len(known) > MOST_FILES:
            raise codec.TooLarge(f"would hold {len(files) + len(known):,} files, and the limit is {MOST_FILES}")
        url = await self.url() if files else ""
        _check_sizes(files, url)
        new = {await asyncio.to_thread(identify, file): file for file in files}
        blobs = {os.urandom(16).hex(): file for file in new.values()}
        offered = [
            {"id": known_id(file), "blob": blob, "size": file.size, "reference": codec.dumps(reference_to(file))}
            for blob, file in blobs.items()
        ]
        request = {**owner.on_wire(), **holder, "url": url, "new": offered, "known": list(known)}
        reply = await operations.once_back(partial(self._store.run, "keep_files", request), self._store.patience)
        if "full" in reply:
            raise PoolFull("Redis has too little memory left for files. Set EXECUTOR_POOL_FILES_URL on the workers.")
        if wanted := reply["write"]:
            await self._write({blob: blobs[blob] for blob in wanted}, url)
        kept = {found["reference"]["file_id"]: found["reference"] for found in reply["files"]}
        return kept | {file_id: reference_to(file) for file_id, file in new.items()}

    async def delete(self, blob: str, url: str) -> None:
        await self._place(url).delete(blob)

    async def _write(self, blobs: dict[str, File], url: str) -> None:
        place, names = self._place(url), list(blobs)
        for at in range(0, len(names), _AT_ONCE):
            writes = (self._persist(partial(place.write, name, blobs[name])) for name in names[at : at + _AT_ONCE])
            for error in await asyncio.gather(*writes, return_exceptions=True):
                if error:
                    raise error
        if not (await self._store.run("files_written", {"blobs": names, "url": url}))["kept"]:
            raise FilesUnavailable("The files were dropped while they were being written. Send them again.")

    def _place(self, url: str) -> Blobs:
        """The place at this URL. It has connections of its own, so callers of about equal patience share one."""
        silence = longest_silence(self._patience)
        if (key := (url, silence)) not in self._places:
            self._places[key] = open_blobs(url, self._store, silence)
        return self._places[key]

    async def _persist(self, act: Callable[[], Awaitable[T]]) -> T:
        result = await retry_for(self._patience, act, self._note_outage, longest_pause=1)
        self._is_down = False
        return result

    def _note_outage(self, error: Exception) -> bool:
        """Says whether the error is one of an outage, and logs the first of those."""
        if not isinstance(error, FilesUnavailable):
            return False
        if not self._is_down:
            _log.warning("%s This is tried again.", error)
        self._is_down = True
        return True


def may_refer(text: str) -> bool:
    return MARK in text


def _check_sizes(files: Collection[File], url: str) -> None:
    for file in files:
        if file.size > (most := MOST_IN_STORE if url else MOST_IN_REDIS):
            remedy = "" if url else " until EXECUTOR_POOL_FILES_URL is set on the workers"
            raise codec.TooLarge(f"would hold a file of {file.size:,} bytes, and the limit is {most:,}{remedy}")
    if not url and (size := sum(file.size for file in files)) > 4 * MOST_IN_REDIS:
        raise codec.TooLarge(
            f"would hold {size:,} bytes of files, and the limit is {4 * MOST_IN_REDIS:,} "
            "until EXECUTOR_POOL_FILES_URL is set on the workers"
        )
