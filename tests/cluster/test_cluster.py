"""A pool on a real Redis Cluster, whose slot is moved and whose master is replaced."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, repeat

import httpx
import pytest

from executor_pool import Filter
from executor_pool.ledger.connection import connect
from executor_pool.local.servers import free_port
from planner_client import Client, RedisUnavailable, SyncClient
from planner_client.redis.address import Address
from planner_client.redis.cluster import last_master
from planner_client.redis.store import Store
from tests.api.support import Caller, serve, token
from tests.faults.conftest import TOOLS, begin, ending
from tests.faults.test_setups import exercise
from tests.monitor.support import address_of, start_flower
from tests.promises.conftest import ask, finding, opened
from tests.support.cluster import slot_of
from tests.support.pool import Pool
from tests.support.processes import CLI, ROOT, eventually, wait_for
from tests.toolkit.test_mcp_server import connect as connect_mcp


def url_of(port):
    return f"redis://127.0.0.1:{port}"


def replica_and_master(cluster):
    (replica,) = set(cluster.ports) - set(cluster.masters())
    return replica, cluster.ask(replica, "ROLE")[2]


def places(cluster, namespace):
    """The namespace's slot, its master, and another master."""
    source = cluster.master_of(slot := slot_of(namespace))
    return slot, source, next(port for port in cluster.masters() if port != source)


def move(cluster, namespace, target=None):
    slot, source, other = places(cluster, namespace)
    if source != (target := target or other):
        cluster.begin_move(slot, source, target)
        cluster.end_move(slot, source, target)


def bring_to_the_replicated_shard(cluster, pool):
    replica, master = replica_and_master(cluster)
    move(cluster, pool.namespace, master)
    assert pool.planner.call("append", {"name": "replicated"}, timeout=60).ok
    return replica, master


@pytest.fixture(scope="module")
def pool(cluster, tmp_path_factory):
    """Its URL names a master that is never killed. Its leases are long, so that none lapses on a busy machine."""
    folder = tmp_path_factory.mktemp("pool")
    with opened(
        url_of(cluster.ports[2]), folder, lease_seconds=60, database_url=f"sqlite:///{folder}/audit.db"
    ) as pool:
        pool.start(*CLI, "recorder").wait_for_log(" ready.")
        pool.node = pool.worker(TOOLS)
        yield pool


@contextmanager
def nothing_lost_or_repeated(pool, name):
    """Across the block, a write runs, a key holds, and calls keep coming."""
    first = pool.planner.call("append", {"name": f"{name}-keyed"}, key=name, timeout=60)
    running, numbers = begin(pool, pool.planner, "write", f"{name}-running"), []

    def keep_calling():
        while not is_over:
            numbers.append(pool.planner.call("append", {"name": name, "number": len(numbers)}, timeout=60).unwrap())

    with ThreadPoolExecutor(1) as thread:
        is_over = False
        calling = thread.submit(keep_calling)
        try:
            yield
            so_far = len(numbers)
            wait_for(lambda: len(numbers) > so_far + 1 or calling.done())
        finally:
            is_over = True
        calling.result()
    pool.release(f"{name}-running")
    assert ending(running) == ("succeeded", None, 1)
    assert [effect["number"] for effect in pool.effects(name)] == numbers == list(range(len(numbers)))
    assert pool.planner.call("append", {"name": f"{name}-keyed"}, key=name, timeout=60).id == first.id
    wait_for(lambda: not pool.ops.audit_status().behind_seconds)
    audit = pool.ops.audit_status()
    assert (audit.gaps, audit.restore) == ([], None)
    assert pool.node.alive


def refusal(url, namespace):
    async def ask():
        store = Store(Address.resolve(url, namespace), patience=0)
        try:
            await store.run("about", {})
        finally:
            await store.close()

    with pytest.raises(RedisUnavailable) as caught:
        asyncio.run(ask())
    return str(caught.value)


def assert_refused(url, namespace, because):
    """No request is served. On a busy machine a refusal may first name a node that was slow to answer."""
    wait_for(lambda: because in refusal(url, namespace))


