"""The keys that would stay in Redis for good: those that have no expiry after a year without calls.

The ledger's clock jumps a month at a time, and the run's own workers and recorder do whatever falls due.
"""

import asyncio
import json
import time
from functools import partial

from redis.asyncio import Redis

from executor_pool.ledger.clock import age_keys, set_clock
from planner_client.redis.address import Address
from planner_client.redis.store import Store

from .servers import Servers, until
from .systems import STANDING

_MONTHS, _MONTH_MS = 12, 31 * 86_400_000
_PAUSE_MS = 1000  # a long job goes on in steps, which are less than this apart


async def find(servers: Servers, patience: float, *, is_pool: bool) -> list[str]:
    """`patience` is for work that no timer stands for, such as a wake-up that a worker has yet to take."""
    url = f"redis://127.0.0.1:{servers.master_port}"
    async with Redis.from_url(url, protocol=2, decode_responses=True, socket_timeout=None) as redis:
        store = Store(Address.resolve(url, "chaos"), timeout=120)
        try:
            for month in range(1, _MONTHS + 1) if is_pool else ():
                await _let_keys_of_orders_lapse(store)
                await age_keys(store, _MONTH_MS)
                await until("upkeep and the recorder caught up", partial(_has_caught_up, store, month * _MONTH_MS))
                if not await _without_expiry(redis, servers.prefix):
                    return []
        except RuntimeError:  # what is stuck is reported below
            pass
        finally:
            await store.close()
        deadline = time.monotonic() + patience
        while (keys := await _without_expiry(redis, servers.prefix)) and time.monotonic() < deadline:
            await asyncio.sleep(0.25)
        return keys


async def _let_keys_of_orders_lapse(store: Store) -> None:
    """An order that failed after its inner write is kept for as long as its key holds, which by default is for good."""
    rules = json.loads(await store.command("HGET", store.key("rules"), "order"))
    await store.command("HSET", store.key("rules"), "order", json.dumps(rules | {"key_for": _MONTH_MS}))
    await store.command(
        "HINCRBY", store.key("meta"), "version", 1
    )  # or the ledger goes by the rules that it has cached


async def _has_caught_up(store: Store, ahead_ms: int) -> bool:
    """Sets the ledger's clock this far ahead. True if the journal is recorded, and nothing else is due."""
    await set_clock(store, now := int(time.time() * 1000) + ahead_ms)
    meta = await store.hash("meta")
    if int(meta["recorded"]) < int(meta["journal_offset"]):
        return False
    queues = ("due", "leases", "runs-to-copy")
    return not any([await store.command("ZCOUNT", store.key(name), "-inf", now + _PAUSE_MS) for name in queues])


async def _without_expiry(redis: Redis, prefix: str) -> list[str]:
    keys = [key for key in await redis.keys() if not _may_stay(key.removeprefix(prefix))]
    lives = redis.pipeline(transaction=False)
    for key in keys:
        lives.pttl(key)
    return sorted(key for key, life in zip(keys, await lives.execute(), strict=True) if life == -1)


def _may_stay(name: str) -> bool:
    lasting = ("_kombu.binding", "remembered", "journal")  # the recorder's place is kept
    return name.startswith(lasting) or bool(STANDING.fullmatch(name))
