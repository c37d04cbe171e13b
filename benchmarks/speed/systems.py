"""Each system's worker, in the configuration that was fastest for it, and a measurement on it."""

import json
import subprocess
import sys
from dataclasses import dataclass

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
}


@dataclass(frozen=True)
class Sample:
    calls: int
    rate: float
    p50: float
    p99: float
    cpu: list[float]
    """Microseconds for each call: the planner's, Redis's, then each worker's."""


def start(pool: Pool, system: str) -> Process:
    pool.env.update(BENCH_URL=pool.url, PYTHONUNBUFFERED="1")
    return pool.start(sys.executable, "-m", *SYSTEMS[system].worker.split()).wait_for_log(SYSTEMS[system].ready)


def measure(pool: Pool, server: RedisServer, system: str, tool: str, in_flight: int, seconds: float) -> Sample:
    pids = [server.process.pid, *(process.pid for process in pool.processes)]
    command = [sys.executable, "-m", "benchmarks.speed.driver", *map(str, (system, tool, in_flight, seconds, *pids))]
    done = subprocess.run(command, env=pool.env, cwd=ROOT, stdout=subprocess.PIPE, check=True, timeout=seconds + 120)
    return Sample(**json.loads(done.stdout))
