"""The pool beside durable engines, with every server on disk. Each round gives each a fresh server and worker."""

import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.pool import Pool

from .. import servers
from ..stage import Finding, print_table, stage
from .race import WORKS, spread
from .systems import Sample, drive, start


@dataclass(frozen=True)
class Entrant:
    title: str
    system: str
    flushes: str = "before it answers"
    redis: tuple[str, ...] = ()
    server: Callable[[Pool], AbstractContextManager[servers.Server]] | None = None
    """Its own, if it does not run on Redis."""
    has_worker: bool = True


_EVERY_SECOND = ("--appendonly", "yes", "--appendfsync", "everysec")
_ALWAYS = ("--appendonly", "yes", "--appendfsync", "always")
POOLS = [
    Entrant("executor-pool, `everysec`", "pool", "every second", _EVERY_SECOND),
    Entrant("executor-pool, `always`", "pool", redis=_ALWAYS),
]
ENGINES = {
    "restate": Entrant("Restate", "restate", server=servers.restate),
    "temporal": Entrant("Temporal's development server", "temporal", server=servers.temporal),
    "dbos": Entrant("DBOS, in the planner's process", "dbos", server=servers.postgres, has_worker=False),
    "docket": Entrant("docket, `everysec`", "docket", "every second", _EVERY_SECOND),
}

Rounds = dict[Entrant, list[dict[str, Sample]]]
"""For each entrant and round, the samples of "single" and "many"."""


def temporary_folder_is_on_disk() -> bool:
    folder = Path(tempfile.gettempdir()).resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    return max(mounts, key=lambda mount: len(mount.mountpoint)).fstype != "tmpfs"


def _run_once(entrant: Entrant, seconds: float) -> dict[str, Sample]:
    with stage(*entrant.redis) as (pool, redis):
        on_redis = nullcontext(servers.Server(redis.url, redis.process.pid))
        with entrant.server(pool) if entrant.server else on_redis as server:
            pool.env["BENCH_URL"] = server.url
            pids = [server.pid, start(pool, entrant.system).pid] if entrant.has_worker else [server.pid]
            lengths = {"single": seconds / 3, "many": seconds}
            return {work: drive(pool, entrant.system, WORKS[work], length, pids) for work, length in lengths.items()}


def run(engines: list[str], rounds: int, seconds: float) -> Rounds:
    samples: Rounds = {entrant: [] for entrant in (*POOLS, *map(ENGINES.get, engines))}
    for number in range(rounds):
        print(f"Round {number + 1} of {rounds}...", file=sys.stderr)
        for entrant in samples:
            samples[entrant].append(_run_once(entrant, seconds))
    return samples


def print_rows(samples: Rounds) -> None:
    def row(entrant: Entrant, rounds: list[dict[str, Sample]]) -> list[str]:
        cpu = zip(*(each["many"].cpu for each in rounds), strict=True)
        return [
            entrant.title,
            entrant.flushes,
            spread([each["many"].rate for each in rounds], ",.0f"),
            " / ".join(f"{statistics.median(part):,.0f}" for part in cpu),
            spread([each["single"].p50 for each in rounds], ".1f"),
        ]

    cpu_title = "their CPU for each call in µs: planner / server / worker"
    print_table(
        ["", "flushes", "64 planners, calls/s", cpu_title, "one at a time, p50 ms"],
        (row(*each) for each in samples.items()),
    )


def findings(samples: Rounds) -> list[Finding]:
    """Each of the pool's rows against the fastest engine, if all of them ran."""
    if not samples.keys() >= set(ENGINES.values()):
        return []
    rates = {entrant: statistics.median(each["many"].rate for each in rounds) for entrant, rounds in samples.items()}
    fastest = max(ENGINES.values(), key=rates.get)
    times = {pool.title: rates[pool] / rates[fastest] for pool in POOLS}
    return [
        Finding(f"64 planners on disk: {title}", f"{ratio:.1f} times {fastest.title}", "4 times", ratio >= 4)
        for title, ratio in times.items()
    ]
