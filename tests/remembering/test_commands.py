"""A real Redis is restarted under real workers, and the commands find the pool's own audit."""

import asyncio

import pytest

from executor_pool import AuditUnavailable, Filter, Operator
from executor_pool.ledger.audit_link import read_link
from executor_pool.ledger.checkup import check_all
from planner_client import ConfigError, RedisUnavailable
from tests.audit.conftest import Desk
from tests.support.pool import Pool
from tests.support.processes import eventually

TOOLS = "tests.audit.tools"


@pytest.fixture
async def desk(server, tmp_path):
    with Pool(server.url, tmp_path) as pool:
        async with Desk(pool, server.client(), f"sqlite:///{tmp_path}/audit.db") as desk:
            desk.mend()
            yield desk


async def findings(desk):
    return {each.check: f"{each.level}: {each.message}" for each in await check_all(desk.store)}


async def test_a_worker_restores_an_old_copy_and_an_empty_redis_by_itself(desk, server):
    worker = desk.pool.worker(TOOLS)
    await desk.record()
    await desk.operator.pause("send")
    handle = await desk.client.submit("send", {"to": desk.name}, key="once")
    desk.redis.save()
    await desk.operator.resume("send")
    assert (await handle.result(30)).ok
    await desk.record()

    for options in ({}, {"database_url": desk.database_url}):  # only the copy knows where the audit is
        worker.kill(), server.kill(), server.start()
        worker = desk.pool.worker(TOOLS, **options)
        again = await desk.client.call("send", {"to": desk.name}, key="once")
        assert (again.id, again.ok, len(desk.sent)) == (handle.id, True, 1)
        assert ("was emptied" if options else "got their end from the audit: 1") in worker.log
        (server.folder / "dump.rdb").unlink(missing_ok=True)
    assert "Redis was emptied" in await desk.cli("audit", "status")


async def test_a_new_ledger_waits_for_the_audit_and_a_mere_restart_does_not(desk, server):
    desk.pool.worker(TOOLS, require_audit=True).wait_for_log("Start `executor-pool recorder`")
    assert (await findings(desk))["audit"].startswith("problem: Redis is new or has restarted")
    async with desk.pool.client(desk.name, patience=0.01) as impatient:
        with pytest.raises(RedisUnavailable, match=r"compared with the audit\. Start `executor-pool recorder`"):
            await impatient.call("send", {"to": desk.name})
    calling = asyncio.create_task(desk.client.call("send", {"to": desk.name}))
    await desk.record()
    assert (await calling).ok
    rounds = set()

    async def has_seen_it_run():  # a worker vouches only for a ledger that has answered one of its rounds since
        rounds.add(desk.redis.hget(desk.store.key("meta"), "upkeep_at"))
        return len(rounds) > 2

    await eventually(has_seen_it_run)

    desk.database.close()
    desk.database.location.file.rename(server.folder / "away.db")
    desk.redis.config_set("save", "3600 1")  # so that it saves as it stops
    server.stop(), server.start()
    assert (await desk.client.call("send", {"to": desk.name}, timeout=60)).ok  # on the word of the worker
    assert not (await read_link(desk.store)).is_compared


async def test_commands_reach_the_pools_own_audit_or_say_that_they_cannot(desk, tmp_path, monkeypatch):
    found = await findings(desk)
    assert found["audit"].startswith("note: The pool has no audit") and found["policy"].startswith("note: No policy")
    await desk.client.call("absent", tenant="acme")
    await desk.record()
    assert (await findings(desk))["audit"].startswith("problem: No recorder is at work")

    other = f"sqlite:///{tmp_path}/other.db"
    async with Desk(desk.pool, desk.redis, other) as stranger:  # which detaches the audit
        await desk.record()
        with pytest.raises(ConfigError, match=r"audit is the one at .*audit\.db, and .*other\.db is not"):
            await stranger.record()
        with pytest.raises(AuditUnavailable, match=r"audit is the one at .*audit\.db"):
            await stranger.operator.erase(Filter(tenant="acme"))

    monkeypatch.chdir(tmp_path.parent)
    monkeypatch.delenv("EXECUTOR_POOL_DATABASE_URL", raising=False)
    async with Operator(desk.pool.url, namespace=desk.pool.namespace) as elsewhere:
        report = await elsewhere.erase(Filter(tenant="acme"))
    assert (len(report.actions), report.audit) == (1, str(tmp_path / "audit.db"))
    assert "now has no audit" in await desk.cli("audit", "detach")
    assert (await read_link(desk.store)).id is None
