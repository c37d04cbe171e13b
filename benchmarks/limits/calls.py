"""The calls that the scenarios make."""

import asyncio
import statistics
import time

from planner_client import Call, Client, Handle

TOOLS = "benchmarks.limits.tools:registry"


async def submit_all(client: Client, calls: list[Call]) -> list[Handle]:
    handles = []
    for first in range(0, len(calls), 1000):
        batch = calls[first : first + 1000]
        handles += await asyncio.gather(*(client.submit(call.tool, tenant=call.tenant) for call in batch))
    return handles


async def round_trip(client: Client, seconds: float) -> float:
    """The median of an unlimited tool's, in milliseconds, calling it for this long."""
    trips, until = [], time.monotonic() + seconds
    while (began := time.monotonic()) < until:
        (await client.call("free")).unwrap()
        trips.append(1000 * (time.monotonic() - began))
    return statistics.median(trips)
