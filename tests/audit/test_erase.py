"""A marker is planted by every way in, and then sought in every store."""

import asyncio
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
import redis

from executor_pool import Filter, Registry
from executor_pool.audit.archive import Archive
from executor_pool.audit.tables import AuditTable
from executor_pool.ledger.journal import read_journal
from executor_pool.ledger.work import WorkLedger
from executor_pool.operations.archived_runs import masked
from planner_client import Agent, ConfigError, Delegate, File, Refused, Reply, ToolCall
from planner_client.core.codec import digest_text
from planner_client.models import Scripted
from tests.ledger.rig import worker_of
from tests.planners.chats import ask, serving
from tests.support.processes import eventually, wait_for

from .archives import copy, record_of
from .conftest import both_databases

READS = {
    "string": lambda client, key: client.get(key),
    "hash": lambda client, key: client.hgetall(key),
    "list": lambda client, key: client.lrange(key, 0, -1),
    "set": lambda client, key: client.smembers(key),
    "zset": lambda client, key: client.zrange(key, 0, -1),
    "stream": lambda client, key: client.xrange(key),
    "none": lambda client, key: None,
}


@pytest.fixture(scope="module")
def served(module_pool):
    module_pool.worker("tests.audit.private_tools")
    return module_pool


@pytest.fixture
def who():
    return f"marker{uuid.uuid4().hex[:8]}"


def places(desk, marker):
    """The kinds of Redis's keys, the audit's tables and its files that hold the marker."""
    found = set()
    with redis.Redis.from_url(desk.pool.url, protocol=2, decode_responses=True, encoding_errors="replace") as client:
        for key in client.scan_iter(desk.store.key("*"), count=5000):
            with suppress(redis.ResponseError):
                if marker in f"{key} {READS[client.type(key)](client, key)}":
                    found.add(key.split(":")[1])
    if desk.database.revision():
        found |= {table for table in AuditTable.metadata.tables if marker in str(desk.sql(f"SELECT * FROM {table}"))}
    if file := desk.database.location.file:
        found |= {path.name for path in Path(file).parent.glob("audit.db*") if marker.encode() in path.read_bytes()}
    return found


async def reaches(desk, action_id, status):
    async def is_there():
        return (await desk.operator.show(action_id)).status == status

    await eventually(is_there)


async def plant(desk, who, tenant):
    client, operator = desk.client, desk.operator
    run = client.run(f"run-{desk.name}", tenant=tenant)
    booked = await run.call("book", {"who": who, "note": who * 400, "pin": who}, key=who, metadata={"for": who})
    assert (await run.call("book", {"who": who, "note": who * 400, "pin": who}, key=f"{who}-2")).id == booked.id
    await run.remember(name=who)
    assert [result.ok for result in await run.undo()] == [True]
    model = Scripted(Reply(who, [ToolCall("wrap", {"who": who})]), f"Done with {who}.")
    await run.child(f"sub-{desk.name}").start(Agent(model), f"Look after {who}")
    paid = await run.submit("pay", {"who": who})
    await reaches(desk, paid.id, "awaiting_approval")
    await operator.approve(paid.id, arguments={"who": who, "amount": 2}, reason=who)
    await reaches(desk, paid.id, "succeeded")
    refused = await run.call("refuse", {"who": who})
    await operator.wait((await operator.replay(refused.id, reason=who)).id)
    await run.call("made_up", {"who": who}, subject=f"customer:{who}")
    later = await run.submit("refuse", {"who": who}, delay=3600)
    return booked, later


