import time

import pytest

from tests.support.pool import Pool
from tests.support.processes import RedisServer, wait_for

TOOLS = "tests.faults.tools:registry"
LEASE = 4
"""Short enough to wait out, and longer than a busy machine keeps a worker from renewing it."""


@pytest.fixture
def pool(redis_server, tmp_path):
    with Pool(redis_server.url, tmp_path, lease_seconds=LEASE) as pool:
        yield pool
    redis_server.drop(pool.namespace)


@pytest.fixture
def client(pool):
    with pool.sync_client() as client:
        yield client


class ConfiguredServer(RedisServer):
    """Also reads a file of settings, which a sentinel cannot do without."""

    def __init__(self, folder, *options, settings, program):
        self._file = folder / "redis.conf"
        self._file.write_text("\n".join(settings))
        super().__init__(folder, *options, program=program)

    def start(self):
        if self._file not in self._command:
            self._command.insert(1, self._file)
        super().start()


@pytest.fixture
def start_redis(tmp_path_factory):
    """Starts servers for this test alone. `sentinel_of` is the port of a master, which is then named "main"."""
    servers = []

    def start(*options, settings=(), sentinel_of=None, program="redis-server"):
        if sentinel_of:
            watch = [f"sentinel monitor main 127.0.0.1 {sentinel_of} 1", "sentinel down-after-milliseconds main 1000"]
            options, settings = ("--sentinel",), [*watch, "sentinel failover-timeout main 5000", *settings]
        folder = tmp_path_factory.mktemp("server")
        servers.append(ConfiguredServer(folder, *options, settings=settings, program=program))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


def begin(pool, client, tool, name=None, **arguments):
    """Submits a call, and returns its handle once the tool's code runs."""
    name = name or tool
    before = len(pool.effects(name))
    handle = client.submit(tool, {"name": name, **arguments})
    wait_for(lambda: len(pool.effects(name)) > before)
    return handle


def begin_in_time(pool, client, tool):
    """`begin` for a tool with a short timeout, which on a busy machine may pass before the tool has left its trace."""
    for _ in range(20):
        handle = client.submit(tool, {"name": tool})
        wait_for(lambda handle=handle: pool.effects(tool) or handle.state().status.ended)
        if pool.effects(tool):
            return handle
        assert handle.result().error.code == "timeout"
    raise AssertionError(f"{tool} never began.")


def ending(handle):
    result = handle.result(60)
    return result.status, result.error and result.error.code, result.attempts


def outlast_a_lease():
    """Here the passing of time is itself the fault."""
    time.sleep(LEASE + 0.5)
