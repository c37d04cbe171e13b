"""The migration under stress, and what each process is told before and after it."""

import asyncio
import json
import re
import time
from collections import Counter
from contextlib import suppress

import pytest
from redis import ResponseError

from executor_pool.ledger import library
from executor_pool.ledger.connection import connect, install
from executor_pool.ledger.migration import OldWorkers, migrate
from planner_client import RedisUnavailable
from planner_client.redis.address import Address
from tests.faults.relay import Relay
from tests.promises.conftest import ask, finding, opened, start_redis
from tests.support.processes import CLI, wait_for

from .load import FORMAT_1, FORMAT_2, RELEASES

__all__ = ["start_redis"]

TOOLS = FORMAT_1.tools
COPIES = 3000


@pytest.fixture
def server(start_redis):
    return start_redis("--appendonly", "yes")


@pytest.fixture
def release():
    return FORMAT_1


@pytest.fixture
def pool(server, tmp_path, release):
    with opened(server.url, tmp_path) as pool:
        release.load(server.client(), files=tmp_path / "files", namespace=pool.namespace, seconds_ago=10)
        yield pool


def unconverted(server, pool):
    return list(server.client().scan_iter(f"{pool.namespace}:action:*", 5000, "hash"))


class Killed(Exception):
    pass


async def migrate_in_process(pool, steps=None):
    """Dies after that many steps. A migrator keeps nothing between two steps but its last reply."""
    store = connect(Address.resolve(pool.url, pool.namespace))
    command, taken = store.command, 0

    async def counted(*words):
        nonlocal taken
        reply = await command(*words)
        if words[0] == "FCALL" and (taken := taken + 1) == steps:
            raise Killed
        return reply

    store.command = counted
    try:
        return await migrate(store)
    finally:
        await store.close()


def test_nothing_is_migrated_while_an_old_worker_lives_and_a_new_worker_waits_for_its_turn(pool, server):
    workers = f"{pool.namespace}:workers"
    server.client().zadd(workers, {"old@host#1": time.time() * 1000 + 600_000})
    before = sorted(unconverted(server, pool))

    assert "Stop old@host" in ask(pool, "migrate", code=1)
    worker = pool.worker(TOOLS, wait=False).wait_for_log("Stop old@host")
    assert server.client().hget(f"{pool.namespace}:meta", "format") == "1"
    assert sorted(unconverted(server, pool)) == before

    server.client().zrem(workers, "old@host#1")
    worker.wait_for_log(" ready.")
    assert unconverted(server, pool) == []
    assert "nothing to migrate" in ask(pool, "migrate")


def install_earlier_library(server, pool):
    """As far as a later release can tell, this is the library of format 2."""
    name = Address.resolve(pool.url, pool.namespace).function
    refusal = "RELEASE the workers have an older release than this program. Upgrade them first"
    answer = f"function(_, given) return given[2] == '1' and 'served' or redis.error_reply('{refusal}') end"
    server.client().function_load(f"#!lua name={name}\nredis.register_function('{name}', {answer})", replace=True)
    return lambda: server.client().fcall(name, 0, "work", 1, "{}")


@pytest.mark.parametrize("release", [FORMAT_2])
async def test_old_workers_keep_their_functions_until_they_stop_and_are_refused_afterwards(pool, server):
    old_request, workers = install_earlier_library(server, pool), f"{pool.namespace}:workers"
    server.client().zadd(workers, {"old@host#1": time.time() * 1000 + 600_000})
    with pytest.raises(OldWorkers):
        await migrate_in_process(pool)
    async with pool.client("support") as client:
        with pytest.raises(RedisUnavailable, match="executor-pool migrate"):
            await client.submit("send", {"to": "a"})
    assert old_request() == "served"

    server.client().zrem(workers, "old@host#1")
    await migrate_in_process(pool)

    with pytest.raises(ResponseError, match="FORMAT the ledger is of format 3, and this program is of an earlier"):
        old_request()
    assert len(server.client().function_list()) == 1


def contents(redis, namespace):
    """The ledger's keys with their types and sizes."""
    sizes = {"hash": redis.hlen, "list": redis.llen, "set": redis.scard, "zset": redis.zcard, "stream": redis.xlen}
    kinds = {key: redis.type(key) for key in redis.scan_iter(f"{namespace}:*", 5000)}
    names = {key: re.sub(r"step-\w+", "step", key.partition(":")[2]) for key in kinds}  # a step's id is made up
    return Counter((names[key], kind, sizes.get(kind, redis.exists)(key)) for key, kind in kinds.items())


