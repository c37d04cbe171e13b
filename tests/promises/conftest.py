import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from executor_pool import SyncOperator
from executor_pool.ledger.checkup import check_all, check_server
from executor_pool.ledger.connection import connect
from executor_pool.monitor.metrics import Metrics
from executor_pool.monitor.watch import Watch
from planner_client.redis.address import Address
from tests.faults.conftest import start_redis
from tests.support.command import command
from tests.support.pool import Pool

__all__ = ["start_redis"]

TOOLS = "tests.promises.tools"


@contextmanager
def opened(url, folder, namespace=None, **settings):
    """A pool with its `planner` and its operator, `ops`."""
    with Pool(url, folder, namespace, **settings) as pool:
        operator = SyncOperator(url, namespace=pool.namespace, database_url=settings.get("database_url"))
        with pool.sync_client() as pool.planner, operator as pool.ops:
            yield pool


@pytest.fixture
def pool(redis_server, tmp_path):
    with opened(redis_server.url, tmp_path) as pool:
        yield pool
    redis_server.drop(pool.namespace)


def ask(pool, *words, code=0):
    """On a thread of its own, since a command starts an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(
            command, *words, "--redis-url", pool.url, "--namespace", pool.namespace, code=code
        ).result()


def metric(pool, sample):
    """The value of one of the monitor's metrics, such as `lost_slots`."""

    async def scrape():
        store = connect(Address.resolve(pool.url, pool.namespace))
        watch = Watch(store, None)
        watch.findings, reading = await check_server(store), await watch.read()
        await store.close()
        return Metrics(watch, reading).text().decode()

    with ThreadPoolExecutor(1) as thread:
        text = thread.submit(asyncio.run, scrape()).result()
    return float(re.search(rf"^executor_pool_{re.escape(sample)} (.*)", text, re.MULTILINE)[1])


def finding(pool, check):
    """What `doctor` finds under one check, whatever it finds under the others."""

    async def check_pool():
        store = connect(Address.resolve(pool.url, pool.namespace))
        try:
            return await check_all(store)
        finally:
            await store.close()

    with ThreadPoolExecutor(1) as thread:
        (found,) = (each for each in thread.submit(asyncio.run, check_pool()).result() if each.check == check)
    return found.level, found.message
