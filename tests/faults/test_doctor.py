"""`executor-pool doctor`, and the checks at a worker's start."""

import json
from contextlib import nullcontext

import pytest
from typer.testing import CliRunner

from executor_pool.ledger.connection import connect
from executor_pool.ledger.fitness import check_redis
from executor_pool.ledger.redis_files import rewrite_files
from executor_pool.settings import Settings
from planner_client import ConfigError, PoolError
from planner_client.redis.address import Address
from tests.support.command import app
from tests.support.pool import Pool
from tests.support.processes import wait_for

from .conftest import TOOLS


def doctor(url, namespace="empty"):
    """Its exit code, and its findings by check."""
    done = CliRunner().invoke(app, ["doctor", "--json", "--redis-url", url, "--namespace", namespace])
    found = {}
    for finding in json.loads(done.stdout):
        found[finding["check"]] = found.get(finding["check"], "") + "{level}: {message} {remedy}\n".format(**finding)
    return done.exit_code, found


@pytest.mark.parametrize(
    ("options", "settings", "remedy"),
    [
        ((), (), "Set `appendonly yes`"),
        (("--save", "60 1"), ['rename-command CONFIG ""'], "Set `appendonly yes`"),
        ((), ["user default on nopass ~* &* +@all -info"], "Set `appendonly yes`"),
        (("--appendonly", "yes", "--maxmemory-policy", "volatile-lru"), (), "Set `maxmemory-policy noeviction`"),
        (("--appendonly", "yes"), (), None),
        ((), ["user default on nopass ~* &* +@all -info -config"], r"Allow this user \+info"),
        (("--appendonly", "yes"), ["user default on nopass ~* &* +@all -config"], None),
    ],
)
async def test_a_redis_that_may_lose_data_is_refused(start_redis, options, settings, remedy):
    store = connect(Address.resolve(start_redis(*options, settings=settings).url, "empty"))
    with pytest.raises(ConfigError, match=f"{remedy}.*EXECUTOR_POOL_ALLOW_DATA_LOSS") if remedy else nullcontext():
        await check_redis(store, Settings())
    await check_redis(store, Settings(allow_data_loss=True))
    await store.close()


async def test_a_wrong_password_is_not_taken_for_an_unsafe_redis(start_redis):
    server = start_redis()
    server.client().config_set("requirepass", "right")
    store = connect(Address.resolve(server.url, "empty"))
    with pytest.raises(PoolError, match=r"(?i)password|auth"):
        await check_redis(store, Settings())
    await store.close()


async def test_erasing_says_that_redis_keeps_its_files_where_info_was_renamed(start_redis):
    store = connect(
        Address.resolve(start_redis("--appendonly", "yes", settings=['rename-command INFO ""']).url, "empty")
    )
    assert "rewrite its append-only file" in (await rewrite_files(store))["Redis's files"]
    await store.close()


def test_a_worker_leaves_a_stock_redis_untouched_until_it_has_a_replica(start_redis, tmp_path):
    server = start_redis("--repl-diskless-sync-delay", "0")
    with Pool(server.url, tmp_path, allow_data_loss="") as pool:
        worker = pool.worker(TOOLS, wait=False)
        assert worker.popen.wait(60) == 1 and "Set `appendonly yes`" in worker.log and "Traceback" not in worker.log
        assert server.client().keys() == []
        start_redis("--replicaof", "127.0.0.1", server.port)
        wait_for(lambda: server.client().info("replication")["connected_slaves"])
        pool.worker(TOOLS)


def test_the_doctor_follows_a_pool_from_sick_to_well(start_redis, tmp_path):
    server = start_redis("--maxmemory-policy", "allkeys-lru")
    redis = server.client()
    with Pool(server.url, tmp_path) as pool:
        old = pool.worker(TOOLS, "--name", "old", "--queues", "default", wait=False)
        new = pool.worker(TOOLS, "--name", "new", env={"NEXT_RELEASE": "1"})
        old.wait_for_log(" ready.")
        assert "Set `maxmemory-policy noeviction`" in old.log and "Set `appendonly yes`" in old.log
        code, found = doctor(pool.url, pool.namespace)
        assert code == 1
        assert found["eviction"].startswith("problem: Redis's maxmemory-policy is allkeys-lru")
        assert found["persistence"].startswith("problem: Redis has no persistence")
        assert "No worker serves elsewhere" in found["served"] and "--queues other" in found["served"]
        assert all(word in found["agreement"] for word in ("problem", "schema or effect of changed", "old@", "new@"))

        redis.config_set("maxmemory-policy", "noeviction", "appendonly", "yes")
        assert new.stop() == 0
        for tool in ("elsewhere", "new_tool"):
            retire = ["retire", tool, "--redis-url", pool.url, "--namespace", pool.namespace]
            assert CliRunner().invoke(app, retire).exit_code == 0
        code, found = doctor(pool.url, pool.namespace)
        assert code == 0, found

        redis.hset(f"{pool.namespace}:meta", "format", "4")
        assert doctor(pool.url, pool.namespace)[1]["format"].startswith("problem: The ledger is in format 4")


def test_the_doctor_names_a_worker_of_another_format(start_redis):
    server = start_redis()
    about = {"slots": 1, "running": 0, "pool": "threads", "queues": ["default"], "group": "g", "format": 4}
    server.client().zadd("empty:workers", {"next@host#1": 2**50})
    server.client().set("empty:worker:next@host#1", json.dumps(about))
    assert "these workers use another: next@host" in doctor(server.url)[1]["format"]


def test_the_doctor_copes_with_a_server_that_refuses_config_or_info(start_redis):
    server = start_redis("--maxmemory-policy", "volatile-lru", settings=['rename-command CONFIG ""'])
    _, found = doctor(server.url)
    assert "volatile-lru" in found["eviction"] and "append-only file is off" in found["persistence"]
    assert "No worker is up" in found["served"]
    server.client().execute_command("ACL", "SETUSER", "default", "-info")
    assert doctor(server.url)[1]["server"].startswith("problem: Redis refuses INFO and CONFIG")
