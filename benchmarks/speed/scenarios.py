"""The pool by itself. `scale` shrinks their sizes and lengths."""

import asyncio
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field

import psutil
import uvloop

from ..stage import Finding, stage
from .systems import TOOLS, measure, start

_ROUNDS = 3


def waiting(scale: float) -> list[Finding]:
    with stage() as (pool, server):
        pool.worker(TOOLS, "--concurrency", 200)
        rate = measure(pool, server, "pool", "wait", 400, max(2, 10 * scale)).rate
    measured = f"{rate:,.0f} calls/s, {rate / 2000:.0%} of the ideal"
    return [Finding("A 100 ms tool on 200 slots", measured, "90%", rate >= 1800)]


def durable(scale: float) -> list[Finding]:
    settings = {"off": (), "always": ("--appendonly", "yes", "--appendfsync", "always")}
    rates = {name: [] for name in settings}
    for _ in range(_ROUNDS):
        for name, options in settings.items():
            with stage(*options) as (pool, server):
                start(pool, "pool")
                rates[name].append(measure(pool, server, "pool", "noop", 256, max(1, 4 * scale)).rate)
    off, always = map(statistics.median, rates.values())
    measured = f"{always:,.0f} calls/s, {always / off:.0%} of {off:,.0f} without persistence"
    return [Finding("`appendfsync always`", measured, "80%", always >= 0.8 * off)]


def workers(scale: float) -> list[Finding]:
    rates, slots = [], 8
    for count in (1, 8):
        with stage() as (pool, server):
            pool.workers(count, TOOLS, "--concurrency", slots)
            rates.append(measure(pool, server, "pool", "wait", 2 * slots * count, max(2, 8 * scale)).rate)
    measured = f"{rates[0]:,.0f} to {rates[1]:,.0f} calls/s, {rates[1] / rates[0]:.2f} times"
    return [Finding(f"1 to 8 workers of {slots} slots, on a 100 ms tool", measured, "7.5", rates[1] >= 7.5 * rates[0])]


@dataclass
class _Backlog:
    waiting_bytes: float = 0
    kept_bytes: float = 0
    micros: float = 0
    """Of Redis and the worker, for each call worked off."""
    megabytes: list[float] = field(default_factory=list)
    """The worker's, along the way."""


async def _work_off(count: int, repeats: int) -> _Backlog:
    """Queues `count` calls of a paused tool, and lets them go."""
    found = _Backlog()
    with stage() as (pool, server), server.client(socket_timeout=None) as redis:
        worker = psutil.Process(start(pool, "pool").pid)

        def cpu() -> float:
            return sum(sum(each.cpu_times()[:2]) for each in (psutil.Process(server.process.pid), worker))

        def stored() -> int:
            """Less the journal, which has a bound of its own, and the results, which go with their client."""
            streams = redis.scan_iter(f"{pool.namespace}:*", 100_000, "stream")
            return redis.info("memory")["used_memory"] - sum(redis.memory_usage(key, 0) or 0 for key in streams)

        empty = stored()
        async with pool.operator() as operator:
            for first in range(0, count * repeats, count):
                await operator.pause("noop")
                async with pool.client("bench") as client:
                    for low in range(first, first + count, 1000):
                        numbers = range(low, low + 1000)
                        await asyncio.gather(*(client.submit("noop", {"x": x}, key=str(x)) for x in numbers))
                found.waiting_bytes = found.waiting_bytes or (stored() - empty) / count
                before = cpu()
                await operator.resume("noop")
                while (await operator.status()).totals["succeeded"] < first + count:
                    await asyncio.sleep(0.2)
                    found.megabytes.append(worker.memory_info().rss / 1e6)
                found.micros += 1e6 * (cpu() - before) / (count * repeats)
        found.kept_bytes = (stored() - empty) / (count * repeats)
    return found


def backlog(scale: float) -> list[Finding]:
    count = 1000 * max(2, round(1000 * scale))
    small, large = uvloop.run(_work_off(1000, 20)), uvloop.run(_work_off(count, 1))
    early, last, most = large.megabytes[len(large.megabytes) // 10], large.megabytes[-1], max(large.megabytes)
    return [
        Finding(
            f"Working off a backlog of 1,000 and of {count:,}",
            f"{small.micros:.0f} and {large.micros:.0f} µs of Redis and worker CPU for each call; "
            f"{large.waiting_bytes:,.0f} bytes for an action that waits, {large.kept_bytes:,.0f} for one that ended",
            "the same, within 15%",
            large.micros <= 1.15 * small.micros,
        ),
        Finding(
            f"A worker's memory over {count:,} calls",
            f"{early:.0f} MB after a tenth, {last:.0f} MB at the end, {most:.0f} MB at most",
            "under 150 MB; flat, within 5%",
            most < 150 and last <= 1.05 * early,
        ),
    ]


def idle(scale: float) -> list[Finding]:
    seconds = max(5, 20 * scale)
    with stage() as (pool, _):
        worker = psutil.Process(pool.worker(TOOLS).pid)
        time.sleep(2)
        share = worker.cpu_percent(seconds)
    return [Finding("An idle worker", f"{share:.1f}% of a core", "under 1%", share < 1)]


def importing(scale: float) -> list[Finding]:
    code = "import time; began = time.perf_counter(); import planner_client; print(time.perf_counter() - began)"
    seconds = statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7))
    return [Finding("`import planner_client`", f"{seconds:.2f} s", "under 0.4 s", seconds < 0.4)]
