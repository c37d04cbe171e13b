"""A Redis that restarts, fails over, goes silent, fills up or holds junk."""

import asyncio
import json
from contextlib import ExitStack

import pytest

from planner_client import PoolFull
from tests.support.pool import Pool
from tests.support.processes import wait_for

from .conftest import LEASE, TOOLS, begin, ending, outlast_a_lease
from .relay import Relay


def test_workers_and_clients_ride_out_a_restart_and_a_kill_9_longer_than_the_lease(start_redis, tmp_path):
    server = start_redis("--appendonly", "yes", "--appendfsync", "always")
    with Pool(server.url, tmp_path, lease_seconds=LEASE) as pool, pool.sync_client() as client:
        workers = pool.workers(2, TOOLS)
        long = [begin(pool, client, name) for name in ("read", "sync_write")]
        server.stop()
        server.start()
        assert client.call("echo", timeout=60).ok

        ends_meanwhile = begin(pool, client, "write")
        server.kill()
        pool.release("write")
        with pytest.raises(TimeoutError, match="Redis is out of reach"):
            ends_meanwhile.result(0.1)
        outlast_a_lease()
        server.start()
        assert ending(ends_meanwhile) == ("succeeded", None, 1)
        outlast_a_lease()  # the time that workers are given to show up again
        pool.release("read")
        pool.release("sync_write")
        assert [ending(handle) for handle in long] == [("succeeded", None, 1)] * 2

        pool.release("both")
        wait_for(lambda: client.call("read", {"name": "both"}).ok and len(pids(pool, "both")) == 2)
        assert all(worker.alive and "Traceback" not in worker.log for worker in workers)


def test_a_worker_that_starts_in_an_outage_waits_but_not_for_a_wrong_password(start_redis, tmp_path):
    server = start_redis("--requirepass", "right")
    server.kill()
    with Pool(server.url.replace("//", "//:right@"), tmp_path) as pool:
        patient, stopped = (pool.worker(TOOLS, wait=False) for _ in range(2))
        wrong = pool.worker(TOOLS, wait=False, redis_url=server.url.replace("//", "//:wrong@"))
        for worker in (patient, stopped, wrong):
            worker.wait_for_log("is out of reach")
        assert stopped.stop() == 0
        server.start()
        assert wrong.popen.wait(60) == 1 and "refused access" in wrong.log
        patient.wait_for_log(" ready.")


def test_a_redis_that_comes_back_empty_is_served_again_and_waits_are_told(start_redis, tmp_path):
    server = start_redis()
    with Pool(server.url, tmp_path) as pool, pool.sync_client() as client:
        pool.worker(TOOLS)
        forgotten = begin(pool, client, "read")
        server.kill()
        server.start()
        with pytest.raises(LookupError, match="no longer kept"):
            forgotten.result(60)
        client.wait_ready(tools=["echo"])
        assert client.call("echo", timeout=60).ok


def test_a_sentinel_failover_loses_no_lease_and_no_wait(start_redis, tmp_path):
    secured = ("--requirepass", "p@ss", "--masterauth", "p@ss", "--repl-diskless-sync-delay", 0)
    master = start_redis(*secured)
    replica = start_redis(*secured, "--replicaof", "127.0.0.1", master.port)
    wait_for(lambda: replica.client(password="p@ss").info("replication")["master_link_status"] == "up")
    sentinel = start_redis(sentinel_of=master.port, settings=["sentinel auth-pass main p@ss", "requirepass word"])
    wait_for(lambda: sentinel.client(password="word").sentinel_slaves("main"))
    gone = start_redis()
    gone.kill()
    url = f"sentinel://:p%40ss@127.0.0.1:{gone.port},127.0.0.1:{sentinel.port}/main/1?sentinel_password=word"
    with Pool(url, tmp_path, lease_seconds=LEASE) as pool, pool.sync_client() as client:
        worker = pool.worker(TOOLS)
        running = [begin(pool, client, name) for name in ("read", "write")]
        with master.client(password="p@ss", single_connection_client=True) as direct:
            direct.set("replicated", 1)
            assert direct.wait(1, 30_000) == 1
        master.kill()
        assert client.call("echo", timeout=60).ok
        pool.release("read")
        pool.release("write")
        assert [ending(handle) for handle in running] == [("succeeded", None, 1)] * 2
        assert "p@ss" not in worker.log and "p%40ss" not in worker.log


@pytest.fixture(scope="module")
def relayed(redis_server, tmp_path_factory):
    """A worker and a client that reach Redis through a relay."""
    with ExitStack() as stack:
        relay = stack.enter_context(Relay(redis_server.port))
        pool = stack.enter_context(Pool(relay.url, tmp_path_factory.mktemp("relayed"), lease_seconds=LEASE))
        worker = pool.worker(TOOLS)
        yield relay, pool, stack.enter_context(pool.sync_client()), worker


