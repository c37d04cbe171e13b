"""A new turn never joins an old one's calls, and the same turn repeats nothing."""

import agents
import pytest
from openai.types.chat import ChatCompletion

from planner_client import Agent, Delegate
from planner_client.frameworks.openai_agents import pool_tools
from planner_client.frameworks.pydantic_ai import PoolToolset
from planner_client.models import Scripted

from .test_framework_turns import WHOLE, provider
from .test_frameworks import pydantic_agent
from .turns import calling, chat

BOOK = chat(("book", '{"seat": "1A"}'), label="call_0")


def response(name):
    choice = {"index": 0, "finish_reason": "tool_calls", "message": BOOK}
    return {"id": name, "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}


@pytest.mark.parametrize("is_delegated", [False, True])
async def test_a_conversation_that_begins_anew_makes_its_calls_anew(client, run, effects, is_delegated):
    agent = Agent(Scripted(calling("book", seat="usual"), "Ordered."))
    if is_delegated:
        agent = Agent(Scripted(calling("helper", goal="Order"), "Ordered."), delegates=[Delegate("helper", "", agent)])
    for _ in range(2):
        assert (await run.start(agent, "Order my usual")).answer == "Ordered."
        await run.close()
        assert await client._store.run("purge_runs", {"ids": [run._scope.ref], "by": "test"}) == ["purged"]
    assert effects() == ["usual", "usual"]


@pytest.mark.parametrize(
    ("messages", "calls"),
    [
        ([response("a"), response("b"), response("a"), response("b")], "abab"),
        ([response("a"), ChatCompletion(**response("a")), BOOK], "aaa"),
        ([response("a"), response("b"), BOOK], "abb"),
        ([BOOK, response("a"), response("b"), response("a")], "aaba"),
    ],
    ids=["two messages", "saved in any form", "the latest, bare", "bare at first"],
)
async def test_a_loop_of_ones_own_may_number_each_messages_turns_from_0(run, effects, messages, calls):
    made = [(await run.execute(message, turn=0)).results[0].id for message in messages]
    assert [made.index(each) for each in made] == [calls.index(each) for each in calls]
    assert len(effects()) == len(set(calls))


async def test_a_bare_message_with_a_used_turn_and_a_new_call_id_gets_no_stale_read(run):
    turns = [await run.execute(chat(("count", "{}"), label=label), turn=0) for label in "aba"]
    assert [turn.results[0].output for turn in turns] == [1, 2, 1]


async def test_pydantic_ai_makes_a_new_runs_call_though_its_id_is_the_same(run, effects):
    for _ in range(2):
        await pydantic_agent(("book", {"seat": "1A"})).run("Order my usual", toolsets=[PoolToolset(run)])
    assert effects() == ["1A", "1A"]


async def test_openai_agents_makes_a_new_responses_call_though_its_id_is_the_same(run, effects):
    for text, name in (("Order my usual", "a"), ("Order my usual", "b"), ("Again", "b")):
        model = agents.OpenAIChatCompletionsModel("m", provider("tool_calls", WHOLE, name=name)[0])
        agent = agents.Agent(name="support", model=model, tools=await pool_tools(run))
        await agents.Runner.run(agent, text, run_config=agents.RunConfig(tracing_disabled=True))
    assert effects() == ["1A"] * 3
