"""Finding by key, subject and text; failures' causes; and what a database of the first revision becomes."""

import asyncio
import io
import random

import pytest
from alembic import command, config
from sqlalchemy import MetaData, Table

from executor_pool import Filter
from executor_pool.audit import database
from executor_pool.audit.tables import AuditTable
from executor_pool.audit.writer import Batch, Cursor, Writer
from executor_pool.operations.finder import place_of
from planner_client.core.errors import NotFound, Refused

from .conftest import both_databases

TEXTS = ["Order A17", 'say "100%_"', "C:\\new\nline", "Zoë \0 😀"]


@both_databases
async def test_text_and_keys_are_found_wherever_an_action_is_kept(desk):
    async def calls(kind):
        return [(await desk.client.call("echo", {"value": [text]}, key=kind + repr(text))).id for text in TEXTS]

    async def found(**fields):
        which = Filter(planner=desk.name, **fields)
        ids = await desk.operator.select(which)
        assert [record.id for record in await desk.operator.actions(which)] == ids[::-1]
        return ids

    old, both = await calls("old"), await calls("both")
    await desk.fail("login", arguments={"password": "hunter2"})
    await desk.record()
    desk.forget(*old)
    new = await calls("new")
    for text, *ids in zip(TEXTS, old, both, new, strict=True):
        assert await found(text=text[1:]) == ids
        assert [await found(key=kind + repr(text)) for kind in ("old", "both", "new")] == [[id_] for id_ in ids]
    assert len(await found(text="oRDER a17", status=["succeeded", "failed"])) == 3
    assert (
        await found(text="A17", key="old" + repr(TEXTS[1]))
        == await found(text="hunter2")
        == await found(text="_%")
        == []
    )
    assert await found(key=(await desk.operator.show(old[0])).idempotency_key) == [old[0]]
    rows = await desk.cli("audit", "--planner", desk.name, "--text", "a17", "--key", "old'Order A17'", "--json")
    assert [row["id"] for row in rows] == old[:1]
    assert await desk.operator.export(io.StringIO(), Filter(planner=desk.name, text="A17")) == 2


async def test_a_search_reads_only_the_open_actions_that_the_audit_has_yet_to_record(bare):
    (desk := bare).pool.worker("tests.audit.tools")

    def later(text):
        return desk.client.submit("echo", {"value": text}, delay=3600)

    async def found(**fields):
        before = len(sifted)
        ids = [record.id for record in await desk.operator.actions(Filter(planner=desk.name, **fields))]
        return ids, len(sifted) - before

    async def sift(ids, request):
        sifted.extend(ids)
        return await real_sift(ids, request)

    old, sifted, real_sift = await later("order A17"), [], desk.operator._ledger.sift
    backlog = await asyncio.gather(*(later("other") for _ in range(1000)))
    await later("other")
    await desk.record()
    new, desk.operator._ledger.sift = await later("order A17"), sift

    ids, read = await found(text="a17")
    assert ids == [new.id, old.id] and read < 500
    ids, read = await found(text="a17", status="queued")
    assert ids == [new.id, old.id] and read > len(backlog)


@both_databases
async def test_subjects_are_found_whole_and_pruned_with_their_actions(bare):
    batch = Batch(bare.pool.namespace)
    for n, subjects in enumerate([["order:A1", "customer:7"], ["order:A17"], ["customer:7", "x" * 5000]], 1):
        state = {"id": f"a{n}", "tool": "t", "planner": "p", "status": "succeeded", "attempts": 1, "order": n}
        state |= {"submitted_at": n, "ended_at": n, "subjects": subjects}
        batch.add(n, 0, n, {"type": "ended", "action": state, "input": {"arguments": {}}})
    bare.database.migrate()
    Writer(bare.database, bare.pool.namespace).write(batch, Cursor(), Cursor("1-0"))
    for subject, ids in (("order:A1", ["a1"]), ("customer:7", ["a1", "a3"]), ("x" * 5000, ["a3"]), ("order", [])):
        assert await bare.operator.select(Filter(subject=subject)) == ids
    assert [row["id"] for row in await bare.cli("list", "--subject", "order:A17", "--json")] == ["a2"]
    await bare.operator.prune(before=0.003)
    assert bare.sql("SELECT id FROM audit_tags UNION SELECT id FROM audit_texts") == [("a3",)]


