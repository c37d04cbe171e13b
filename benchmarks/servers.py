"""The servers of the durable engines. Each keeps its data on disk, and listens on free loopback ports."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

import httpx

from executor_pool.local.servers import free_port, is_listening
from tests.support.pool import Pool
from tests.support.processes import Process, wait_for


@dataclass(frozen=True)
class Server:
    url: str
    """What callers and workers connect to."""
    pid: int


def what_is_missing(systems: Iterable[str]) -> str | None:
    """Names the first library or program that one of `systems` needs, and that is not installed."""
    programs = {"restate": "restate-server", "temporal": "temporal"}
    for system in systems:
        if not find_spec("temporalio" if system == "temporal" else system):
            return f"the Python library of {system} is not installed"
        if system in programs and not shutil.which(programs[system]):
            return f"{programs[system]} is not on PATH"
    return None


def _wait(process: Process, is_ready: Callable[[], bool]) -> None:
    wait_for(lambda: not process.alive or is_ready(), timeout=120)
    assert process.alive, process.log


@contextmanager
def restate(pool: Pool) -> Iterator[Server]:
    """One node, which by default flushes its log before it answers. It stops with `pool`.

    Restate calls its workers. They find the port to listen on, and where to register, in the pool's environment.
    """
    node, ingress, admin, worker = (free_port() for _ in range(4))
    settings = {
        "BASE_DIR": pool.folder / "restate",
        "LISTEN_MODE": "tcp",
        "BIND_IP": "127.0.0.1",
        "ADVERTISED_HOST": "127.0.0.1",
        "BIND_PORT": node,
        "INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress}",
        "ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin}",
        "DISABLE_TELEMETRY": "true",
        "DISABLE_PROMETHEUS": "true",
        "LOG_FILTER": "warn",
        "DEFAULT_NUM_PARTITIONS": 1,  # the default, 24, takes more than twice the CPU on a small machine
    }
    process = pool.start("restate-server", env={f"RESTATE_{name}": str(value) for name, value in settings.items()})
    url = f"http://127.0.0.1:{ingress}"
    _wait(process, lambda: is_listening(admin) and is_listening(ingress))
    _wait(process, lambda: httpx.get(f"{url}/restate/health", trust_env=False, timeout=60).is_success)
    pool.env.update(BENCH_ADMIN_URL=f"http://127.0.0.1:{admin}", BENCH_WORKER_PORT=str(worker))
    yield Server(url, process.pid)


@contextmanager
def temporal(pool: Pool) -> Iterator[Server]:
    """The development server, on an SQLite file that is flushed at each commit. It stops with `pool`."""
    port = free_port()
    settings = (
        "activity.enableStandalone=true",
        "frontend.enableServerVersionCheck=false",
        "matching.numTaskqueueReadPartitions=1",
        "matching.numTaskqueueWritePartitions=1",
    )
    process = pool.start(
        *("temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port),
        *("--disable-config-file", "--disable-config-env", "--db-filename", pool.folder / "temporal.db"),
        *("--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"),
        *(f"--dynamic-config-value={setting}" for setting in settings),
        env={"TEMPORAL_VERSION_CHECK_DISABLED": "1"},
    )
    _wait(process, lambda: f":{port}" in process.log)
    yield Server(f"127.0.0.1:{port}", process.pid)


@contextmanager
def postgres(pool: Pool) -> Iterator[Server]:
    """PostgreSQL as it ships, which flushes its log at each commit."""
    from tests.support.postgres import PostgresServer  # needs psycopg, which the plain queues' race does not

    with PostgresServer(settings=("fsync=on", "shared_buffers=128MB")) as server:
        yield Server(server.url, server.pid)
