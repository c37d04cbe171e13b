"""The planners' load, in a process of its own. Prints what it measured as JSON.

python -m benchmarks.speed.driver SYSTEM TOOL PLANNERS IN_FLIGHT SECONDS [PID...]

Each of PLANNERS has IN_FLIGHT callers, and each caller makes its next call when the last has returned,
and checks the result. The pool's planners have a client each, so that no two share a batch. One client
of a peer serves them all. CPU is given for this process and for each PID.
"""

import asyncio
import importlib
import itertools
import json
import os
import sys
import time
from collections import deque

import psutil
import uvloop

_WARM_UP_SECONDS = 0.7


class Meter:
    """A slow system ends its calls in bursts. So the warm-up also lasts a call for each caller, and the count two."""

    def __init__(self, seconds, callers, pids):
        self._callers, self._counted = callers, 0
        self._processes = [psutil.Process(), *map(psutil.Process, pids)]
        self._seconds, self._warm_at = seconds, None
        self._ends = []

    def _cpu(self):
        families = ([self._processes[0]], *([each, *each.children(recursive=True)] for each in self._processes[1:]))
        return [sum(sum(member.cpu_times()[:4]) for member in family) for family in families]

    def count(self):
        """A call has ended. Reports and exits once the time is up, without waiting for those in flight."""
        now = time.perf_counter()
        self._counted += 1
        if self._ends:
            self._ends.append(now)
            if now - self._ends[0] >= self._seconds and len(self._ends) > 2 * self._callers:
                self._report()
        elif self._warm_at is None:
            self._warm_at = now + _WARM_UP_SECONDS
        elif now >= self._warm_at and self._counted >= self._callers:
            self._cpu_before = self._cpu()
            self._ends.append(time.perf_counter())

    def _report(self):
        cpu = [after - before for before, after in zip(self._cpu_before, self._cpu(), strict=True)]
        # With one call in flight, the gap between two ends is a round trip.
        gaps = sorted(1000 * (later - earlier) for earlier, later in itertools.pairwise(self._ends))
        figures = {
            "calls": len(gaps),
            "rate": 1000 * len(gaps) / sum(gaps),
            "p50": gaps[len(gaps) // 2],
            "p99": gaps[len(gaps) * 99 // 100],
            "cpu": [1e6 * seconds / len(gaps) for seconds in cpu],
        }
        print(json.dumps(figures), flush=True)
        os._exit(0)


async def connect_pool(tool, planner, in_flight):
    from planner_client import Client

    client, unique = Client(planner=f"bench-{planner}"), os.urandom(4).hex()
    await client.wait_ready()

    async def call(x):
        return (await client.call(tool, {"x": x}, key=f"{unique}-{x}")).unwrap()

    return call


async def drive_async(connect, tool, planners, in_flight, meter):
    calls = [await connect(tool, planner, planners * in_flight) for planner in range(planners)]
    numbers = itertools.count()

    async def caller(call):
        for x in numbers:
            assert await call(x) == x
            meter.count()

    await asyncio.gather(*(caller(call) for call in calls * in_flight))


def drive_blocking(peer, in_flight, meter):
    """One thread with a window of calls, which is faster for these clients than a thread for each."""
    window = deque()
    for x in itertools.count():
        window.append((x, peer.send(x)))
        if len(window) == in_flight:
            expected, sent = window.popleft()
            assert peer.receive(sent) == expected
            meter.count()


def main(system, tool, planners, in_flight, seconds, *pids):
    planners, in_flight = int(planners), int(in_flight)
    meter = Meter(float(seconds), planners * in_flight, map(int, pids))
    peer = None if system in ("pool", "baseline") else importlib.import_module(f"benchmarks.speed.peer_{system}")
    if hasattr(peer, "send"):
        drive_blocking(peer, planners * in_flight, meter)
    else:
        uvloop.run(drive_async(peer.connect if peer else connect_pool, tool, planners, in_flight, meter))


if __name__ == "__main__":
    main(*sys.argv[1:])