@both_databases
async def test_a_database_of_the_first_revision_upgrades_whole(desk):
    def contents():
        """The other tables hold copies of what is in Redis, which the recorder makes again."""
        tables = (f"audit_{name}" for name in (*original, "tags", "texts", "usage", "usage_days"))
        return {table: sorted(desk.sql(f"SELECT * FROM {table}"), key=str) for table in tables}

    original = ("actions", "events", "sub_runs", "cursors")
    desk.mend()
    await asyncio.gather(*(desk.client.call("echo", {"value": TEXTS[n % 4]}, key=str(n)) for n in range(210)))
    for run in ("a", "b"):
        await desk.client.run(desk.name + run).call("send_once", {"to": desk.name}, key=desk.name + run)
    await desk.record()
    recorded = contents()
    with desk.database.writing() as connection:
        first = [table for name, table in AuditTable.metadata.tables.items() if name[6:] in original]
        rows = {table: connection.execute(table.select()).mappings().all() for table in first}
        AuditTable.metadata.drop_all(connection)
        connection.exec_driver_sql("DROP TABLE audit_version")
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(database._MIGRATIONS))
        command.upgrade(settings, "0001")
        for table in filter(rows.get, first):
            then = Table(table.name, MetaData(), autoload_with=connection)
            connection.execute(then.insert(), [{each.name: row[each.name] for each in then.c} for row in rows[table]])
    desk.database.migrate()
    assert contents() == recorded
    summary = await desk.operator.run_summary(desk.name + "b")
    assert (
        summary.joined
        == [action.id for action in summary.actions]
        == await desk.operator.select(Filter(key=desk.name + "b"))
    )


async def test_pages_of_actions_miss_none_whatever_order_they_ended_in(desk):
    handles = await asyncio.gather(*(desk.client.submit("stuck") for _ in range(260)))
    ids = await desk.operator.select(Filter(planner=desk.name))
    await desk.record()  # the audit takes them all for queued
    ended = random.Random(1).sample(ids, len(handles) - 20)
    for action_id in sorted(ended, key=ids.index, reverse=True):
        await desk.operator.cancel(action_id)
    for status, wanted in ((None, ids), ("cancelled", ended), ("queued", set(ids) - set(ended))):
        found, before = [], None
        while page := await desk.operator._finder.newest(Filter(planner=desk.name, status=status), 30, before):
            found, before = found + [record.id for record in page], place_of(page[-1])
        assert found == [action_id for action_id in ids[::-1] if action_id in wanted]
    await desk.operator.cancel_many(ids)


async def test_exceptions_are_grouped_by_class_and_text_and_a_group_is_replayed_alone(desk):
    kinds = [("OSError", "disk 1 is full"), ("OSError", "disk 2 is full"), ("OSError", "no route"), ("EOFError", "x")]
    ids = [(await desk.client.call("throw", {"kind": kind, "text": text})).id for kind, text in kinds]
    await desk.record()
    desk.forget(ids[0])
    groups = await desk.operator.failures(Filter(planner=desk.name))
    assert sorted(group.ids for group in groups) == sorted([ids[:2], ids[2:3], ids[3:]])
    assert groups[0].exception == "OSError: disk 2 is full"
    assert groups[0].messages == {"OSError: disk 1 is full": 1, "OSError: disk 2 is full": 1}
    assert "disk 1 is full" in await desk.cli("failures", "--planner", desk.name)
    assert groups[0].group in await desk.cli("failures", "--planner", desk.name)
    assert (await desk.cli("replay", "--group", groups[0].group, "--dry-run", "--json"))["done"] == ids[:2]
    assert "No failure is in a group" in await desk.cli("replay", "--group", "nothing", code=1)


async def test_a_second_replay_with_other_arguments_is_refused(desk):
    failed = await desk.fail()
    first = await desk.operator.replay(failed, arguments={"to": "one"})
    assert (await desk.operator.replay(failed, arguments='{"to": "one"}')).id == first.id
    with pytest.raises(Refused, match="these arguments did not run"):
        await desk.operator.replay(failed, arguments={"to": "two"})
    assert "already replayed" in await desk.cli("replay", failed, "--arguments", '{"to": "two"}', code=1)


@both_databases
async def test_an_unknown_that_only_the_audit_holds_is_resolved_once(desk):
    happened, did_not = await desk.fail("crash"), await desk.fail("crash")
    await desk.record()
    desk.forget(happened, did_not)
    record = await desk.operator.resolve(happened, "succeeded", output={"receipt": 7}, by="on-call")
    assert (record.status, record.output, record.error) == ("succeeded", {"receipt": 7}, None)
    assert (await desk.operator.history(happened)).events[-1].by == "on-call"
    with pytest.raises(Refused, match="is succeeded"):
        await desk.operator.resolve(happened, "failed")
    with pytest.raises(NotFound):
        await desk.operator.resolve("nothing", "failed")
    assert (await desk.operator.resolve_many(Filter(planner=desk.name), "failed")).done == [did_not]
    desk.mend()
    assert (await desk.operator.wait((await desk.operator.replay(did_not)).id)).output == "sent"
