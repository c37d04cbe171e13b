"""A run that has let go of its process goes on whenever one of its calls has news for it."""

import asyncio
import sys

import pytest

from planner_client import Agent, Reply, Stop, ToolCall
from planner_client.models import Scripted
from tests.support.processes import eventually

from .chats import ask, events_until, parrot, said, serving
from .turns import calling, last_reply, repeat_output


async def stopped_with(run, stop):
    async def look():
        state = await run.wait(30)
        return state.stop is stop and state

    return await eventually(look)


async def test_a_deferred_call_whose_poll_asks_for_approval_wakes_its_run(client, run, operator):
    async with serving(client, Agent(Scripted(calling("export"), repeat_output))):
        await run.send("Export it")
        await operator.approve(*(await stopped_with(run, Stop.AWAITING_APPROVAL)).pending)
        assert (await stopped_with(run, Stop.FINAL_ANSWER)).answer == "exported"


@pytest.mark.parametrize("is_set_aside", [False, True])
async def test_a_second_approval_is_told_though_no_planner_saw_the_call_go_on(client, run, operator, is_set_aside):
    agent = Agent(Scripted(calling("wipe"), *["Not yet."] * is_set_aside, repeat_output))
    async with serving(client, agent):
        (pending,) = (await ask(run, "Wipe it")).pending
        if is_set_aside:
            await ask(run, "Well?")
    cursor = (await run.messages()).cursor
    await operator.approve(pending)

    async def asks_again():
        return (await client.handle(pending).state()).request == 2

    await eventually(asks_again)
    async with serving(client, agent):
        asking, stop = await events_until(run, after=cursor)
        assert (asking.action_id, asking.request, stop.stop) == (pending, 2, Stop.AWAITING_APPROVAL)
    await operator.approve(pending, request=2)
    async with serving(client, agent):
        assert (await stopped_with(run, Stop.FINAL_ANSWER)).answer == "wiped"


@pytest.mark.parametrize("verdict", ["succeeded", "failed"])
async def test_the_model_hears_how_an_unknown_write_was_settled(client, run, operator, verdict):
    def status(prompt):
        return last_reply(prompt)["status"]

    async with serving(client, Agent(Scripted(calling("crash"), status, status))):
        state = await ask(run, "Pay")
        assert (state.stop, state.answer, state.ready) == (Stop.FINAL_ANSWER, "unknown", False)
        await operator.resolve((await run.messages())[1].action_id, verdict)
        assert (await run.wait(30)).answer == (await run.messages())[1].status == verdict


async def test_a_write_that_is_settled_while_its_turn_waits_for_an_answer_is_told(client, run, operator):
    both = Reply(calls=[ToolCall("crash"), ToolCall("ask_user", {"question": "Where?"})])
    async with serving(client, Agent(Scripted(both), ask_user=True)):
        await ask(run, "Pay")
        await operator.resolve((await run.messages())[1].action_id, "failed")
        assert ((await run.wait(30)).question, (await run.messages())[1].status) == ("Where?", "failed")


async def test_a_call_that_repeats_a_pending_one_gets_its_result_too(client, run, operator):
    refund = calling("refund", order="A1")
    async with serving(client, Agent(Scripted(refund, refund, "Not yet.", repeat_output))):
        pending = (await ask(run, "Refund it")).pending
        await ask(run, "Well?")
        cursor = (await run.messages()).cursor
        await operator.approve(*pending)
        events = await events_until(run, after=cursor)
    assert [event.call_id for event in events if event.kind == "result"] == ["1.1", "2.1"]
    assert [message.status for message in await run.messages() if message.role == "tool"] == ["succeeded"] * 2


async def test_an_answer_that_a_kill_cut_short_is_written_before_the_follow_up_is_read(served, client, run):
    process = served.start(sys.executable, "-m", "tests.planners.served", client.planner)
    await run.send("one")
    await events_until(run, "text")
    await run.send("two")
    process.kill()
    served.end_long_leases()
    async with serving(client, Agent(parrot)):
        await run.wait(30)
    assert await said(run) == [("user", "one"), ("assistant", "one"), ("user", "two"), ("assistant", "one two")]


async def test_a_run_pauses_once_the_call_before_its_own_is_left_unknown(served, client, run, operator):
    blocker = await client.run("first").submit("in_line", {"line": run.id, "gate": run.id, "crashes": True})
    agent = Agent(Scripted(calling("in_line", line=run.id), repeat_output))
    driving = asyncio.create_task(run.start(agent, "Go"))

    async def is_followed():
        waiting = await operator.actions(planner=client.planner, status="queued")
        return waiting and await client._store.command(
            "EXISTS", client._store.key(f"followers:standing {waiting[0].id}")
        )

    await eventually(is_followed)
    served.release(run.id)
    assert (await driving).stop is Stop.WAITING
    await operator.resolve(blocker.id, "failed")
    assert (await run.resume(agent)).answer == "in line"
