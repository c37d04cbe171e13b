"""The adapters on their frameworks' real OpenAI models, with a transport that plays the provider."""

import json
from contextlib import suppress

import agents
import httpx2
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_openai import ChatOpenAI
from langgraph.types import Command
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from planner_client.frameworks.langchain import PoolMiddleware
from planner_client.frameworks.openai_agents import pool_tools
from planner_client.frameworks.pydantic_ai import PoolToolset

from . import providers
from .test_frameworks import GO, fake, graph, thread

WHOLE, CUT = '{"seat": "1A", "count": 365}', '{"seat": "1A", "count": 3'


def provider(reason, arguments, answer="Done.", name="r"):
    """One call and then an answer, streamed if that is asked for."""
    requests = []

    def respond(request):
        requests.append(body := json.loads(request.content))
        call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "book", "arguments": arguments}}
        said, ended = ({"tool_calls": [call]}, reason) if len(requests) == 1 else ({"content": answer}, "stop")
        said["role"], about = "assistant", {"id": f"{name}{len(requests)}", "model": "m", "created": 1}
        if not body.get("stream"):
            choice = {"index": 0, "message": said, "finish_reason": ended}
            return httpx2.Response(200, json={**about, "object": "chat.completion", "choices": [choice]})
        choices = [{"index": 0, "delta": said}, {"index": 0, "delta": {}, "finish_reason": ended}]
        chunks = [json.dumps({**about, "object": "chat.completion.chunk", "choices": [one]}) for one in choices]
        events = "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"])
        return httpx2.Response(200, text=events, headers={"content-type": "text/event-stream"})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    return openai.AsyncOpenAI(api_key="none", http_client=http), requests


def chat_openai(sdk, **options):
    return ChatOpenAI(model="m", api_key="none", root_async_client=sdk, async_client=sdk.chat.completions, **options)


async def in_langchain(run, sdk, stream):
    await create_agent(chat_openai(sdk, streaming=stream), middleware=[PoolMiddleware(run)]).ainvoke(GO)


async def in_pydantic_ai(run, sdk, stream):
    async def drain(ctx, events):
        async for _ in events:
            pass

    agent = pydantic_ai.Agent(OpenAIChatModel("m", provider=OpenAIProvider(openai_client=sdk)))
    with suppress(pydantic_ai.exceptions.IncompleteToolCall):  # its own way to refuse one
        await agent.run("Go", toolsets=[PoolToolset(run)], event_stream_handler=drain if stream else None)


async def in_openai_agents(run, sdk, stream):
    agent = agents.Agent(name="a", model=agents.OpenAIChatCompletionsModel("m", sdk), tools=await pool_tools(run))
    config = agents.RunConfig(tracing_disabled=True)
    if not stream:
        await agents.Runner.run(agent, "Go", run_config=config)
        return
    async for _ in agents.Runner.run_streamed(agent, "Go", run_config=config).stream_events():
        pass


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("framework", [in_langchain, in_pydantic_ai, in_openai_agents])
async def test_only_a_whole_turn_runs_its_call(run, effects, framework, stream):
    turns = [("length", CUT), ("length", WHOLE), ("content_filter", WHOLE), ("brand_new", WHOLE), ("tool_calls", CUT)]
    for number, (reason, arguments) in enumerate(turns):
        await framework(run.child(f"{run.id}-{number}"), provider(reason, arguments)[0], stream)
        assert effects() == [], reason
    sdk, requests = provider("tool_calls", WHOLE)
    await framework(run, sdk, stream)
    assert effects() == ["1A"]
    providers.openai_chat(requests[-1])


async def test_a_langchain_stream_that_broke_off_runs_no_call(run, effects):
    await in_langchain(run, provider(None, "")[0], True)
    await in_langchain(run, provider(None, WHOLE)[0], True)
    assert effects() == []


async def test_langchain_gives_a_structured_answer_with_openai(run, effects, caplog):
    class Booked(BaseModel):
        seat: str

    sdk, requests = provider("tool_calls", '{"seat": "1A", "count": null, "extras": null}', '{"seat": "1A"}')
    agent = create_agent(chat_openai(sdk), middleware=[PoolMiddleware(run)], response_format=ProviderStrategy(Booked))
    assert (await agent.ainvoke(GO))["structured_response"] == Booked(seat="1A")
    providers.openai_chat(requests[0])
    assert (effects(), caplog.text.count("left out: echo")) == (["1A"], 1)


@pytest.mark.parametrize("by_id", [False, True])
async def test_langgraph_resumes_two_approvals_of_one_turn(client, run, operator, effects, by_id):
    def resume(*interrupts):
        return agent.ainvoke(Command(resume={each.id: True for each in interrupts} if by_id else True), thread(run))

    agent = graph(fake([("refund", {"order": "A1"}), ("refund", {"order": "B2"})]), client)
    asked = (await agent.ainvoke(GO, thread(run)))["__interrupt__"]
    first, second = sorted(asked, key=lambda each: each.value["arguments"]["order"])
    await operator.approve(second.value["action_id"])
    (left,) = (await resume(*asked))["__interrupt__"]
    assert (left.value, effects()) == (first.value, ["B2"])

    await operator.approve(first.value["action_id"])
    assert (await resume(left))["messages"][-1].content == "Done."
    assert effects() == ["B2", "A1"]


async def test_langchain_searches_when_there_are_too_many_tools(client, run, effects):
    model = fake([("pool_call_tool", {"name": "book", "arguments": {"seat": "1A"}})])
    await graph(model, client, max_tools=5).ainvoke(GO, thread(run))
    assert [tool["function"]["name"] for tool in model.bound] == ["pool_find_tools", "pool_call_tool", "read_output"]
    assert effects() == ["1A"]
