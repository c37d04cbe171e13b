"""One planner's load, in a process of its own. Prints {rate, p50, p99} as JSON.

python -m benchmarks.speed.driver SYSTEM TOOL IN_FLIGHT COUNT
"""

import asyncio
import importlib
import itertools
import json
import os
import sys
import time

import uvloop


async def connect_pool(tool):
    from planner_client import Client

    client, unique = Client(os.environ["BENCH_URL"], planner="bench"), os.urandom(4).hex()
    numbers = itertools.count()
    await client.wait_ready()

    async def call(x):
        return (await client.call(tool, {"x": x}, key=f"{unique}-{next(numbers)}")).unwrap()

    return call


async def closed_loop(call, count, in_flight):
    numbers, ends = iter(range(count)), [time.perf_counter()]

    async def caller():
        for x in numbers:
            assert await call(x) == x
            ends.append(time.perf_counter())

    await asyncio.gather(*(caller() for _ in range(in_flight)))
    return ends


async def run_async(connecting, count, in_flight):
    call = await connecting
    await closed_loop(call, 2 * in_flight + 50, in_flight)
    return await closed_loop(call, count, in_flight)


def measure(system, tool, in_flight, count):
    """When the load began, and when each call ended."""
    if system == "pool":
        return uvloop.run(run_async(connect_pool(tool), count, in_flight))
    peer, sync = importlib.import_module(f"benchmarks.speed.peer_{system}"), tool == "sync_noop"
    if hasattr(peer, "connect"):
        return uvloop.run(run_async(peer.connect(in_flight, sync), count, in_flight))
    list(peer.drive(2 * in_flight + 50, in_flight, sync))
    return [time.perf_counter(), *(time.perf_counter() for _ in peer.drive(count, in_flight, sync))]


if __name__ == "__main__":
    ends = measure(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
    gaps = sorted(1000 * (later - earlier) for earlier, later in itertools.pairwise(ends))
    # With one call in flight, the gap between two ends is a round trip.
    figures = {
        "rate": len(gaps) / (ends[-1] - ends[0]),
        "p50": gaps[len(gaps) // 2],
        "p99": gaps[len(gaps) * 99 // 100],
    }
    print(json.dumps(figures), flush=True)
    os._exit(0)
