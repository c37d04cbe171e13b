"""Usage counts each call and each request to a model once, and outlasts what it was made from."""

import asyncio
import math
import random
import sys
import time
import uuid
from collections import Counter
from datetime import UTC, datetime

import pytest

from executor_pool import Filter, Usage
from executor_pool.audit.usage_writer import DAY_MS, UsageEntry, UsageWriter
from executor_pool.audit.writer import Batch, Cursor, Writer
from planner_client import Agent, ConfigError, Delegate, Refused, Reply, Stop, ToolCall
from planner_client.models import Scripted
from tests.support.pool import LONG_LEASE
from tests.support.processes import wait_for

from .conftest import both_databases

ECHO = ToolCall("echo", {"value": 1})


@pytest.fixture
def tenant():
    return f"t{uuid.uuid4().hex[:8]}"


def said(text="", *calls, cost=1, **more):
    return Reply(text, calls, input_tokens=90, output_tokens=10, cost=cost, **more)


async def used(desk, tenant, by="tool"):
    await desk.record()
    groups = await desk.operator.usage(by=by, tenant=tenant)
    return {getattr(each, by): (each.calls, each.tokens, each.cost) for each in groups}


@both_databases
async def test_a_call_counts_once_if_it_ran(desk, tenant):
    ann = {"tenant": tenant, "user": "ann"}
    for _ in range(2):
        await desk.client.call("echo", key="once", **ann)
        await desk.record()
    await desk.client.call("flaky", **ann)
    await desk.client.call("echo", {"wrong": 1}, **ann)
    await (await desk.client.submit("echo", delay=60, **ann)).cancel()
    failed, unknown = await desk.fail(tenant=tenant), await desk.fail("crash", tenant=tenant)
    await desk.record()
    desk.mend()
    await desk.operator.wait((await desk.operator.replay(failed)).id)
    await desk.operator.resolve(unknown, "succeeded")
    assert await used(desk, tenant) == {"echo": (1, 0, 0.25), "flaky": (1, 0, 0), "send": (2, 0, 0), "crash": (1, 0, 0)}
    assert await desk.operator.usage(by="user", tenant=tenant) == [
        Usage(tenant=tenant, user="ann", calls=2, cost=0.25),
        Usage(tenant=tenant, calls=3),
    ]


@pytest.mark.parametrize("audit", [True, False])
async def test_each_request_to_a_model_counts_once_for_its_user(desk, tenant, audit):
    requests = Counter()

    def counting(name, answer):
        def model(prompt):
            requests[name] += 1
            return answer(prompt)

        return model

    def lead(prompt):
        if prompt.turn == 1:
            return said("", ECHO, ToolCall("helper", {"goal": "a"}), ToolCall("helper", {"goal": "b"}))
        return said("x" * 300, stop_reason="refusal" if requests["lead"] == 4 else None)

    helper = Agent(counting("helper", lambda p: said("", ECHO) if p.turn == 1 else said("ok")), name="helper")
    agent = Agent(
        counting("lead", lead),
        name="lead",
        delegates=[Delegate("helper", "Helps.", helper)],
        context_chars=2000,
        summarise=counting("summary", lambda prompt: said("So far.")),
        audit=audit,
    )
    await desk.client.run("chat", tenant=tenant, user="ann").start(agent, "Go")
    by_ann = requests.total()
    for number in range(10):
        state = await desk.client.run("chat", tenant=tenant, user="bob").resume(agent, f"More {number}")
    own = requests["lead"] + requests["summary"]
    assert requests["summary"] and await used(desk, tenant) == {
        "model/lead": (0, 100 * own, own),
        "model/helper": (0, 400, 4),
        "echo": (3, 0, 0.75),
    }
    by_bob = requests.total() - by_ann
    assert await used(desk, tenant, "user") == {
        "ann": (3, 100 * by_ann, by_ann + 0.75),
        "bob": (0, 100 * by_bob, by_bob),
    }
    assert await used(desk, tenant, "tenant") == {tenant: (3, state.tokens, state.cost)}


