"""Tells a frozen worker from a dead one. The system closes a dead process's connections, and keeps a frozen one's."""

import asyncio
from contextlib import aclosing, suppress

from redis.exceptions import RedisError

from planner_client.redis.address import Address
from planner_client.redis.cluster import last_master

_PING_SECONDS = 5


async def stay_present(address: Address, worker: str) -> None:
    """Holds a subscription that nothing is sent to, until it is cancelled. reconcile.lua counts its listeners.

    A cluster's node counts only its own, so the subscription follows the pool's slot.
    """
    while True:
        master = last_master(address)
        address = address.on_cluster() if master else address
        with suppress(RedisError, OSError):
            async with address.connect(master) as redis, aclosing(redis.pubsub()) as channel:
                async with asyncio.timeout(_PING_SECONDS + address.seconds_to_find):
                    await channel.subscribe(f"{address.prefix}alive:{worker}")
                while master == last_master(address):
                    if await channel.get_message(timeout=1 if master else _PING_SECONDS) is None:
                        await channel.ping()
        await asyncio.sleep(0.25)
