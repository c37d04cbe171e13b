import asyncio
import sys
import threading
from contextlib import aclosing
from dataclasses import replace

import pytest

from planner_client import Agent, ConfigError, Delegate, NotFound, Refused, Reply, RunBusy, Stop, ToolCall
from planner_client.models import Scripted
from tests.support.pool import LONG_LEASE
from tests.support.processes import eventually

from . import doomed
from .turns import Endless, calling, repeat_output


@pytest.mark.parametrize("point", ["model", "tool", "saved"])
async def test_after_kill_9_another_process_repeats_no_call_and_no_saved_turn(served, client, run, effects, point):
    process = served.start(sys.executable, "-m", "tests.planners.doomed", client.planner, run.id, point)
    await eventually(lambda: not process.alive)
    assert process.popen.returncode == -9, process.log
    served.end_long_leases()
    served.release(run.id)

    async with aclosing(client.follow_ready(interval=0.02)) as ready:
        state = await anext(ready)
    assert (state.id, state.stop) == (run.id, None)
    asked = []
    state = await client.run(state.id).resume(doomed.agent(run.id, asked.append))

    assert state.answer == "Done."
    assert asked == ([2, 3] if point == "model" else [3])
    assert sorted(effects()) == ["1A", "1A", run.id]
    contexts = [(effect["tenant"], effect["metadata"]) for effect in served.effects("done") if effect["run"] == run.id]
    assert contexts == [("acme", {"ticket": 7})] * 3
    assert await client.runs(ready=True) == []


async def test_two_processes_cannot_drive_one_run(served, client, run, effects):
    agent = Agent(Scripted(calling("slow", gate=run.id), "Done."))
    first = asyncio.create_task(run.start(agent, "Go"))
    await eventually(effects)
    async with served.client(client.planner) as other:
        with pytest.raises(RunBusy):
            await other.run(run.id).resume(agent)
    assert (await run.state()).running
    served.release(run.id)
    assert (await first).answer == "Done."


async def test_a_driver_that_stalled_past_its_lease_saves_and_calls_nothing(served, client, run, effects):
    def take_over():
        served.end_long_leases()
        with served.sync_client(client.planner) as other:
            other.run(run.id).resume(Agent(Scripted("Taken over.")))

    async def stall(prompt):
        thread = threading.Thread(target=take_over)
        thread.start()
        thread.join()  # blocks the event loop, and so the renewals
        return calling("book", seat="stale")

    with pytest.raises(RunBusy, match="stalled"):
        await run.start(Agent(stall, lease_seconds=LONG_LEASE), "Go")
    assert ((await run.state()).answer, effects()) == ("Taken over.", [])


async def test_a_model_that_raises_leaves_the_run_to_be_resumed(run, effects):
    with pytest.raises(ConfigError, match="asked for turn 2"):
        await run.start(Agent(Scripted(calling("book", seat="1A")), lease_seconds=60), "Go")
    state = await run.state()
    assert (state.stop, state.running, state.ready) == (None, False, False)
    state = await run.resume(Agent(Scripted(None, lambda prompt: prompt.messages[-1].text)), "Hello?")
    assert state.answer == "Hello?"
    assert effects() == ["1A"]


@pytest.mark.parametrize(("decision", "answer"), [("approve", "A1"), ("deny", "denied")])
async def test_a_run_pauses_for_approval_and_is_ready_once_decided(client, run, operator, effects, decision, answer):
    both = Reply(calls=[ToolCall("book", {"seat": "1A"}), ToolCall("refund", {"order": "A1"})])
    agent = Agent(Scripted(both, repeat_output))
    state = await run.start(agent, "Go")
    assert (state.stop, state.ready, effects()) == (Stop.AWAITING_APPROVAL, False, ["1A"])
    assert await run.resume(agent) == state
    assert await client.runs(ready=True) == []

    await getattr(operator, decision)(*state.pending)
    assert [state.id for state in await client.runs(ready=True)] == [run.id]
    assert (await run.resume(agent)).answer == answer
    assert effects() == ["1A", "A1"][: 1 + (decision == "approve")]


async def test_questions_are_answered_one_at_a_time(run, effects):
    questions = [ToolCall("ask_user", {"question": question}) for question in ("Where?", "When?")]
    agent = Agent(Scripted(Reply(calls=[ToolCall("book", {"seat": "1A"}), *questions]), repeat_output), ask_user=True)
    state = await run.start(agent, "Go")
    assert (state.stop, state.question) == (Stop.NEEDS_INPUT, "Where?")
    assert (await run.resume(agent)).question == "Where?"
    for _ in range(2):
        assert (await run.resume(agent, "Oslo", key="message-1")).question == "When?"
    assert (await run.resume(agent, "Friday")).answer == "Friday"
    assert effects() == ["1A"]


async def test_a_finished_run_takes_a_follow_up_with_its_memory(run):
    def recall(prompt):
        assert [message.text for message in prompt.messages if message.role == "user"] == ["Count", "Again"]
        return calling("count")

    agent = Agent(Scripted(calling("count"), repeat_output, recall, repeat_output))
    await run.remember(count=10, stale=True)
    assert (await run.start(agent, "Count")).answer == "11"
    assert (await run.start(agent, "Count")).turns == 2
    await run.close()
    assert (await run.resume(agent, "Again")).answer == "12"
    await run.remember(stale=None)
    with pytest.raises(Refused, match="at most"):
        await run.remember(count=0, large="x" * 70_000)
    assert await run.memory() == {"count": 12}


