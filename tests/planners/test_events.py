"""Events, and streaming from callables and from the real SDKs."""

import asyncio
import json

import anthropic
import httpx2
import openai
import pytest

from planner_client import Agent, NotFound, Reply, Stop, ToolCall
from planner_client.models import Scripted
from tests.support.processes import eventually

from .chats import ask, events_until, parrot, serving
from .test_sdks import ARGUMENTS, FUNCTION, MODELS, REPLIES, RESPONSES, conversation


async def test_a_turn_is_told_as_it_happens_and_from_any_cursor(served, client, run):
    async def calls(prompt):
        yield "Let me "
        await events_until(run, "text")
        yield "look."
        yield Reply(calls=[ToolCall("login", {"password": "hunter2-hunter2"}), ToolCall("slow", {"gate": run.id})])

    async with serving(client, Agent(Scripted(calls, "Done."))):
        await run.send("Go", key="m1")
        await events_until(run, "progress")
        await events_until(run, "result")
        so_far = await run.messages()
        served.release(run.id)
        events = await events_until(run)
    kinds = [event.kind for event in events]
    assert kinds[:5] + kinds[7:] == ["message", "text", "text", "call", "call", "result", "text", "stop"]
    assert [event.text for event in events if event.kind == "text"] == ["Let me ", "look.", "Done."]
    assert (events[0].key, events[-3].call_id, events[-3].status, events[-1].stop) == (
        "m1",
        "1.2",
        "succeeded",
        Stop.FINAL_ANSWER,
    )
    assert "hunter2" not in repr([events, so_far, await run.messages()])
    assert [message.status for message in so_far] == [None, None, "succeeded", None]
    assert await events_until(run, after=so_far.cursor) == events[-3:]
    for at, event in enumerate(events[:-1], 1):
        assert await events_until(run, after=event.cursor) == events[at:]


async def test_one_client_follows_many_runs_on_few_connections(served, client):
    runs = [client.run(f"r{number}") for number in range(300)]
    followers = [asyncio.create_task(events_until(run, "message")) for run in runs]
    await eventually(lambda: len(client._connection.inbox._bells) == len(runs))
    async with served.client(client.planner) as sender:
        await asyncio.gather(*(sender.run(run.id).send(run.id) for run in runs))
    assert [events[0].text for events in await asyncio.gather(*followers)] == [run.id for run in runs]
    assert len(client._store._idle) <= 2


async def test_events_are_bounded_and_a_cursor_before_them_is_refused(client, run):
    cursors = [await run.send(letter * 400_000) for letter in "abcde"]
    assert [event.cursor for event in await events_until(run, "message", times=2)] == cursors[3:]
    with pytest.raises(NotFound, match=r"run\.messages"):
        await anext(run.events(after=cursors[1]))
    assert len(await run.messages()) == 5
    async with serving(client, Agent(lambda prompt: "Read.")):
        await run.wait(30)
    assert [message.text[0] for message in await run.messages() if message.role == "user"] == list("abcde")


async def test_a_follower_and_a_server_ride_out_broken_connections(redis_server, client, run):
    async with serving(client, Agent(parrot)):
        following = asyncio.create_task(events_until(run, times=2))
        await ask(run, "one")
        for connection in client._store._connections:
            if connection._writer:
                connection._writer.transport.abort()
        await run.send("two")
        assert [event.text for event in await following if event.text] == ["one", "one", "two", "one two"]


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)


def message(reason, *blocks):
    usage = {"input_tokens": 20, "cache_read_input_tokens": 80, "output_tokens": 1}
    yield {"type": "message_start", "message": {"type": "message", "role": "assistant", "content": [], "usage": usage}}
    yield from (event for events in blocks for event in events)
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 10}}


def completed(response):
    usage = {**response["usage"], "input_tokens_details": {"cached_tokens": 80}}
    return {"type": "response.completed", "response": {**response, "usage": usage}}


HALVES, PIECES = (FUNCTION["arguments"][:5], FUNCTION["arguments"][5:]), ("Boo", "ked.")
USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 80}}
STREAMS = {
    "openai-chat": [
        [
            chunk(role="assistant", reasoning_content="sea"),
            chunk(reasoning_content="led", tool_calls=[{"index": 0, "id": "c1", "function": {"name": "book"}}]),
            *(chunk(tool_calls=[{"index": 0, "function": {"arguments": half}}]) for half in HALVES),
            chunk("tool_calls"),
            {"choices": [], "usage": USAGE},
        ],
        [*(chunk(content=piece) for piece in PIECES), {"choices": [], "usage": USAGE}, chunk("stop")],
    ],
    "openai-responses": [
        [completed(RESPONSES["openai-responses"][0])],
        [
            *({"type": "response.output_text.delta", "delta": piece} for piece in PIECES),
            completed(RESPONSES["openai-responses"][1]),
        ],
    ],
    "anthropic": [
        list(
            message(
                "tool_use",
                block(
                    0,
                    {"type": "thinking", "thinking": "", "signature": ""},
                    {"type": "thinking_delta", "thinking": "Hm."},
                    {"type": "signature_delta", "signature": "sealed"},
                ),
                block(
                    1,
                    {"type": "tool_use", "id": "c1", "name": "book", "input": {}},
                    *({"type": "input_json_delta", "partial_json": half} for half in HALVES),
                ),
            )
        ),
        list(
            message(
                "end_turn",
                block(0, {"type": "text", "text": ""}, *({"type": "text_delta", "text": piece} for piece in PIECES)),
            )
        ),
    ],
}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("format", MODELS)
async def test_each_adapter_streams_and_a_stream_that_breaks_off_is_taken_back(client, run, effects, format, is_async):
    calls, answer = STREAMS[format]
    requests, streams = [], iter([calls, answer[:-1], answer])

    def respond(request):
        requests.append(json.loads(request.content))
        lines = (f"event: {each.get('type', 'message')}\ndata: {json.dumps(each)}\n\n" for each in next(streams))
        return httpx2.Response(200, content="".join(lines), headers={"content-type": "text/event-stream"})

    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=httpx2.MockTransport(respond))
    kinds = (
        (anthropic.Anthropic, anthropic.AsyncAnthropic)
        if format == "anthropic"
        else (openai.OpenAI, openai.AsyncOpenAI)
    )
    model = MODELS[format](kinds[is_async](api_key="none", http_client=http), "m")
    async with serving(client, Agent(model, price=(0, 0, 1000))):
        state = await ask(run, "Book 1A")
    billed = 0.16 if format == "openai-responses" else 0.24  # the others give a count before they break off
    assert (state.answer, state.cost, effects()) == ("Booked.", billed, [ARGUMENTS["seat"]])
    assert conversation(requests[2])[-1] == REPLIES[format] and "sealed" in json.dumps(requests[2])
    assert ("cache_control" in requests[0]) == (format == "anthropic")
    shown = "".join("|" if each.kind == "reset" else each.text for each in (await events_until(run))[3:])
    assert shown == "Booked.|Booked."
