"""Each measurement gives rows of the table."""

import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from executor_pool import Filter
from executor_pool.audit.database import Database
from executor_pool.audit.location import Location
from executor_pool.operations.recorder import Recorder
from planner_client.redis.address import Address
from planner_client.redis.store import Store
from tests.support.pool import Pool
from tests.support.processes import CLI

from ..stage import Finding
from .history import COPY_SECONDS, prefix

_ACTIONS_A_SECOND, _QUERY_MS, _MEMORY_GROWTH = 3000, 200, 1.25
_LOOKUP_MS, _TEXT_MS = 50, 1000
_REPEATS = 5


async def recording(pool: Pool, count: int, held: int) -> Finding:
    """The recorder works off a journal of `count` actions, into an audit that has `held`."""
    store = Store(Address.resolve(pool.url, pool.namespace))
    database = Database(Location.resolve(pool.env["EXECUTOR_POOL_DATABASE_URL"]))
    try:
        database.migrate()
        began, cpu_began = time.perf_counter(), time.process_time()
        await Recorder(store, database).catch_up()
        rate, cpu = count / (time.perf_counter() - began), (time.process_time() - cpu_began) / count
        with database.reading() as connection:
            found = connection.exec_driver_sql("SELECT count(*) FROM audit_actions").scalar()
    finally:
        database.close()
        await store.close()
    if found != held + count:
        raise RuntimeError(f"The audit has {found:,} actions, not {held + count:,}.")
    return Finding(
        f"record {count:,} actions on top of {held:,}",
        f"{rate:,.0f} a second, {cpu * 1e6:.0f} µs of CPU each",
        f"{_ACTIONS_A_SECOND:,} a second",
        rate >= _ACTIONS_A_SECOND,
    )


async def queries(pool: Pool, copies: int) -> list[Finding]:
    """The median time for the newest 50 matches. A filter that matches nothing has the furthest to look."""
    midway = time.time() - COPY_SECONDS * (copies // 2)
    filters = {
        "no filter": Filter(),
        "a tool": Filter(tool="send"),
        "a planner and a tenant": Filter(planner="planner-1", tenant="tenant-1"),
        "a run": Filter(run_id="run-1"),
        "failed, by tool and error": Filter(status="failed", tool="send", error="tool_error"),
        "succeeded, in the older half": Filter(status="succeeded", until=midway),
        "a tool and a planner, no match": Filter(tool="send", planner="nobody"),
        "text in the error, no match": Filter(message="no such words"),
    }
    async with pool.operator() as operator:
        asked = {f"list: {name}": partial(operator.recorded, which) for name, which in filters.items()}
        asked["list Redis and the audit together"] = operator.actions
        asked["sum up a run"] = partial(operator.run_summary, "run-1")
        return [await timed(work, ask, _QUERY_MS) for work, ask in asked.items()]


async def searches(pool: Pool, copies: int) -> list[Finding]:
    """In Redis and the audit together. What is found by id, key or subject is in the oldest copy."""
    async with pool.operator() as operator:
        key = f"{prefix(copies)}7"
        (oldest,) = await operator.recorded(Filter(key=key))
        asked = {
            "find by id": (partial(operator.show, oldest.id), _LOOKUP_MS),
            "find by key": (partial(operator.actions, key=key), _LOOKUP_MS),
            "find by subject": (partial(operator.actions, subject=f"order:{copies}-1"), _LOOKUP_MS),
            "find by text that all have": (partial(operator.actions, text="parcel"), _TEXT_MS),
            "find by text that few have": (partial(operator.actions, text=":7,"), _TEXT_MS),
            "find by text, no match": (partial(operator.actions, text="no such words"), _TEXT_MS),
        }
        return [await timed(work, ask, most) for work, (ask, most) in asked.items()]


async def timed(work: str, ask: Callable[[], Awaitable[object]], most_ms: int) -> Finding:
    times = []
    for _ in range(_REPEATS):
        began = time.perf_counter()
        answer = await ask()
        times.append(1000 * (time.perf_counter() - began))
    if bool(answer) == work.endswith("no match"):
        raise RuntimeError(f"The answer to {work!r} is wrong.")
    median = statistics.median(times)
    return Finding(work, f"{median:.0f} ms", f"{most_ms:,} ms", median <= most_ms)


def exporting(pool: Pool, copies: int) -> Finding:
    """The peak memory of `audit export` for the newest fifth of the history, against that for a fiftieth."""
    (few, small), (many, large) = (_export(pool, COPY_SECONDS * (copies // part + 0.5)) for part in (50, 5))
    return Finding(
        f"export {few:,} and {many:,} actions",
        f"{small / 2**20:.0f} and {large / 2**20:.0f} MiB at the peak",
        "constant memory",
        large <= small * _MEMORY_GROWTH,
    )


def _export(pool: Pool, seconds: float) -> tuple[int, int]:
    file, peak = Path(pool.folder, "export.jsonl"), 0
    command = [*CLI, "audit", "export", "--since", f"{seconds:.0f}s", "--output", str(file)]
    with subprocess.Popen(command, env=pool.env, stdout=subprocess.DEVNULL) as process:
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, watched.memory_info().rss)
            time.sleep(0.02)
    with file.open() as lines:
        count = sum(1 for _ in lines)
    file.unlink()
    return count, peak
