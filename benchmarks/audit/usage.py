"""A month's usage: how long it takes to sum up."""

import random
import time
from contextlib import closing
from functools import partial

from executor_pool.audit.database import Database
from executor_pool.audit.location import Location
from executor_pool.audit.usage_writer import DAY_MS, UsageEntry, UsageWriter
from tests.support.pool import Pool

from ..stage import Finding
from .history import PLANNERS
from .measures import timed

_DAYS, _TENANTS, _USERS, _TOOLS = 30, 200, 25, 10
_TARGET_MS = 1000
_AT_ONCE = 20_000


def add_a_month(pool: Pool, count: int) -> tuple[float, float]:
    """Adds the usage of so many calls, each at a time of its own, as the recorder would. Returns their span.

    It ends at noon two days ago, so that it is apart from the real calls, and begins and ends within a day.
    """
    chance, writer = random.Random(1), UsageWriter(pool.namespace)
    until = (int(time.time() * 1000) // DAY_MS - 2) * DAY_MS + DAY_MS // 2
    since = until - _DAYS * DAY_MS

    def use(number: int) -> UsageEntry:
        tenant, planner, tool, user = (chance.randrange(most) for most in (_TENANTS, PLANNERS, _TOOLS, _USERS))
        at = since + number * _DAYS * DAY_MS // count
        return UsageEntry(at, f"customer-{tenant}", f"planner-{planner}", f"tool-{tool}", f"user-{user}", 1, 0, 2500)

    with closing(Database(Location.resolve(pool.env["EXECUTOR_POOL_DATABASE_URL"]))) as database:
        for start in range(0, count, _AT_ONCE):
            with database.writing() as connection:
                writer.add(connection, [use(number) for number in range(start, min(count, start + _AT_ONCE))])
        if not database.is_sqlite:  # as autovacuum would have by then
            with database.writing() as connection:
                connection.exec_driver_sql("ANALYZE audit_usage, audit_usage_days")
    return since / 1000, until / 1000


async def sums(pool: Pool, count: int, since: float, until: float) -> list[Finding]:
    async with pool.operator() as operator:
        ask = partial(operator.usage, since=since, until=until)
        if (found := sum(each.calls for each in await ask() if str(each.tenant).startswith("customer"))) != count:
            raise RuntimeError(f"The month has {found:,} calls, not {count:,}.")
        splits = {
            "by tenant": ask,
            "by day": partial(ask, by="day"),
            "of one tenant, by user": partial(ask, by="user", tenant="customer-1"),
        }
        return [await timed(f"a month's usage {name}", split, _TARGET_MS) for name, split in splits.items()]
