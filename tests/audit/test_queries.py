import asyncio
import csv
import io
import json
import random
import tracemalloc

import pytest

from executor_pool.audit.filter import Filter
from executor_pool.audit.location import AuditUnavailable
from executor_pool.audit.writer import Batch, Cursor, Writer
from executor_pool.operations.operator import Operator
from executor_pool.operations.sync import SyncOperator
from planner_client import ConfigError, NotFound

from .conftest import both_databases


async def exported(desk, format, **fields):
    file = io.StringIO(newline="")
    count = await desk.operator.export(file, Filter(planner=desk.name, **fields), format=format)
    file.seek(0)
    rows = list(csv.DictReader(file) if format == "csv" else map(json.loads, file))
    assert len(rows) == count
    return rows


@both_databases
async def test_every_attempt_is_kept_with_its_logs(desk):
    result = await desk.client.run("r").call("flaky", tenant="acme", metadata={"ticket": 7})
    await desk.record()
    from_redis = await desk.operator.show(result.id)
    desk.forget(result.id)
    assert await desk.operator.show(result.id) == from_redis
    history = await desk.operator.history(result.id)
    assert [event.type for event in history.events] == ["submitted", *["started", "retrying"] * 2, "started", "ended"]
    assert [(a.number, a.outcome, a.logs[0]["text"], a.worker) for a in history.attempts] == [
        (number, outcome, f"trying {number}", from_redis.worker)
        for number, outcome in enumerate(("retrying", "retrying", "succeeded"), 1)
    ]


async def test_peoples_steps_and_commands_are_kept(desk):
    operator = desk.operator
    approved, denied, cancelled = [(await desk.client.submit("refund", {"to": desk.name})).id for _ in range(3)]
    unknown = await desk.fail("crash")
    await operator.approve(approved, by="a", reason="fine")
    await operator.deny(denied, by="d", reason="no")
    await operator.cancel(cancelled, by="c", reason="stale")
    await operator.resolve(unknown, "failed", by="r", reason="no trace")
    await operator.replay(unknown, by="p", reason="again")
    await operator.pause("stuck", by="s", reason="upgrade")
    await operator.resume("stuck", by="s")
    await desk.record()
    events = [event for id_ in (approved, denied, cancelled, unknown) for event in (await operator.history(id_)).events]
    assert [(event.type, event.by, event.reason) for event in events if event.by] == [
        ("approved", "a", "fine"),
        ("ended", "d", "no"),
        ("ended", "c", "stale"),
        ("amended", "r", "no trace"),
        ("replayed", "p", "again"),
    ]
    commands = [(event.data["command"], event.by, event.reason) for event in await operator.commands(limit=2)]
    assert commands == [("resume", "s", None), ("pause", "s", "upgrade")]


@both_databases
async def test_a_run_is_summed_up_with_its_sub_runs(desk):
    run = desk.client.run(desk.name)
    await run.call("echo"), await run.call("absent")
    await run.child("sub", planner="helper-" + desk.name).child("subsub").call("flaky")
    await desk.client.run("sub").call("echo")  # another planner's run of the same id
    refund = await run.submit("refund", {"to": desk.name})
    await desk.record()
    assert (await desk.operator.run_summary(desk.name)).ended_at is None
    await desk.operator.deny(refund.id)
    await (await run.submit("stuck")).cancel()  # a planner is no person
    await desk.record()
    summary = await desk.operator.run_summary(desk.name)
    assert summary.statuses == {"succeeded": 2, "rejected": 2, "cancelled": 1}
    assert (summary.cost, summary.retries, summary.human_steps) == (0.25, 2, 1)
    assert 0 < summary.approval_seconds <= summary.seconds == pytest.approx(summary.ended_at - summary.started_at, 0.1)
    with pytest.raises(NotFound):
        await desk.operator.run_summary(desk.name, planner="nobody")


