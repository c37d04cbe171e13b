"""The places that keep files' bytes: Redis, a folder, or an object store. Each act is safe to repeat."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from ..core.errors import ConfigError, FilesUnavailable, NotFound
from ..core.files import PIECE, File
from ..redis.store import Store

_CLOUDS = ("s3", "gs", "az")
_RANGES_FROM = 4 * PIECE  # not every server that speaks S3 answers a range as it should
_UNCLAIMED_MS = 3_600_000  # the ledger keeps the bytes for good once it hears that they are whole


class Blobs(Protocol):
    """Its methods raise `FilesUnavailable`, and `read` also `NotFound`."""

    async def write(self, name: str, file: File) -> None: ...

    def read(self, name: str, start: int, end: int) -> AsyncGenerator[bytes]: ...

    async def delete(self, name: str) -> None: ...


def open_blobs(url: str, store: Store) -> Blobs:
    """The empty URL stands for Redis."""
    if not url:
        return _InRedis(store)
    return _Folder(folder, store.address.namespace) if (folder := folder_of(url)) else _Bucket(url, store)


def folder_of(url: str) -> Path | None:
    from urllib.request import url2pathname  # slow to import, and few planners get here

    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None


def checked_url(given: str) -> str:
    """Planners are told this URL, so it may hold no secret, and a folder's path must be whole."""
    url = Path(given).as_uri() if os.path.isabs(given := given.strip()) else given
    parts = urlsplit(url)
    is_folder = url.startswith("file:") and parts.netloc in ("", "localhost") and parts.path.startswith("/")
    if not (is_folder or (parts.scheme in _CLOUDS and parts.netloc)):
        raise ValueError("It must be like file:///var/lib/pool-files, s3://bucket/path, gs://bucket or az://container")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("It takes no login or option. Use the provider's variables, such as AWS_ENDPOINT_URL")
    return url


def prepare(url: str, store: Store) -> None:
    """Fails as a worker starts, and not at its first file, where the store is not set up."""
    open_blobs(url, store)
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
                target.writelines(file._pieces())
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
            raise FilesUnavailable(
                f"The pool's folder for files, {self._folder}, cannot be used: {error.strerror}. "
                "Workers and planners must all have it at that path."
            ) from None


class _Bucket:
    def __init__(self, url: str, store: Store) -> None:
        try:
            from obstore.exceptions import BaseError
            from obstore.store import from_url
        except ImportError:
            raise ConfigError(
                f"The pool keeps its files at {url}, which needs obstore. "
                "In the pool's clone, run pip install '.[files]', or './planner_client[files]' for the client alone."
            ) from None
        self._url, self._errors = url, (BaseError, OSError)
        place = f"{url.rstrip('/')}/{store.address.namespace}"
        # Its own endpoints are all https, so plain http is used only where a variable names such an endpoint.
        client: Any = {"allow_http": True, "timeout": timedelta(minutes=30), "read_timeout": timedelta(seconds=60)}
        # Files are deleted one at a time, and not every server that speaks S3 takes the request for many.
        options: Any = {"disable_bulk_delete": True} if url.startswith("s3:") else {}
        try:
            self._bucket = from_url(place, client_options=client, retry_config={"max_retries": 2}, **options)
        except BaseError as error:
            raise ConfigError(f"The file store at {url} is not set up: {_first_line(error)}") from None

    async def write(self, name: str, file: File) -> None:
        with self._explained():
            await self._bucket.put_async(name, file.open(), chunk_size=2 * PIECE, max_concurrency=2)

    async def read(self, name: str, start: int, end: int) -> AsyncGenerator[bytes]:
        at = start if start > _RANGES_FROM else 0
        with self._explained(may_be_missing=True):
            answer = await self._bucket.get_async(name, options={"range": (at, end)} if at else {})
            async for piece in answer.stream(min(PIECE, end - at)):
                yield bytes(piece[max(0, start - at) : end - at])
                if (at := at + len(piece)) >= end:
                    return

    async def delete(self, name: str) -> None:
        with suppress(NotFound), self._explained(may_be_missing=True):
            await self._bucket.delete_async(name)

    @contextmanager
    def _explained(self, *, may_be_missing: bool = False) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            if may_be_missing and isinstance(error, FileNotFoundError):
                raise NotFound(f"The file is missing from {self._url}.") from None
            raise FilesUnavailable(f"The file store at {self._url} cannot be used: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    """Without the server's own document, which may quote a key's id and a signature."""
    return str(error).partition("\n")[0].partition("<")[0][:400]
