"""A run's rules last, and its conversation moves to the audit and back. No worker is needed for that."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from executor_pool import Filter, Registry
from executor_pool.audit.archive import Archive
from executor_pool.ledger import library
from executor_pool.ledger.clock import set_clock
from executor_pool.ledger.journal import say_recorder_is_alive
from executor_pool.ledger.work import Membership, WorkLedger
from executor_pool.operations.archiver import Archiver
from executor_pool.settings import Settings
from planner_client import Agent, Budget, File, NotFound, RedisUnavailable, Refused, WaitTimeout
from planner_client.agent.agent import Delegate
from planner_client.models import Scripted
from tests.planners.chats import events_until, parrot, said, serving
from tests.planners.turns import calling
from tests.support.processes import eventually

from .archives import DAY, MINUTE, chat, copy, move, pass_time, record_of, recording, returning
from .conftest import both_databases
from .test_erase import places

SAID = [("user", "one"), ("assistant", "one"), ("user", "two"), ("assistant", "one two")]


@pytest.fixture
async def run(bare):
    await pass_time(bare, 0)
    await copy(bare)
    return bare.client.run("chat", tenant="acme")


def keys_of(desk, text):
    return sorted(key.split(":")[1] for key in desk.redis.keys(desk.store.key(f"*{text}*")))


def dump(desk):
    keys = desk.redis.keys(desk.store.key("*"))
    return {key: desk.redis.execute_command("DUMP", key, NEVER_DECODE=True) for key in keys}


async def go_back_to(desk, dumped, *, is_unaware=False):
    desk.redis.delete(*desk.redis.keys(desk.store.key("*")))
    for key, value in dumped.items():
        desk.redis.restore(key, 0, value)
    if is_unaware:  # as after a restart, where only the recorder knows of the audit
        desk.redis.function_load(library.source(desk.store.address), replace=True)
    desk.now += 1
    await set_clock(desk.store, desk.now)


@both_databases
async def test_an_idle_chat_leaves_redis_and_comes_back_whole(bare, run):
    await chat(bare, run, "one", "two")
    await run.remember(cart=["tea"])
    file = await run._scope.connection.submitter.files.keep(
        [File(b"\0\xff", "a.bin")], (), {"run": True}, run._files(None)[1]
    )
    before = await run.messages()
    await move(bare, run)
    assert keys_of(bare, "chat") == ["run", "run-tenants"]
    assert (keys_of(bare, "blob"), bare.redis.exists(*map(bare.store.key, ("due", "loops", "runs-to-copy")))) == ([], 0)
    assert sum(map(bare.redis.memory_usage, bare.redis.keys(bare.store.key("*chat*")))) <= 500

    async with recording(bare):
        await eventually(lambda: bare.redis.exists(bare.store.key("recorder")))
        again = bare.client.run("chat")
        assert await again.read(*file.values()) == b"\0\xff"
        after = await again.messages()
        assert (after, after.cursor, await again.memory()) == (before, before.cursor, {"cart": ["tea"]})
        assert await chat(bare, again, "three") == "one two three"
    assert [state.id for state in await bare.client.runs()] == ["chat"]


async def test_keys_and_cursors_after_the_move(bare, run):
    first = await run.send("one", key="one")
    await chat(bare, run, "two")
    last = (await run.messages()).cursor
    await move(bare, run)
    with pytest.raises(NotFound, match="no longer kept"):
        await events_until(run, after=first)
    following = asyncio.create_task(events_until(run, "message", after=last))
    await asyncio.wait([following], timeout=0.05)
    assert not bare.redis.exists(bare.store.key("runs-wanted"))  # an open page keeps no chat in Redis

    async with returning(bare):
        assert await run.send("one", key="one") == first
    await move(bare, run)
    async with returning(bare):
        with pytest.raises(Refused, match="another text"):
            await run.send("other", key="one")
        cursor = await run.send("three")
    assert [(event.text, event.cursor) for event in await following] == [("three", cursor)]


@pytest.mark.parametrize("recorder", ["is gone", "hangs"])
async def test_messages_wait_while_the_audit_is_down(bare, run, recorder, monkeypatch):
    monkeypatch.setattr("planner_client._link._SECONDS_FOR_A_RETURN", 0.02)
    await chat(bare, run, "one")
    await move(bare, run)
    if recorder == "hangs":
        await say_recorder_is_alive(bare.store)
    texts = [f"m{number}" for number in range(40)]
    cursor = await run.send("one", key="one")
    for text in [*texts, texts[0]]:
        await run.send(text, key=text)
    with pytest.raises(Refused, match="another text"):
        await run.send("other", key=texts[0])
    async with bare.pool.client(bare.name, patience=0.02) as impatient:
        with pytest.raises(RedisUnavailable, match="moved to the audit"):
            await impatient.run("chat").messages()
        with pytest.raises(RedisUnavailable, match="moved to the audit"):
            await impatient.run("chat").call("absent")
    await pass_time(bare, 400 * DAY)
    await bare.operator.prune(before=bare.now / 1000)

    async with returning(bare), serving(bare.client, Agent(parrot)):
        events = await events_until(run, "message", after=cursor, times=40)
        assert [event.text for event in events if event.kind == "message"] == texts
        assert (await run.wait(30)).answer == " ".join(["one", *texts])


async def test_an_accepted_message_whose_key_was_used_for_another_text_is_read_too(bare, run):
    await chat(bare, run, "one")
    await move(bare, run)
    await run.send("other", key="one")
    async with returning(bare):
        assert await chat(bare, run, "two") == "one other two"


@both_databases
@pytest.mark.parametrize("way", ["out", "back"])
async def test_a_crash_at_any_point_of_a_move_loses_nothing(bare, run, way, monkeypatch):
    """Each request to Redis and to the audit is a point, both before and after it has taken effect."""
    await chat(bare, run, "one", "two")
    await run.remember(cart=["tea"])
    files, owner = run._files(None)
    (file,) = (await files.keep([File(b"bytes", "a.bin")], (), {"run": True}, owner)).values()

    for fatal in count():
        points = count()

        def pass_a_point(points=points, fatal=fatal):
            if next(points) == fatal:
                raise InterruptedError

        def dying(act):
            async def act_between_points(*words, **options):
                if words[0] in ("TYPE", "HSCAN", "SSCAN", "HGETALL"):  # one crash stands for those among the reads
                    return await act(*words, **options)
                pass_a_point()
                answer = await act(*words, **options)
                pass_a_point()
                return answer

            return act_between_points

        await pass_time(bare, 8 * DAY)
        archiver = Archiver(bare.store, bare.database)
        if way == "back":
            await archiver.copy_due(bare.record)
            with suppress(RedisUnavailable):
                await run.memory()
        with monkeypatch.context() as patch, suppress(InterruptedError):
            patch.setattr(bare.store, "run", dying(bare.store.run))
            patch.setattr(bare.store, "command", dying(bare.store.command))
            patch.setattr(asyncio, "to_thread", dying(asyncio.to_thread))
            await (archiver.copy_due(bare.record) if way == "out" else archiver.bring_back_wanted())
            break
        await pass_time(bare, MINUTE)
        await archiver.copy_due(bare.record)
        assert way == "back" or "away" in record_of(bare, run), fatal
        with suppress(RedisUnavailable):
            await run.memory()
        await archiver.bring_back_wanted(0.001)
        assert (await said(run), await run.memory(), await run.read(file)) == (SAID, {"cart": ["tea"]}, b"bytes"), fatal
    assert fatal >= 12


@pytest.mark.parametrize("meanwhile", ["a message", "an erasure", "another recorder"])
async def test_what_happens_while_a_copy_is_written_wins(bare, run, meanwhile, monkeypatch):
    await chat(bare, run, "one", "two")
    await pass_time(bare, 8 * DAY)
    loop, write = asyncio.get_running_loop(), Archive.write

    async def interfere():
        if meanwhile == "a message":
            await run.send("three")
        elif meanwhile == "an erasure":
            await bare.operator.erase(Filter(run_id="chat"))
        else:
            await move(bare, run)
            async with returning(bare):
                await chat(bare, run, "three")
            await move(bare, run)

    def write_late(*arguments):
        monkeypatch.setattr(Archive, "write", write)
        asyncio.run_coroutine_threadsafe(interfere(), loop).result()
        return write(*arguments)

    monkeypatch.setattr(Archive, "write", write_late)
    await Archiver(bare.store, bare.database).copy_due(bare.record)
    if meanwhile == "an erasure":
        assert places(bare, "one two") == set()
    else:
        async with returning(bare):
            assert (await said(run))[:5] == [*SAID, ("user", "three")]


@pytest.mark.parametrize("why", ["no audit", "audit=False", "unread"])
async def test_a_chat_that_cannot_move_stays_in_redis(bare, why):
    run = bare.client.run("chat")
    await chat(bare, run, "one", "two", audit=why != "audit=False")
    if why == "unread":
        await run.send("three")
        await run.close()
    for _ in range(2):
        await pass_time(bare, 400 * DAY)
        if why != "no audit":
            await copy(bare)
    assert await said(run) == SAID + [("user", "three")] * (why == "unread")
    assert "audit_runs" not in places(bare, "one two")


async def test_rules_and_cancellation_outlast_closing_pruning_and_an_emptied_redis(bare, run):
    ruled = bare.client.run("ruled", read_only=True, allow=["look"], budget=Budget(calls=3))
    await ruled.child("sub").remember(a=1)
    await ruled.close()
    await run.cancel()
    rules = [record_of(bare, ruled)[name] for name in ("read_only", "allow", "budget")]
    for _ in range(2):
        await pass_time(bare, 400 * DAY)
        await copy(bare)
    await bare.operator.prune(before=bare.now / 1000)
    for is_emptied in (False, True):
        if is_emptied:
            await go_back_to(bare, {})
            await copy(bare)
        assert [record_of(bare, ruled)[name] for name in ("read_only", "allow", "budget")] == rules
        assert record_of(bare, bare.client.run("sub"))["parent"] == ruled._scope.ref
        with pytest.raises(Refused, match="cancelled"):
            await bare.client.run("chat").send("Hello")


@both_databases
@pytest.mark.parametrize("how", ["close", "prune", "erase"])
async def test_an_archived_chat_ends_with_its_delegates(bare, run, how):
    helper = Delegate("helper", "", Agent(Scripted("marker-answer")))
    await run.start(Agent(Scripted(calling("helper", goal="marker-goal"), "Done."), delegates=[helper]), "Go")
    await run._files(None)[0].keep([File(b"marker-bytes", "a.bin")], (), {"run": True}, run._files(None)[1])
    await move(bare, run)
    assert bare.sql("SELECT count(contents) FROM audit_runs") == [(2,)]
    if how == "close":
        await run.close()
        await pass_time(bare, 2 * DAY)
        await pass_time(bare, 1)
        await copy(bare)
    elif how == "prune":
        await bare.operator.prune(before=(bare.now - 9 * DAY) / 1000)
        assert bare.sql("SELECT count(contents) FROM audit_runs") == [(2,)]
        await bare.operator.prune(before=bare.now / 1000)
    else:
        await bare.operator.erase(Filter(run_id="chat"))
    assert (
        bare.sql("SELECT count(contents) FROM audit_runs") == bare.sql("SELECT count(*) FROM audit_run_files") == [(0,)]
    )
    assert (await run.messages(), keys_of(bare, "blob")) == ([], [])


async def test_a_purge_wipes_no_live_chat_and_has_it_moved(bare, run):
    await chat(bare, run, "one", "two")
    await pass_time(bare, 20 * MINUTE)
    report = await bare.operator.purge(Filter(until=(bare.now - 10 * MINUTE) / 1000))
    assert (report.runs, await said(run)) == ([], SAID)
    assert "not closed" in report.left[f"{bare.name}/chat"]
    await copy(bare)
    assert keys_of(bare, "chat") == ["run", "run-tenants"]
    async with returning(bare):
        assert await said(run) == SAID


@both_databases
@pytest.mark.parametrize("loss", ["emptied", "emptied, and written to", "old copy", "old copy of an erased chat"])
async def test_a_chat_comes_back_to_a_redis_that_has_lost_it(bare, run, loss):
    await chat(bare, run, "one")
    old, epoch = dump(bare), (await run.state())._view["head"]["epoch"]
    await pass_time(bare, MINUTE)
    await chat(bare, run, "two")
    await bare.client.run("chat", read_only=True).remember(cart=["tea"])
    await pass_time(bare, 6 * MINUTE)
    await copy(bare)
    assert "away" not in record_of(bare, run)
    if "erased" in loss:
        await bare.operator.erase(Filter(run_id="chat"))

    await go_back_to(bare, old if "old" in loss else {}, is_unaware="written" in loss)
    if "written" in loss:
        await run.send("three", key="three")
    await copy(bare)
    async with returning(bare):
        if "erased" in loss:
            assert await run.messages() == []
            return
        assert await chat(bare, run, "two", "three") == "one two three"
        assert (await run.memory(), record_of(bare, run)["read_only"]) == ({"cart": ["tea"]}, True)
        assert (await run.state())._view["head"]["epoch"] != epoch  # or a new turn could join a lost one's calls


async def test_a_call_that_an_old_copy_shows_as_open_does_not_hide_the_later_conversation(bare, run):
    registry = Registry()
    registry.add(lambda: None, name="mail")
    await WorkLedger(bare.store, Membership("worker", registry, registry._tools, Settings())).publish()
    await chat(bare, run, "one")
    handle = await run.submit("mail")
    await copy(bare)
    old = dump(bare)
    await pass_time(bare, MINUTE)
    await handle.cancel()
    await chat(bare, run, "two")
    await pass_time(bare, 6 * MINUTE)
    await copy(bare)
    await go_back_to(bare, old)
    await copy(bare)
    async with returning(bare):
        assert (await said(run), (await handle.state()).status, record_of(bare, run)["open"]) == (SAID, "cancelled", 0)


async def test_a_wait_says_that_the_run_has_yet_to_come_back(bare, run):
    await chat(bare, run, "one")
    await move(bare, run)
    with pytest.raises(WaitTimeout, match="come back from the audit"):
        await run.wait(0)


async def test_what_a_run_has_seen_moves_with_it_holds_no_text_and_goes_with_an_erasure(bare, run, tmp_path):
    registry = Registry()
    registry.add(lambda to: None, name="mail")
    await WorkLedger(bare.store, Membership("worker", registry, registry._tools, Settings())).publish()
    (tmp_path / "policy.toml").write_text('[[rules]]\nname = "told"\ntools = ["mail"]\nrequire = "said(to)"\n')
    await bare.operator.set_policy(tmp_path / "policy.toml")

    async def passes(to):
        handle = await run.submit("mail", {"to": to})
        await handle.cancel()
        return (await handle.state()).status == "cancelled"

    await run.heard("My code is hunter2. Write to ann.")
    await move(bare, run)
    assert "run-seen" not in keys_of(bare, "chat") and not places(bare, "hunter2")
    async with returning(bare):
        assert (await passes("ann"), await passes("eve")) == (True, False)
    await bare.operator.erase(Filter(run_id="chat", tenant="acme"))
    assert "run-seen" not in keys_of(bare, "chat") and not await passes("ann")
