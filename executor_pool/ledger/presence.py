"""Tells a frozen worker from a dead one. The system closes a dead process's connections, and keeps a frozen one's."""

import asyncio
from contextlib import aclosing, suppress

from redis.exceptions import RedisError

from planner_client.redis.address import Address

_PING_SECONDS = 5


async def stay_present(address: Address, worker: str) -> None:
    """Holds a subscription that nothing is sent to, until it is cancelled. reconcile.lua counts its listeners."""
    async with address.connect() as redis:
        while True:
            with suppress(RedisError, OSError):
                async with aclosing(redis.pubsub()) as channel:
                    async with asyncio.timeout(_PING_SECONDS + address.seconds_to_find):
                        await channel.subscribe(f"{address.prefix}alive:{worker}")
                    while True:
                        if await channel.get_message(timeout=_PING_SECONDS) is None:
                            await channel.ping()
            await asyncio.sleep(0.25)
