"""Messages: the inbox, and calls that are pending when one comes."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from planner_client import Agent, ConfigError, Delegate, NotFound, Refused, Reply, Stop, ToolCall, WaitTimeout
from planner_client.agent.prompt import ContextWindow
from planner_client.models import Scripted
from planner_client.providers.history import size_of

from .chats import ask, events_until, parrot, said, serving, users
from .turns import calling, last_reply, repeat_output


def withdraw(prompt):
    return calling("cancel_call", id=last_reply(prompt)["id"])


async def test_messages_wait_for_a_planner_and_count_once_for_each_key(client, run):
    cursors = await asyncio.gather(*(run.send(text, agent="parrot", key=text) for text in "abab"))
    assert cursors[:2] == cursors[2:]
    assert await said(run) == [("user", "a"), ("user", "b")]
    assert [(state.agent, state.stop) for state in await client.runs(ready=True)] == [("parrot", None)]
    with pytest.raises(WaitTimeout, match="serves the agent 'parrot'"):
        await run.wait(0)
    async with serving(client, Agent(parrot, name="parrot"), Agent(Scripted(None, None, "Other."), name="other")):
        assert (await run.wait(30)).answer == "a b"
        assert (await ask(run, "a", key="a")).turns == 1
        assert (await ask(run, "c")).answer == "a b c"
        assert (await ask(run, "d", agent="other")).answer == "Other."


async def test_a_message_that_comes_during_a_turn_is_read_at_the_next(client, run):
    async def interrupted(prompt):
        await run.send("two")
        return "First."

    async with serving(client, Agent(Scripted(interrupted, parrot))):
        assert (await ask(run, "one")).answer == "one two"
    assert await said(run) == [("user", "one"), ("assistant", "First."), ("user", "two"), ("assistant", "one two")]


@pytest.mark.parametrize("call", [calling("refund", order="A1"), calling("careful")], ids=["by rule", "by the tool"])
async def test_the_model_withdraws_a_call_that_awaits_approval(client, run, effects, call):
    async with serving(client, Agent(Scripted(call, withdraw, repeat_output))):
        (pending,) = (await ask(run, "Refund it")).pending
        state = await ask(run, "Never mind")
    assert (state.stop, state.answer, effects()) == (Stop.FINAL_ANSWER, "cancelled", [])
    assert (await client.handle(pending).result()).status == "cancelled"
    assert [message.status for message in await run.messages() if message.role == "tool"] == ["cancelled", "succeeded"]


async def test_a_pending_call_is_not_made_twice_and_its_end_wakes_the_run(client, run, operator, effects):
    def report(prompt):
        assert users(prompt) == ["Refund it", "Well?"]
        assert prompt.messages[-1].role == "tool"
        return repeat_output(prompt)

    refund = calling("refund", order="A1")
    async with serving(client, Agent(Scripted(refund, refund, "Not yet.", report))):
        pending = (await ask(run, "Refund it")).pending
        state = await ask(run, "Well?")
        assert (state.stop, state.answer, state.pending) == (Stop.AWAITING_APPROVAL, "Not yet.", pending)
        await operator.approve(*pending)
        state = await run.wait(30)
    assert (state.stop, state.answer, effects()) == (Stop.FINAL_ANSWER, "A1", ["A1"])


@pytest.mark.parametrize("interrupted", [False, True])
async def test_a_run_waits_for_a_deferred_call_in_no_process(client, run, interrupted):
    script = [calling("render", job=run.id), *["Soon."] * interrupted, repeat_output]
    async with serving(client, Agent(Scripted(*script))):
        state = await ask(run, "Render it")
        if interrupted:
            state = await ask(run, "Well?")
    assert (state.stop, state.running, state.ready, len(state.pending)) == (Stop.WAITING, False, False, 1)
    await client.complete(run.id, "a film")
    assert [state.id for state in await client.runs(ready=True)] == [run.id]
    async with serving(client, Agent(Scripted(*script))):
        assert (await run.wait(30)).answer == "a film"


@pytest.mark.parametrize("withdrawn", [False, True])
async def test_a_message_is_answered_while_a_delegate_awaits_approval(client, run, operator, effects, withdrawn):
    helper = Delegate("helper", "Helps.", Agent(Scripted(calling("refund", order="A1"), repeat_output)))
    script = Scripted(calling("helper", goal="Refund"), withdraw if withdrawn else "Not yet.", repeat_output)
    async with serving(client, Agent(script, delegates=[helper])):
        pending = (await ask(run, "Refund it")).pending
        state = await ask(run, "Well?")
        if not withdrawn:
            assert (state.answer, state.pending) == ("Not yet.", pending)
            await operator.approve(*pending)
            state = await run.wait(30)
    assert (state.answer, effects()) == (("cancelled", []) if withdrawn else ("A1", ["A1"]))


async def test_a_message_answers_only_a_question_that_was_asked_before_it(client, run):
    async def too_late(prompt):
        await run.send("By the way")
        return calling("ask_user", question="Where?")

    def again(prompt):
        assert (last_reply(prompt)["status"], prompt.messages[-1].text) == ("queued", "By the way")
        return calling("ask_user", question="When?")

    async with serving(client, Agent(Scripted(too_late, again, repeat_output), ask_user=True)):
        assert (await ask(run, "Book")).question == "When?"
        assert (await ask(run, "Friday")).answer == "Friday"
    assert (await said(run))[-3:] == [("assistant", "When?"), ("user", "Friday"), ("assistant", "Friday")]


async def test_a_served_run_keeps_its_tenant_rights_and_metadata(served, client, run):
    own = client.run(f"{run.id}-top", tenant="acme", allow=["book"], metadata={"ticket": 7}).child(run.id)
    both = Reply(calls=[ToolCall("book", {"seat": "1A"}), ToolCall("echo")])
    async with serving(client, Agent(Scripted(both, repeat_output))):
        assert (await ask(own, "Go")).answer == "forbidden"
    done = [(effect["tenant"], effect["metadata"]) for effect in served.effects("done") if effect["run"] == run.id]
    assert done == [("acme", {"ticket": 7})]
    other = client.run(run.id, tenant="other")
    assert await other.messages() == []
    with pytest.raises(NotFound):
        await other.wait()


async def test_a_cancelled_run_says_so_and_takes_no_message(client, run):
    await run.send("Hello")
    await run.cancel()
    assert (await run.wait(30)).stop is (await events_until(run))[-1].stop is Stop.CANCELLED
    assert await client.runs(ready=True) == []
    with pytest.raises(Refused, match="cancelled"):
        await run.send("Hello?")


async def test_wrong_uses_are_named(client, run):
    for asking in (run.send(" "), run.send("Hi", key=""), anext(run.events(after="x")), client.serve([])):
        with pytest.raises(ConfigError):
            await asking
    with pytest.raises(NotFound):
        await run.wait()
    assert await run.messages() == []


class Verdict(BaseModel):
    refund: bool


async def test_an_answer_must_fit_its_type(client, run):
    def corrected(prompt):
        assert '"refund"' in prompt.instructions and "refund: Field required" in prompt.messages[-1].text
        return '```json\n{"refund": true}\n```'

    state = await run.start(Agent(Scripted("{}", corrected), answer_type=Verdict), "Judge")
    assert state.answer_as(Verdict) == Verdict(refund=True)
    state = await run.resume(Agent(lambda prompt: "Yes.", answer_type=Verdict), "Again")
    assert (state.stop, state.answer, state.turns) == (Stop.MODEL_ERROR, None, 5)


async def test_old_turns_are_summarised_and_the_summary_is_kept(run):
    prompts, asked = [], []

    def summarise(prompt):
        asked.append(" ".join(message.text for message in prompt.messages))
        return f"summary {len(asked)}"

    agent = Agent(lambda prompt: prompts.append(prompt) or "x" * 200, context_chars=2000, summarise=summarise)
    await run.start(agent, "goal")
    for number in range(25):
        await run.resume(agent, f"fact {number}.")
    texts = " ".join(message.text for message in prompts[-1].messages)
    assert 2 <= len(asked) <= 5 and "summary 1" in asked[1] and f"summary {len(asked)}" in texts
    assert all(f"fact {number}." in " ".join([*asked, texts]) for number in range(25))
    assert "dropped" not in texts and len(await run.messages()) == 52


def test_a_trimmed_prompt_keeps_its_start_for_many_turns():
    steps, starts = [{"kind": "user", "text": "goal"}], set()
    for turn in range(200):
        steps.append({"kind": "thought", "text": f"{turn:100}", "calls": [], "format": None, "native": None})
        messages = ContextWindow(steps, 10_000).messages()
        assert sum(size_of(message) for message in messages) <= 10_000
        starts.add(json.dumps([message.text for message in messages[2:3]]))
    assert len(starts) <= 7