async def test_a_wrong_id_goal_or_tenant_is_refused(client, run):
    agent = Agent(Scripted("Done."))
    for asking in (run.resume(agent), run.state(), anext(run.trace())):
        with pytest.raises(NotFound, match=run.id):
            await asking
    with pytest.raises(ConfigError, match="must be text"):
        await run.start(agent, "")
    await run.start(agent, "One")
    with pytest.raises(Refused, match="another goal"):
        await run.start(agent, "Two")
    with pytest.raises(NotFound):
        await client.run(run.id, tenant="other").resume(agent)


async def test_cancelling_stops_a_run_and_its_sub_runs_actions(client, run, effects):
    helper = Delegate("helper", "Helps.", Agent(Scripted(calling("slow", gate=run.id))))
    agent = Agent(Scripted(calling("helper", goal="Wait")), delegates=[helper])
    driving = asyncio.create_task(run.start(agent, "Go"))
    await eventually(effects)
    await client.run(run.id).cancel()
    assert (await driving).stop is Stop.CANCELLED
    assert {state.stop for state in await client.runs()} == {Stop.CANCELLED}
    assert (await run.resume(agent, "More")).stop is Stop.CANCELLED


async def test_cancelling_interrupts_a_model(run):
    async def cancel(prompt):
        await run.cancel()
        await asyncio.Future()

    assert (await run.start(Agent(cancel), "Go")).stop is Stop.CANCELLED


async def test_cancelling_a_paused_run_cancels_its_approval(client, run):
    (pending,) = (await run.start(Agent(Scripted(calling("refund", order="A1"))), "Go")).pending
    await run.cancel()
    assert (await client.handle(pending).result()).status == "cancelled"
    assert ((await run.state()).stop, await client.runs(ready=True)) == (Stop.CANCELLED, [])


async def test_a_delegate_has_narrower_rights(run, effects):
    def overstep(prompt):
        assert [tool.name for tool in prompt.tools] == ["echo", "read_output"]
        return calling("book", seat="1A")

    helper = Delegate(
        "helper", "Helps.", Agent(Scripted(overstep, repeat_output)), allow=["echo", "book"], read_only=True
    )
    state = await run.start(Agent(Scripted(calling("helper", goal="Book"), repeat_output), delegates=[helper]), "Go")
    assert (state.answer, effects()) == ("forbidden", [])


async def test_a_delegates_questions_and_approvals_pause_its_parent(client, run, operator, effects):
    def refund(prompt):
        return calling("refund", order=repeat_output(prompt))

    script = Scripted(calling("ask_user", question="Which?"), refund, repeat_output)
    helper = Delegate("helper", "Helps.", Agent(script, ask_user=True))
    agent = Agent(Scripted(calling("helper", goal="Refund"), repeat_output), delegates=[helper])

    assert (await run.start(agent, "Go")).question == "Which?"
    await operator.approve(*(await run.resume(agent, "A1")).pending)
    assert [state.id for state in await client.runs(ready=True)] == [run.id]
    assert ((await run.resume(agent)).answer, effects()) == ("A1", ["A1"])


@pytest.mark.parametrize("is_set_aside", [False, True])
@pytest.mark.parametrize("deploy", ["removed", "other planner"])
async def test_a_delegate_that_a_deploy_takes_away_is_called_off(client, run, deploy, is_set_aside):
    helper = Delegate("helper", "Helps.", Agent(Scripted(calling("refund", order="A1"))))
    model = Scripted(
        calling("helper", goal="Refund"), *["Wait."] * is_set_aside, lambda prompt: prompt.messages[-1].text
    )
    (pending,) = (await run.start(before := Agent(model, delegates=[helper]), "Go")).pending
    if is_set_aside:
        assert (await run.resume(before, "Well?")).pending == [pending]
    after = Agent(model, delegates=[] if deploy == "removed" else [replace(helper, planner="other")])
    assert "a deploy has removed or replaced this delegate. Calls that it made may" in (await run.resume(after)).answer
    assert (await client.handle(pending).state()).status == "cancelled"


async def test_a_delegate_spends_within_its_parents_caps(run):
    costly = Agent(Endless(lambda turn: Reply(calls=[ToolCall("priced", {"n": turn})], cost=0.5)), price=(0, 0))
    agent = Agent(
        Endless(lambda turn: calling("helper", goal="Spend")),
        delegates=[Delegate("helper", "", costly)],
        max_cost=3,
        price=(0, 0),
    )
    state = await run.start(agent, "Go")
    assert (state.stop, state.cost, state.turns) == (Stop.MAX_COST, 3, 2)


async def test_runs_are_listed_in_pages_and_forgotten_ones_drop_out(client):
    agent = Agent(Scripted("Done."))
    await asyncio.gather(*(client.run(f"r{number}").start(agent, "Go") for number in range(21)))
    store = client._store
    await store.command("UNLINK", *(store.key(f"run-data:{client.planner}/r{number}") for number in range(0, 21, 3)))
    assert {state.id for state in await client.runs(limit=None)} == {f"r{n}" for n in range(21) if n % 3}
    assert len(await client.runs(limit=5)) == 5


def test_the_sync_client_drives_a_run_whose_model_calls_it_too(served):
    with served.sync_client("blocking") as client:
        run = client.run("r")
        state = run.start(Agent(Scripted(calling("count"), lambda prompt: str(run.memory()))), "Go")
        assert state.answer == "{'count': 1}"
        assert [run.state()] == client.runs() == [state]
        assert [line.kind for line in run.trace()] == ["USER", "ACTION", "OBSERVATION", "ANSWER", "STOP"]
