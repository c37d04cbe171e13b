import asyncio
import json
import random
import sqlite3
from contextlib import closing, suppress

import pytest

from executor_pool.audit.filter import Filter
from executor_pool.ledger import FORMAT
from executor_pool.ledger.audit_link import detach
from executor_pool.ledger.journal import last_mark, read_stretch
from executor_pool.ledger.record import CODES
from executor_pool.operations.recorder import Recorder
from planner_client import ConfigError
from tests.support.pool import Pool
from tests.support.processes import CLI, RedisServer, eventually

from .conftest import Desk, both_databases


async def reject(desk, count, padding=0):
    results = await asyncio.gather(*(desk.client.call("absent", {"k" * padding or "k": n}) for n in range(count)))
    return [result.id for result in results]


def assert_recorded_once(desk, ids):
    assert sorted(desk.sql("SELECT id, status FROM audit_actions")) == [(id_, "rejected") for id_ in sorted(ids)]
    expected = [(action_id, kind) for action_id in sorted(ids) for kind in ("ended", "submitted")]
    assert sorted(desk.sql("SELECT coalesce(action_id, ''), type FROM audit_events")) == expected


async def caught_up(desk):
    async def done():
        return desk.sql("SELECT mark FROM audit_cursors") == [(await last_mark(desk.store),)]

    await eventually(done)


def start_recorder(desk):
    return desk.pool.start(*CLI, "recorder", database_url=desk.database_url)


@pytest.fixture
async def in_background():
    tasks = []
    yield lambda desk: tasks.append(asyncio.create_task(Recorder(desk.store, desk.database).run()))
    for task in tasks:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def packed(state):
    return json.dumps({CODES[name]: value for name, value in state.items() if name in CODES})


