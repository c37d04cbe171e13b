"""`run.interrupt()`, a chat's Stop button."""

import asyncio

import pytest

from planner_client import Agent, Delegate, NotFound, Reply, Stop, ToolCall
from planner_client.models import Scripted

from .chats import ask, events_until, parrot, said, serving
from .test_trace import cli
from .turns import calling, last_reply, repeat_output

__all__ = ["cli"]


async def half(prompt):
    yield "Half"
    await asyncio.Future()


async def test_the_text_so_far_stays_and_the_next_message_goes_on(client, run):
    async with serving(client, Agent(Scripted(half, parrot))):
        await run.send("one")
        cursor = (await events_until(run, "text"))[-1].cursor
        await run.send("two")
        assert await run.interrupt()
        state = await run.wait(30)
        assert (state.stop, state.turns, state.tokens > 0) == (Stop.INTERRUPTED, 1, True)
        assert [(event.kind, event.stop) for event in await events_until(run, after=cursor)] == [
            ("message", None),
            ("stop", Stop.INTERRUPTED),
        ]
        assert not await run.interrupt()
        await ask(run, "three")
    assert [text for _, text in await said(run)] == ["one", "Half", "two", "three", "one two three"]


async def test_the_turns_calls_are_cancelled_with_those_that_they_have_submitted(client, run, operator, effects):
    calls = Reply(calls=[ToolCall("spawn", {"gate": run.id}), ToolCall("refund", {"order": "B2"})])
    script = Scripted(calling("refund", order="A1"), calls, "Fine.", repeat_output)
    async with serving(client, Agent(script)):
        (earlier,) = (await ask(run, "Refund it")).pending
        cursor = await run.send("And this")
        while (await events_until(run, "progress", cursor))[-1].text != "submitted":
            cursor = (await events_until(run, "progress", cursor))[-1].cursor
        await run.interrupt()
        assert (await run.wait(30)).stop is Stop.INTERRUPTED
        ids = [action.id for action in await operator.actions(planner=client.planner) if action.id != earlier]
        assert [(await client.handle(each).result(30)).status for each in ids] == ["cancelled"] * 3

        assert (await ask(run, "Well?")).answer == "Fine."  # their ends have called for no turn
        await operator.approve(earlier)
        assert (await run.wait(30)).answer == "A1"
    assert [each.status for each in await run.messages() if each.role == "tool"] == ["succeeded", *["cancelled"] * 2]


@pytest.mark.parametrize("is_delegated", [False, True])
async def test_a_paused_run_is_interrupted_with_no_planner_up(client, run, cli, is_delegated):
    agent = Agent(Scripted(calling("refund", order="A1"), lambda prompt: last_reply(prompt)["status"]))
    if is_delegated:
        script = Scripted(calling("helper", goal="Refund"), lambda prompt: last_reply(prompt)["status"])
        agent = Agent(script, delegates=[Delegate("helper", "", agent)])
    (pending,) = (await run.start(agent, "Go")).pending
    cursor = (await run.messages()).cursor
    assert "was interrupted" in await cli("interrupt", run.id)
    assert (await client.handle(pending).state()).status == "cancelled"
    assert (await run.wait(30)).stop is (await events_until(run, after=cursor))[-1].stop is Stop.INTERRUPTED
    assert (await run.resume(agent, "What happened?")).answer == "cancelled"


async def test_start_returns_when_it_is_interrupted(run):
    with pytest.raises(NotFound):
        await run.interrupt()
    driving = asyncio.create_task(run.start(Agent(half), "Go"))
    await events_until(run, "text")
    await run.interrupt()
    assert ((await driving).stop, (await driving).answer) == (Stop.INTERRUPTED, "Half")
