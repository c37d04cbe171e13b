"""A stream joins to the same turn as the response in one piece, and every billed token is counted."""

import json
from itertools import pairwise
from random import Random

import httpx2
import pytest

from planner_client import Agent
from planner_client.agent.usage import cost_of
from planner_client.models import OpenAIChat, OpenAIResponses
from planner_client.providers.endings import Ending, ending_of
from planner_client.providers.formats import Native, arguments_text, kept_native, read_turn
from planner_client.providers.history import HistoryWriter, Message
from planner_client.providers.streams import STREAMS

from .chats import events_until
from .servers import delta, events, say, sdk_for
from .test_endings import mangled

TEXTS = ["", "Yes.", "Two 😀😀 faces, æ and\na line"]
ARGUMENTS = ['{"seat": "1A"}', "{}", '{"a": {"a": {}}, "b": "😀 {x}"}', '{"seat": "1A"}']


def pieces(text, random):
    """Cut anywhere, also between the two halves of an emoji."""
    units = text.encode("utf-16-le")
    cuts = sorted({0, len(units), *(2 * random.randrange(len(units) // 2 + 1) for _ in range(random.randrange(6)))})
    return [units[a:b].decode("utf-16-le", "surrogatepass") for a, b in pairwise(cuts)]


def call_pieces(call, at, style, random):
    index = {"own": {"index": at}, "from 1": {"index": at + 1}, "zero": {"index": 0}, "none": {}}[style["index"]]
    name, arguments, how = call["function"]["name"], call["function"]["arguments"], style["arguments"]
    first = {**index, **call, "function": {"name": name}}
    if how in ("whole", "object"):
        return [
            {**first, "function": {"name": name, "arguments": arguments if how == "whole" else json.loads(arguments)}}
        ]
    cut = pieces(arguments, random)
    cut = {
        "pieces": cut,
        "growing": ["".join(cut[: end + 1]) for end in range(len(cut))],
        "then whole": [*cut, random.choice([arguments, json.dumps(json.loads(arguments), indent=1)])],
        "after {}": ["{}", *cut],
    }[how]
    again = {
        "nothing": ({}, {}),
        "blanks": ({"id": "", "type": None}, {"name": ""}),
        "id": ({"id": call["id"]}, {}),
        "all": ({"id": call["id"], "type": "function"}, {"name": name}),
    }[style["repeats"]]
    return [first, *({**index, **again[0], "function": {**again[1], "arguments": piece}} for piece in cut)]


def chat_twins(random):
    pick = random.choice
    style = {"index": pick(["own", "from 1", "zero", "none"]), "repeats": pick(["nothing", "blanks", "id", "all"])}
    has_ids = random.random() < 0.8
    style["arguments"] = pick(["whole", "object", "pieces", "pieces"] + ["growing", "then whole", "after {}"] * has_ids)
    text, thought, reasoning = pick(TEXTS), pick(TEXTS[1:]), pick([None, "field", "details", "parts"])
    message, deltas = {"role": "assistant", "content": text}, [{"role": "assistant", "content": pick(["", None])}]
    if reasoning == "field":
        message["reasoning_content"] = thought
        deltas += [{"reasoning_content": piece, "content": None} for piece in pieces(thought, random)]
    elif reasoning == "details":
        sealed = {"index": 0, "type": "reasoning.encrypted", "data": "sealed"}
        message["reasoning_details"] = [{"index": 0, "type": "reasoning.text", "text": thought}, sealed]
        details = [{"index": 0, "type": "reasoning.text", "text": piece} for piece in pieces(thought, random)]
        deltas += [{"reasoning_details": [detail]} for detail in [*details, sealed]]
    elif reasoning == "parts":
        parts = [
            [{"type": "thinking", "thinking": [{"type": "text", "text": each}]}]
            for each in (thought, *pieces(thought, random))
        ]
        message["content"] = parts[0] + [{"type": "text", "text": text}] * bool(text)
        deltas += [{"content": part} for part in parts[1:]]
    for piece in pieces(text, random):
        deltas.append({"content": pick([piece, [{"type": "text", "text": piece}]]) if reasoning == "parts" else piece})
    calls = [
        {"id": f"call0000{at}" if has_ids else "", "type": "function", "function": function}
        for at in range(random.randrange(4))
        for function in [{"name": pick(["book", "echo"]), "arguments": pick(ARGUMENTS)}]
    ]
    for call in calls[: random.randrange(2)]:
        call["extra_content"] = {"google": {"thought_signature": "sealed"}}
    streamed = [call_pieces(call, at, style, random) for at, call in enumerate(calls)]
    may_mix = style["index"] in ("own", "from 1") and random.random() < 0.5
    flat = [each.pop(0) for each in streamed if may_mix]
    while streamed := [each for each in streamed if each]:
        flat.append((pick(streamed) if may_mix else streamed[0]).pop(0))
    deltas += [{"tool_calls": flat}] if random.random() < 0.2 else [{"tool_calls": [piece]} for piece in flat]

    reason = pick(["stop", "tool_calls", "length"])
    usage = {"prompt_tokens": 90, "completion_tokens": 9, "total_tokens": 120}
    usage["prompt_tokens_details"] = {"cached_tokens": 40, "cache_write_tokens": 20}
    chunks = [{"choices": []}] * random.randrange(2) + [delta(pick([None, ""]), **each) for each in deltas]
    chunks += [delta(reason), *[delta("stop")] * random.randrange(2)]
    place = pick(["last", "own chunk", "choice", "x_groq", "then zeros"])
    if place == "choice":
        chunks[-1]["choices"][0]["usage"] = usage
    elif place in ("last", "x_groq"):
        chunks[-1] |= {"usage": usage} if place == "last" else {"x_groq": {"usage": usage}}
    else:
        zeros = {"prompt_tokens": 0, "prompt_tokens_details": {"cached_tokens": 0}}
        chunks += [{"usage": usage}, *[{"choices": [], "usage": zeros}] * (place == "then zeros")]
    message["tool_calls"] = calls
    return {"choices": [{"finish_reason": reason, "message": message}], "usage": usage}, chunks


def anthropic_twins(random):
    text, arguments = random.choice(TEXTS[1:]), random.choice(ARGUMENTS)
    thinking = {"type": "thinking", "thinking": text, "signature": "sealed"}
    use = {"type": "tool_use", "id": "a", "name": "book", "input": json.loads(arguments)}
    blocks = [
        (thinking, {"thinking": "", "signature": ""}, "thinking_delta", "thinking", text),
        ({"type": "text", "text": text}, {"text": ""}, "text_delta", "text", text),
        (use, {"input": {}}, "input_json_delta", "partial_json", arguments),
    ][random.randrange(3) :]
    usage, first = {"input_tokens": 20, "cache_read_input_tokens": 70, "output_tokens": 30}, random.randrange(2)
    chunks = [{"type": "message_start", "message": {"content": [], "usage": {**usage, "output_tokens": 1}}}]
    if random.random() < 0.3:  # a fallback model takes over, and reuses the index
        chunks.append({"type": "content_block_start", "index": first, "content_block": {**use, "input": {}}})
        chunks.append({"type": "content_block_stop", "index": first, "incomplete": True})
    for index, (block, empty, kind, field, whole) in enumerate(blocks, first):
        is_cut = random.random() < 0.8
        chunks.append(
            {"type": "content_block_start", "index": index, "content_block": block | (empty if is_cut else {})}
        )
        deltas = [{"type": kind, field: piece} for piece in pieces(whole, random)]
        deltas += [{"type": "signature_delta", "signature": "sealed"}] * (block is thinking)
        chunks += [{"type": "content_block_delta", "index": index, "delta": each} for each in deltas if is_cut]
    end = {"stop_reason": random.choice(["tool_use", "pause_turn"]), "container": {"id": "box"}}
    last = random.choice([usage, {"output_tokens": 30}, {"input_tokens": 0, "output_tokens": 30}])
    chunks.append({"type": "message_delta", "delta": end, "usage": last})
    return {"content": [block for block, *_ in blocks], "usage": usage, **end}, chunks


def responses_twins(random):
    text = random.choice(TEXTS[1:])
    items = [
        {"type": "reasoning", "id": "r", "encrypted_content": "sealed"},
        {"type": "message", "content": [{"type": "output_text", "text": text}]},
        {"type": "function_call", "call_id": "a", "name": "book", "arguments": random.choice(ARGUMENTS)},
    ]
    whole = {"status": "completed", "output": items, "usage": {"input_tokens": 90, "output_tokens": 30}}
    chunks = [{"type": "response.output_text.delta", "delta": piece} for piece in pieces(text, random)]
    chunks += [{"type": "response.output_item.done", "item": item} for item in items]
    return whole, [*chunks, {"type": "response.completed", "response": whole | random.choice([{}, {"output": []}])}]


TWINS = {"openai-chat": chat_twins, "anthropic": anthropic_twins, "openai-responses": responses_twins}


def gathered(format, chunks):
    written = []
    stream = STREAMS[format](written.append)
    for chunk in chunks:
        stream.add(chunk)
    return stream.response(), "".join(written).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def as_saved(response, format):
    """All that the loop makes of a response: its turn, its bill, and what goes back in the next request."""
    reply = read_turn(response)
    calls = [(call.id, call.name, json.loads(arguments_text(call)), call.cut_off) for call in reply.calls]
    said = Message("assistant", reply.text, reply.calls, _native=Native(format, native := kept_native(reply)))
    bill = reply.input_tokens, reply.output_tokens, cost_of(reply, (1, 2, 3, 4))
    container = native and native[0].get("container")
    return reply.text, calls, reply.stop_reason, bill, container, HistoryWriter(format, "", whole=False).write([said])


@pytest.mark.parametrize("format", TWINS)
def test_a_stream_of_any_shape_joins_to_its_unstreamed_twin(format):
    for seed in range(600 if format == "openai-chat" else 100):
        whole, chunks = TWINS[format](Random(seed))
        response, written = gathered(format, chunks)
        assert as_saved(response, format) == as_saved(whole, format), seed
        assert written == read_turn(whole).text, seed


@pytest.mark.parametrize("format", TWINS)
def test_a_stream_that_breaks_off_has_no_calls_and_a_mangled_one_raises_nothing(format):
    for seed in range(100):
        _, chunks = TWINS[format](random := Random(seed))
        gathered(format, [mangled(chunk, random) for chunk in chunks])
        ends = ('"stop_reason"', '"response.completed"', *(f'reason": "{letter}' for letter in "stl"))
        end = next(at for at, chunk in enumerate(chunks) if any(mark in json.dumps(chunk) for mark in ends))
        reply, _ = gathered(format, chunks[: random.randrange(end + 1)])
        assert ending_of(reply.stop_reason) is Ending.FAILED and not reply.calls


async def test_odd_streams_pass_through_the_sdk_and_an_emoji_reaches_followers_whole(run):
    thought = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]
    chunks = [delta(content=thought), delta(content="Hi \ud83d"), delta(content="\ude00"), delta("stop")]
    assert await say(run, Agent(OpenAIChat(sdk_for(lambda sent: events(*chunks)), "m")), "Hi") == "Hi 😀"
    assert "".join(event.text for event in await events_until(run) if event.kind in ("text", "reset")) == "Hi 😀"


async def test_streamed_items_go_back_under_the_names_that_they_came_with(run):
    item, sent = {"type": "function_call", "call_id": "a", "name": "echo", "arguments": "{}", "async": False}, []

    def respond(request):
        sent.append(json.loads(request.content))
        return events({"type": "response.completed", "response": {"output": [item]}})

    await run.start(Agent(OpenAIResponses(sdk_for(respond), "m", stream=True), max_turns=1), "Go")
    assert sent[1]["input"][1] == item


@pytest.mark.parametrize(
    ("usage", "tokens", "cost"),
    [
        ({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 1110}, 1110, 100 + 2 * 1010),
        ({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 50, "cache_write_tokens": 30}}, 100, 290),
        ({"input_tokens": 100, "input_tokens_details": {"cache_write_tokens": 30}, "total_tokens": 100}, 100, 190),
        ({"prompt_tokens": 100, "prompt_cache_hit_tokens": 50}, 100, 200),
        ({"input_tokens": 10, "cache_read_input_tokens": 50, "cache_creation_input_tokens": 30}, 90, 280),
        (
            {
                "input_tokens": 10,
                "iterations": [{"type": kind, "input_tokens": 10} for kind in ("compaction", "message")],
            },
            20,
            20,
        ),
    ],
    ids=["Gemini's thinking", "OpenAI's cache", "that of Responses", "DeepSeek's", "Anthropic's", "a compaction"],
)
def test_every_billed_token_is_counted(usage, tokens, cost):
    reply = read_turn({"role": "assistant", "content": "Hi", "usage": usage})
    assert (reply.input_tokens + reply.output_tokens, cost_of(reply, (1e6, 2e6, 3e6, 4e6))) == (tokens, cost)


async def test_a_stream_that_fails_is_billed_for_what_it_wrote_and_a_refused_request_for_nothing(run):
    counted = {**delta(reasoning_content="x" * 4000), "usage": {"prompt_tokens": 70}}
    done = {**delta("stop", content="Hi"), "usage": {"prompt_tokens": 5, "completion_tokens": 1}}
    responses = iter([httpx2.Response(400), events(counted, {"error": {"message": "Lost."}})])

    def respond(request):
        whole = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": done["usage"]}
        return next(responses, httpx2.Response(200, json=whole))

    assert await say(run, Agent(OpenAIChat(sdk_for(respond), "m")), "Hi") == "Hi"
    assert (await run.state()).tokens == 70 + 1000 + 6