async def test_a_request_that_breaks_off_or_is_interrupted_counts_though_no_turn_is_saved(desk, tenant):
    has_begun = asyncio.Event()

    async def breaking(prompt):
        yield "x" * 400
        raise ZeroDivisionError

    async def endless(prompt):
        yield "x" * 400
        has_begun.set()
        await asyncio.Event().wait()

    with pytest.raises(ZeroDivisionError):
        await desk.client.run("broken", tenant=tenant).start(Agent(breaking, name="broken", price=(0, 1e4)), "Go")
    run = desk.client.run("stopped", tenant=tenant)
    driving = asyncio.create_task(run.start(Agent(endless, name="stopped", price=(0, 1e4)), "Go"))
    await has_begun.wait()
    await run.interrupt()
    await driving
    assert {name: cost for name, (_, _, cost) in (await used(desk, tenant)).items()} == {
        "model/broken": 1,
        "model/stopped": 1,
    }


async def test_a_planner_that_is_killed_has_reported_each_request_but_the_one_under_way(desk, tenant):
    doomed = f"""if True:
        import asyncio, os, signal
        from planner_client import Agent, Reply, SyncClient, ToolCall
        long = Reply("", [ToolCall("echo", {{"value": "x " * 4000}})], cost=1)
        replies = iter([long, Reply("So", cost=2, stop_reason="model_context_window_exceeded")])

        async def model(prompt):
            if reply := next(replies, None):
                return reply
            assert prompt.turn == 2  # the same turn, asked for with less
            while not os.path.exists({str(desk.pool.folder / tenant)!r}):
                await asyncio.sleep(0.01)
            os.kill(os.getpid(), signal.SIGKILL)

        agent = Agent(model, lease_seconds={LONG_LEASE})
        SyncClient(planner={desk.name!r}).run("killed", tenant={tenant!r}).start(agent, "Go")
    """
    await desk.operator.set_budget(tenant, cost=100)
    desk.pool.start(sys.executable, "-c", doomed)
    async with asyncio.timeout(60):
        while (await desk.operator.budgets([tenant]))[0].spent_cost < 3.25:
            await asyncio.sleep(0.02)
    (desk.pool.folder / tenant).touch()
    await asyncio.to_thread(wait_for, lambda: desk.pool.processes[-1].popen.poll() == -9)
    desk.pool.end_long_leases()
    assert (await desk.client.run("killed", tenant=tenant).resume(Agent(lambda prompt: said("Done.")))).answer
    assert (await used(desk, tenant, "tenant"))[tenant][::2] == (1, 4.25)


async def test_a_chat_over_its_budget_stops_unasked_and_goes_on_once_that_is_raised(one_day, desk, tenant):
    asked = []
    agent = Agent(lambda prompt: asked.append(prompt.turn) or (said("", ECHO) if prompt.turn == 1 else said("Done.")))
    await desk.operator.set_budget(tenant, cost=1.25, per="month")
    run = desk.client.run("chat", tenant=tenant)
    for state in (await run.start(agent, "Go"), await run.resume(agent, "Hello?")):
        assert (state.stop, state.detail) == (
            Stop.BLOCKED,
            f"the tenant {tenant} has used up its budget of 1.25 in cost",
        )
    assert asked == [1] and (await desk.client.call("echo", tenant=tenant)).error.code == "over_budget"
    assert (await desk.client.run("chat", tenant=tenant + "2").start(agent, "Go")).answer == "Done."
    assert (await desk.operator.set_budget(tenant, cost=10)).spent_cost == 1.25
    assert (await run.resume(agent, "And now?")).answer == "Done."


