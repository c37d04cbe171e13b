"""One caller's trouble stays with that caller."""

import asyncio
from functools import partial
from itertools import accumulate

from executor_pool import Filter
from executor_pool.ledger.journal import read_journal
from executor_pool.worker.outbox import Outbox
from tests.support.processes import CLI, wait_for

from .conftest import TOOLS, ask, finding, metric, opened

MIB = 2**20


def test_hung_threads_leave_room_for_others_and_their_worker_is_flagged_and_exits(pool):
    worker = pool.worker(TOOLS, "-c", "8", grace_seconds=1)
    for _ in range(13):
        pool.planner.submit("hang")
    wait_for(lambda: any(each.failing for each in pool.ops.status().workers))

    assert pool.planner.call("pay", {"order_id": "A1"}, timeout=8).ok
    assert finding(pool, "slots")[0] == "problem"
    assert "slots to calls that do not stop" in ask(pool, "health", code=1)
    assert "slots to calls that do not stop" in " ".join(ask(pool, "status").split())
    assert metric(pool, "failing_workers") == 1 and metric(pool, "lost_slots") >= 4
    assert worker.popen.wait(60) == 1
    assert "Calls of hang hold" in worker.log


def test_a_backlog_leaves_a_slot_for_another_tool(pool):
    pool.worker(TOOLS, "-c", "8")
    backlog = [pool.planner.submit("slow", {"name": "backlog"}) for _ in range(30)]
    wait_for(lambda: len(pool.effects("slow")) >= 7)

    with pool.sync_client("other") as other:
        assert all(other.call("whose", timeout=30).ok for _ in range(5))

    pool.release("backlog")
    assert all(handle.result(60).ok for handle in backlog)


async def test_a_worker_holds_no_more_large_outputs_than_it_has_slots(pool):
    pool.worker(TOOLS, "-c", "16")
    async with pool.client() as client:
        handles = await asyncio.gather(*(client.submit("large", {"size": 600_000}) for _ in range(60)))
        assert {len((await handle.result(60)).output) for handle in handles} == {600_000}
        entries = await read_journal(client._store, count=1000)

    steps = [{"started": 1, "ended": -1}.get(event["type"], 0) for entry in entries for event in entry.events]
    assert steps.count(1) == 60
    assert max(accumulate(steps)) <= 16


async def test_small_reports_overtake_large_outputs_but_not_the_other_way_round():
    ready, freed, sent = asyncio.Event(), [], []
    outbox = Outbox(ready.set)
    for name in ("a", "b", "c"):
        for _ in range(50):
            outbox.add({"id": name, "progress": "{}"}, list)
        outbox.add({"id": name, "output": "x" * 100_000}, list, partial(freed.append, name))
    outbox.add({"id": "small", "output": "1"}, list, partial(freed.append, "small"))
    assert freed == ["small"]

    while len(freed) < 4:
        while not outbox:
            ready.clear()
            await ready.wait()
        outbox.settle(batch := outbox.take(), [])
        sent += [(parcel.report["id"], "output" in parcel.report) for parcel in batch]

    assert [name for name, is_last in sent if is_last] == ["a", "small", "b", "c"]
    assert all(sent[: sent.index((name, True))].count((name, False)) == 50 for name in "abc")


async def test_pollers_do_not_each_get_a_copy_of_an_output(start_redis, tmp_path):
    server = start_redis()
    with opened(server.url, tmp_path) as pool:
        pool.worker(TOOLS)
        handle = pool.planner.submit("large", {"size": 500_000, "after": "polled"})
        for _ in range(100):
            async with pool.client() as client:
                await client.handle(handle.id).state()
        before = server.client().info("memory")["used_memory"]

        pool.release("polled")

        assert len(handle.result(60).output) == 500_000
        assert server.client().info("memory")["used_memory"] - before < 8 * MIB


async def test_large_outputs_stay_within_maxmemory_and_push_no_payment_out_of_the_audit(start_redis, tmp_path):
    server = start_redis("--maxmemory", "40mb")
    with opened(server.url, tmp_path, database_url=f"sqlite:///{tmp_path}/audit.db") as pool:
        recorder = pool.start(*CLI, "recorder")
        pool.worker(TOOLS)
        recorder.wait_for_log("ready.")
        memory = server.client()
        async with pool.client("greedy") as greedy:
            await asyncio.gather(*(greedy.submit("large", {"size": 900_000}) for _ in range(150)))
        used = []

        def look():
            used.append(memory.info("memory")["used_memory"])
            return used[-1] > 20 * MIB

        wait_for(look)
        payments = []
        for number in range(30):
            payments.append(pool.planner.call("pay", {"order_id": str(number)}, timeout=30))
            look()

        assert all(payment.ok for payment in payments)
        assert max(used) < 40 * MIB
        wait_for(lambda: len(pool.ops.recorded(Filter(tool="pay", status="succeeded"))) == 30)
        assert pool.ops.gaps() == [] and recorder.alive
        assert "large outputs wait" in finding(pool, "memory")[1]
        pool.worker(TOOLS)