@pytest.mark.parametrize("release", RELEASES)
async def test_a_migrator_that_dies_after_every_step_leaves_what_an_undisturbed_one_does(server, tmp_path, release):
    left = []
    for steps in (None, 2):
        with opened(server.url, tmp_path) as pool:
            server.client().flushall()
            release.load(server.client(), namespace=pool.namespace, seconds_ago=200)
            for _ in range(200):
                with suppress(Killed):
                    await migrate_in_process(pool, steps)
                    break
            assert server.client().hget(f"{pool.namespace}:meta", "format") == "3"
            left.append(contents(server.client(), pool.namespace))
    assert left[0] == left[1]


async def test_a_new_planner_and_the_commands_are_told_to_migrate(pool):
    for _ in ("without the ledger's functions", "with them"):
        async with pool.client("support", patience=0) as client:
            with pytest.raises(RedisUnavailable, match="executor-pool migrate"):
                await client.submit("send", {"to": "a"})
        assert "executor-pool migrate" in ask(pool, "status", code=1)
        assert finding(pool, "format")[0] == "problem"


def test_a_pool_that_is_scaled_to_zero_takes_calls_and_shows_its_demand(pool):
    assert "now in format 3" in ask(pool, "migrate")

    with pool.sync_client("support") as client:
        handle = client.submit("send", {"to": "new@example.com"})
        assert client.submit("refund", {"order_id": "A1"}).id == FORMAT_1.manifest["actions"]["digest-4"]["id"]
        assert [tool.startable for tool in pool.ops.status().tools if tool.name == "send"] == [1]
        pool.worker(TOOLS)
        assert handle.result(60).output == "Hello to new@example.com"


def test_an_upgrade_that_also_changes_a_default_runs_old_calls_as_they_were_accepted(pool):
    source = (FORMAT_1.folder / "tools.py").read_text()
    (pool.folder / "changed.py").write_text(source.replace('"USD"', '"EUR"'))
    awaiting = FORMAT_1.manifest["actions"]["awaiting"]["id"]
    pool.worker("changed", cwd=pool.folder)

    assert pool.ops.approve(awaiting).arguments["currency"] == "USD"

    assert pool.ops.wait(awaiting, timeout=60).output == "Paid 250 USD"
    with pool.sync_client("support") as client:
        assert client.call("pay", {"order_id": "P0", "amount": "20"}, timeout=60).output == "Paid 20 USD"


def test_a_migration_goes_on_after_kill_9(pool, server):
    redis, meta = server.client(), f"{pool.namespace}:meta"
    FORMAT_1.multiply(redis, pool.namespace, "digest-3", COPIES)
    with Relay(server.port) as relay:

        def kill_once_it_has_begun():
            if (redis.hget(meta, "migration") or "0").split()[-1] == "0":
                relay.before_any_reply(kill_once_it_has_begun)
            else:
                migrator.kill()

        relay.before_any_reply(kill_once_it_has_begun)
        migrator = pool.start(*CLI, "migrate", redis_url=relay.url)
        assert migrator.popen.wait(60) == -9
    assert unconverted(server, pool)
    assert finding(pool, "format")[0] == "problem"

    assert "now in format 3" in ask(pool, "migrate")
    assert unconverted(server, pool) == []


async def test_a_migration_misses_nothing_when_redis_restarts_in_the_middle(pool, server):
    FORMAT_1.multiply(server.client(), pool.namespace, "digest-3", COPIES)
    with pytest.raises(Killed):
        await migrate_in_process(pool, steps=7)
    server.stop()
    server.start()
    wait_for(lambda: not server.client().info("persistence")["loading"])

    await migrate_in_process(pool)

    assert unconverted(server, pool) == []