@both_databases
@pytest.mark.parametrize("by", ["subject", "tenant", "run_id"])
async def test_no_store_keeps_the_marker_and_others_keep_all(desk, who, by):
    tenant, other = f"t-{desk.name}", f"other{desk.name}"
    which = Filter(**{by: {"subject": f"customer:{who}", "tenant": tenant, "run_id": f"run-{desk.name}"}[by]})
    booked, later = await plant(desk, who, tenant)
    outcome = asyncio.create_task(later.result())
    if by != "run_id":
        await desk.client.schedule("weekly", "refuse", {"who": who}, cron="0 0 1 1 *", tenant=tenant)
    bystander = await desk.client.call("book", {"who": other})
    await desk.record()
    before = places(desk, who)
    assert {"action", "payload", "journal", "results", "run-data", "run-memory", "audit_texts", "audit_tags"} <= before

    foreseen = await desk.operator.erase(which, dry_run=True)
    assert places(desk, who) >= before - {"results"}
    assert (await desk.operator.show(later.id)).status == "queued"
    report = await desk.operator.erase(which, by="privacy", reason="request 7")
    assert places(desk, who) == set()
    assert vars(report) == {**vars(foreseen), "dry_run": False}
    assert (report.cancelled, report.left, len(report.runs)) == ([later.id], {}, 2)
    assert report.schedules == ([] if by == "run_id" else [f"{desk.name}/weekly"])
    assert (await outcome).status == "cancelled"

    assert {"action", "journal", "audit_actions", "audit_events"} <= places(desk, other)
    assert (await desk.operator.show(bystander.id)).output == [other, ""]
    assert await desk.operator.gaps() == []
    for forgotten in (False, True):
        record = await desk.operator.show(booked.id)
        made = record.decisions["erasure"]
        assert (record.status, record.arguments, made.by, made.reason) == ("succeeded", None, "privacy", "request 7")
        if not forgotten:
            desk.forget(booked.id)
    assert (await desk.operator.history(booked.id)).events[-1].by == "privacy"
    assert await desk.operator.failures(Filter(planner=desk.name)) == []
    assert (await desk.operator.erase(which)).actions == []


async def test_a_key_still_guards_and_nothing_is_replayed(desk, who):
    first, failed = await desk.client.call("book", {"who": who}), await desk.client.call("refuse", {"who": who})
    report = await desk.operator.erase(Filter(subject=f"customer:{who}"))
    assert (report.audit, places(desk, who)) == (None, set())
    again = await desk.client.call("book", {"who": who})
    assert (again.id, again.ok, who in str(again.output)) == (first.id, True, False)
    assert (await desk.client.call("book", {"who": who, "note": "other"})).error.code == "key_conflict"
    assert [effect["who"] for effect in desk.pool.effects("booked")].count(who) == 1
    with pytest.raises(Refused, match="It was erased"):
        await desk.operator.replay(failed.id, arguments={"who": "x"})


@pytest.mark.parametrize(("by", "held_by"), [("subject", "journal"), ("subject", "audit"), ("tenant", "audit")])
async def test_a_repeat_of_an_erased_call_is_erased_in_its_turn(desk, who, by, held_by):
    which = Filter(subject=f"customer:{who}") if by == "subject" else Filter(tenant=desk.name)
    first = await desk.client.call("book", {"who": who}, tenant=desk.name)
    if held_by == "audit":
        await desk.record()
    await desk.operator.erase(which)
    if held_by == "audit":
        desk.forget(first.id)
    assert (await desk.client.call("book", {"who": who}, tenant=desk.name, user=who, key=who)).id == first.id
    report = await desk.operator.erase(which)
    assert (report.left, places(desk, who)) == ({}, set())
    assert (report.actions, (await desk.operator.erase(which)).actions) == ([first.id], [])


async def test_a_planners_joins_of_anothers_call_are_erased_with_its_tenant(desk, who):
    async with desk.pool.client(f"other-{desk.name}") as other:
        first = await other.call("book", {"who": desk.name}, tenant=desk.name)
    for details in ({"user": who}, {"key": who}, {"subject": who}):
        assert (await desk.client.call("book", {"who": desk.name}, tenant=desk.name, **details)).id == first.id
    await desk.record()
    report = await desk.operator.erase(Filter(tenant=desk.name, planner=desk.name))
    assert (report.actions, report.left, places(desk, who)) == ([], {}, set())