async def test_a_budget_counts_what_was_spent_in_its_period_before_it_was_set(one_day, desk, tenant):
    await desk.record()
    with desk.database.writing() as connection:
        UsageWriter(desk.pool.namespace).add(connection, [UsageEntry(1000, tenant, "p", "old", "", 7, 0, 7e6)])
    await desk.client.run("chat", tenant=tenant).start(Agent(Scripted(said("", ECHO), said("Done."))), "Go")
    for _ in range(2):
        budget = await desk.operator.set_budget(tenant, cost=2, per="month", by="fiona")
        assert (budget.spent_calls, budget.spent_cost) == (1, 2.25)
    assert (await desk.operator.set_budget(tenant, per="ever")).spent_cost == 9.25
    assert (await desk.operator.reset_budget(tenant)).share is None
    await desk.record()
    assert [(each.data["command"], each.by) for each in await desk.operator.commands(limit=4)][-1] == (
        "budget",
        "fiona",
    )


async def test_so_does_one_in_the_policy_once_the_recorder_has_read_it(one_day, bare, tmp_path):
    await bare.client.run("chat", tenant="acme").start(Agent(Scripted(said("Done."))), "Go")
    (policy := tmp_path / "policy.toml").write_text('[tenants."*"]\nbudget = { cost = 1, per = "month" }')
    await bare.operator.set_policy(policy)
    await bare.record()
    assert [(each.tenant, each.share) for each in await bare.operator.budgets(["acme", "globex"])] == [
        ("acme", 1),
        ("globex", 0),
    ]


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        ({}, "Give calls, cost"),
        ({"per": "month"}, "has no budget"),
        ({"cost": -1}, "from 0 to"),
        ({"cost": math.nan}, "from 0 to"),
        ({"cost": "5"}, "from 0 to"),
        ({"calls": True}, "are numbers"),
        ({"cost": 1, "per": "moth"}, "Did you mean 'month'"),
    ],
)
async def test_a_wrong_budget_is_refused(desk, tenant, wrong, says):
    with pytest.raises(ConfigError, match=says):
        await desk.operator.set_budget(tenant, **wrong)
    assert not (await desk.operator.budgets([tenant]))[0].overridden


@both_databases
async def test_the_figures_outlast_pruning_and_erasure_and_the_users_name_does_not(one_day, desk, tenant):
    agent = Agent(Scripted(said("", ECHO), said("Done.")), audit=False)
    for user in (f"ann-{tenant}", "bob"):
        await desk.client.run(user[:3], tenant=tenant, user=user).start(agent, "Go")
    unknown = await desk.fail("crash", tenant=tenant)
    whole = await used(desk, tenant, "user")
    assert await desk.operator.prune(before=time.time() + 2 * 86400)
    await desk.operator.resolve(unknown, "succeeded")
    assert await used(desk, tenant, "user") == whole
    assert desk.sql(f"SELECT count(*) FROM audit_usage WHERE tenant = '{tenant}'") == [(5,)]

    with desk.database.writing() as connection:
        UsageWriter(desk.pool.namespace).add(connection, [UsageEntry(1, tenant + "2", "p", "echo", f"ann-{tenant}", 1)])
    with pytest.raises(Refused, match="tenants"):
        await desk.operator.erase(Filter(user=f"ann-{tenant}"))
    await desk.operator.erase(Filter(user=f"ann-{tenant}", tenant=tenant))
    assert await used(desk, tenant + "2", "user") == {f"ann-{tenant}": (1, 0, 0)}
    assert await used(desk, tenant, "user") == {"bob": (1, 200, 2.25), None: (2, 200, 2.25)}
    assert f"ann-{tenant}" not in str(desk.redis.xrange(desk.store.key("journal")))
    await desk.operator.erase(Filter(tenant=tenant))
    assert await used(desk, tenant, "user") == {None: (3, 400, 4.5)}


