"""Reads INFO for the ledger, where Redis allows that command to clients and not to scripts."""

import asyncio
from contextlib import suppress

from planner_client.core.errors import PoolError
from planner_client.redis.store import Store

from .checkup import read_info

_EVERY_SECONDS = 0.5
# By the start of their names. server.lua reads them.
_WANTED = ("used_memory", "maxmemory", "total_system_memory", "master_replid", "total_net_repl", "slave", "uptime")


async def needs_info(store: Store) -> bool:
    """Whether the ledger cannot read INFO by itself. If so, it is told once."""
    is_needed: bool = (await store.run("server_info", {}))["is_needed"]
    if is_needed:
        await _pass_on(store)
    return is_needed


async def keep_informed(store: Store) -> None:
    while True:
        await asyncio.sleep(_EVERY_SECONDS)
        await _pass_on(store)


async def _pass_on(store: Store) -> None:
    with suppress(PoolError):  # upkeep reports an outage, and the worker's start a Redis that refuses INFO
        info = read_info(await store.command("INFO"))
        text = "".join(f"\n{name}:{value}" for name, value in info.items() if name.startswith(_WANTED))
        await store.run("server_info", {"text": text})
