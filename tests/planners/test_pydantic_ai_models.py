"""Any of pydantic-ai's models as an agent's model."""

import json
from collections import Counter
from random import Random

import httpx2
import pytest
from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import RequestUsage

from planner_client import Agent, ConfigError, Stop
from planner_client.agent import failures
from planner_client.models import Scripted

from . import providers
from .chats import events_until
from .servers import Server, call, delta, events, notes, say, size
from .test_history import ARGUMENTS, NAMES, TEXTS
from .test_sdks import RESPONSES, provider
from .turns import calling


def on(server):
    return OpenAIChatModel("m", provider=OpenAIProvider(openai_client=server.sdk))


def books(request):
    return call("book", seat="1A") if request["messages"][-1]["role"] == "user" else {"content": "Booked."}


async def test_a_chat_streams_calls_tools_and_counts_tokens(run, effects):
    server = Server(says=books)
    assert await say(run, Agent(on(server), "Be brief.", price=(1000, 5000)), "Book 1A") == "Booked."
    state = await run.state()
    assert (state.tokens, state.cost, effects()) == (220, 0.3, ["1A"])
    for request in server.requests:
        providers.openai_chat(request)
        assert request["stream"] and request["messages"][0]["content"] == "Be brief."


async def test_text_reaches_followers_while_the_model_writes(run):
    async def stream(messages, info):
        yield "One "
        assert (await events_until(run, "text"))[-1].text == "One "
        yield "two."

    assert await say(run, Agent(FunctionModel(stream_function=stream)), "Count") == "One two."


async def test_reasoning_goes_back_on_the_providers_own_api_and_a_last_turn_has_no_calls(run, effects):
    fields = {"id": "msg", "type": "message", "role": "assistant", "model": "m"}
    reasons = ("tool_use", "end_turn")
    turns = [{**fields, **turn, "stop_reason": why} for turn, why in zip(RESPONSES["anthropic"], reasons, strict=True)]
    sdk, requests = provider("anthropic", turns, is_async=True)
    model = AnthropicModel("m", provider=AnthropicProvider(anthropic_client=sdk), settings={"max_tokens": 77})
    state = await run.start(Agent(model, max_turns=1), "Book 1A")
    assert (state.stop, state.answer, effects()) == (Stop.MAX_TURNS, "Booked.", ["1A"])
    assert requests[1]["messages"][1]["content"][0]["signature"] == "sealed"
    assert (requests[1]["tool_choice"], requests[1]["max_tokens"]) == ({"type": "none"}, 77)


async def test_a_model_that_cannot_stream_answers_a_chat_that_another_began_and_its_cache_is_priced(run):
    def answer(messages, info):
        usage = RequestUsage(input_tokens=100, cache_read_tokens=80, output_tokens=1)
        return ModelResponse(
            [TextPart(" ".join(part.part_kind for each in messages for part in each.parts))], usage=usage
        )

    await say(run, Agent(Scripted(calling("echo"), "Done.")), "Go")
    kinds = await say(run, Agent(FunctionModel(answer), price=(0, 0, 1000)), "More")
    assert (kinds, (await run.state()).cost) == ("user-prompt tool-call tool-return text user-prompt", 0.08)


@pytest.mark.parametrize("reason", [None, "length"])
async def test_no_call_runs_from_a_stream_that_did_not_end_whole(run, effects, reason):
    (made,) = call("book", seat="1A")["tool_calls"]
    chunks = delta(tool_calls=[{"index": 0, **made}]), delta(reason)
    server = Server(lambda request: events(*chunks) if len(server.requests) == 1 else None)
    assert (await say(run, Agent(on(server)), "Book"), effects()) == ("Fine.", [])


@pytest.mark.parametrize("how", [400, 500, "error event"])
async def test_a_refused_request_is_tried_with_less(run, how):
    server = Server(lambda request: how if size(request) > 5000 else None)
    assert await say(run, Agent(FallbackModel(on(server))), "x" * 8000) == "Fine."
    assert "what does not fit" in (await notes(run))[0]


async def test_a_rate_limit_is_known_with_its_pause(run):
    server = Server(lambda request: httpx2.Response(429, json={}, headers={"retry-after": "9"}))
    with pytest.raises(Exception, match="429") as raised:
        await run.start(Agent(on(server)), "Go")
    assert failures.will_pass(raised.value) and failures.asked_pause(raised.value) == 9


async def test_odd_turns_never_make_a_later_request_invalid(client):
    random, seen = Random(1), Counter()

    def odd(messages, info):
        pick = random.choice
        calls = [ToolCallPart(pick(NAMES), pick(ARGUMENTS), pick(["", "a", "i" * 70])) for _ in range(pick([0, 1, 2]))]
        return ModelResponse([ThinkingPart("Hm."), TextPart(pick(TEXTS)), *calls], usage=RequestUsage(input_tokens=1))

    def check(request):
        providers.openai_chat(request)
        assert all(isinstance(json.loads(each["function"]["arguments"]), dict) for each in providers.calls_in(request))
        seen["calls"] += len(providers.calls_in(request))

    run, server = client.run("odd", allow=["echo", "refuse"]), Server(check)
    for number in range(6):
        await say(run, Agent(FunctionModel(odd), max_turns=3), f"Request {number}")
        assert await say(run, Agent(on(server)), "Check") == "Fine."
    assert seen["calls"] and len(server.requests) == 6


async def test_one_can_write_the_summaries_and_a_name_is_no_model(run):
    summariser = FunctionModel(lambda messages, info: ModelResponse([TextPart("All about x.")]))
    agent = Agent(
        lambda prompt: prompt.messages[1].text if prompt.turn > 5 else "Fine.", context_chars=1000, summarise=summariser
    )
    assert [await say(run, agent, "x" * 300) for _ in range(6)][-1].endswith("All about x.")
    with pytest.raises(ConfigError, match="infer_model"):
        Agent("google:a-model")