@both_databases
async def test_a_journal_that_is_read_again_or_goes_back_in_time_counts_nothing_twice(bare):
    bare.database.migrate()
    writer, cursor = Writer(bare.database, bare.pool.namespace), Cursor()
    call = {"id": "a", "tool": "pay", "planner": "p", "submitted_at": 1, "order": 1, "attempts": 1}
    request = {"type": "usage", "of": "run p/r", "data": {"planner": "p", "agent": "a", "tokens": 5, "cost": 1e6}}

    async def record(mark, status, cost, **more):
        nonlocal cursor
        batch, state = (
            Batch(bare.pool.namespace),
            {**call, "status": status, "cost": cost, "first_started_at": 2, **more},
        )
        batch.add(mark, 0, mark, {"type": "ended" if more else "started", "action": state})
        batch.add(1, 1, 1, dict(request))
        assert writer.write(batch, cursor, cursor := Cursor(str(mark), mark, mark))
        return [(each.calls, each.cost) for each in await bare.operator.usage(by="planner")]

    assert await record(10, "unknown", 2e6, ended_at=10) == [(1, 3)]
    await record(11, "running", 2e6)
    assert await record(12, "unknown", 2e6, ended_at=12) == [(1, 3)]
    assert await record(13, "succeeded", 5e6, ended_at=12) == [(1, 6)]
    await record(14, "running", 2e6)
    assert await record(15, "failed", 2e6, ended_at=15) == [(1, 6)]
    assert await bare.operator.usage(by="planner", since=0.013) == [Usage(planner="p", cost=3)]


@both_databases
async def test_any_span_and_split_adds_up(bare):
    chance, start = random.Random(7), 20_000 * DAY_MS
    edges = [start + day * DAY_MS + ms for day in range(6) for ms in (-1, 0, 1, chance.randrange(DAY_MS))]
    uses = [UsageEntry(chance.choice(edges), *chance.choices(["", "a", "b"], k=4), 1, 2, 3, 4) for _ in range(300)]
    bare.database.migrate()
    with bare.database.writing() as connection:
        for part in (uses[:150], uses[150:]):
            UsageWriter(bare.pool.namespace).add(connection, part)
        UsageWriter("another").add(connection, uses)
    for _ in range(40):
        (since, until), by = (
            sorted(chance.sample(edges, 2)),
            chance.choice(["tenant", "planner", "tool", "day", "user"]),
        )
        only = chance.choice([{}, {"tenant": "a"}, {"user": "b"}])
        expected, found = Counter(), Counter()
        for use in uses:
            if since <= use.at < until and only.items() <= use._asdict().items():
                day = f"{datetime.fromtimestamp(use.at / 1000, UTC):%F}"
                expected[day if by == "day" else getattr(use, by) or None] += 1
        for each in await bare.operator.usage(by=by, since=since / 1000, until=until / 1000, **only):
            found[getattr(each, by)] += each.calls
            assert (each.tokens, each.cost) == (2 * each.calls, 7 * each.calls / 1e6)
        assert found == expected


async def test_the_commands_show_usage_and_change_a_budget(one_day, desk, tenant):
    await desk.client.run("chat", tenant=tenant, user="ann").start(Agent(Scripted(said("", ECHO), said("Ok."))), "Go")
    await desk.record()
    lines = [line.split() for line in (await desk.cli("usage", "--tenant", tenant, "--by", "user")).splitlines()]
    assert lines[1:3] == [[tenant, "ann", "1", "200", "2.25", "2"], ["total", "1", "200", "2.25", "2"]]
    assert await desk.cli("usage", "--month", "2001-02", "--json") == []
    shown = await desk.cli("budget", tenant, "--cost", "2", "--calls", "1000", "--per", "month")
    assert "1,000 calls, 2 in cost per month  1 call, 2.25 in cost" in shown and "used up" in shown
    assert "no budget" in (await desk.cli("budget", tenant, "--cost", "none", "--calls", "none"))
    for words, says in (
        (("usage", "--by", "tenants"), "Did you mean 'tenant'"),
        (("usage", "--month", "May"), "like 2030-01"),
        (("budget", tenant, "--cost", "1,5"), "takes a number"),
    ):
        assert says in await desk.cli(*words, code=1)
