"""Nothing in a chat's past makes its future fail, and a failure that passes costs it nothing."""

import json

import httpx2
import openai
import pytest

from planner_client import Agent, Reply, Stop
from planner_client.agent import failures
from planner_client.agent.ladder import Cut, Fit, Lessons
from planner_client.models import OpenAIResponses

from .chats import ask, events_until, serving
from .servers import IN_STREAM, Server, call, events, notes, say, sdk_for, size


def over(limit, how):
    return lambda request: how if size(request) > limit else None


def refusal(status, message, **headers):
    return httpx2.Response(status, json={"error": {"message": message}}, headers=headers)


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(failures, "_FIRST_SECONDS", 0.002)


async def test_a_long_paste_loses_its_middle_and_both_the_model_and_the_trace_are_told(run):
    server = Server()
    agent = Agent(server.model(), context_chars=20_000)
    assert await say(run, agent, f"Start {'x' * 60_000} question?") == "Fine."
    assert all(words in server.shown() for words in ("Start x", "x question?", "45,016 characters are left out"))
    assert await say(run, agent, "Thanks") == "Fine."
    assert [size(request) < 20_000 for request in server.requests] == [True, True]
    assert await notes(run) == ["Left out of the model's request: the middle of a message of 60,016 characters."]


@pytest.mark.parametrize(
    ("status", "words"),
    [(400, "This model's maximum prompt length is 9"), (400, "Input is too long"), (429, "Request too large")],
)
async def test_known_words_for_a_full_context_save_requests_and_waiting(client, run, status, words):
    server = Server(lambda request: refusal(status, words) if size(request) > 5000 else None)
    async with serving(client, Agent(server.model())):
        assert [(await ask(run, text)).answer for text in ("x" * 8000, "Thanks")] == ["Fine."] * 2
    assert len(server.requests) == 3 and "stream_options" in server.requests[-1]


@pytest.mark.parametrize("field", ["stream_options", "stream"])
async def test_a_field_that_was_added_unasked_is_dropped_and_stays_so(run, field):
    server = Server(lambda request: 422 if field in request else None)
    assert await say(run, Agent(server.model()), "Hi") == "Fine."
    server.requests.clear()
    assert await say(run, Agent(server.model()), "More") == "Fine."
    assert len(server.requests) == 1 and server.requests[0].get("stream", False) == (field != "stream")
    assert await notes(run) == [f"Left out of the model's request: the field {field}."]


async def test_a_field_that_the_program_asked_for_is_never_dropped(run):
    server = Server(lambda request: 422 if "stream_options" in request else None)
    error = await say(run, Agent(server.model(stream=True, stream_options={"include_usage": True})), "Hi")
    assert error.status_code == 422 and len(server.requests) == 1


async def test_a_last_answer_is_given_by_a_server_that_refuses_tool_choice(run):
    def says(request):
        return {"content": "Done."} if "Stop now" in json.dumps(request) else call("echo")

    server = Server(lambda request: 400 if "tool_choice" in request else None, says)
    assert (await run.start(Agent(server.model(), max_turns=1), "Go")).answer == "Done."


async def test_one_refused_message_costs_no_other(run):
    server = Server(lambda request: 403 if "poison" in json.dumps(request) else None)
    agent = Agent(server.model())
    await say(run, agent, "My name is Ann")
    assert (await say(run, agent, "poison")).status_code == 403
    assert await say(run, agent, "Who am I?") == "Fine."
    assert all(words in server.shown() for words in ("Ann", "Some messages are left out", "Who am I?"))


async def test_a_refused_output_is_withheld_and_its_call_is_still_shown(run, effects):
    def says(request):
        return call("book", seat="1A") if request["messages"][-1]["role"] == "user" else {"content": "Booked."}

    server = Server(lambda request: 400 if "extras" in json.dumps(request["messages"]) else None, says)
    assert (await say(run, Agent(server.model()), "Book"), effects()) == ("Booked.", ["1A"])
    reply = json.loads(server.taken[-1]["messages"][-1]["content"])
    assert reply["status"] == "succeeded" and "Do not repeat" in reply["note"]


async def test_a_model_that_declined_a_message_is_not_coaxed_but_gets_the_next_without_it(run):
    asked = []

    def model(prompt):
        asked.append(" ".join(message.text for message in prompt.messages))
        return Reply(stop_reason="refusal") if "poison" in asked[-1] else "Fine."

    answers = [await say(run, Agent(model), text) for text in ("I am Ann", "poison " * 500, "Who am I?")]
    assert answers == ["Fine.", None, "Fine."] and len(asked) == 4 and "Ann" in asked[-1]


@pytest.mark.parametrize("reason", ["stop", "length"])
async def test_a_model_that_a_long_history_leaves_speechless_is_asked_with_less(run, reason):
    def model(prompt):
        return Reply(stop_reason=reason) if sum(len(message.text) for message in prompt.messages) > 5000 else "Fine."

    assert [await say(run, Agent(model), text) for text in ("a" * 3000, "b" * 3000, "Well?")] == ["Fine."] * 3