@pytest.mark.parametrize(
    ("step", "asked", "marker"),
    [
        ("submit", b"lost-submit", b""),
        ("wake-up", b"BRPOP", b"executor_pool.wake"),
        ("claim", b'"slots"', b"lost-claim"),
        ("finish", b'"reports"', b""),
        ("result", b"XREAD", b"succeeded"),
    ],
)
def test_a_lost_reply_repeats_and_loses_nothing(relayed, step, asked, marker):
    relay, pool, client, _ = relayed
    relay.lose_reply(asked, marker)
    result = client.call("append", {"name": f"lost-{step}", "number": 7}, timeout=60)
    wait_for(lambda: relay.has_struck)
    assert (result.output, result.attempts, result.duplicate) == (7, 1, False)
    assert client.call("echo", timeout=60).ok
    assert len(pool.effects(f"lost-{step}")) == 1


def test_junk_in_queues_and_streams_stops_nothing(relayed, redis_server):
    _, pool, client, worker = relayed
    redis, prefix = redis_server.client(), f"{pool.namespace}:"
    assert client.call("echo", timeout=60).ok
    (group,) = redis.keys(f"{prefix}group:*")
    queue = group.replace(":group:", ":wake:")

    def message(body="[[],{},null]", content_type="application/json", **headers):
        properties = {"delivery_tag": "junk", "delivery_info": {"exchange": "", "routing_key": queue}}
        return json.dumps({"body": body, "content-type": content_type, "headers": headers, "properties": properties})

    wake = {"task": "executor_pool.wake", "id": "junk"}
    junk = [
        *(b"\xff\x00", "", "null", "[]", "{}", "[" * 100_000, '{"properties": 1}'),
        message(),
        message(task="someone.elses", id="1"),
        message(task="executor_pool.wake"),
        message("not json", **wake),
        message("[[1, 2], {}, null]", **wake),
        message(content_type="application/x-python-serialize", **wake),
        message(eta="2999-01-01T00:00:00+00:00", **wake),
        message(expires="1999-01-01T00:00:00+00:00", **wake),
    ]
    redis.lpush(queue, *junk)
    for entry in junk:
        redis.publish(f"/0.{pool.namespace}.celery.pidbox", entry)
    assert client.call("echo", timeout=60).ok

    for stream in (f"{prefix}journal", *redis.keys(f"{prefix}results:*")):
        redis.xadd(stream, {"junk": "{"})
        redis.xadd(stream, {"type": "ended", "id": "x", "action": "[1]"}, id=f"{2**63}-0")
    assert client.call("echo", timeout=10).ok
    for key in (queue, f"{prefix}journal", f"{prefix}results:{client._inner._connection.inbox.name}"):
        redis.set(key, "of the wrong type")
    assert client.call("echo", timeout=10).ok
    assert worker.alive


def test_silent_connections_cost_no_lease(relayed, redis_server):
    relay, pool, _, worker = relayed
    with Pool(redis_server.url, pool.folder, pool.namespace, lease_seconds=LEASE) as near, near.sync_client() as client:
        running = [begin(pool, client, name) for name in ("read", "write")]
        near.worker(TOOLS, "--queues", "other")  # it would reap any lease that lapsed
        relay.go_silent()
        waiting = client.submit("echo")
        outlast_a_lease()
        pool.release("read")
        pool.release("write")
        assert [handle.result(60).output for handle in running] == [{"pid": worker.pid, "attempt": 1}] * 2
        assert waiting.result(60).ok


async def test_a_full_redis_refuses_submits_and_finishes_what_it_accepted(start_redis, tmp_path):
    server = start_redis("--maxmemory", "16mb", "--maxmemory-policy", "noeviction")

    async def read_and_let_expire(handle):
        """The other outputs need its room. A short retention would race with the reading."""
        result = await handle.result(60)
        redis.unlink(f"{pool.namespace}:action:{handle.id}", f"{pool.namespace}:payload:{handle.id}")
        return result

    with Pool(server.url, tmp_path) as pool, server.client() as redis:
        pool.worker(TOOLS)
        async with pool.client() as client, pool.operator() as operator:
            await operator.pause("echo")
            accepted = []
            with pytest.raises(PoolFull, match="maxmemory"):
                for _ in range(1000):
                    accepted.append(await client.submit("echo", {"text": "x" * 50_000}))
            assert redis.info("memory")["used_memory"] < 16 * 2**20
            await operator.resume("echo")
            results = await asyncio.gather(*map(read_and_let_expire, accepted))
            assert len(results) > 50 and {len(result.output) for result in results} == {50_000}


def pids(pool, name):
    return {effect["pid"] for effect in pool.effects(name)}
