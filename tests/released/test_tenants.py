"""The names in a release's data gain their tenant, in Redis, its journal and the audit."""

import json
import sqlite3
from contextlib import closing

import pytest
from alembic import command, config
from sqlalchemy import MetaData, Table, text

from executor_pool import Filter
from executor_pool.audit import database
from executor_pool.ledger.journal import read_journal
from executor_pool.ledger.migration import migrate
from planner_client import Agent, Delegate, Refused
from planner_client.core.refs import Ref
from tests.audit.archives import DAY, pass_time
from tests.audit.conftest import Desk, both_databases, database_url, postgres
from tests.audit.test_erase import READS
from tests.planners.turns import calling

from .load import FORMAT_1, FORMAT_2, RELEASES

__all__ = ["database_url", "postgres"]


def copy_audit(path, desk):
    """Makes the desk's database, of either kind, what the SQLite file is: the same revision and the same rows."""
    with closing(sqlite3.connect(path)) as old, desk.database.writing() as connection:
        old.row_factory = sqlite3.Row
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(database._MIGRATIONS))
        command.upgrade(settings, old.execute("SELECT version_num FROM audit_version").fetchone()[0])
        for (name,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'audit_version'"):
            if rows := [dict(row) for row in old.execute(f"SELECT * FROM {name}")]:
                connection.execute(Table(name, MetaData(), autoload_with=connection).insert(), rows)


@pytest.fixture
async def upgrade(pool, redis_server, database_url, tmp_path):
    """Loads a release's data, lets `change(redis, key, audit)` alter it, and migrates it with no worker."""
    redis, path = redis_server.client(), tmp_path / "old.db"
    desk = Desk(pool, redis, database_url)

    async def upgrade(release, change=lambda *_: None):
        release.load(redis, path, namespace=pool.namespace, seconds_ago=700)
        with closing(sqlite3.connect(path)) as audit, audit:
            change(redis, desk.store.key, audit)
        (tmp_path / "audit.db").touch()
        copy_audit(path, desk)
        await migrate(desk.store)
        await desk.record()
        return desk

    yield upgrade
    await desk.__aexit__()


@pytest.mark.parametrize("release", RELEASES, ids=str)
async def test_nothing_names_a_tenants_run_without_its_tenant(upgrade, release):
    desk = await upgrade(release)
    refs = [Ref.read(key.split(":", 2)[2]) for key in desk.redis.scan_iter(desk.store.key("run:*"), 5000)]
    names = [ref.name for ref in refs if ref.tenant]
    assert {"support/ticket-7", "researcher/ticket-7-research", "support/loop-1"} <= set(names)

    for key in desk.redis.scan_iter(desk.store.key("*"), 5000):
        assert ":migration" not in key
        if key.split(":")[1] not in ("run-tenants", "listeners", "bells", "order", "remembered"):
            text = f"{key}' {READS[desk.redis.type(key)](desk.redis, key)}".replace("\\\\/", "/")
            assert not [name for name in names if f"{name}'" in text or f'{name}"' in text], key
    assert all(entry.version == 3 for entry in await read_journal(desk.store, count=10_000))


@both_databases
@pytest.mark.parametrize("release", RELEASES, ids=str)
async def test_a_run_is_found_and_erased_by_its_own_tenant_alone(upgrade, release):
    operator = (await upgrade(release)).operator
    summary = await operator.run_summary("ticket-7")
    assert {each.run_id for each in summary.actions} == {"ticket-7", "ticket-7-research"}
    assert summary.actions == (await operator.run_summary("ticket-7", tenant="acme")).actions
    assert (await operator.erase(Filter(run_id="ticket-7", tenant="globex"), dry_run=True)).actions == []
    report = await operator.erase(Filter(run_id="ticket-7"), dry_run=True)
    assert {each.id for each in summary.actions} <= {*report.actions, *report.left}
    if release is FORMAT_2:
        assert len((await operator.run_summary("two-tenants")).actions) == 3
        assert (await operator.recorded_trace("loop-1", planner="support"))[0].text == "Pay for order L1."
        await operator.erase(Filter(tenant="acme"))
        assert await operator.recorded_trace("loop-1", planner="support") == []
        assert (await operator.recorded_trace("deferred", planner="support"))[0].text == "Render."


@both_databases
async def test_two_tenants_that_used_one_id_in_turn_are_told_apart(upgrade):
    def reuse(redis, key, audit):
        """Makes the call of globex in the run of two tenants the first call of an earlier ticket-7."""
        old = FORMAT_2.manifest["actions"]["mixed-between"]["id"]
        audit.execute(
            "UPDATE audit_actions SET run_id = 'ticket-7', submitted_at = 1,"
            "state = replace(state, 'two-tenants', 'ticket-7') WHERE id = ?",
            [old],
        )

    operator = (await upgrade(FORMAT_2, reuse)).operator
    with pytest.raises(Refused, match="acme, globex"):
        await operator.run_summary("ticket-7")
    for tenant in ("acme", "globex"):
        assert {each.tenant for each in (await operator.run_summary("ticket-7", tenant=tenant)).actions} == {tenant}


async def test_a_run_with_two_tenants_calls_is_given_to_neither(upgrade):
    def mix(redis, key, audit):
        middle = key("action:" + redis.zrange(key("run-actions:support/ticket-7"), 1, 1)[0])
        redis.hset(middle, "state", json.dumps(json.loads(redis.hget(middle, "state")) | {"tenant": "globex"}))

    desk = await upgrade(FORMAT_1, mix)
    async with desk.pool.client("support") as client:
        assert await client.run("ticket-7").memory() == FORMAT_1.manifest["runs"]["ticket-7"]["memory"]
        assert await client.run("ticket-7", tenant="acme").memory() == {}


async def test_schedules_and_job_ids_get_their_tenant_and_tool(upgrade):
    desk = await upgrade(FORMAT_2)
    async with desk.pool.client("support") as client:
        assert [await client.unschedule("weekly", tenant=each) for each in ("globex", "acme")] == [False, True]
        pending = FORMAT_2.manifest["chats"]["deferred"]["pending"][0]
        await client.complete("job-of-chat", "another's", tool="render", tenant="acme")
        assert await client.complete("job-of-chat", "its own", tool="render", tenant="globex")
        assert (await client.handle(pending).result(60)).output == "its own"


async def test_a_released_chat_ends_with_its_old_and_its_new_delegates(upgrade):
    desk = await upgrade(FORMAT_2)
    async with desk.pool.client("support") as client:
        old, new = (
            client.run(name, tenant=FORMAT_2.manifest["chats"][name]["tenant"]) for name in ("delegated", "idle")
        )
        helper = Delegate("helper", "Helps.", Agent(lambda prompt: "Helped."))
        turns = iter([calling("helper", goal="Help"), "Done."])
        state = await new.resume(
            Agent(lambda prompt: next(turns), name="parrot", delegates=[helper], files=False), "Go on"
        )
        delegates = old.child("delegated/t1.1"), new.child(f"idle/t{state.turns - 1}.1")
        assert all([await each.messages() for each in delegates])
        await old.cancel()
        await new.close()
    for ms in (2 * DAY, 1, 1):
        await pass_time(desk, ms)
    kept = desk.redis.keys(desk.store.key("run-data:*"))
    assert [key for key in kept if "support/delegated" in key or "support/idle" in key] == []


async def test_long_lists_are_converted_in_several_steps(upgrade):
    def multiply(redis, key, audit):
        weekly = json.loads(redis.hget(key("schedules"), "support/weekly"))
        copies = {f"support/{n}": json.dumps(weekly | {"name": str(n)}) for n in range(700)}
        redis.hset(key("schedules"), mapping=copies)
        redis.rpush(key("joins:many"), *["run support/ticket-7"] * 500)
        last = int(redis.xrevrange(key("journal"), count=1)[0][0].partition("-")[0])
        for number in range(1, 41):
            redis.xadd(key("journal"), {"filler": "x" * 150_000}, id=f"{last}-{number}")

    desk = await upgrade(FORMAT_2, multiply)
    key = desk.store.key
    assert set(desk.redis.lrange(key("joins:many"), 0, -1)) == {f"run {Ref('support', 'ticket-7', 'acme')}"}
    assert [Ref.read(ref).tenant for ref in desk.redis.hkeys(key("schedules"))].count("acme") == 701
    assert sum("filler" in fields for _, fields in desk.redis.xrange(key("journal"))) == 40
    assert await desk.operator.gaps() == []


@both_databases
async def test_the_calls_on_record_count_as_usage_once(upgrade):
    desk = await upgrade(FORMAT_2)
    ran = "ended_at IS NOT NULL AND state LIKE '%first_started_at%'"
    own = """(state NOT LIKE '%"internal"%' OR state LIKE '%"undoes"%')"""
    query = f"SELECT tenant, count(*), sum(cost) FROM audit_actions WHERE {ran} AND {own} GROUP BY tenant"
    with desk.database.reading() as connection:
        expected = {tenant: (calls, pytest.approx(cost)) for tenant, calls, cost in connection.execute(text(query))}
    assert len(expected) > 1
    assert {each.tenant: (each.calls, each.cost) for each in await desk.operator.usage()} == expected
