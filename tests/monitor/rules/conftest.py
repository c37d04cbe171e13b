"""One pool, one Flower and one tab, which all of these tests share."""

from types import SimpleNamespace

import pytest

from executor_pool import SyncOperator
from tests.support.pool import Pool
from tests.support.postgres import PostgresServer
from tests.support.processes import CLI, RedisServer

from ..browser import open_browser, open_tab
from ..front import Front, trusting_flag
from ..support import TOOLS, address_of, start_flower
from .support import ON_CALL, log_in


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operated")
    redis = RedisServer(folder, "--appendonly", "yes")
    try:
        with (
            PostgresServer() as postgres,
            Front(folder) as front,
            Pool(redis.url, folder, database_url=postgres.url) as pool,
        ):
            recorder = pool.start(*CLI, "recorder")
            flower = start_flower(pool, "--operators", ON_CALL, "--approvers", "finance-*", env=front.flower_env)
            pool.worker(TOOLS, "--name", "one@test")
            recorder.wait_for_log("ready.")
            front.flower_port = int(address_of(flower).rpartition(":")[2])
            with (
                pool.sync_client() as client,
                SyncOperator(pool.url, namespace=pool.namespace, database_url=postgres.url) as operator,
            ):
                parts = {"redis": redis, "postgres": postgres, "front": front, "recorder": recorder}
                yield SimpleNamespace(url=front.url, pool=pool, client=client, operator=operator, **parts)
            assert "Traceback" not in flower.log
    finally:
        redis.kill()


@pytest.fixture(scope="package")
def tab(site):
    origins = (site.url, site.front.provider)
    with open_browser(trusting_flag()) as browser, open_tab(browser, origins) as (page, faults):
        log_in(site, page, ON_CALL)
        yield page, faults
