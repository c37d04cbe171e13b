"""The tools that each mounted server listed last, so that a worker can start while such a server is down."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from planner_client.core.errors import PoolFull
from planner_client.redis.address import Address
from planner_client.redis.store import Store

from ..tools.registry import Registry
from .connection import connect

_KEY = "listings"


async def keep_listings(store: Store, registry: Registry) -> None:
    for server, listing in registry.listings.given.items():
        with suppress(PoolFull):  # a worker must be able to start on a full Redis, to drain it
            await store.command("HSET", store.key(_KEY), server, listing)


def recall_listings(address: Address, registry: Registry) -> None:
    """Adds the tools of the servers that did not answer. One that the pool does not know is left to be awaited."""

    async def read() -> dict[str, bytes]:
        store = connect(address)
        try:
            return await store.hash(_KEY)
        finally:
            await store.close()

    if registry.listings.missing:
        with ThreadPoolExecutor(1) as thread:  # this thread may be running a loop
            registry.listings.fill_in(thread.submit(asyncio.run, read()).result())