def admits(which, record):
    error = record.error
    return (
        record.status in (which.statuses or [record.status])
        and all(getattr(which, name) in (None, getattr(record, name)) for name in ("tool", "tenant", "run_id"))
        and which.error in (None, error and error.code)
        and (which.message is None or (error is not None and which.message in error.message))
        and (which.since or 0) <= record.submitted_at < (which.until or 1e11)
        and which.replayed in (None, record.replayed_by is not None)
    )


@both_databases
async def test_filters_agree_wherever_an_action_is_kept(desk):
    """A third are only in the audit, a third only in Redis, and some changed after they were recorded."""
    chance, thirds = random.Random(5), []
    for third in range(3):
        ids = []
        for _ in range(20):
            caller = chance.choice([desk.client, desk.client.run("r1"), desk.client.run("r2")])
            tool = chance.choice(["echo", "send", "send", "crash", "absent", "stuck", "refund"][: 7 if third else 5])
            arguments = {} if tool in ("echo", "stuck") else {"to": f"{desk.name}/{chance.choice(['%', 'x', 'X'])}"}
            handle = await caller.submit(tool, arguments, tenant=chance.choice([None, "t1", "t2"]))
            if tool not in ("stuck", "refund"):
                await handle.result(60)
            ids.append(handle.id)
        thirds.append(ids)
        if third == 1:
            replays = (await desk.operator.replay_many((thirds[0] + ids)[::3])).replays.values()
            ids += [(await desk.operator.wait(replay_id)).id for replay_id in replays]
            await desk.record()
    await desk.operator.cancel_many(thirds[1][::2])
    await desk.operator.resolve_many(thirds[1][::2], "failed")
    made = dict.fromkeys(action_id for ids in thirds for action_id in ids)  # a run's repeat of a crash joins it
    records = [await desk.operator.show(action_id) for action_id in made]
    desk.forget(*thirds[0])
    times = [record.submitted_at for record in records]
    choices = {
        "status": ["succeeded", "failed", "unknown", "queued", "cancelled", ["rejected", "awaiting_approval"]],
        "tool": ["send", "crash", "echo"],
        "tenant": ["t1"],
        "run_id": ["r1"],
        "error": ["tool_error", "unknown_tool"],
        "message": ["/%", "/x"],
        "since": times[:30],
        "until": times[30:],
        "replayed": [False, True],
    }
    found_some = 0
    for _ in range(60):
        fields = {name: chance.choice(choices[name]) for name in chance.sample(list(choices), chance.randint(0, 3))}
        which = Filter(planner=desk.name, **fields)
        expected = [record.id for record in records if admits(which, record)]
        assert await desk.operator.select(which) == expected, which
        assert [record.id for record in await desk.operator.actions(which, limit=100)] == expected[::-1], which
        found_some += bool(expected)
    assert found_some > 30


async def test_failures_are_grouped_by_tool_and_error(desk):
    sends = [await desk.fail(to=f"/{n}") for n in range(3)]
    await desk.fail("crash")
    await desk.record()
    desk.forget(sends[0], sends[2])
    groups = await desk.operator.failures(Filter(planner=desk.name))
    assert [(group.tool, group.status, group.count) for group in groups] == [
        ("send", "failed", 3),
        ("crash", "unknown", 1),
    ]
    assert (groups[0].example_id, groups[0].message[-2:]) == (sends[2], "/2")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"status": "faild"}, "Did you mean 'failed'"),
        ({"message": ""}, "not empty"),
        ({"tenant": 7}, "must be text"),
        ({"since": 1.8e12}, "Unix seconds"),
        ({"since": 2, "until": 1}, "Swap"),
        ({"status": []}, "at least one"),
        ({"limit": -1}, "limit must be"),
    ],
)
async def test_a_wrong_filter_is_explained(bare, fields, words):
    with pytest.raises(ConfigError, match=words):
        await bare.operator.actions(**fields)


async def test_reading_creates_no_audit(bare):
    assert await bare.operator.actions() == []
    with pytest.raises(AuditUnavailable, match="Start `executor-pool recorder`"):
        await bare.operator.recorded()
    assert not bare.database.location.file.exists()


