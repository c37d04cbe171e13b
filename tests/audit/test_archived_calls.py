"""What becomes of a run's calls, secrets and files when it moves to the audit."""

from contextlib import suppress

import pytest

from executor_pool import Filter
from planner_client import Agent, Budget, Delegate, File, Reply, ToolCall
from planner_client.models import Scripted
from tests.planners.chats import ask, serving
from tests.planners.turns import calling, last_reply, repeat_output
from tests.support.processes import eventually

from .archives import copy, record_of, returning, until_moved
from .test_erase import places


@pytest.fixture(scope="module")
def served(module_pool):
    keep = {f"keep_{what}_seconds": 0.2 for what in ("idle_run", "succeeded", "keyed")}
    module_pool.worker("tests.audit.private_tools", **keep)
    return module_pool


async def is_forgotten(desk, action_id):
    await eventually(lambda: not desk.redis.exists(desk.store.key(f"action:{action_id}")))


async def test_a_secret_typed_early_is_masked_on_the_way_and_leaves_redis(desk):
    run, pin = desk.client.run(desk.name), 'pin"4711"x'
    model = Scripted(
        f"Is it {pin}?", calling("book", who=desk.name, pin=pin), "Booked.", lambda prompt: prompt.messages[0].text
    )
    async with serving(desk.client, Agent(model)):
        await ask(run, f"My PIN is {pin}", key="first")
        await ask(run, "Yes")
        await run.remember(pin=pin, seat="1A")
        assert {"journal", "run-data"} <= places(desk, "4711\\")
        await is_forgotten(desk, (await run.messages())[3].action_id)
        await until_moved(desk, run)
        desk.database.shred()
        assert places(desk, "4711\\") <= {"results"}
        assert len(await desk.operator.recorded_trace(run.id, planner=desk.name)) > 6
        async with returning(desk):
            await run.send(f"My PIN is {pin}", key="first")
            assert (await ask(run, "What did I say?")).answer == "My PIN is **********"
            assert await run.memory() == {"pin": "**********", "seat": "1A"}


@pytest.mark.parametrize("passed_by", ["parent", "delegate"])
async def test_a_secret_is_masked_in_both_runs_whichever_of_them_passes_it(desk, passed_by):
    run, pin = desk.client.run(desk.name), f"pin-{passed_by}"
    passing = {passed_by: [calling("note", who=desk.name, pin=pin)]}
    helper = Agent(Scripted(*passing.get("delegate", ()), calling("ask_user", question="More?")), ask_user=True)
    model = Scripted("Go on?", *passing.get("parent", ()), calling("helper", goal=f"Use {pin}"))
    agent = Agent(model, delegates=[Delegate("helper", "Helps.", helper)])
    await run.start(agent, f"Mine is {pin}")
    state = await run.resume(agent, "Yes")
    assert (await run.resume(agent)).question == state.question == "More?"
    assert [line.kind async for line in run.trace()].count("STOP") == 2
    runs = run, run.child(f"{run.id}/t{state.turns}.1")
    for each in runs:
        assert pin not in str([line async for line in each.trace()])

    async def are_copied():
        desk.redis.zadd(desk.store.key("runs-to-copy"), {each._scope.ref: 0 for each in runs})
        await copy(desk)
        rows = map(str, desk.sql("SELECT * FROM audit_runs"))
        return sum(desk.name in row and "Use ******" in row for row in rows) == 2

    await eventually(are_copied)
    assert not {place for place in places(desk, pin) if place.startswith("audit_")}


@pytest.mark.parametrize("passed_by", ["parent", "sibling"])
async def test_a_secret_is_masked_in_runs_that_add_no_step_after_it_is_passed(desk, passed_by):
    def halt(prompt):
        raise KeyError("The planner dies, so its top run saves no further step.")

    run, pin = desk.client.run(desk.name), f"late-{passed_by}"
    passing, asking = calling("note", who=desk.name, pin=pin), calling("reader", goal=f"Read {pin}")
    reader = Delegate("reader", "Reads.", Agent(Scripted("Read.")))
    clerk = Delegate("clerk", "Asks.", Agent(Scripted(asking, "Asked."), delegates=[reader]))
    payer = Delegate("payer", "Pays.", Agent(Scripted(passing, halt)))
    last = passing if passed_by == "parent" else calling("payer", goal=f"Pay with {pin}")
    agent = Agent(Scripted(calling("clerk", goal=f"Check {pin}"), "Go on?", last, "Done."), delegates=[clerk, payer])
    runs = run, (child := run.child(f"{run.id}/t1.1")), child.child(f"{child.id}/t1.1")

    async def have_copies(*words):
        desk.redis.zadd(desk.store.key("runs-to-copy"), {each._scope.ref: 0 for each in runs})
        await copy(desk)
        rows = [row for row in map(str, desk.sql("SELECT * FROM audit_runs")) if desk.name in row]
        return all(any(word in row for row in rows) for word in words)

    await run.start(agent, f"Mine is {pin}")
    await desk.record()
    with suppress(KeyError):
        await run.resume(agent, "Yes")
    await run.cancel()
    for each in runs:
        assert pin not in str([line async for line in each.trace()])
    await eventually(lambda: have_copies("Mine is ***", "Asked.", "Read ***"))
    assert not {place for place in places(desk, pin) if place.startswith("audit_")}


