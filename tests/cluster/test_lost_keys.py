"""A move whose target fails before its replica has the keys, which the source has deleted by then."""

import pytest

from planner_client.redis.address import Address
from planner_client.redis.store import Store
from tests.faults.conftest import TOOLS, begin, ending
from tests.promises.conftest import opened
from tests.support.cluster import slot_of
from tests.support.processes import CLI, wait_for

from .test_cluster import assert_refused, replica_and_master, url_of


def places(cluster, stem):
    """A namespace, its slot and master, and another master with its replica."""
    replica, target = replica_and_master(cluster)
    source = next(port for port in cluster.masters() if port != target)
    return (namespace := cluster.namespace_on(source, stem)), slot_of(namespace), source, target, replica


def lose(cluster, keys, source):
    """Moves the keys, and has the target's replica take over without them."""
    replica, target = replica_and_master(cluster)
    with cluster.cut_off(replica, target):
        cluster.move_keys(keys, source, target)
        cluster.servers[target].kill()
        cluster.promote(replica, "TAKEOVER")
    cluster.servers[target].start()
    wait_for(lambda: cluster.is_in_step(target))
    cluster.wait_until_agreed()


@pytest.mark.parametrize("lost", [["journal"], ["home", "peers"]], ids=" and ".join)
async def test_a_loss_while_no_process_ran_is_noticed(cluster, lost):
    async def send(command, name, *words):
        store = Store(Address.resolve(url_of(source), namespace))
        try:
            return await store.command(command, store.key(name), *words, patience=60)  # a node may be slow
        finally:
            await store.close()

    namespace, slot, source, target, replica = places(cluster, lost[0])
    await send("SET", "journal", 1)
    assert await send("HGET", "meta", "torn") is None
    cluster.begin_move(slot, source, target)
    lose(cluster, [f"{{{namespace}}}:{name}" for name in lost], source)
    cluster.give_up_move(slot, source, replica)
    assert await send("HGET", "meta", "torn") == b"new"


@pytest.mark.parametrize("has_audit", [True, False], ids=["ended, with an audit", "given up, without one"])
def test_the_pool_is_mended_and_repeats_nothing(cluster, tmp_path, has_audit):
    namespace, slot, source, target, replica = places(cluster, f"torn-{has_audit}-")
    audit = {"database_url": f"sqlite:///{tmp_path}/audit.db"} if has_audit else {}
    with opened(url_of(source), tmp_path, namespace, lease_seconds=60, **audit) as pool:
        if has_audit:
            pool.start(*CLI, "recorder").wait_for_log(" ready.")
        worker = pool.worker(TOOLS)
        done = pool.planner.call("append", {"name": "done"}, key="done", timeout=60)
        running = begin(pool, pool.planner, "write")
        pool.ops.pause("changed")
        kept, lost = (pool.planner.submit("changed", {"name": name}) for name in ("kept", "lost"))

        cluster.begin_move(slot, source, target)
        cluster.move_keys([f"{{{namespace}}}:meta"], source, target)
        assert_refused(pool.url, namespace, "is being moved")
        parts = (done.id, running.id, lost.id, ":key:", ":remembered:", ":lane", ":arrivals", ":lease")
        lose(cluster, [key for key in cluster.keys(slot, source) if any(map(key.count, parts))], source)
        if has_audit:
            cluster.begin_move(slot, source, replica)
            cluster.end_move(slot, source, replica)
        else:
            cluster.give_up_move(slot, source, replica)

        assert pool.planner.call("append", {"name": "done"}, key="done", timeout=60).id == done.id
        assert ending(lost)[:2] == ("unknown", "lost")
        pool.release("write")
        wait_for(lambda: running.state().status == "succeeded")
        pool.ops.resume("changed")
        assert ending(kept) == ("succeeded", None, 1)
        assert [len(pool.effects(name)) for name in ("done", "write", "kept", "lost")] == [1, 1, 1, 0]
        if has_audit:
            restore = wait_for(lambda: pool.ops.audit_status().restore)
            assert restore.was_torn and set(restore.unknown_ids) == {running.id, lost.id}
        else:
            worker.wait_for_log("may have lost keys")
