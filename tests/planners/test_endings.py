"""Calls run only from a turn that ended whole, and the loop knows what to do about every other."""

import json
import sys
from contextlib import suppress
from random import Random
from typing import Literal, get_args, get_origin

import pytest
from anthropic.types.beta import BetaStopReason
from openai.types.chat.chat_completion import Choice
from openai.types.responses import ResponseStatus
from openai.types.responses.response import IncompleteDetails

from planner_client import Agent, ConfigError, Error, Reply, Result, Status, Stop, ToolCall
from planner_client.agent.trace import secrets_in
from planner_client.core.masking import Mask
from planner_client.models import Scripted
from planner_client.providers.endings import Ending, ending_of
from planner_client.providers.formats import Native, kept_native, native_of, read_turn
from planner_client.providers.history import HistoryWriter, Message
from planner_client.providers.wording import describe
from planner_client.turns.turn import signature

from .turns import Endless, calling, chat

SEAT = {"seat": "1A"}
BOOK = chat(("book", json.dumps(SEAT)))
USE = {"type": "tool_use", "id": "a", "name": "book", "input": SEAT}
ITEM = {"type": "function_call", "call_id": "a", "name": "book", "arguments": json.dumps(SEAT)}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "sealed"}
WHOLE = {"stop", "tool_calls", "function_call", "completed", "end_turn", "tool_use", "stop_sequence"}


def literals(kind):
    return list(get_args(kind)) if get_origin(kind) is Literal else [x for arg in get_args(kind) for x in literals(arg)]


def completion(reason, message=BOOK):
    return {"choices": [{"finish_reason": reason, "message": message}]}


def message(reason, *blocks):
    return {"type": "message", "stop_reason": reason, "content": list(blocks)}


def said(reason, text):
    return message(reason, {"type": "text", "text": text})


async def test_each_stop_reason_of_the_sdks_has_a_meaning_and_only_whole_turns_run(run):
    turns = [(reason, message(reason, USE, USE)) for reason in literals(BetaStopReason)]
    turns += [(reason, completion(reason)) for reason in literals(Choice.model_fields["finish_reason"].annotation)]
    turns += [(status, {"status": status, "output": [ITEM]}) for status in literals(ResponseStatus)]
    for reason in literals(IncompleteDetails.model_fields["reason"].annotation):
        turns.append((reason, {"status": "incomplete", "incomplete_details": {"reason": reason}, "output": [ITEM]}))
    assert len(turns) > 20
    for number, (reason, response) in enumerate(turns):
        turn = await run.execute(response, turn=number)
        assert ending_of(reason) is not Ending.UNKNOWN and turn.stop_reason == reason
        assert all(result.ok if reason in WHOLE else reason in result.error.message for result in turn.results)


async def test_other_signs_of_a_turn_that_is_not_whole(run, effects):
    refusal = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    turns = [completion(reason) for reason in (None, "SAFETY", "content_filter: OTHER", "abort", "brand_new", 7)]
    turns += [{**BOOK, "refusal": "No."}, [refusal, ITEM], [ITEM, {**ITEM, "status": "incomplete"}], message(None, USE)]
    turns += [Reply(calls=[ToolCall("book", SEAT)], stop_reason="length"), {"message": BOOK, "done_reason": "length"}]
    for number, response in enumerate(turns):
        assert {result.status for result in (await run.execute(response, turn=number)).results} == {"rejected"}
    assert effects() == []


async def test_bare_messages_and_compatible_servers_whole_turns_run(run):
    turns = [BOOK, [USE], ITEM, *(completion(reason) for reason in ("STOP", "eos", "eos_token", "tool_call"))]
    for number, response in enumerate(turns):
        assert (await run.execute(response, turn=number)).results[0].ok


async def test_a_disowned_turn_stays_rejected_when_its_bare_message_is_executed(run, effects):
    await run.execute(completion("content_filter"), turn=1)
    assert ((await run.execute(BOOK, turn=1)).results[0].status, effects()) == ("rejected", [])


@pytest.mark.parametrize(
    ("response", "turns", "cause"),
    [
        (message("refusal"), 1, "refused"),
        (message("refusal", USE), 1, "refused"),
        (completion("brand_new"), 1, "brand_new"),
        ({"status": "failed", "error": {"message": "Out of order"}, "output": [ITEM]}, 3, "Out of order"),
        ({"choices": None, "error": {"message": "Upstream is down"}}, 3, "Upstream is down"),
        ([{"error": {"code": 500, "message": "In a list"}}], 3, "In a list"),
        (completion("function_call_filter: MALFORMED_FUNCTION_CALL"), 3, "failed 3 times"),
        (message("max_tokens", THINKING), 3, "max_tokens"),
        (message("end_turn", THINKING), 3, "empty"),
        (message("pause_turn"), 3, "empty"),
        (completion("length"), 3, "length"),
        (said("max_tokens", "Half"), 3, "not whole"),
    ],
    ids=range(12),
)
async def test_a_model_that_gets_nowhere_stops_soon_with_the_cause(run, effects, response, turns, cause):
    state = await run.start(Agent(lambda prompt: response), "Go")
    assert (state.stop, state.turns, effects()) == (Stop.MODEL_ERROR, turns, [])
    assert cause in state.detail
    assert (await run.resume(Agent(lambda prompt: "Better."), "Again")).answer == "Better."


