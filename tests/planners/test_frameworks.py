"""In the real frameworks, each on its own offline model."""

import json

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from planner_client import ConfigError
from planner_client.frameworks.langchain import PoolMiddleware
from planner_client.frameworks.openai_agents import pool_tools
from planner_client.frameworks.pydantic_ai import PoolToolset

GO = {"messages": [("user", "Go")]}


class FakeModel(GenericFakeChatModel):
    bound: list = []  # noqa: RUF012

    def bind_tools(self, tools, **options):
        self.bound = tools
        return self


def fake(*turns):
    """Each turn is a list of (name, arguments)."""
    made = [
        AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"c{at}"} for at, (name, args) in enumerate(turn)])
        for turn in turns
    ]
    return FakeModel(messages=iter([*made, "Done.", "Done again."]))


def graph(model, pool, tools=(), **options):
    return create_agent(model, tools, middleware=[PoolMiddleware(pool, **options)], checkpointer=InMemorySaver())


def thread(run):
    return {"configurable": {"thread_id": run.id}}


async def test_langchain_calls_the_pool_beside_its_own_tools(client, run, effects):
    @tool
    def local() -> str:
        """Runs in this process."""
        return "here"

    book = ("book", {"seat": "1A"})
    model = fake([book, book, ("local", {}), ("echo", {})], [book])
    messages = (await graph(model, client, [local], allow=["book"]).ainvoke(GO, thread(run)))["messages"]

    assert [added["function"]["name"] for added in model.bound[1:]] == ["book", "read_output"]
    assert json.loads(messages[2].content)["output"]["booked"] == "1A"
    assert messages[4].content == "here"
    assert (messages[5].status, json.loads(messages[5].content)["error"]["code"]) == ("error", "forbidden")
    assert effects() == ["1A"] * 3


async def test_langgraph_repeats_no_write_from_a_checkpoint(client, run, effects):
    agent = graph(fake([("book", {"seat": "1A"})]), client)
    await agent.ainvoke(GO, thread(run))
    (before,) = [state async for state in agent.aget_state_history(thread(run)) if state.next == ("tools",)]
    assert (await agent.ainvoke(None, before.config))["messages"][-1].content == "Done again."
    assert effects() == ["1A"]


async def test_a_pending_approval_is_langgraphs_interrupt(client, run, operator, effects):
    agent = graph(fake([("book", {"seat": "1A"}), ("refund", {"order": "A1"})]), client)
    (asked,) = (await agent.ainvoke(GO, thread(run)))["__interrupt__"]
    assert (asked.value["tool"], asked.value["arguments"]) == ("refund", {"order": "A1"})
    (again,) = (await agent.ainvoke(Command(resume=True), thread(run)))["__interrupt__"]
    assert (again.value, effects()) == (asked.value, ["1A"])

    await operator.approve(asked.value["action_id"])
    assert (await agent.ainvoke(Command(resume=True), thread(run)))["messages"][-1].content == "Done."
    assert effects() == ["1A", "A1"]


async def test_langchain_without_await_takes_a_sync_client(served, run, effects):
    with served.sync_client() as client:
        agent = create_agent(fake([("book", {"seat": "1A"})]), middleware=[PoolMiddleware(client.run(run.id))])
        assert agent.invoke(GO)["messages"][-1].content == "Done."
        with pytest.raises(ConfigError, match="thread_id"):
            create_agent(fake(), middleware=[PoolMiddleware(client)]).invoke(GO)
    with pytest.raises(ConfigError, match="SyncClient"):
        create_agent(fake(), middleware=[PoolMiddleware(run)]).invoke(GO)
    assert effects() == ["1A"]


def pydantic_agent(*turns):
    def respond(messages, info):
        assert "book" in [tool.name for tool in info.function_tools]
        at = sum(isinstance(message, ModelResponse) for message in messages)
        return ModelResponse(
            [ToolCallPart(*turns[at], tool_call_id="reused") if at < len(turns) else TextPart("Done.")]
        )

    return pydantic_ai.Agent(FunctionModel(respond))


async def test_pydantic_ai_calls_the_pool_and_repeats_nothing_from_its_history(run, effects):
    book = ("book", '```json\n{"seat": "1A"}\n```')
    agent = pydantic_agent(book, book, ("book", '{"seat": "2'), ("crash", {}))
    result = await agent.run("Go", toolsets=[PoolToolset(run)])
    messages = result.all_messages()
    assert result.output == "Done."
    assert json.loads(messages[2].parts[0].content)["output"]["booked"] == "1A"
    assert "complete JSON" in messages[6].parts[0].content
    assert "Do not repeat" in messages[8].parts[0].content

    await agent.run(message_history=messages[:4], toolsets=[PoolToolset(run)])
    assert effects() == ["1A", "1A", "crash"]


async def test_pydantic_ai_takes_a_sync_run(served, run, effects):
    with served.sync_client() as client:
        await pydantic_agent(("book", {"seat": "1A"})).run("Go", toolsets=[PoolToolset(client.run(run.id))])
        with pytest.raises(ConfigError, match="takes a run"):
            PoolToolset(client)
    assert effects() == ["1A"]


async def test_openai_agents_calls_the_pool_and_survives_its_errors(run, effects):
    for _ in range(2):
        calls = [function_call("book", {"seat": "1A"}, call_id="c1"), function_call("book", "{", call_id="c2")]
        model = ScriptedModel([calls, [assistant_message("Done.")]])
        agent = agents.Agent(name="support", model=model, tools=await pool_tools(run))
        result = await agents.Runner.run(agent, "Go", run_config=agents.RunConfig(tracing_disabled=True))
        outputs = [json.loads(item["output"]) for item in result.to_input_list() if "output" in item]
        assert (result.final_output, [output["status"] for output in outputs]) == ("Done.", ["succeeded", "rejected"])
    assert effects() == ["1A"]
