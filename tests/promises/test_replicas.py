"""A failover repeats nothing and loses nothing that was accepted, or the pool says that it is unprotected."""

import asyncio
from collections import Counter

import pytest

from planner_client import RedisUnavailable
from tests.support.processes import eventually, wait_for

from .conftest import TOOLS, ask, finding, metric, opened
from .lag import Lag

QUICK_SYNC = ("--repl-diskless-sync-delay", "0")


def follow(start_redis, master, port=None):
    before = master.client().info("replication")["connected_slaves"]
    replica = start_redis("--replicaof", "127.0.0.1", port or master.port)
    wait_for(lambda: replica.client().info("replication")["master_link_status"] == "up")
    wait_for(lambda: master.client().wait(before + 1, 100) > before)
    return replica


def waits(server):
    return server.client().info("commandstats").get("cmdstat_wait", {}).get("calls", 0)


async def test_a_failover_behind_a_lagging_replica_repeats_and_loses_no_write(start_redis, tmp_path):
    master = start_redis(*QUICK_SYNC)
    with Lag(master.port) as lag:
        replica = follow(start_redis, master, lag.port)
        # Sentinel takes a replica that follows another address for a stray, but only after its failover timeout.
        sentinel = start_redis(sentinel_of=master.port, settings=["sentinel failover-timeout main 60000"])
        with opened(f"sentinel://127.0.0.1:{sentinel.port}/main", tmp_path, lease_seconds=4) as pool:
            worker = pool.worker(TOOLS)
            wait_for(lambda: sentinel.client().sentinel_slaves("main"))
            assert finding(pool, "replication")[0] == "ok"
            lag.seconds = 0.5
            async with pool.client() as client:

                async def pay(number):
                    await asyncio.sleep(number / 20)
                    return await client.call("pay", {"order_id": str(number)}, timeout=90)

                calls = asyncio.gather(*map(pay, range(50)))
                await eventually(lambda: len(pool.effects("paid")) >= 10)
                master.kill()
                results = await calls
                again = [await client.submit("pay", {"order_id": str(number)}) for number in range(50)]

            paid = Counter(line["order_id"] for line in pool.effects("paid"))
            assert set(paid.values()) == {1}
            assert [handle.id for handle in again] == [result.id for result in results]
            assert {result.status for result in results} <= {"succeeded", "unknown"}
            assert all(result.output in paid for result in results if result.ok)
            assert replica.client().role()[0] == "master"
            worker.wait_for_log("the pool runs unprotected")
            level, message = finding(pool, "replication")
            assert level == "problem" and "unprotected" in message
            assert metric(pool, 'redis_problem{check="replication"}') == 1


async def test_a_planner_hears_a_writes_outcome_only_once_the_replica_holds_it(start_redis, tmp_path):
    """Or a failover, together with the loss of the worker, would make `unknown` of what was told as `succeeded`."""
    master = start_redis(*QUICK_SYNC)
    with Lag(master.port) as lag, opened(master.url, tmp_path) as pool:
        replica = follow(start_redis, master, lag.port)
        pool.worker(TOOLS)
        lag.seconds = 0.3
        async with pool.client() as client:
            result = await client.call("pay", {"order_id": "A1"}, timeout=60)
            assert '"succeeded"' in replica.client().get(f"{pool.namespace}:action:{result.id}")


async def test_nobody_hears_that_a_write_never_started_before_the_replica_holds_that(start_redis, tmp_path):
    """Or it would run on the promoted replica."""
    master = start_redis(*QUICK_SYNC)
    with Lag(master.port) as lag, opened(master.url, tmp_path) as pool:
        replica = follow(start_redis, master, lag.port)
        pool.worker(TOOLS)
        pool.ops.pause("pay")
        lag.seconds = 0.3
        async with pool.client() as client:
            told = await client.call("pay", {"order_id": "A1"}, expires_in=0.8, timeout=60)
            assert '"s":"expired"' in replica.client().get(f"{pool.namespace}:action:{told.id}")
            seen = pool.ops.wait((await client.submit("pay", {"order_id": "A2"}, expires_in=0.8)).id)
            assert '"s":"expired"' in replica.client().get(f"{pool.namespace}:action:{seen.id}")


