"""Each system's worker, in the configuration that was fastest for it, and a measurement on it."""

import json
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support.pool import Pool
from tests.support.processes import ROOT, Process, RedisServer

TOOLS = "benchmarks.speed.tools"


@dataclass(frozen=True)
class System:
    title: str
    worker: str
    """The arguments of `python -m`."""
    ready: str
    """What its log says once it is up."""
    checkout: Path | None = None
    """Where the pool's code comes from, if not from here."""


_CELERY = "celery -A benchmarks.speed.peer_celery worker -P solo --without-gossip --without-mingle --without-heartbeat"
SYSTEMS = {
    "pool": System("executor-pool", f"executor_pool worker {TOOLS} --concurrency 256", " ready."),
    "celery": System("Celery", _CELERY, "[queues]"),
    "dramatiq": System("dramatiq", "dramatiq benchmarks.speed.peer_dramatiq -p 1 -t 32", "is ready for action"),
    "taskiq": System(
        "taskiq",
        "taskiq worker benchmarks.speed.peer_taskiq:broker --workers 1 --max-async-tasks 256 --log-level WARNING",
        "",
    ),
    **{
        name.lower(): System(name, f"benchmarks.speed.peer_{name.lower()}", "Worker ready.")
        for name in ("Restate", "Temporal", "docket")
    },
}


def add_baseline(checkout: Path) -> None:
    """Another checkout of the pool becomes a system, to be measured in turn with the others."""
    SYSTEMS["baseline"] = replace(SYSTEMS["pool"], title="baseline", checkout=checkout.resolve())


def pools() -> list[str]:
    return [name for name in ("pool", "baseline") if name in SYSTEMS]


@dataclass(frozen=True)
class Load:
    tool: str
    in_flight: int
    """For each planner."""
    planners: int = 1


@dataclass(frozen=True)
class Sample:
    calls: int
    rate: float
    p50: float
    p99: float
    cpu: list[float]
    """Microseconds for each call: the planner's, the server's, then each worker's."""


def start(pool: Pool, system: str, *flags: object) -> Process:
    chosen, root = SYSTEMS[system], ROOT
    if chosen.checkout:  # its two packages, with the benchmarks from here
        root = pool.folder / "code"
        root.mkdir()
        for path in (chosen.checkout / "executor_pool", chosen.checkout / "planner_client", ROOT / "benchmarks"):
            (root / path.name).symlink_to(path)
    pool.env.setdefault("BENCH_URL", pool.url)
    pool.env.update(PYTHONUNBUFFERED="1", PYTHONPATH=str(root))
    return pool.start(sys.executable, "-m", *chosen.worker.split(), *flags, cwd=root).wait_for_log(chosen.ready)


def run_module(pool: Pool, name: str, *arguments: object, timeout: float) -> bytes:
    """Runs a module of this package on the code that `start` chose, and returns its output."""
    command = [sys.executable, "-m", f"{__package__}.{name}", *map(str, arguments)]
    return subprocess.check_output(command, env=pool.env, cwd=pool.env["PYTHONPATH"], timeout=timeout)


def measure(pool: Pool, server: RedisServer, system: str, load: Load, seconds: float) -> Sample:
    return drive(pool, system, load, seconds, [server.process.pid, *(process.pid for process in pool.processes)])


def drive(pool: Pool, system: str, load: Load, seconds: float, pids: list[int]) -> Sample:
    """Puts the load on the system, and counts the CPU of the planner and of each of `pids`."""
    arguments = (system, load.tool, load.planners, load.in_flight, seconds, *pids)
    return Sample(**json.loads(run_module(pool, "driver", *arguments, timeout=seconds + 120)))
