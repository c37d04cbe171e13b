"""Making a long history: real calls first, then copies of their rows, further and further back in time."""

import asyncio
import sqlite3
from contextlib import AsyncExitStack, closing
from pathlib import Path

from tests.support.pool import Pool

PLANNERS, TENANTS, CALLS_IN_A_RUN = 3, 50, 10
COPY_SECONDS = 3600
"""How much older each copy is than the one after it."""

_IN_FLIGHT = 256
_AGE = f"n * {COPY_SECONDS * 1000}"
_PREFIX = "printf('%05d', 99999 - n)"  # ids rise with time, as real ones do
_CHANGED = {
    "audit_actions": {
        **{name: f"{_PREFIX} || {name}" for name in ("id", "run_id", "effect_key")},
        **{name: f"{name} - {_AGE}" for name in ("submitted_at", "ended_at", "changed_at")},
        "state": f"json_set(state, '$.id', {_PREFIX} || id, '$.run_id', {_PREFIX} || run_id, "
        f"'$.submitted_at', submitted_at - {_AGE})",
    },
    "audit_events": {"action_id": f"{_PREFIX} || action_id", "at": f"at - {_AGE}", "mark": f"mark - 1000 * {_AGE}"},
}


async def make_calls(pool: Pool, which: range) -> None:
    """Each has a key, a tenant and a run."""
    numbers = iter(which)
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(pool.client(f"planner-{n}")) for n in range(PLANNERS)]

        async def call_in_turn() -> None:
            for number in numbers:
                goal = number // CALLS_IN_A_RUN
                run = clients[goal % PLANNERS].run(f"run-{goal}", tenant=f"tenant-{goal % TENANTS}")
                arguments = {"number": number, "query": "a parcel that was sent last week and has not arrived"}
                await run.call("send" if number % 2 else "search", arguments, key=str(number), timeout=120)

        await asyncio.gather(*(call_in_turn() for _ in range(_IN_FLIGHT)))


def multiply(file: Path, copies: int) -> None:
    """Adds older copies of every action and its events. The indexes stay in place, so they grow as in real use."""
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -262144")
        for table, changed in _CHANGED.items():
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            real = "WHERE action_id IS NOT NULL" if "action_id" in columns else ""
            database.execute(f"CREATE TEMP TABLE real_{table} AS SELECT * FROM {table} {real}")
            values = ", ".join(changed.get(column, column) for column in columns)
            for n in range(copies, 0, -1):
                database.execute(f"INSERT INTO {table} SELECT {values} FROM real_{table}, (SELECT ? AS n)", (n,))
        database.execute("PRAGMA journal_mode = WAL")
