"""Without Sentinel, a master that may have been replaced takes no writes. That also holds where scripts get no INFO."""

import asyncio

import pytest

from executor_pool.ledger import library
from planner_client import PoolFull, RedisUnavailable
from planner_client.redis.address import Address
from tests.support.processes import wait_for

from .conftest import TOOLS, ask, finding, opened
from .test_replicas import QUICK_SYNC, follow, waits


def submit_at_once(pool, tool, arguments):
    async def submit():
        async with pool.client(patience=0) as client:
            await client.submit(tool, arguments)

    asyncio.run(submit())


def assert_takes_no_write(pool):
    wait_for(lambda: (status := pool.ops.status()).replicas < status.replicas_needed)
    with pytest.raises(RedisUnavailable, match="executor-pool forget-replicas"):
        submit_at_once(pool, "pay", {"order_id": "refused"})


def test_a_replaced_master_stops_its_writes_also_after_a_restart_and_the_promoted_one_goes_on(start_redis, tmp_path):
    master = start_redis(*QUICK_SYNC)
    replica = follow(start_redis, master)
    with opened(master.url, tmp_path) as old, opened(replica.url, tmp_path, old.namespace) as new:
        old.worker(TOOLS)
        old.ops.pause("pay")
        waiting = old.planner.submit("pay", {"order_id": "A1"})
        replica.client().replicaof("no", "one")

        assert_takes_no_write(old)
        old.ops.resume("pay")
        assert old.planner.call("whose", timeout=60).ok
        wait_for(lambda: "fewer replicas" in waiting.state().waiting)
        assert finding(old, "replication")[0] == "problem"

        assert new.planner.submit("pay", {"order_id": "A1"}).id == waiting.id
        ask(new, "forget-replicas", code=1)

        master.client().save()  # it then comes back with its old id as its second, as a promoted replica has it
        master.kill()
        master.start()
        assert_takes_no_write(old)
        assert not old.effects("paid")
        ask(old, "forget-replicas", "--by", "on-call")
        assert waiting.result(60).ok


def test_workers_read_info_for_scripts_that_may_not(start_redis, tmp_path):
    master = start_redis(*QUICK_SYNC, "--maxmemory", "30mb")
    replica, redis = follow(start_redis, master), master.client()
    with opened(master.url, tmp_path) as pool:
        source = library.source(Address.resolve(pool.url, pool.namespace))
        assert "'INFO'" in source
        redis.function_load(source.replace("'INFO'", "'REFUSED'"))
        pool.worker(TOOLS)
        before = waits(master)
        assert pool.planner.call("pay", {"order_id": "A1"}, timeout=60).ok and waits(master) > before

        replica.kill()
        assert_takes_no_write(pool)
        follow(start_redis, master)
        assert pool.planner.call("pay", {"order_id": "A2"}, timeout=60).ok

        redis.config_set("maxmemory", int(redis.info("memory")["used_memory"] * 1.15))

        def is_refused():
            try:
                submit_at_once(pool, "whose", {})
            except PoolFull as error:
                return "80%" in str(error)

        wait_for(is_refused)