async def test_a_later_recorder_gets_the_whole_journal_without_the_marker(desk, who):
    wrapped = await desk.client.call("wrap", {"who": who})
    inner = (await desk.operator.actions(planner=desk.name, tool="look"))[0]
    desk.forget(wrapped.id, inner.id)  # only the journal has them now
    marks = [(entry.id, entry.mark) for entry in await read_journal(desk.store, count=10_000)]
    assert (await desk.operator.erase(Filter(subject=f"customer:{who}"))).actions == [wrapped.id, inner.id]
    assert [(entry.id, entry.mark) for entry in await read_journal(desk.store, count=len(marks))] == marks
    await desk.record()
    assert (places(desk, who), await desk.operator.gaps()) == (set(), [])
    assert (await desk.operator.show(inner.id)).status == "succeeded"


async def test_two_erasures_amid_other_calls_lose_no_event_and_bring_nothing_back(bare, who):
    async def call(subject):
        return (await bare.client.call("absent", {"k" * 3000: 1, subject: 1}, subject=subject)).id

    ids = [await call(f"{who}-{n % 2}" if n % 100 < 2 else "other") for n in range(402)]  # several steps of copying
    erasing = asyncio.gather(*(bare.operator.erase(Filter(subject=f"{who}-{n}")) for n in range(2)))
    while not erasing.done():
        ids.append(await call("other"))
    assert [len(report.actions) for report in await erasing] == [5, 5]
    await bare.record()
    assert (places(bare, who), await bare.operator.gaps()) == (set(), [])
    assert bare.sql("SELECT count(*) FROM audit_events WHERE type = 'ended'") == [(len(ids),)]


async def test_what_only_the_audit_holds_is_erased(bare, who):
    ids = [(await bare.client.call("absent", {"who": who}, subject=who)).id for _ in range(2)]
    await bare.record()
    bare.forget(*ids)
    bare.redis.delete(bare.store.key("journal"))
    said = await bare.cli("erase", "--subject", who, "--dry-run")
    assert f"Would erase 2 actions: {ids[0]}" in said
    assert (await bare.cli("erase", "--subject", who, "--json"))["actions"] == ids
    assert places(bare, who) == set()


async def test_what_is_open_or_unknown_is_named_and_erased_later(desk, who):
    started, doubted = await desk.client.call("start", {"who": who}), await desk.client.call("doubt", {"who": who})
    charged = await desk.client.call("charge", {"who": who})
    (token,) = await asyncio.to_thread(
        wait_for, lambda: [e["token"] for e in desk.pool.effects("tokens") if e["words"] == who]
    )
    await desk.client.complete(token, who)  # kept, since the attempt still runs
    (inner,) = await desk.operator.actions(planner=desk.name, tool="render")
    await desk.record()
    left = (await desk.cli("erase", "--subject", f"customer:{who}", "--json", code=1))["left"]
    assert (left[inner.id], left[doubted.id][:22]) == ("It has not ended.", "Its outcome is unknown")
    assert left[started.id] == f"It leads to {inner.id}, which is left."

    desk.pool.release(who)
    await desk.operator.resolve(doubted.id, "failed", reason=who)
    for action_id in (inner.id, charged.id, f"{charged.id}-r"):
        await reaches(desk, action_id, "succeeded")
    assert (await desk.operator.erase(Filter(subject=f"customer:{who}"))).left == {}
    assert places(desk, who) == set()


async def test_an_erasure_cut_short_at_any_write_is_finished_by_the_next(desk, monkeypatch):
    await desk.record()
    for fatal in count():
        who = f"marker{uuid.uuid4().hex[:8]}"
        run, which = desk.client.run(f"{desk.name}-{fatal}", subject=who), Filter(subject=who)
        await run.child(f"{desk.name}-{fatal}-sub").remember(name=who)
        await run.call("wrap", {"who": who})
        steps, send = count(), desk.operator._ledger.store.run

        async def dying(operation, *request, steps=steps, send=send, fatal=fatal, **options):
            if operation in ("erase", "erase_runs", "scrub", "scrub_results", "note") and next(steps) == fatal:
                raise InterruptedError
            return await send(operation, *request, **options)

        with monkeypatch.context() as patch, suppress(InterruptedError):
            patch.setattr(desk.operator._ledger.store, "run", dying)
            await desk.operator.erase(which)
            break
        await desk.operator.erase(which)
        assert places(desk, who) == set(), fatal
    assert fatal >= 4


