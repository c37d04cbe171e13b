"""The way to Redis for the pool's own processes, which install the ledger's functions where they are missing."""

from collections.abc import Awaitable, Callable
from typing import Any

from redis.exceptions import ResponseError

from planner_client.core.errors import PoolError
from planner_client.redis.address import Address
from planner_client.redis.store import OlderLedger, Store

from . import FORMAT, library
from .shards import on_other_masters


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
    """Puts this release's functions in force, unless a later release's are.

    Functions do not move with a slot, so all of a cluster's masters get them, or else when the slot comes.
    """
    try:
        about = await store.run("about", {})
    except OlderLedger:
        about = {"revision": 0, "digest": None}
    if about["revision"] > library.REVISION:
        return
    if about["digest"] != library.digest():
        await store.command("FUNCTION", "LOAD", "REPLACE", library.source(store.address))
    await on_other_masters(store, _install_ahead)


async def _install_ahead(store: Store) -> None:
    source = library.source(store.address).encode()
    found = await store.command("FUNCTION", "LIST", "LIBRARYNAME", store.address.function, "WITHCODE")
    if not any(source in fields for fields in found):
        await store.command("FUNCTION", "LOAD", "REPLACE", source)


async def stored_format(store: Store) -> str | None:
    """In words while a migration is under way; None for an empty namespace."""
    found: bytes | None = await store.command("HGET", store.key("meta"), "format")
    return None if found is None else found.decode()


def is_older(format: str | None) -> bool:
    """Whether data of this `stored_format` is to be migrated."""
    return format is not None and format.partition(",")[0] in map(str, range(1, FORMAT))
