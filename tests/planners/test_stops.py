import asyncio
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planner_client import Agent, Budget, ConfigError, Delegate, Reply, Stop, ToolCall
from planner_client.agent.prompt import ContextWindow
from planner_client.models import Scripted
from planner_client.providers.history import size_of

from .turns import Endless, calling, last_reply, repeat_output


async def test_a_success_check_ends_the_run(run):
    agent = Agent(Endless(lambda turn: calling("count")), check=lambda results, memory: memory["count"] == 3)
    state = await run.start(agent, "Count to three")
    assert (state.stop, state.turns) == (Stop.SUCCESS, 3)


@pytest.mark.parametrize(
    ("options", "stop", "turns"),
    [
        ({"max_turns": 3}, Stop.MAX_TURNS, 3),
        ({"max_tokens": 200}, Stop.MAX_TOKENS, 2),
        ({"max_cost": 1.5, "price": (0, 0)}, Stop.MAX_COST, 3),
        ({"max_cost": 1.5, "price": (0, 10_000)}, Stop.MAX_COST, 2),
    ],
)
async def test_at_a_cap_the_model_is_asked_for_its_best_answer(run, options, stop, turns):
    agent = Agent(
        Endless(lambda turn: replace(calling("priced", n=turn), input_tokens=70, output_tokens=30)), **options
    )
    state = await run.start(agent, "Go")
    assert (state.stop, state.answer, state.turns) == (stop, "My best guess.", turns + 1)

    state = await run.resume(agent, "Go on")
    assert (state.stop, state.turns) == (stop, 2 * (turns + 1))


async def test_the_time_cap_ends_a_wait_for_a_tool(served, run):
    model = Endless(lambda turn: calling("slow", gate=run.id))
    await run.catalog()  # so that only the call is left to fit into the cap
    state = await run.start(Agent(model, max_seconds=3), "Go")
    served.release(run.id)
    assert (state.stop, state.answer) == (Stop.MAX_SECONDS, "My best guess.")
    assert state.pending == [last_reply(model.prompts[-1])["id"]]


async def test_the_time_cap_ends_a_wait_for_the_model(run):
    async def stuck(prompt):
        return "Out of time." if prompt.must_answer else await asyncio.Future()

    state = await run.start(Agent(stuck, max_seconds=0.05), "Go")
    assert (state.stop, state.answer) == (Stop.MAX_SECONDS, "Out of time.")


@pytest.mark.parametrize("script", [[], [calling("book", seat="late")]], ids=["raises", "calls"])
async def test_a_cap_holds_whatever_the_last_turn_brings(run, effects, script):
    state = await run.start(Agent(Scripted(calling("echo"), *script), max_turns=1), "Go")
    assert (state.stop, state.answer, effects()) == (Stop.MAX_TURNS, None, [])


@pytest.mark.parametrize("rules", [{"read_only": True}, {"allow": ["echo"]}, {"budget": Budget(calls=0)}])
async def test_a_second_refusal_blocks_the_run(client, rules):
    state = await client.run("r", **rules).start(Agent(Endless(lambda turn: calling("book", seat=f"{turn}"))), "Go")
    assert (state.stop, state.turns) == (Stop.BLOCKED, 3)


async def test_a_tool_that_keeps_failing_stops_the_run(run):
    model = Endless(lambda turn: calling("refuse", why=f"{turn}") if turn % 2 else calling("echo", value=turn))
    state = await run.start(Agent(model, max_failures=3), "Go")
    assert (state.stop, state.turns) == (Stop.TOOL_FAILING, 6)
    assert "refuse" in state.detail


@pytest.mark.parametrize("period", [1, 2, 3])
async def test_calls_that_bring_nothing_new_are_nudged_then_stopped(run, period):
    model = Endless(lambda turn: calling("echo", value=turn % period))
    state = await run.start(Agent(model), "Go")
    nudged = [prompt.turn for prompt in model.prompts if "repeating" in prompt.messages[-1].text]
    assert (state.stop, state.turns, nudged[0]) == (Stop.LOOPING, period + 5, period + 3)