async def test_a_purge_leaves_its_secret_to_a_delegate_that_a_paused_turn_needs(desk):
    run, pin = desk.client.run(desk.name), "pin-of-a-goal"
    script = Scripted(calling("ask_user", question="Sure?"), lambda prompt: prompt.messages[0].text)
    helper = Delegate("helper", "Helps.", Agent(script, ask_user=True))
    model = Scripted(calling("note", who=desk.name, pin=pin), calling("helper", goal=pin), repeat_output)
    await run.start(agent := Agent(model, delegates=[helper]), "Go")
    await copy(desk)
    await desk.store.run("purge_runs", {"ids": [run.child(f"{run.id}/t2.1")._scope.ref], "by": "test"})
    await copy(desk)
    async with returning(desk):
        assert (await run.resume(agent, "Yes")).answer == pin


async def test_a_tools_file_and_a_runs_spending_outlast_the_calls(desk):
    run = desk.client.run(desk.name, budget=Budget(calls=1))
    await run.remember(step=1)
    made = await run.call("file", {"who": "x", "letter": File(desk.name, "a.txt")})
    await is_forgotten(desk, made.id)
    await until_moved(desk, run)
    async with returning(desk):
        again = desk.client.run(desk.name)
        assert (await again.call("look", {"words": "x"})).error.code == "over_budget"
        assert await again.read(made.output) == desk.name.encode()


@pytest.mark.parametrize("pin", [None, "pin-4711"])
async def test_a_paused_turn_repeats_no_write_when_it_goes_on(desk, pin):
    calls = [ToolCall("note", {"who": desk.name, "pin": pin}), ToolCall("ask_user", {"question": "More?"})]
    run, model = desk.client.run(desk.name), Scripted(Reply(calls=calls), lambda prompt: str(last_reply(prompt)))
    async with serving(desk.client, Agent(model, ask_user=True)):
        assert (await ask(run, "Go")).question == "More?"
        await eventually(lambda: "rests" in record_of(desk, run))
        assert (await desk.operator.purge(Filter(planner=desk.name))).actions == []
        other = desk.client.run("other")
        await other.remember(a=1)
        await until_moved(desk, other)
        assert ("away" in record_of(desk, run)) == (pin is None)  # the masked call would be another call
        async with returning(desk):
            assert "No" in (await ask(run, "No")).answer
    assert [effect["who"] for effect in desk.pool.effects("noted")].count(desk.name) == 1


@pytest.mark.parametrize("by", ["subject", "user", "tenant"])
@pytest.mark.parametrize("where", ["redis", "audit"])
async def test_a_run_is_erased_for_a_call_that_is_long_forgotten(desk, by, where):
    who, run = f"who{desk.name}", desk.client.run(desk.name)
    made = await run.call("note", {"who": who}, user=f"user{desk.name}", tenant=desk.name)
    await is_forgotten(desk, made.id)
    if where == "audit":
        await until_moved(desk, run)
        for table in ("actions", "events", "tags", "texts"):
            with desk.database.writing() as connection:
                connection.exec_driver_sql(f"DELETE FROM audit_{table}")
    desk.redis.delete(desk.store.key("journal"), desk.store.key(f"results:{desk.client._connection.inbox.name}"))
    assert places(desk, who) >= {"run-memory" if where == "redis" else "audit_runs"}
    which = Filter(**{by: {"subject": f"customer:{who}", "user": f"user{desk.name}", "tenant": desk.name}[by]})
    assert (await desk.operator.erase(which)).runs == [f"{desk.name}/{desk.name}"]
    assert places(desk, who) == set()