async def test_any_node_leads_to_the_pool_and_all_its_keys_are_in_one_slot(cluster, pool):
    results = []
    for port in cluster.ports:
        async with Client(url_of(port), planner="tester", namespace=pool.namespace) as client:
            results.append(await client.call("append", {"name": "anywhere"}, key="anywhere", timeout=60))
    assert len({result.id for result in results}) == len(pool.effects("anywhere")) == 1
    slot, master, _ = places(cluster, pool.namespace)
    keys = {port: cluster.ask(port, "KEYS", f"*{pool.namespace}*") for port in cluster.masters()}
    assert all(key.startswith(f"{{{pool.namespace}}}:") for key in keys.pop(master))
    assert not any(keys.values())
    level, message = finding(pool, "cluster")
    assert f"slot {slot}, on 127.0.0.1:{master}" in message
    assert level == "problem"  # the other masters keep nothing on disk


async def test_a_url_that_leads_to_another_node_each_time_is_not_taken_for_the_master(cluster):
    _, master, other = places(cluster, "balanced")
    ports = chain([master, master], repeat(other))  # the first connection only finds that this is a cluster

    async def pipe(reader, writer):
        with closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def balance(reader, writer):
        replies, requests = await asyncio.open_connection("127.0.0.1", next(ports))
        await asyncio.gather(pipe(reader, requests), pipe(replies, writer), return_exceptions=True)

    async with await asyncio.start_server(balance, "127.0.0.1", 0) as balancer:
        store = Store(Address.resolve(url_of(balancer.sockets[0].getsockname()[1]), "balanced"))
        try:
            assert await store.command("EXISTS", store.key("home")) == 1
        finally:
            await store.close()
    assert last_master(store.address).port == master


def test_tls_and_the_documented_acl_user(cluster, tmp_path):
    rule = re.search(r"ACL SETUSER[^`]*", (ROOT / "docs/redis.md").read_text())[0].replace("PASSWORD", "p@ss/1")
    for port in cluster.ports:
        cluster.ask(port, *rule.split())
    tls_port = cluster.ask(places(cluster, "executor-pool")[2], "CONFIG", "GET", "tls-port")[1]
    url = f"rediss://pool:p%40ss%2F1@127.0.0.1:{tls_port}?ssl_ca_certs={cluster.certificate}"

    assert "p@ss" not in exercise(url, tmp_path, "executor-pool")
    refused = {entry[entry.index("object") + 1] for port in cluster.ports for entry in cluster.ask(port, "ACL", "LOG")}
    assert refused <= {"config|get"}
    assert "refused access" in refusal(url.replace("p%40ss", "wrong"), "executor-pool")
    assert "is not trusted" in refusal(url.partition("?")[0], "executor-pool")


def test_a_master_that_announces_a_wrong_address_is_named(cluster):
    asked, master = [port for port in cluster.masters() if port != replica_and_master(cluster)[1]]
    namespace, wrong = cluster.namespace_on(master, "hidden"), free_port()
    cluster.ask(master, "CONFIG", "SET", "cluster-announce-port", wrong)
    try:
        wait_for(lambda: f":{wrong}@" in cluster.ask(asked, "CLUSTER", "NODES"))
        assert re.search(f"names 127.0.0.1:{wrong} as the master.*cluster-announce", refusal(url_of(asked), namespace))
    finally:
        cluster.ask(master, "CONFIG", "SET", "cluster-announce-port", 0)
        wait_for(lambda: all(f":{wrong}@" not in cluster.ask(port, "CLUSTER", "NODES") for port in cluster.ports))