async def test_migrators_that_race_convert_each_action_once(pool, server):
    redis = server.client()
    for name in ("digest-3", "failed"):
        FORMAT_1.multiply(redis, pool.namespace, name, COPIES // 2)
    FORMAT_1.multiply(redis, pool.namespace, "large-output", COPIES // 4)
    count = sum(redis.hexists(key, "state") for key in unconverted(server, pool))

    converted = await asyncio.gather(*(migrate_in_process(pool) for _ in range(3)))

    assert sum(filter(None, converted)) == count
    assert unconverted(server, pool) == []


def test_a_later_library_rolls_in_with_no_stop_and_an_earlier_worker_leaves_it(start_redis, tmp_path, monkeypatch):
    async def with_store(use):
        store = connect(Address.resolve(pool.url, pool.namespace))
        try:
            return await use(store)
        finally:
            await store.close()

    with opened(start_redis().url, tmp_path) as pool:
        assert "No worker has published" in pool.planner.call("echo", timeout=60).error.message
        pool.worker(TOOLS)
        waiting = pool.planner.submit("pay", {"order_id": "A1", "amount": "500"})
        later = library._body().replace(f"', {library.REVISION}, ", f"', {library.REVISION + 1}, ", 1)
        with monkeypatch.context() as patch:
            patch.setattr(library, "_body", lambda: later)
            patch.setattr(library, "digest", lambda: "later")
            asyncio.run(with_store(install))

        pool.worker(TOOLS)
        pool.ops.approve(waiting.id)

        assert waiting.result(60).ok
        about = asyncio.run(with_store(lambda store: store.run("about", {})))
        assert (about["revision"], about["digest"]) == (library.REVISION + 1, "later")


@pytest.mark.parametrize("release", [FORMAT_2])
@pytest.mark.parametrize("lender_has_left", [False, True])
async def test_inner_calls_that_borrow_a_line_keep_their_places_and_take_turns(pool, server, lender_has_left):
    redis, prefix = server.client(), f"{pool.namespace}:"
    lender, waiting = (FORMAT_2.manifest["actions"][name]["id"] for name in ("head-of-line", "in-line"))
    line, borrowers = f"{prefix}order:parcel|X", [f"{waiting[:-1]}{letter}" for letter in "ab"]
    record, rest = redis.get(f"{prefix}action:{waiting}").split("\n", 1)
    for order, borrower in enumerate(borrowers, 1000):
        fields = json.loads(record) | {"o": order, "bo": {"parcel|X": lender}}
        redis.set(f"{prefix}action:{borrower}", f"{json.dumps(fields)}\n{rest}")
        redis.zadd(line, {borrower: redis.zscore(line, lender) + 0.5})
    if lender_has_left:
        redis.zrem(line, lender)

    await migrate_in_process(pool)

    assert redis.zrange(line, 0, -1) == [lender] * (not lender_has_left) + [*borrowers, waiting]
    assert redis.zrange(f"{line}\n{lender}", 0, -1) == borrowers


async def test_a_run_that_had_only_joined_a_call_gets_that_calls_tenant(pool, server):
    redis, prefix, joined = server.client(), f"{pool.namespace}:", FORMAT_1.manifest["actions"]["in-run"]["id"]
    state = json.loads(redis.hget(f"{prefix}action:{joined}", "state"))
    redis.hset(f"{prefix}action:{joined}", "state", json.dumps(state | {"linked": True, "pins": 2}))
    redis.sadd(f"{prefix}links:{joined}", "run support/joiner")
    redis.zadd(f"{prefix}run-actions:support/joiner", {joined: state["order"]})
    redis.set(f"{prefix}run:support/joiner", redis.get(f"{prefix}run:support/ticket-6").replace("ticket-6", "joiner"))

    await migrate_in_process(pool)

    (run,) = map(json.loads, redis.mget(redis.keys(f"{prefix}run:*joiner*")))
    assert run["tenant"] == "acme"
    assert redis.lrange(f"{prefix}joins:{joined}", 0, -1) == [f"run {run['ref']}"]
    assert redis.zrange(f"{prefix}run-actions:{run['ref']}", 0, -1) == [joined]


async def test_a_waiting_call_keeps_the_defaults_of_its_fallback_too(pool, server):
    redis, prefix, waiting = server.client(), f"{pool.namespace}:", FORMAT_1.manifest["actions"]["awaiting"]["id"]
    fallback = {"tool": "book", "revision": json.loads(redis.hget(f"{prefix}tools", "book"))["revision"]}
    state = json.loads(redis.hget(f"{prefix}action:{waiting}", "state"))
    redis.hset(f"{prefix}action:{waiting}", "state", json.dumps(state | {"fallback": fallback}))

    await migrate_in_process(pool)

    store = connect(Address.resolve(pool.url, pool.namespace))
    try:
        (view,) = await store.run("read", {"ids": [waiting], "unmasked": True})
    finally:
        await store.close()
    assert view["input"]["defaults"] == {"pay": [[["currency"], "USD"]], "book": [[["how"], "well"]]}
