"""An object store as a place for files' bytes, through obstore."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, ClassVar, TypeVar

from ..core.errors import ConfigError, FilesUnavailable, NotFound
from ..core.files import PIECE, File
from .logins import login_for

T = TypeVar("T")

_RANGES_FROM = 4 * PIECE  # not every server that speaks S3 answers a range as it should
_STEP = 256 << 10  # bytes, which even a slow link moves in the shortest wait
_SHORTEST_WAIT, _LONGEST_WAIT = 3, 60


class StoreRefuses(FilesUnavailable):
    """The store is there, and will not do what was asked until somebody mends a setting."""


def longest_silence(patience: float) -> int:
    """The whole seconds that a caller with this patience gives a store to answer, before it counts as down."""
    return int(min(max(patience, _SHORTEST_WAIT), _LONGEST_WAIT))


class Bucket:
    """One pool's part of an object store. A store that is silent for about `patience` seconds counts as down."""

    _user: ClassVar[int | None] = None
    """The process in which obstore's threads run. A fork has none of them, and would wait for them for ever."""

    def __init__(self, url: str, namespace: str, patience: float) -> None:
        try:
            from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
            from obstore.store import from_url
        except ImportError:
            raise ConfigError(
                f"The pool keeps its files at {url}, which needs obstore. "
                "In the pool's clone, run pip install '.[files]', or './planner_client[files]' for the client alone."
            ) from None
        self._url, self._errors = url, (BaseError, OSError)
        self._refusals = (PermissionDeniedError, UnauthenticatedError, FileNotFoundError)
        self._wait = longest_silence(patience)
        # Its own endpoints are all https, so plain http is used only where a variable names such an endpoint.
        client: Any = {"allow_http": True, "timeout": timedelta(minutes=30)}
        client["read_timeout"] = timedelta(seconds=_LONGEST_WAIT)
        # Files are deleted one at a time, and not every server that speaks S3 takes the request for many.
        options: Any = login_for(url) | ({"disable_bulk_delete": True} if url.startswith("s3:") else {})
        try:
            place = f"{url.rstrip('/')}/{namespace}"
            self._bucket = from_url(place, client_options=client, retry_config={"max_retries": 2}, **options)
        except BaseError as error:
            raise ConfigError(f"The file store at {url} is not set up: {_first_line(error)}") from None

    async def write(self, name: str, file: File) -> None:
        with self._explained():
            if file.size > _STEP:  # the upload may rightly take long, so it first asks whether anybody is there
                with suppress(*self._refusals):
                    await self._in_time(self._bucket.head_async(name))
            upload = self._bucket.put_async(name, file.open(), chunk_size=2 * PIECE, max_concurrency=2)
            await (upload if file.size > _STEP else self._in_time(upload))

    async def read(self, name: str, start: int, end: int) -> AsyncGenerator[bytes]:
        at = start if start > _RANGES_FROM else 0
        with self._explained(may_be_missing=True):
            answer = await self._in_time(self._bucket.get_async(name, options={"range": (at, end)} if at else {}))
            pieces = answer.stream(min(_STEP, end - at))
            while at < end and (piece := await self._in_time(anext(pieces, None))) is not None:
                if at + len(piece) > start:
                    yield bytes(piece[max(0, start - at) : end - at])
                at += len(piece)

    async def delete(self, name: str) -> None:
        with suppress(NotFound), self._explained(may_be_missing=True):
            await self._in_time(self._bucket.delete_async(name))

    async def _in_time(self, answer: Awaitable[T]) -> T:
        async with asyncio.timeout(self._wait):
            return await answer

    @contextmanager
    def _explained(self, *, may_be_missing: bool = False) -> Iterator[None]:
        Bucket._user = Bucket._user or os.getpid()
        if Bucket._user != os.getpid():
            raise ConfigError(
                f"This process was forked from one that had used the file store at {self._url}, which obstore does "
                "not survive. Fork before the first file is used, or start processes with the method 'spawn'."
            )
        try:
            yield
        except self._errors as error:
            if may_be_missing and isinstance(error, FileNotFoundError):
                raise NotFound(f"The file is missing from {self._url}.") from None
            said = f"it was silent for {self._wait:g} s." if isinstance(error, TimeoutError) else _first_line(error)
            kind = StoreRefuses if isinstance(error, self._refusals) else FilesUnavailable
            raise kind(f"The file store at {self._url} cannot be used: {said}") from None


def _first_line(error: Exception) -> str:
    """Without the server's own document, which may quote a key's id and a signature."""
    return str(error).partition("\n")[0].partition("<")[0][:400]
