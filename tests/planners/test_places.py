"""A run that waits gives its place in `serve` to another, and passes a model's limits in its turn."""

import asyncio
from collections import Counter

import pytest

from executor_pool import Limit
from planner_client import Agent, ConfigError, Delegate, Reply, Stop, ToolCall
from planner_client.agent.traits import Traits
from planner_client.models import Scripted
from tests.support.processes import eventually

from .chats import ask, events_until, parrot, serving
from .turns import calling, repeat_output


async def counts(operator, client, *names):
    agents = [agent for agent in (await operator.status()).agents if agent.planner == client.planner]
    return [sum(getattr(agent, name) for agent in agents) for name in names]


@pytest.mark.parametrize("is_delegated", [False, True])
async def test_a_tenant_at_its_models_limit_holds_up_no_other(client, operator, is_delegated):
    agent = Agent(parrot, limits=[Limit(client.planner, rate="1/h", per="ctx.tenant")])
    if is_delegated:
        agent = Agent(Scripted(calling("helper", goal="Hi"), repeat_output), delegates=[Delegate("helper", "", agent)])
    capped = [client.run(f"r{number}", tenant="capped") for number in range(20)]

    async def all_but_one_wait():
        return await counts(operator, client, "for_model", "running", "ready") == [19, 0, 0]

    async with serving(client, agent, concurrency=2):
        await asyncio.gather(*(run.send("Hi") for run in capped))
        await eventually(all_but_one_wait)
        assert (await ask(client.run("r0", tenant="other"), "Hi")).answer == "Hi"
        assert await all_but_one_wait()
        assert client.planner in [limit.name for limit in (await operator.status()).limits]
        assert await operator.actions(planner=client.planner) == []

        await operator.set_limit(client.planner, rate="100/s")
        assert {state.answer for state in await asyncio.gather(*(run.wait(30) for run in capped))} == {"Hi"}


async def test_runs_behind_a_line_hold_up_no_other_and_still_tell_progress(served, client, run, operator, effects):
    def model(prompt):
        if prompt.turn > 1 or prompt.messages[-1].text == "Hi":
            return "Done."
        return calling("slow", gate=run.id) if prompt.run_id == run.id else calling("in_line", line=run.id)

    await client.run(f"{run.id}-first").submit("in_line", {"line": run.id, "gate": run.id})
    waiting = [run, *(client.run(f"{run.id}-{number}") for number in range(2))]
    async with serving(client, Agent(model), concurrency=1):
        for each in waiting:
            await each.send("Go")
        assert (await ask(client.run("free"), "Hi")).answer == "Done."
        assert [(await each.state()).stop for each in waiting] == [None] * 3
        assert (await events_until(run, "progress"))[-1].text == "1/2 waiting"
        served.release(run.id)
        assert {(await each.wait(30)).answer for each in waiting} == {"Done."}
    assert Counter(effects()) == {run.id: 1, "in line": 3}


async def test_a_run_steps_aside_for_a_delegate_though_another_outcome_waits(served, client, run, operator):
    helper = Delegate("helper", "", Agent(Scripted(calling("guarded", gate=run.id), "Helped.")))
    both = Reply(calls=[ToolCall("helper", {"goal": "Help"}), ToolCall("refund", {"order": "A1"})])
    agent = Agent(Scripted(both, "Not yet.", "Done."), delegates=[helper])
    await run.start(agent, "Go")
    for pending in (await run.resume(agent, "Well?")).pending:
        await operator.approve(pending)
    await eventually(lambda: "A1" in [each["what"] for each in served.effects("done") if each["run"] == run.id])

    async def is_taken():
        return (await run.state()).running

    async with serving(client, agent, Agent(parrot, name="other"), concurrency=1):
        await eventually(is_taken)
        assert (await ask(client.run("other"), "Hi", agent="other")).answer == "Hi"
        served.release(run.id)
        assert (await run.wait(30)).answer == "Done."


async def test_the_time_cap_ends_a_wait_that_has_given_up_its_place(served, client, run):
    agent = Agent(Scripted(calling("slow", gate=run.id), "Out of time."), max_seconds=3)
    await run.catalog()  # so that only the call is left to fit into the cap
    async with serving(client, agent, Agent(parrot, name="other"), concurrency=1):
        await run.send("Go")
        await ask(client.run("other"), "Hi", agent="other")
        state = await run.wait(30)
    served.release(run.id)
    assert (state.stop, len(state.pending)) == (Stop.MAX_SECONDS, 1)


@pytest.mark.parametrize("is_served", [True, False])
async def test_small_requests_do_not_keep_passing_a_large_one(client, is_served):
    passed, limit = [], Limit(client.planner, rate="5000/100ms", weight="output_tokens")

    def agent(name, tokens):
        async def model(prompt):
            passed.append(name)
            return Reply("Done.", output_tokens=tokens)

        model._traits = Traits(max_tokens=tokens)
        return Agent(model, name=name, limits=[limit])

    async def chatter(run):
        while "large" not in passed:
            await ask(run, "Hi", agent="small")

    large = agent("large", 5000)
    async with asyncio.timeout(30), serving(client, agent("small", 500), large):
        chatting = asyncio.gather(*(chatter(client.run(f"r{number}")) for number in range(4)))
        await eventually(lambda: passed)
        before, run = len(passed), client.run("large")
        await (ask(run, "Hi", agent="large") if is_served else run.start(large, "Hi"))
        await chatting
    assert passed.index("large") - before <= 30


async def test_agents_with_other_figures_do_not_rewrite_a_limit_at_each_request(client, operator):
    one, other = (Agent(parrot, name=rate, limits=[Limit(client.planner, rate=rate)]) for rate in ("70/s", "80/s"))
    with pytest.raises(ConfigError, match="different figures"):
        await client.serve([one, other])
    for number, agent in enumerate([one, other, one]):
        await client.run(f"r{number}").start(agent, "Hi")
    (limit,) = [limit for limit in (await operator.status()).limits if limit.name == client.planner]
    assert [window.rate for window in limit.windows] == ["80/s"]