@pytest.mark.parametrize("moved", ["none", "meta", "all but meta", "all"])
def test_no_script_runs_on_a_slot_that_is_half_moved(cluster, pool, moved):
    slot, source, target = places(cluster, pool.namespace)
    meta = f"{{{pool.namespace}}}:meta"
    with nothing_lost_or_repeated(pool, moved):
        cluster.begin_move(slot, source, target)
        before, keys = cluster.ask(source, "HGETALL", meta), cluster.keys(slot, source)
        chosen = {"none": [], "meta": [meta], "all but meta": list(set(keys) - {meta}), "all": keys}[moved]
        cluster.move_keys(chosen, source, target)
        for port in cluster.ports:
            assert_refused(url_of(port), pool.namespace, "is being moved")
        assert {*cluster.keys(slot, source), *cluster.keys(slot, target)} <= set(keys)
        assert meta in chosen or cluster.ask(source, "HGETALL", meta) == before
        cluster.end_move(slot, source, target)


@pytest.mark.parametrize("by", ["SETSLOT STABLE", "a failover"])
def test_a_move_that_is_forgotten_halfway_stops_the_pool_until_it_is_ended(cluster, pool, by):
    replica, _ = bring_to_the_replicated_shard(cluster, pool)
    slot, source, target = places(cluster, pool.namespace)
    with nothing_lost_or_repeated(pool, by), pool.sync_client() as idle, ThreadPoolExecutor(1) as thread:
        idle.catalog()
        cluster.begin_move(slot, source, target)
        cluster.move_keys(
            [key for key in cluster.keys(slot, source) if ":key:" in key or ":remem" in key], source, target
        )
        if by == "a failover":
            cluster.promote(source := replica)
            cluster.wait_until_agreed()
        else:
            assert_refused(pool.url, pool.namespace, "is being moved")
            for port in (target, source):  # the target now hides its keys
                cluster.ask(port, "CLUSTER", "SETSLOT", slot, "STABLE")
        again = thread.submit(idle.call, "append", {"name": f"{by}-keyed"}, key=by, timeout=60)
        is_forgotten = f"[{slot}->-" not in cluster.ask(source, "CLUSTER", "NODES")  # Valkey's replicas know of moves
        try:
            assert_refused(pool.url, pool.namespace, f"keys on 127.0.0.1:{target}" if is_forgotten else "being moved")
        finally:
            cluster.begin_move(slot, source, target)
            cluster.end_move(slot, source, target)
        assert again.result().duplicate


async def test_a_new_process_notices_a_move_that_was_given_up_while_none_ran(cluster):
    store = connect(Address.resolve(url_of(cluster.ports[0]), "unwatched"))
    await store.command("SET", store.key("moved"), 1)
    await store.close()
    slot, source, target = places(cluster, "unwatched")
    cluster.begin_move(slot, source, target)
    cluster.move_keys(["{unwatched}:moved"], source, target)
    for port in (target, source):
        cluster.ask(port, "CLUSTER", "SETSLOT", slot, "STABLE")
    try:  # another URL stands for another process
        await asyncio.to_thread(assert_refused, url_of(cluster.ports[1]), "unwatched", f"keys on 127.0.0.1:{target}")
    finally:
        move(cluster, "unwatched", target)


def test_a_forgotten_move_of_another_slot_does_not_stop_a_pool_at_work(cluster, pool):
    _, master, _ = places(cluster, pool.namespace)
    wait_for(lambda: cluster.ask(master, "PUBSUB", "CHANNELS", f"{{{pool.namespace}}}:alive:*"))
    slot, source, target = places(cluster, stranger := cluster.namespace_on(master, "stranger"))
    cluster.ask(source, "SET", stranger, 1)
    cluster.begin_move(slot, source, target)
    cluster.move_keys([stranger], source, target)
    for port in (target, source):
        cluster.ask(port, "CLUSTER", "SETSLOT", slot, "STABLE")
    try:
        with SyncClient(f"{pool.url}/", namespace=pool.namespace, patience=0) as newcomer:  # a URL not used yet
            assert newcomer.call("echo", timeout=60).ok
    finally:
        cluster.begin_move(slot, source, target)
        cluster.end_move(slot, source, target)


def test_an_atomic_move(cluster, pool):
    with nothing_lost_or_repeated(pool, "atomic"):
        cluster.move_atomically(*places(cluster, pool.namespace))
    pool.node.wait_for_log(f"slot is now on 127.0.0.1:{places(cluster, pool.namespace)[1]}")


