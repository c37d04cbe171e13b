"""Whatever a model sends, the next request is one that its provider takes."""

import json
from collections import Counter
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

from executor_pool.ledger.old_loops import converted
from planner_client import Agent, Message, Result, Status, Stop, ToolCall
from planner_client.agent.transcript import Transcript, new_lease
from planner_client.core.codec import MAX_DEPTH
from planner_client.models import AnthropicMessages, OpenAIChat, OpenAIResponses, Scripted
from planner_client.providers.history import HistoryWriter
from planner_client.providers.wording import describe

from . import providers
from .servers import Server, say
from .turns import calling, chat

ARGUMENTS = ['{"value": 1}', '{"value": "%s"}' % ("long " * 90), "", "{", '{"value": "a', "null", "[1]", "7", None]
ARGUMENTS += ['```json\n{"value": 2}\n```', '{"value": NaN}', '{"value": "\ud800"}', "[" * 300, {"value": 3}]
NAMES = ["echo", "echo", "echo", "refuse", "pool_find_tools", "multi_tool_use.parallel", "", "n" * 90, "é"]
TEXTS = ["", "", " \n", "Half a sen", "Words. ", "\ud83d"]


class Provider:
    """Plays an SDK. It checks each request, and answers with an odd turn."""

    def __init__(self, name, random, seen):
        self.name, self.random, self.seen = name, random, seen
        self.responses = self.messages = self
        self.chat = SimpleNamespace(completions=self)

    def model(self):
        adapter = {"anthropic": AnthropicMessages, "openai_responses": OpenAIResponses}.get(self.name, OpenAIChat)
        return adapter(self, self.name, strict=self.random.random() < 0.3)

    async def create(self, **request):
        sent = json.dumps(request, allow_nan=False, ensure_ascii=False).encode().decode()
        request = json.loads(sent)
        self.seen.update(words for words in ("were dropped", "Stop now", "signature") if words in sent)
        try:
            getattr(providers, self.name)(request)
        except Exception as error:
            self.seen[f"refused: {error!r} {sent}"] += 1  # the loop would swallow it in a last turn
            raise
        return getattr(self, f"_{self.name}", self._chat)(request)

    def _calls(self):
        pick = self.random.choice
        fresh = ["", "call00001", f"{self.random.getrandbits(36):09x}"]
        labels = fresh if self.name == "mistral" else [*fresh, None, "a.b:0", "i" * 70]
        return [(pick(labels), pick(NAMES), pick(ARGUMENTS)) for _ in range(pick([0, 1, 1, 1, 1, 2, 3]))]

    def _reason(self, whole, *others):
        return whole if self.random.random() < 0.7 else self.random.choice(others)

    def _chat(self, request):
        extra = {"extra_content": {"google": {"thought_signature": "s"}}} if self.name == "gemini" else {"index": 0}
        calls = [
            {"id": id, "function": {"name": name, "arguments": given}, **extra} for id, name, given in self._calls()
        ]
        message = {"role": "assistant", "content": self.random.choice([*TEXTS, None]), "tool_calls": calls}
        message |= {"reasoning_content": "Hm."} if self.name == "vllm" else {"annotations": []}
        reason = self._reason("tool_calls", "length", "length", "content_filter", "error", "model_length", "new", None)
        return {"choices": [{"message": message, "finish_reason": reason}] * (self.random.random() < 0.97)}

    def _openai_responses(self, request):
        said = {"type": "message", "content": [{"type": "output_text", "text": self.random.choice(TEXTS)}]}
        items = [{"type": "reasoning", "id": f"rs_{self.random.randrange(9)}"}, said][: self.random.randrange(3)]
        items += [{"type": "function_call", "call_id": id, "name": n, "arguments": a} for id, n, a in self._calls()]
        items += [{"type": "reasoning", "id": "rs_last"}] * (self.random.random() < 0.2)
        return {"output": items, "status": self._reason("completed", "incomplete", "incomplete", "failed")}

    def _anthropic(self, request):
        messages = request["messages"]
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": providers.signature(request, messages)}
        blocks = [thinking, {"type": "text", "text": self.random.choice(TEXTS)}][: self.random.randrange(3)]
        if messages[-1]["role"] == "assistant":
            searches = [block["id"] for block in messages[-1]["content"] if block["type"] == "server_tool_use"]
            blocks += [{"type": "web_search_tool_result", "tool_use_id": id, "content": []} for id in searches]
        reason = self._reason(
            "tool_use", "max_tokens", "pause_turn", "pause_turn", "refusal", "schema_enforcement_failed"
        )
        if reason == "pause_turn" and self.random.random() < 0.7:
            blocks.append({"type": "server_tool_use", "id": f"s{self.random.random()}", "name": "s", "input": {}})
        else:
            blocks += [
                {"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in self._calls()
            ]
        return {"content": blocks, "stop_reason": reason}


PROVIDERS = ["openai_chat", "openai_responses", "anthropic", "gemini", "mistral", "vllm"]


async def converse(client, name, seed, seen):
    """Odd turns, trims, nudges and caps, through changes of instructions, tool list and provider."""
    random = Random(f"{name} {seed}")
    run, model = client.run(f"{name}-{seed}", allow=["echo", "refuse", "book"]), Provider(name, random, seen).model()
    for request in range(5):
        agent = Agent(
            Provider(random.choice(PROVIDERS), random, seen).model() if random.random() < 0.15 else model,
            random.choice(["Be brief."] * 4 + [""]),
            max_turns=random.choice([1, 3, 6]),
            context_chars=random.choice([1200, 200_000, 200_000]),
            ask_user=random.random() < 0.2,
            check=lambda results, memory: random.random() < 0.1,
            max_tools=random.choice([128] * 4 + [2]),
        )
        state = await (run.resume(agent, f"Request {request}") if request else run.start(agent, "Go"))
        seen[state.stop] += 1


@pytest.mark.parametrize("name", PROVIDERS)
async def test_every_request_is_valid_whatever_the_model_sent(client, name):
    seen = Counter()
    for seed in range(4):
        await converse(client, name, seed, seen)
    assert [what for what in seen if what.startswith("refused")] == []
    assert seen["were dropped"] and seen["Stop now"] and (seen["signature"] or name != "anthropic")


async def test_thinking_goes_back_after_a_pause_that_ended_in_white_space(run):
    call = {"type": "tool_use", "id": "a", "name": "echo", "input": {}}
    turns = [
        ("pause_turn", {"type": "text", "text": "So "}),
        ("tool_use", call),
        ("end_turn", {"type": "text", "text": "Hi"}),
    ]
    kept = []

    async def create(**request):
        providers.anthropic(request)
        kept.append(json.dumps(request).count('"signature"'))
        reason, block = turns.pop(0)
        thinking = {
            "type": "thinking",
            "thinking": "Hm.",
            "signature": providers.signature(request, request["messages"]),
        }
        return {"content": [thinking, block], "stop_reason": reason}

    await run.start(Agent(AnthropicMessages(SimpleNamespace(messages=SimpleNamespace(create=create)), "m")), "Go")
    assert kept == [0, 1, 2]


def anthropic_model(*responses):
    requests, responses = [], iter(responses)

    async def create(**request):
        requests.append(request)
        return next(responses)

    return AnthropicMessages(SimpleNamespace(messages=SimpleNamespace(create=create)), "m"), requests


DONE = {"content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}


async def test_anthropics_container_goes_back_until_the_request_is_answered(run):
    paused = {"content": [{"type": "server_tool_use", "id": "s", "name": "code_execution", "input": {}}]}
    box = {"container": {"id": "box", "expires_at": "2030-01-01T00:00:00Z"}}
    model, requests = anthropic_model({**paused, **box, "stop_reason": "pause_turn"}, DONE | box, DONE)
    await run.start(Agent(model), "Go")
    await run.resume(Agent(model), "Thanks")
    assert [request.get("container") for request in requests] == [None, "box", None]
    assert "box" not in json.dumps(requests[2])


async def test_a_dropped_blank_never_puts_two_thoughts_side_by_side(run):
    first, second = ({"type": "thinking", "thinking": "Hm.", "signature": mark} for mark in "ab")
    call = {"type": "tool_use", "id": "a", "name": "echo", "input": {}}
    blocks = [first, {"type": "text", "text": ""}, second, call]
    model, requests = anthropic_model({"content": blocks, "stop_reason": "tool_use"}, DONE)
    await run.start(Agent(model), "Go")
    assert requests[1]["messages"][1]["content"] == [first, call]


@pytest.mark.parametrize(("name", "own"), [("deepseek-v4", {}), ("renamed", {"reasoning_content": "Hm."}), ("m", {})])
async def test_a_server_that_wants_reasoning_back_gets_some_in_turns_that_it_did_not_write(run, name, own):
    server = Server(says=lambda request: {"content": "Fine.", **own})
    await say(run, Agent(Scripted(calling("echo"), "Done.")), "Go")
    for text in ("One", "Two"):
        await say(run, Agent(server.model(name)), text)
    given = [
        bool(each.get("reasoning_content")) for each in server.taken[-1]["messages"] if each["role"] == "assistant"
    ]
    assert given == [name != "m"] * 3 and "reasoning_content" not in server.taken[-1]


def test_a_note_joins_a_reply_whose_output_is_as_deep_as_the_pool_allows():
    deep = Result("id", "echo", Status.SUCCEEDED, output=json.loads("[" * MAX_DEPTH + "]" * MAX_DEPTH))
    messages = [Message("assistant", "", [ToolCall("echo")]), Message("tool", describe(deep, "echo"))]
    written = HistoryWriter("openai-chat", "").write([*messages, Message("user", "Answer now.", _is_note=True)])
    assert json.loads(written[-1]["content"])["note"] == "Answer now."


async def test_a_loop_of_ones_own_gets_a_valid_history(run):
    tools, messages = await run.tools("openai-chat"), [{"role": "user", "content": "Go"}]
    for number in range(2):
        turn = await run.execute(chat(("echo", ""), ("echo", '{"value": "cu'), ("a.b", "[]"), label=""), turn=number)
        messages += turn.to_history()
    providers.mistral({"tools": tools, "messages": messages})
    assert len({call["id"] for call in providers.calls_in({"messages": messages})}) == 6


@pytest.mark.parametrize("name", PROVIDERS)
async def test_a_transcript_of_the_first_release_resumes_on_any_provider(run, effects, name):
    """It holds cut-off arguments, thinking, an unknown outcome, and a last turn that was never acted on."""
    saved, turn = Transcript(run._scope, Agent(print), new_lease(), lambda steps: None, None), 0
    await saved.take(create=True)
    await saved.load()
    for step in json.loads(Path(__file__).with_name("transcript-0.1.0.json").read_text()):
        saved.add(converted(step, turn := step.get("turn", turn)))
    await saved.release()

    seen = Counter()
    state = await run.resume(Agent(Provider(name, Random(1), seen).model(), max_turns=4))
    assert (state.stop, state.turns, effects()) == (Stop.MAX_TURNS, 5, ["1A"])
    assert [what for what in seen if what.startswith("refused")] == []
    assert 'book {"seat":"1A"}' in [line.text async for line in run.trace()]
