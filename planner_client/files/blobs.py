"""The places that keep files' bytes: Redis, a folder, or an object store. Each act is safe to repeat."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from ..core.errors import ConfigError, NotFound
from ..core.files import PIECE, File, pieces_of
from ..redis.store import Store
from .bucket import Bucket, StoreRefuses
from .bucket_process import BucketProcess, RemoteBucket

_CLOUDS = ("s3", "gs", "az")
_UNCLAIMED_MS = 3_600_000  # the ledger keeps the bytes for good once it hears that they are whole

_bucket_processes: dict[int, BucketProcess] = {}
"""By the id of the process that will fork."""


class Blobs(Protocol):
    """Its methods raise `FilesUnavailable`, and `read` also `NotFound`."""

    async def write(self, name: str, file: File) -> None: ...

    def read(self, name: str, start: int, end: int) -> AsyncGenerator[bytes]: ...

    async def delete(self, name: str) -> None: ...


def open_blobs(url: str, store: Store, patience: float = 30) -> Blobs:
    """The empty URL stands for Redis. An object store that is silent for `patience` seconds counts as down."""
    if not url:
        return _InRedis(store)
    if folder := folder_of(url):
        return _Folder(folder, store.address.namespace)
    if process := _bucket_processes.get(os.getpid()):
        return RemoteBucket(process, url, store.address.namespace, patience)
    return Bucket(url, store.address.namespace, patience)


def expect_forks() -> None:
    """Keeps obstore out of this process, so that its forks can use it."""
    _bucket_processes.setdefault(os.getpid(), BucketProcess())


def folder_of(url: str) -> Path | None:
    from urllib.request import url2pathname  # slow to import, and few planners get here

    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None


def checked_url(given: str) -> str:
    """The file store's URL. Planners are told it, so it may hold no secret, and a folder's path must be whole."""
    url = Path(given).as_uri() if os.path.isabs(given := given.strip()) else given
    parts = urlsplit(url)
    is_folder = url.startswith("file:") and parts.netloc in ("", "localhost") and parts.path.startswith("/")
    if not (is_folder or (parts.scheme in _CLOUDS and parts.netloc)):
        raise ValueError("It must be like file:///var/lib/pool-files, s3://bucket/path, gs://bucket or az://container")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("It takes no login or option. Use the provider's variables, such as AWS_ENDPOINT_URL")
    return url


async def try_out(place: Blobs) -> None:
    """Writes a file, reads it and deletes it. Raises `StoreRefuses`, or in an outage `FilesUnavailable`."""
    name = f"trial-{os.urandom(8).hex()}"
    await place.write(name, File(name, name))
    try:
        found = b"".join([piece async for piece in place.read(name, 0, len(name))])
    except NotFound:
        found = b""
    await place.delete(name)
    if found != name.encode():
        raise StoreRefuses("The file store does not give back a file that it was given.")


def make_folder(url: str, store: Store) -> None:
    """Makes the folder that a starting worker's setting names, if it names one."""
    if folder := folder_of(url):
        try:
            (folder / store.address.namespace).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"EXECUTOR_POOL_FILES_URL names {folder}, which cannot be used: {error}") from None


class _InRedis:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def write(self, name: str, file: File) -> None:
        await self._store.command("SET", self._store.key(f"blob-data:{name}"), file.data, "NX", "PX", _UNCLAIMED_MS)

    async def read(self, name: str, start: int, end: int) -> AsyncGenerator[bytes]:
        yield await self._store.command("GETRANGE", self._store.key(f"blob-data:{name}"), start, end - 1)

    async def delete(self, name: str) -> None:
        await self._store.command("UNLINK", self._store.key(f"blob-data:{name}"))


class _Folder:
    """Only a starting worker makes the folder. Where it is missing, the volume is not mounted."""

    def __init__(self, root: Path, namespace: str) -> None:
        self._folder = root / namespace

    async def write(self, name: str, file: File) -> None:
        def write() -> None:
            with open(self._folder / name, "wb") as target:
                target.writelines(pieces_of(file))
                target.flush()
                os.fsync(target.fileno())

        with self._explained():
            await asyncio.to_thread(write)

    async def read(self, name: str, start: int, end: int) -> AsyncGenerator[bytes]:
        def read(at: int) -> bytes:
            with open(self._folder / name, "rb") as source:
                source.seek(at)
                return source.read(min(PIECE, end - at))

        with self._explained():
            for at in range(start, end, PIECE):
                yield await asyncio.to_thread(read, at)

    async def delete(self, name: str) -> None:
        with suppress(NotFound), self._explained():
            await asyncio.to_thread((self._folder / name).unlink)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._folder.is_dir():
                raise NotFound(f"The file is missing from {self._folder}.") from None
            raise StoreRefuses(
                f"The pool's folder for files, {self._folder}, cannot be used: {error.strerror}. "
                "Workers and planners must all have it at that path."
            ) from None