@pytest.mark.parametrize("which", [Filter(), Filter(planner="p"), Filter(subject="s", tool="book"), "customer:1"])
async def test_only_a_subject_a_tenant_or_a_run_can_be_erased(bare, which):
    with pytest.raises(ConfigError, match="a subject, a tenant or a run"):
        await bare.operator.erase(which)


async def test_an_audit_that_is_down_stops_the_erasure(bare, who):
    result = await bare.client.call("absent", {"who": who}, subject=who)
    bare.database.location.file.write_text("not a database" * 100)
    assert "cannot be used" in await bare.cli("erase", "--subject", who, code=1)
    assert (await bare.operator.show(result.id)).subjects == [who]


@both_databases
async def test_a_conversation_that_only_the_audit_holds_is_erased(desk, who):
    run = desk.client.run(desk.name, subject=who)
    await run.start(Agent(Scripted(f"Hello, {who}.")), f"I am {who}.")
    await desk.record()
    desk.redis.delete(*desk.redis.keys(desk.store.key(f"run*:{desk.name}/*")))
    assert places(desk, who) >= {"journal", "audit_events"}
    assert (await desk.operator.erase(Filter(subject=who))).runs == [f"{desk.name}/{desk.name}"]
    assert places(desk, who) == set()


@pytest.mark.parametrize(
    ("database_url", "by", "held_by"),
    [
        ("sqlite", "subject", "audit"),
        ("postgres", "subject", "audit"),
        ("sqlite", "subject", "journal"),
        ("sqlite", "tenant", "audit"),
    ],
    indirect=["database_url"],
)
async def test_a_forgotten_run_that_only_joined_a_call_loses_its_conversation(desk, who, by, held_by):
    tenant, other = f"t-{desk.name}", f"other{desk.name}"
    booked = await desk.client.run("maker", tenant=tenant).call("book", {"who": who})
    for run_id, its_tenant, name in (("joiner", tenant, who), ("bystander", None, other)):
        model = Scripted(Reply(calls=[ToolCall("book", {"who": name})]), f"Booked for {name}.")
        await desk.client.run(run_id, tenant=its_tenant).start(Agent(model), f"I am {name}.")
    assert [effect["who"] for effect in desk.pool.effects("booked")].count(who) == 1
    if held_by == "audit":
        await desk.record()
        desk.redis.delete(desk.store.key("journal"))
    desk.forget(booked.id)
    desk.redis.delete(desk.store.key(f"joins:{booked.id}"), desk.store.key(f"payload:{booked.id}"))
    desk.redis.delete(*desk.redis.keys(desk.store.key(f"run*:{desk.name}/joiner")))

    which = Filter(subject=f"customer:{who}") if by == "subject" else Filter(tenant=tenant)
    foreseen, report = await desk.operator.erase(which, dry_run=True), await desk.operator.erase(which)
    await desk.record()
    assert places(desk, who) == set()
    assert foreseen.runs == report.runs == [f"{desk.name}/joiner"]
    assert other in str(await desk.operator.recorded_trace("bystander", planner=desk.name))


@pytest.mark.parametrize("by", ["subject", "user"])
async def test_a_conversation_takes_its_delegates_along(desk, who, by):
    def delegating(name, *turns, **options):
        return Agent(Scripted(*turns, Reply(calls=[ToolCall(name, {"goal": f"Help {who}."})]), "Done."), **options)

    reader = Delegate("reader", "Reads.", Agent(Scripted("Read.")))
    clerk = Delegate("clerk", "Asks.", delegating("reader", delegates=[reader]))
    agent = delegating("clerk", Reply(calls=[ToolCall("book", {"who": who})]), "Booked.", delegates=[clerk])
    await desk.client.run(desk.name, user=who).start(agent, "Book it")
    run = desk.client.run(desk.name, user="another")
    assert (await run.resume(agent, "Go on")).answer == "Done."
    await (own := run.child("of-its-own")).start(Agent(Scripted("Hello.")), "Hi")

    report = await desk.operator.erase(Filter(subject=f"customer:{who}") if by == "subject" else Filter(user=who))
    assert (report.left, places(desk, who)) == ({}, set())
    assert len(await own.messages()) == 2