@pytest.mark.parametrize("reason", ["max_tokens", "pause_turn"])
async def test_an_unfinished_answer_is_continued(run, reason):
    state = await run.start(Agent(Scripted(said(reason, "Half a "), said("end_turn", "sentence."))), "Go")
    assert (state.stop, state.answer) == (Stop.FINAL_ANSWER, "Half a sentence.")


async def test_half_a_sentence_is_no_last_answer(run):
    state = await run.start(Agent(Scripted(calling("echo"), said("max_tokens", "Ref")), max_turns=1), "Go")
    assert (state.stop, state.answer) == (Stop.MAX_TURNS, None)


async def test_a_context_that_overflows_is_trimmed_harder(run):
    def answer(prompt):
        fits = sum(len(each.text) for each in prompt.messages) < 2000
        return "Fits." if fits else message("model_context_window_exceeded")

    script = Scripted(*(calling("text", unit=unit, times=900) for unit in "abc"), answer, answer)
    assert (await run.start(Agent(script), "Go")).answer == "Fits."


@pytest.mark.parametrize("status", [Status.FAILED, Status.CANCELLED, Status.EXPIRED, Status.REJECTED])
@pytest.mark.parametrize("code", ["invalid_arguments", "retries_exhausted", "output_too_large", "other"])
def test_a_result_in_doubt_is_never_told_as_one_that_did_nothing(status, code):
    result = Result("id", "charge", status, error=Error(code, "409"), in_doubt=True)
    assert json.loads(describe(result, "charge"))["next"].startswith("Do not repeat this call: it may have taken")


async def test_an_idempotent_call_that_failed_in_doubt_is_neither_repeated_nor_to_be_changed(run, effects):
    model = Endless(lambda turn: calling("charge"))
    await run.start(Agent(model), "Go")
    told = " ".join(each.text for each in model.prompts[-1].messages)
    assert '"status":"failed"' in told and "may have taken effect" in told
    assert not any(words in told for words in ("Nothing ran", "Change", "different"))
    assert effects() == ["charge"]


def mangled(value, random):
    if random.random() < 0.07:
        deep = json.loads("[" * 300 + "]" * 300)
        return random.choice([None, 7, -1, True, "", "x", "\ud800", [], {}, [None], {"a": {}}, float("nan"), deep])
    if isinstance(value, dict):
        return {name: mangled(item, random) for name, item in value.items() if random.random() < 0.97}
    return [mangled(item, random) for item in value] if isinstance(value, list) else value


def read_mangled(random):
    """Anything is either read, saved and written back in every format, or refused as no turn."""
    text = {"type": "message", "id": "m", "status": "completed", "content": [{"type": "output_text", "text": "Hi"}]}
    turns = [
        completion("stop", {**BOOK, "content": [{"type": "text", "text": "Hi"}], "refusal": None}),
        message("tool_use", THINKING, {"type": "text", "text": "Hi"}, {"type": "server_tool_use", "id": "s"}, USE),
        {"status": "completed", "error": None, "output": [{"type": "reasoning", "id": "r"}, text, ITEM]},
    ]
    with suppress(ConfigError):
        reply = read_turn(mangled({**random.choice(turns), "usage": {"input_tokens": 1}}, random))
        replies = [Message("tool", signature(call)) for call in reply.calls]
        turn = Message(
            "assistant", reply.text, reply.calls, _native=Native(native_of(reply).format, kept_native(reply))
        )
        for format in ("openai-chat", "openai-responses", "anthropic"):
            written = HistoryWriter(format, "").write([Message("user", "Go"), turn, *replies])
            json.dumps(written, allow_nan=False, ensure_ascii=False).encode()
        return reply
    return None


def test_a_mangled_response_is_read_or_refused():
    assert sum(read_mangled(Random(seed)) is not None for seed in range(500)) > 250


async def test_the_work_of_reading_a_turn_is_in_proportion_to_its_size(run):
    tools = {tool.name: tool for tool in await run.catalog()}

    def work(count):
        events = []
        turn = chat(*(("login", {"password": f"secret{number}"}) for number in range(count)))
        sys.setprofile(lambda *event: events.append(None))
        try:
            reply, mask = read_turn(turn), Mask()
            mask.add(secrets_in(reply.calls, tools))
            assert not any("secret" in mask(str(call.arguments)) for call in reply.calls)
            said = Message("assistant", "", reply.calls, _native=Native(native_of(reply).format, kept_native(reply)))
            HistoryWriter("openai-chat", "").write([said])
        finally:
            sys.setprofile(None)
        return len(events)

    assert work(300) < 12 * work(30)
