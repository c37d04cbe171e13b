"""Measures pools on the shards of a Redis Cluster, beside one on a single Redis.

Each pool has one worker and its own planners, which make keyed calls of a tool that does nothing. A shard's ceiling
is one second divided by its CPU for a call. On a machine with fewer cores than processes, the rates stay far below it.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.pool import Pool
from tests.support.processes import CLI, ROOT, RedisServer

from .stage import print_table

_ON_DISK = ("--appendonly", "yes")
_LOADS = {"64 planners": (64, 1), "256 in flight": (1, 256)}
_SETUPS = {  # the shards in use, of which 0 stands for a single Redis, and whether each pool has a Flower
    "One pool on a single Redis": (0, False),
    "One pool on a cluster": (1, False),
    "Three pools on three shards": (3, False),
    "The same, each with a Flower": (3, True),
}

Served = list[tuple[Pool, RedisServer]]


@contextmanager
def _pools(shards: int, has_flower: bool) -> Iterator[Served]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(redirect_stdout(StringIO()))  # a pool prints its logs as it ends
        if shards:
            stack.callback((cluster := Cluster(folder, options=lambda: _ON_DISK)).kill)
            url, masters = cluster.servers[cluster.ports[0]].url, cluster.masters()[:shards]
            served = [
                (Pool(url, folder, cluster.namespace_on(port, "pool")), cluster.servers[port]) for port in masters
            ]
        else:
            stack.callback((server := RedisServer(folder, *_ON_DISK)).kill)
            served = [(Pool(server.url, folder), server)]
        for pool, _ in served:
            stack.enter_context(pool).worker("benchmarks.speed.tools", "-c", 256)
            if has_flower:
                pool.start(*CLI, "flower", "--port", 0).wait_for_log("Flower is at")
        yield served


def _measure(served: Served, planners: int, in_flight: int, seconds: float) -> list[tuple[float, float]]:
    """For each pool, its calls a second, and its Redis's microseconds of CPU for a call."""
    command = [sys.executable, "-m", "benchmarks.speed.driver", "pool", "noop", planners, in_flight, seconds]
    drivers = [
        subprocess.Popen(list(map(str, [*command, server.process.pid])), env=pool.env, cwd=ROOT, stdout=subprocess.PIPE)
        for pool, server in served
    ]
    try:
        samples = [json.loads(driver.communicate(timeout=seconds + 120)[0]) for driver in drivers]
    finally:
        for driver in drivers:
            driver.kill()
    return [(sample["rate"], sample["cpu"][1]) for sample in samples]


def _row(rounds: list[list[tuple[float, float]]]) -> list[str]:
    by_pool = [[statistics.median(each) for each in zip(*own, strict=True)] for own in zip(*rounds, strict=True)]
    rates, costs = zip(*by_pool, strict=True)
    return [
        " + ".join(f"{rate:,.0f}" for rate in rates),
        ", ".join(f"{cost:,.0f}" for cost in costs),
        f"{sum(1e6 / cost for cost in costs):,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each figure is their median; default: 3")
    parser.add_argument("--seconds", type=float, default=5, help="of each round; default: 5")
    options, rows = parser.parse_args(), []
    for title, setup in _SETUPS.items():
        with _pools(*setup) as served:
            for work, load in _LOADS.items():
                rounds = [_measure(served, *load, options.seconds) for _ in range(options.rounds)]
                rows.append([title, work, *_row(rounds)])
    print_table(("setup", "each pool's load", "calls/s", "each Redis's µs for a call", "ceiling, calls/s"), rows)


if __name__ == "__main__":
    main()