@both_databases
async def test_an_export_has_each_match_once_and_in_order(desk):
    calls = (desk.client.call("echo" if n % 3 else "absent", {"value": n}) for n in range(330))
    ids = [result.id for result in await asyncio.gather(*calls)]  # many share a millisecond
    await desk.record()
    lines = await exported(desk, "jsonl")
    assert [line["id"] for line in lines] == ids
    assert (lines[1]["arguments"], lines[1]["output"], len(lines[1]["events"])) == ({"value": 1}, 1, 3)
    assert [row["id"] for row in await exported(desk, "csv", status=["rejected", "succeeded"])] == ids
    assert await exported(desk, "csv", tool="none") == []


async def test_no_cell_of_a_csv_file_is_a_formula(desk):
    formulas = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\uff1d1", '=1,"=2']
    for formula in formulas:
        await desk.client.run(formula).call(formula, key=formula, tenant=formula)
    await desk.client.call("\t=1\r=2\x1b[2J")
    await desk.client.call("echo", {"value": "😀" * 20_000 + "=1"})
    await desk.record()
    rows = await exported(desk, "csv")
    for formula, row in zip(formulas, rows, strict=False):
        assert {row[name] for name in ("tool", "tenant", "run_id", "key")} == {"'" + formula}
    assert rows[-2]["tool"] == "'\t=1\\u000d=2\\u001b[2J"
    assert rows[-1]["output"].endswith("more characters]")
    assert max(len(cell.encode("utf-16")) // 2 for row in rows for cell in row.values()) < 32_767


@pytest.mark.parametrize("format", ["jsonl", "csv"])
async def test_an_exports_memory_does_not_grow(bare, format, tmp_path):
    batch = Batch(bare.pool.namespace)
    for n in range(2000):
        state = {"id": str(n), "tool": "t", "planner": "p", "status": "succeeded", "attempts": 1, "order": n}
        batch.add(n, 0, n, {"type": "ended", "action": {**state, "submitted_at": n}, "output": "x" * 2000})
    bare.database.migrate()
    Writer(bare.database, bare.pool.namespace).write(batch, Cursor(), Cursor("1-0"))
    peaks = []
    for count in (400, 400, 2000):  # the first loads what an export needs
        with (tmp_path / "export").open("w") as file:
            tracemalloc.start()
            assert await bare.operator.export(file, Filter(until=count / 1000), format=format) == count
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@both_databases
async def test_pruning_takes_old_ended_actions_for_good(desk):
    old = await desk.client.run(desk.name).child("sub" + desk.name).call("echo")
    waiting = await desk.client.submit("stuck")
    before = (await desk.operator.show(waiting.id)).submitted_at + 0.001
    while (new := await desk.operator.show((await desk.client.call("echo")).id)).submitted_at < before:
        pass
    await desk.record()
    foreseen = await desk.operator.prune(before=before, dry_run=True)
    assert (await desk.operator.history(old.id)).events
    assert await desk.operator.prune(before=before, by="on-call") == foreseen
    await desk.record()
    kept = {record.id for record in await desk.operator.recorded(Filter(planner=desk.name))}
    assert ({old.id, waiting.id, new.id} & kept, (await desk.operator.history(old.id)).events) == (
        {waiting.id, new.id},
        [],
    )
    assert desk.sql("SELECT * FROM audit_sub_runs") == []
    (command,) = await desk.operator.commands(limit=1)
    assert (command.data["command"], command.data["details"]["actions"], command.by) == ("prune", foreseen, "on-call")


def test_the_blocking_operator_has_every_method(served):
    assert {name for name in vars(Operator) if name[0] != "_"} == {name for name in dir(SyncOperator) if name[0] != "_"}
    with served.sync_client() as client, SyncOperator(served.url, namespace=served.namespace) as operator:
        handle = client.submit("refund", {"to": "nobody"})
        assert operator.deny(handle.id, reason="no").status == "rejected"