@pytest.mark.parametrize("first", ["erased", "other"])
@pytest.mark.parametrize(("tool", "is_about_them"), [("look_up_rate", False), ("look_up_customer", True)])
async def test_a_shared_cached_read_takes_another_conversation_along_only_if_it_is_about_the_subject(
    desk, who, first, tool, is_about_them
):
    subjects = {"erased": f"customer:{who}", "other": f"customer:other{desk.name}"}
    for run_id in sorted(subjects, key=lambda run_id: run_id != first):
        model = Scripted(Reply(calls=[ToolCall(tool, {"name": who if is_about_them else desk.name})]), "Done.")
        await desk.client.run(run_id, subject=subjects[run_id]).start(Agent(model), "Look it up.")
    assert len(await desk.operator.select(Filter(planner=desk.name, tool=tool))) == 1
    await desk.record()

    report = await desk.operator.erase(Filter(subject=subjects["erased"]))

    assert sorted(report.runs) == [f"{desk.name}/erased", *[f"{desk.name}/other"] * is_about_them]
    assert bool(await desk.client.run("other").messages()) != is_about_them


@pytest.mark.parametrize("pin", [None, "4711-4711"])
async def test_a_memory_that_may_hold_a_secret_is_not_copied_without_a_loop_to_mask_it(desk, who, pin):
    run, due = desk.client.run(who), desk.store.key("runs-to-copy")
    assert (await run.call("note", {"who": who, "pin": pin})).ok
    desk.redis.zadd(due, {run._scope.ref: 0})

    async def is_copied():
        await copy(desk)
        return desk.redis.zscore(due, run._scope.ref) is None

    await eventually(is_copied)
    contents = Archive(desk.database, desk.store.address.namespace).contents(run._scope.ref)
    assert (contents is None, await run.memory()) == (bool(pin), {"noted": who})


async def test_a_secret_in_an_unread_message_is_masked_in_the_copy(desk, who):
    run, pin = desk.client.run("chat"), f"pin-{who}"
    model = Scripted(Reply(calls=[ToolCall("note", {"who": desk.name, "pin": pin})]), "Noted.")
    async with serving(desk.client, Agent(model)):
        await ask(run, "Note it.")
    await run.send(f"Was it {pin}?", key="unread")
    keys = {"run-data:": {"type": "hash", "items": desk.redis.hgetall(desk.store.key(f"run-data:{run._scope.ref}"))}}
    assert digest_text(f"Was it {pin}?") in str(keys)

    contents = str(masked(keys, record_of(desk, run)).keys)

    assert "Was it " in contents and pin not in contents and digest_text(f"Was it {pin}?") not in contents


async def test_more_files_than_one_step_lets_go_of_are_erased_without_a_worker(bare, who):
    run = bare.client.run("letters")
    await run.remember(kept=True)
    files, owner = run._files(None)
    await files.keep([File(f"{who} {number}", "a.txt") for number in range(70)], (), {"run": True}, owner)
    assert places(bare, who)

    report = await bare.operator.erase(Filter(run_id="letters"))

    assert (report.left, places(bare, who), bare.redis.keys(bare.store.key("blob*"))) == ({}, set(), [])


async def test_a_schedule_that_a_registry_declares_is_named_and_left(bare):
    def digest() -> str: ...

    registry = Registry()
    registry.add(digest)
    registry.schedule("yearly", "digest", cron="0 0 1 1 *", tenant="acme")
    await WorkLedger(bare.store, worker_of(registry)).publish()
    await bare.client.schedule("own", "digest", cron="0 0 1 1 *", tenant="acme")

    report = await bare.operator.erase(Filter(tenant="acme"))

    assert (report.schedules, list(report.left)) == ([f"{bare.name}/own"], ["schedule/yearly"])
    assert "Take it out of the code" in report.left["schedule/yearly"]
    assert bare.redis.hlen(bare.store.key("schedules")) == 1