def test_a_planned_failover(cluster, pool):
    replica, master = bring_to_the_replicated_shard(cluster, pool)
    with nothing_lost_or_repeated(pool, "planned"):
        cluster.promote(replica)
    wait_for(lambda: cluster.is_in_step(master))
    cluster.wait_until_agreed()


def test_a_killed_master_is_outlived_even_by_a_client_whose_url_names_it(cluster, pool):
    replica, master = bring_to_the_replicated_shard(cluster, pool)
    with Pool(url_of(master), pool.folder, pool.namespace).sync_client() as client:
        client.catalog()
        with nothing_lost_or_repeated(pool, "killed"):
            cluster.servers[master].kill()
            cluster.promote(replica, "TAKEOVER")
        assert client.call("echo", timeout=60).ok
    cluster.servers[master].start()
    wait_for(lambda: cluster.is_in_step(master))
    cluster.wait_until_agreed()


async def test_calls_are_accepted_after_a_move_while_no_worker_is_up(cluster, tmp_path):
    with Pool(url_of(cluster.ports[0]), tmp_path) as pool:
        assert pool.worker(TOOLS).stop() == 0
        move(cluster, pool.namespace)
        async with pool.client(patience=0) as client:
            assert (await (await client.submit("echo")).state()).status == "queued"


async def test_a_walk_over_keys_misses_none_when_the_slot_moves(cluster):
    store, names = connect(Address.resolve(url_of(cluster.ports[0]), "walked")), {f"k:{n}" for n in range(300)}
    await store.command("MSET", *(word for name in names for word in (store.key(name), 1)))
    pages = store.scan("SCAN", match=store.key("k:*"), count=150)
    found = await anext(pages)
    move(cluster, "walked")
    found += [key async for page in pages for key in page]
    await store.close()
    assert set(map(store.name_of, found)) == names


async def test_flower_the_api_mcp_and_commands_follow_the_slot(cluster, pool):
    flower = start_flower(pool, env={"FLOWER_UNAUTHENTICATED_API": "true"})
    _, api = serve(pool, "--mcp")
    async with httpx.AsyncClient(base_url=address_of(flower), timeout=60, trust_env=False) as http:

        async def sees_a_call():
            call = await Caller(http, api, "support").call("echo", {"text": "hello"}, wait=60)
            assert call["output"] == "hello"
            await asyncio.sleep(0.2)
            ids.add(call["id"])
            return ids & (await http.get("/api/tasks")).json().keys()

        async def hears_the_worker():
            reply = await http.get("/api/workers", params={"refresh": 1})
            return any(worker.get("active_queues") for worker in reply.json().values())

        ids = set()
        await eventually(sees_a_call)
        slot, source, _ = places(cluster, pool.namespace)
        move(cluster, pool.namespace)
        ids.clear()
        await eventually(sees_a_call)
        await eventually(hears_the_worker)
        (queue,) = (await http.get("/api/queues/length")).json()["active_queues"]
        assert queue["name"].startswith(f"{pool.namespace}:wake:")
        assert queue["name"] in (await http.get("/broker")).text
    async with connect_mcp(f"{api}/mcp", token=token("support")) as mcp:
        assert "hi" in (await mcp.call_tool("echo", {"text": "hi"})).content[0].text
    master = cluster.master_of(slot)
    await eventually(lambda: cluster.ask(master, "PUBSUB", "CHANNELS", f"{{{pool.namespace}}}:alive:*"))

    assert "echo" in ask(pool, "status") and ask(pool, "migrate")
    pool.planner.call("echo", {"text": "private"}, tenant="leaver", timeout=60)
    cluster.ask(source, "SAVE")
    saves = int(re.search(r"rdb_saves:(\d+)", cluster.ask(source, "INFO"))[1])
    report = pool.ops.erase(Filter(tenant="leaver"))
    assert (len(report.actions), report.left) == (1, {})
    assert f"rdb_saves:{saves + 1}" in cluster.ask(source, "INFO")  # its files date from when it had the slot
