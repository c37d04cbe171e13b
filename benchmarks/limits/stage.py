"""What every scenario starts from."""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from io import StringIO

from planner_client import Call, Client, Handle
from tests.support.pool import Pool
from tests.support.processes import RedisServer

TOOLS = "benchmarks.limits.tools:registry"


@dataclass(frozen=True)
class Finding:
    work: str
    measured: str
    target: str
    met: bool


@contextmanager
def stage() -> Iterator[tuple[Pool, RedisServer]]:
    """An empty Redis of its own. The processes' logs are printed only if the scenario fails."""
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder)
        pool = Pool(server.url, folder, database_url=f"sqlite:///{folder}/audit.db")
        try:
            yield pool, server
            with redirect_stdout(StringIO()):
                pool.__exit__()
            pool.processes.clear()
        finally:
            pool.__exit__()
            server.kill()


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
