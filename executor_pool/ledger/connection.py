"""The way to Redis for the pool's own processes, which install the ledger's functions where they are missing."""

from collections.abc import Awaitable, Callable
from typing import Any

from redis.exceptions import ResponseError

from planner_client.core.errors import PoolError
from planner_client.redis.address import Address
from planner_client.redis.store import OlderLedger, Store

from . import FORMAT, library


class _InstallingStore(Store):
    async def _find_ledger(self) -> None:
        await load_missing(self._execute, library.source(self.address))


async def load_missing(command: Callable[..., Awaitable[Any]], source: str) -> None:
    """Loads a library, unless another process has just done so."""
    try:
        await command("FUNCTION", "LOAD", source)
    except (ResponseError, PoolError) as error:
        if "already exists" not in str(error):
            raise


def connect(address: Address, **options: float) -> Store:
    """`options` are those of a `Store`."""
    return _InstallingStore(address, **options)


async def install(store: Store) -> None:
    """Puts this release's functions in force, unless a later release's are."""
    try:
        about = await store.run("about", {})
        is_needed = about["revision"] <= library.REVISION and about["digest"] != library.digest()
    except OlderLedger:
        is_needed = True
    if is_needed:
        await store.command("FUNCTION", "LOAD", "REPLACE", library.source(store.address))


async def stored_format(store: Store) -> str | None:
    """In words while a migration is under way; None for an empty namespace."""
    found: bytes | None = await store.command("HGET", store.key("meta"), "format")
    return None if found is None else found.decode()


def is_older(format: str | None) -> bool:
    """Whether data of this `stored_format` is to be migrated."""
    return format is not None and format.partition(",")[0] in map(str, range(1, FORMAT))