async def test_a_refused_summary_does_not_stop_the_chat(run):
    server = Server(lambda request: 400 if "Summarise" in json.dumps(request) else None)
    agent = Agent(server.model(), context_chars=1000, summarise=True)
    assert [await say(run, agent, "x" * 300) for _ in range(6)] == ["Fine."] * 6
    assert len(server.requests) > len(server.taken) and "were dropped" in server.shown()


@pytest.mark.parametrize("how", IN_STREAM)
async def test_followers_drop_what_a_refused_request_had_streamed(client, run, hasty, how):
    server = Server(over(5000, how))
    async with serving(client, Agent(server.model())):
        assert (await ask(run, "x" * 8000)).answer == "Fine."
    told = await events_until(run)
    text = "".join({"reset": "|", "text": event.text}.get(event.kind, "") for event in told)
    assert text.split("|")[-1] == "Fine." and "HalHal" not in text


@pytest.mark.parametrize("status", [400, 401, 503])
async def test_a_wrong_key_or_an_outage_leaves_the_history_whole(run, status):
    server = Server()
    agent = Agent(server.model())
    await say(run, agent, "a" * 3000)
    server.refuses = lambda request: status
    assert (await say(run, agent, "Hello?")).status_code == status
    server.refuses = lambda request: None
    assert await say(run, agent, "Again") == "Fine."
    assert "a" * 3000 in server.shown() and "Hello?" in server.shown() and await notes(run) == []


@pytest.mark.parametrize(("status", "failed"), [(401, 1), (503, 6)])
async def test_what_was_left_out_as_an_outage_ended_is_back_in_the_next_turn(run, status, failed):
    server = Server()
    agent = Agent(server.model())
    await say(run, agent, "a" * 3000)
    server.refuses = lambda request: status if len(server.requests) <= 1 + failed else None
    assert await say(run, agent, "Hello?") == "Fine." and "a" * 3000 not in server.shown()
    assert await say(run, agent, "Again") == "Fine." and "a" * 3000 in server.shown()
    assert (await notes(run))[-1] == "Left out of the model's request: nothing any more."


@pytest.mark.parametrize(("status", "failed"), [(503, 2), (429, 3)])
async def test_serve_waits_out_a_failure_that_passes_before_it_leaves_anything_out(client, run, hasty, status, failed):
    server = Server(lambda request: status if len(server.requests) <= failed else None)
    async with serving(client, Agent(server.model())):
        assert (await ask(run, "a" * 3000)).answer == "Fine."
    assert server.requests == [server.taken[0]] * (failed + 1)


def test_a_cut_is_tried_without_ever_more_seldom_and_each_on_its_own():
    memory, trials = {}, []
    Lessons(memory, "m", 0).learn(Cut("files", ["pdf"]), is_sure=True)
    Lessons(memory, "m", 0).learn(Cut("room", [500]), is_sure=False)
    for turn in range(1, 120):
        lessons = Lessons(memory := json.loads(json.dumps(memory)), "m", turn)
        if trial := lessons.trial():
            trials.append(turn)
            lessons.trial_passed() if trial.files else lessons.trial_failed()
    assert trials == [1, 16, 48, 112] and lessons.fit() == Fit(files=("pdf",))
    assert Lessons(memory, "another model", 120).fit() == Fit()


async def test_spent_quota_is_not_tried_again(client, run):
    body = {"error": {"message": "You exceeded your current quota.", "code": "insufficient_quota"}}
    server = Server(lambda request: httpx2.Response(429, json=body))
    async with serving(client, Agent(server.model())):
        state = await ask(run, "a" * 3000)
    assert (state.stop, len(server.requests)) == (Stop.MODEL_ERROR, 1) and "quota" in state.detail


RATE_LIMIT = {"code": "rate_limit_exceeded", "message": "Slow down."}


@pytest.mark.parametrize(
    "event", [{"type": "response.failed", "response": {"error": RATE_LIMIT}}, {"type": "error", **RATE_LIMIT}]
)
async def test_a_rate_limit_inside_a_response_is_one_like_any_other(run, event):
    with pytest.raises(Exception, match="Slow down") as raised:
        await run.start(Agent(OpenAIResponses(sdk_for(lambda sent: events(event)), "m", stream=True)), "Go")
    assert failures.status_of(raised.value) == 429 and failures.will_pass(raised.value)


async def test_geminis_error_in_a_list_is_read_with_its_pause(run):
    error = {"code": 429, "message": "You exceeded your current quota.", "details": [{"retryDelay": "37s"}]}
    with pytest.raises(openai.RateLimitError) as raised:
        await run.start(Agent(Server(lambda request: httpx2.Response(429, json=[{"error": error}])).model()), "Go")
    assert failures.will_pass(raised.value) and failures.asked_pause(raised.value) == 37


async def test_a_prompt_that_ollama_cut_in_silence_is_shortened_openly(run):
    def count(request):
        server.extra["usage"] = {"prompt_tokens": min(len(json.dumps(request)) // 4, 4096), "completion_tokens": 1}

    server = Server(count, system_fingerprint="fp_ollama")
    assert await say(run, Agent(server.model()), "word " * 20_000) == "Fine."
    assert "characters are left out" in server.shown() and size(server.taken[-1]) < 5 * 4096