@pytest.mark.parametrize(
    ("call", "polling"),
    [(calling("count"), []), (calling("echo", value={"status": "Running"}), []), (calling("echo", value=0), ["echo"])],
    ids=["changing", "unfinished", "declared"],
)
async def test_honest_polling_goes_on(run, call, polling):
    state = await run.start(Agent(Scripted(*[call] * 7, "Done."), polling=polling), "Wait")
    assert state.stop is Stop.FINAL_ANSWER
    assert "NOTE" not in [line.kind async for line in run.trace()]


async def test_a_write_with_an_unknown_outcome_is_not_repeated_though_the_model_tries(run, effects):
    await run.start(Agent(Scripted(calling("crash"), calling("crash"), "Unsure.")), "Go")
    assert effects() == ["crash"]


async def test_an_empty_reply_is_no_answer(run):
    state = await run.start(Agent(Scripted(Reply(), "Here.")), "Go")
    assert (state.answer, state.turns) == ("Here.", 2)


async def test_a_trimmed_output_can_be_read_again(run):
    def read_first(prompt):
        first = last_reply(replace(prompt, messages=prompt.messages[:3]))
        assert "output" not in first
        assert last_reply(prompt)["output"] == "b" * 900
        return calling("read_output", id=first["id"])

    script = Scripted(*(calling("text", unit=unit, times=900) for unit in "ab"), read_first, repeat_output)
    assert (await run.start(Agent(script, context_chars=1500), "Go")).answer == "a" * 900


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.integers(0, 600), min_size=1, max_size=3), min_size=1, max_size=8), st.integers(1, 4000))
def test_trimming_keeps_the_budget_and_never_parts_a_call_from_its_reply(turns, most):
    steps = [{"kind": "user", "text": "goal"}]
    for turn, sizes in enumerate(turns):
        calls = [{"name": "t", "arguments": "{}", "id": f"{turn}.{at}"} for at in range(len(sizes))]
        seen = {"name": "t", "action_id": "a", "status": "succeeded", "is_error": False}
        outputs = [{**seen, "label": call["id"], "text": "x" * size} for call, size in zip(calls, sizes, strict=True)]
        steps.append({"kind": "thought", "text": "", "calls": calls, "format": None, "native": None})
        steps.append({"kind": "observation", "seen": outputs})

    messages = ContextWindow(steps, most).messages()
    called = [call.id for message in messages for call in message.calls]
    assert called == [message.call_id for message in messages if message.role == "tool"]
    assert messages[0].text == "goal"
    assert [len(message.text) for message in messages[-len(turns[-1]) :]] == turns[-1]
    assert sum(size_of(message) for message in messages) <= most or len(called) == len(turns[-1])


@pytest.mark.parametrize(
    "options",
    [
        *({"max_turns": 0}, {"max_cost": "1"}, {"max_cost": 1}, {"polling": "job"}),
        *({"price": price} for price in (3, ("3", "15"), (3, -15), (3, float("nan")))),
    ],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Agent(Scripted(), **options)


@pytest.mark.parametrize(
    ("of_model", "tool", "most"), [(0.2, "echo", 1.6), (0, "priced", 1.5)], ids=["models", "tools"]
)
async def test_parallel_delegates_share_their_parents_cap(run, of_model, tool, most):
    async def spend(prompt):
        await asyncio.sleep(0)
        calls = [ToolCall(tool, {"n" if tool == "priced" else "value": prompt.turn})]
        return Reply("Enough.", cost=of_model) if prompt.must_answer else Reply(calls=calls, cost=of_model)

    eight = Endless(lambda turn: Reply(calls=[ToolCall("helper", {"goal": f"{n}"}) for n in range(8)]))
    helper = Delegate("helper", "", Agent(spend, price=(0, 0)))
    state = await run.start(Agent(eight, delegates=[helper], max_cost=1, price=(0, 0)), "Go")
    assert state.stop is Stop.MAX_COST and 1 <= state.cost <= most


def test_a_cap_on_cost_needs_the_price_of_a_delegates_model_too():
    with pytest.raises(ConfigError, match="delegate"):
        Agent(Scripted(), delegates=[Delegate("helper", "", Agent(Scripted()))], max_cost=1, price=(3, 15))