def forge(desk, *fields, version=FORMAT):
    """Appends an entry that continues the journal, as a script with a fault might."""
    meta = desk.store.key("meta")
    offset, mark = (int(value) for value in desk.redis.hmget(meta, "journal_offset", "journal_mark"))
    head = ("v", version, "at", mark // 1000, "mark", mark + 1, "previous", mark)
    desk.redis.execute_command("XADD", desk.store.key("journal"), f"{offset + 1}-0", *head, *fields)
    desk.redis.hset(meta, mapping={"journal_offset": offset + 1, "journal_mark": mark + 1})


@both_databases
async def test_two_recorders_and_kill_9_record_each_event_once(bare):
    first, second = start_recorder(bare), start_recorder(bare)  # both find no schema
    first.wait_for_log("Recorder ready."), second.wait_for_log("Recorder ready.")
    ids, chance = [], random.Random(1)
    for victim in (first, second):
        for _ in range(8):
            ids += await reject(bare, chance.randint(1, 120))
        await eventually(lambda: bare.sql("SELECT count(*) FROM audit_actions")[0][0])
        victim.kill()
    ids += await reject(bare, 100)
    await bare.record()
    assert_recorded_once(bare, ids)


@both_databases
async def test_a_recorder_that_dies_within_its_transaction_leaves_nothing(bare):
    ids = await reject(bare, 20)
    bare.database.migrate()
    dying = (
        "import os, sys, sqlalchemy as sa; from executor_pool.cli import main; sys.argv[1:] = ['recorder', '--once'];"
        "sa.event.listen(sa.Engine, 'commit', lambda _: os.kill(os.getpid(), 9)); main()"
    )
    assert bare.pool.start(CLI[0], "-c", dying, database_url=bare.database_url).popen.wait(60) == -9
    assert bare.sql("SELECT * FROM audit_events") == bare.sql("SELECT * FROM audit_cursors") == []
    await bare.record()
    assert_recorded_once(bare, ids)


@both_databases
async def test_recorders_that_read_the_same_entries_write_them_once(bare):
    ids = await reject(bare, 200)
    bare.database.migrate()
    await asyncio.gather(*(Recorder(bare.store, bare.database).catch_up() for _ in range(4)))
    assert_recorded_once(bare, ids)


async def test_sigterm_takes_the_last_events_along(bare):
    assert "No recorder" in await bare.cli("recorder", "--check", code=1)
    recorder = start_recorder(bare).wait_for_log("Recorder ready.")
    assert "at work" in await bare.cli("recorder", "--check")
    ids = await reject(bare, 50)
    assert recorder.stop() == 0
    assert_recorded_once(bare, ids)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_crash_of_postgresql_loses_nothing(bare, postgres, in_background, caplog):
    ids = await reject(bare, 50)
    await bare.record()
    in_background(bare)
    ids += await reject(bare, 50)
    postgres.kill()
    try:
        ids += await reject(bare, 50)
        await eventually(lambda: "The recorder keeps trying" in caplog.text)
        assert len(await bare.operator.actions(limit=500)) == 150  # from Redis alone
    finally:
        postgres.start()
    await caught_up(bare)
    assert_recorded_once(bare, ids)


async def test_a_locked_sqlite_file_loses_nothing(pool, redis_server, database_url, in_background, caplog, monkeypatch):
    monkeypatch.setattr("executor_pool.audit.database._BUSY_SECONDS", 0.05)
    async with Desk(pool, redis_server.client(), database_url) as desk:
        await desk.record()
        with closing(sqlite3.connect(desk.database.location.file)) as stranger:
            stranger.execute("BEGIN EXCLUSIVE")
            in_background(desk)
            ids = await reject(desk, 50)
            await eventually(lambda: "database is locked" in caplog.text)
        await caught_up(desk)
        assert_recorded_once(desk, ids)


async def test_a_deleted_sqlite_file_is_made_again(bare, in_background, caplog):
    caplog.set_level("INFO", "executor_pool")
    in_background(bare)
    ids = await reject(bare, 5)
    await eventually(lambda: "Recorder ready" in caplog.text)
    bare.database.location.file.unlink()
    ids += await reject(bare, 5)
    await eventually(lambda: "Recording again" in caplog.text)
    await caught_up(bare)
    assert_recorded_once(bare, ids)


@both_databases
async def test_odd_text_is_recorded(desk):
    odd = "nul\0 quote' \"%s :name \\u0000 \u202e 😀"
    tenant = "😀" * 512
    value = {odd: [odd, 2**80, 0.1, {}, []]}
    echoed = await desk.client.run("語" * 200).call("echo", {"value": value}, tenant=tenant)
    logged = await desk.client.call("flaky", {"text": odd})
    failed = await desk.fail(to="/" + odd)
    broken = await desk.client.call("garble")
    absent = await desk.client.call("\0\ud800", {"x": "\ud800"})
    await desk.record()
    desk.forget(echoed.id, logged.id, failed, broken.id, absent.id)
    record = await desk.operator.show(echoed.id)
    assert (record.arguments, record.output, record.tenant) == ({"value": value}, value, tenant)
    assert await desk.operator.select(Filter(planner=desk.name, tenant=tenant, run_id="語" * 200)) == [echoed.id]
    assert odd in (await desk.operator.history(logged.id)).attempts[0].logs[0]["text"]
    assert await desk.operator.select(Filter(planner=desk.name, message=odd)) == [failed]
    assert (await desk.operator.show(broken.id)).status == "failed"
    assert (await desk.operator.show(absent.id)).error.code == "unknown_tool"
    assert desk.sql("SELECT data FROM audit_events WHERE type IN ('unreadable', 'gap')") == []


@both_databases
async def test_events_that_make_no_sense_block_nothing(bare):
    (first,) = await reject(bare, 1)
    state = (await bare.operator.show(first))._state
    faults = [{"status": "odd"}, {"attempts": 2**40}, {"order": 1e300}, {"cost": float("nan")}, {"tool": 5}]
    for fault in (*faults, {"id": "lone", "tenant": "\ud800\0"}):
        forge(bare, "type", "ended", "id", fault.get("id", "x"), "action", packed({**state, **fault}))
    forge(bare, "type", "command", "data", b'{"command": "\xff"}')
    (last,) = await reject(bare, 1)
    await bare.record()
    assert {record.id for record in await bare.operator.recorded()} == {first, "lone", last}
    assert bare.sql("SELECT count(*) FROM audit_events WHERE type = 'unreadable'") == [(len(faults),)]
    assert len(await bare.operator.commands()) == 1
    assert await bare.operator.gaps() == []


async def test_a_strangers_entries_are_passed_over(bare):
    ids = await reject(bare, 1)
    for _ in range(2):
        bare.redis.xadd(bare.store.key("journal"), {"junk": 1})
        await bare.record()
        ids += await reject(bare, 1)
    await bare.record()
    assert_recorded_once(bare, ids)


@pytest.mark.parametrize("action", ["{", "[" * 100_000], ids=["cut", "deep"])
async def test_an_entry_that_cannot_be_read_is_a_gap(bare, action):
    await reject(bare, 1)
    forge(bare, "type", "ended", "id", "x", "action", action)
    await reject(bare, 1)
    await bare.record()
    assert (len(await bare.operator.recorded()), len(await bare.operator.gaps())) == (2, 1)


async def test_a_newer_format_is_left_for_a_newer_recorder(bare):
    await reject(bare, 1)
    forge(bare, version=99)
    with pytest.raises(ConfigError, match="format 99"):
        await bare.record()


@both_databases
async def test_without_an_audit_the_journal_stays_bounded_and_what_it_dropped_is_a_gap(bare):
    bare.redis.hset(bare.store.key("meta"), mapping={"config": json.dumps({"journal_bytes": 50_000}), "version": 1})
    await reject(bare, 1)
    await bare.record()
    await detach(bare.store, {"by": "test"})
    for _ in range(40):
        ids = await reject(bare, 5, padding=2000)
    assert bare.redis.memory_usage(bare.store.key("journal"), samples=0) < 150_000
    status = await bare.operator.audit_status()
    assert (status.recorder_alive, len(status.gaps), status.behind_seconds > 0) == (False, 1, True)
    for _ in range(2):
        await bare.record()
    status = await bare.operator.audit_status()
    (gap,) = status.gaps
    assert ("no longer held" in gap.cause, gap.since <= gap.until, status.behind_seconds) == (True, True, 0)
    assert {record.id for record in await bare.operator.recorded(limit=5)} == set(ids)
    for command in (["audit"], ["audit", "status"], ["audit", "export"]):
        assert "Gap: events from" in await bare.cli(*command)


async def test_large_entries_are_read_a_few_at_a_time(bare):
    for _ in range(12):
        await reject(bare, 1, padding=900_000)
    assert 1 < len(await read_stretch(bare.store, "0")) < 12
    await bare.record()
    assert len(await bare.operator.recorded()) == 12


@pytest.mark.parametrize("snapshot", [True, False], ids=["older snapshot", "empty"])
async def test_a_redis_that_lost_data_makes_a_gap_and_no_double(tmp_path, database_url, in_background, snapshot):
    redis = RedisServer(tmp_path)
    try:
        async with Desk(Pool(redis.url, tmp_path), redis.client(), database_url) as desk:
            ids = await reject(desk, 3)
            if snapshot:
                desk.redis.save()
            ids += await reject(desk, 30)
            await desk.record()
            in_background(desk)
            redis.kill()
            redis.start()
            for count in (1, 40):  # the first lands before the cursor, the second may pass it
                ids += await reject(desk, count)
                await caught_up(desk)
            assert [gap.cause for gap in await desk.operator.gaps()] == ["Redis lost data"]
            assert desk.sql("SELECT count(*), count(DISTINCT action_id) FROM audit_events") == [(150, len(ids))]
    finally:
        redis.kill()


@both_databases
async def test_a_success_stays_one_whatever_a_restored_redis_says_later(bare):
    (first,) = await reject(bare, 1)
    state = {**(await bare.operator.show(first))._state, "id": "paid"}
    del state["error"]
    for status in ("succeeded", "cancelled"):
        forge(bare, "type", "ended", "id", "paid", "action", packed({**state, "status": status}))
        await bare.record()
    assert [event.status for event in (await bare.operator.history("paid")).events] == ["succeeded", "cancelled"]
    assert (await bare.operator.show("paid")).status == "succeeded"
    report = await bare.operator.replay_many(["paid"], allow_unknown=True)
    assert "Its status is succeeded" in report.skipped["paid"]


async def test_namespaces_share_a_database_without_meeting(bare, redis_server, tmp_path):
    async with Desk(Pool(redis_server.url, tmp_path), redis_server.client(), bare.database_url) as other:
        mine, theirs = await reject(bare, 1), await reject(other, 1)
        await bare.record(), await other.record()
        assert [record.id for record in await bare.operator.recorded()] == mine
        assert await bare.operator.prune(before=1e11) == 1
        assert [record.id for record in await other.operator.recorded()] == theirs