async def test_a_master_that_sentinel_has_replaced_takes_no_more_work_though_it_lives(start_redis, tmp_path):
    master = start_redis(*QUICK_SYNC)
    replica, sentinel = follow(start_redis, master), start_redis(sentinel_of=master.port)
    with opened(f"sentinel://127.0.0.1:{sentinel.port}/main", tmp_path) as pool:
        pool.worker(TOOLS)
        wait_for(lambda: sentinel.client().sentinel_slaves("main"))
        async with pool.client() as client:

            async def pay(number):
                await asyncio.sleep(number / 20)
                return await client.submit("pay", {"order_id": str(number)})

            submits = asyncio.gather(*map(pay, range(40)))
            await eventually(lambda: pool.effects("paid"))
            sentinel.client().execute_command("SENTINEL", "FAILOVER", "main")
            handles = await submits
            await eventually(lambda: sentinel.client().sentinel_get_master_addr_by_name("main")[1] == replica.port)

        with pool.sync_client() as later:
            again = [later.submit("pay", {"order_id": str(number)}) for number in range(40)]
        assert [handle.id for handle in again] == [handle.id for handle in handles]


def test_a_number_of_replicas_holds_everything_back_until_it_is_met(start_redis, tmp_path):
    master = start_redis(*QUICK_SYNC)
    with opened(master.url, tmp_path, replicas=1) as pool:
        worker = pool.worker(TOOLS).wait_for_log("0 of the 1 replicas")
        assert finding(pool, "replication")[0] == "problem"
        assert (metric(pool, "redis_replicas"), metric(pool, "redis_replicas_needed")) == (0, 1)

        async def submit_impatiently():
            async with pool.client(patience=0) as client:
                await client.submit("pay", {"order_id": "refused"})

        with pytest.raises(RedisUnavailable, match="lacks replicas"):
            asyncio.run(submit_impatiently())

        async def send_impatiently():
            async with pool.client(patience=0) as client:
                await client.run("chat").send("Hello")

        with pytest.raises(RedisUnavailable, match="lacks replicas"):
            asyncio.run(send_impatiently())
        follow(start_redis, master)

        assert pool.planner.call("pay", {"order_id": "A1"}, timeout=60).ok
        assert [line["order_id"] for line in pool.effects("paid")] == ["A1"]
        worker.wait_for_log("the pool is protected")
        assert finding(pool, "replication")[0] == "ok"


def test_a_new_worker_can_lower_the_number_to_zero_and_then_nothing_waits(start_redis, tmp_path):
    master, policy = start_redis(*QUICK_SYNC), tmp_path / "policy.toml"
    policy.write_text('[planners.tester]\ntools = ["*"]')
    follow(start_redis, master)
    with opened(master.url, tmp_path, policy=policy) as pool:
        pool.worker(TOOLS, replicas=2).wait_for_log("1 of the 2 replicas")
        pool.worker(TOOLS, replicas=0).wait_for_log("EXECUTOR_POOL_REPLICAS is 0")
        before = waits(master)

        assert pool.planner.call("pay", {"order_id": "A1"}, timeout=60).ok
        assert waits(master) == before
        assert "unprotected" in finding(pool, "replication")[1]


async def test_by_default_a_batch_waits_once_and_without_wait_the_pool_goes_on(start_redis, tmp_path):
    master = start_redis(*QUICK_SYNC)
    with opened(master.url, tmp_path) as pool:
        worker = pool.worker(TOOLS)
        assert finding(pool, "replication")[0] == "ok"
        replica = follow(start_redis, master)
        wait_for(lambda: pool.ops.status().replicas_needed)
        async with pool.client() as client:
            await client.catalog()
            pool.ops.pause("pay")
            before = waits(master)
            handles = await asyncio.gather(*(client.submit("pay", {"order_id": str(n)}) for n in range(200)))
            assert waits(master) - before == 4  # of 64 calls each
            master.client().config_resetstat()
            pool.ops.resume("pay")
            assert all(result.ok for result in await asyncio.gather(*(handle.result() for handle in handles)))
        # How many claims and outcomes travel together depends on how busy the machine is.
        commands = master.client().info("commandstats")
        assert 2 <= commands["cmdstat_wait"]["calls"] <= commands["cmdstat_fcall"]["calls"]

        master.client().execute_command("ACL", "SETUSER", "default", "-wait")
        assert pool.planner.call("pay", {"order_id": "no wait"}, timeout=60).ok
        worker.wait_for_log("Redis refuses WAIT")
        assert finding(pool, "replication")[0] == "problem"

        master.client().execute_command("ACL", "SETUSER", "default", "+wait")
        replica.process.freeze()
        wait_for(lambda: "has confirmed nothing" in finding(pool, "replication")[1])
        replica.kill()
        wait_for(lambda: pool.ops.status().replicas == 0)
        ask(pool, "forget-replicas", "--by", "on-call")
        assert pool.planner.call("pay", {"order_id": "no replica"}, timeout=60).ok
        worker.wait_for_log("Redis has no replica in step")
        assert finding(pool, "replication")[0] == "problem"
