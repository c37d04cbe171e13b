"""`serve`: sharing runs, failing models and limits."""

import asyncio
import json
import signal
import sys
import time
from collections import Counter
from contextlib import aclosing
from random import Random

import pytest

from executor_pool import Limit
from planner_client import Agent, ConfigError, Delegate, Reply, Stop, ToolCall
from planner_client.core.refs import Ref
from planner_client.ledger import loops
from planner_client.models import Scripted
from tests.support.processes import eventually

from .chats import ask, events_until, parrot, said, serving, users
from .turns import calling, repeat_output


class Status(Exception):
    def __init__(self, code):
        super().__init__(f"Error code: {code}")
        self.status_code = code


async def test_servers_share_runs_without_colliding_and_within_their_concurrency(served, client):
    asked, busy, most = Counter(), Counter(), Counter()

    def agent(name):
        async def model(prompt):
            asked[prompt.run_id] += 1
            busy[name] += 1
            most[name] = max(most[name], busy[name])
            await asyncio.sleep(0.02)
            busy[name] -= 1
            return "Done."

        return Agent(model)

    async with (
        served.client(client.planner) as other,
        serving(client, agent("a"), concurrency=5),
        serving(other, agent("b"), concurrency=5),
    ):
        states = await asyncio.gather(*(ask(client.run(f"r{number}"), "Go") for number in range(60)))
    assert {state.answer for state in states} == {"Done."} and set(asked.values()) == {1}
    assert set(most) == {"a", "b"} and 1 < max(most.values()) <= 5


async def test_tenants_take_turns(client):
    order = []
    runs = [client.run(f"{tenant}{n}", tenant=tenant) for tenant, count in (("a", 6), ("b", 2)) for n in range(count)]
    for run in runs:
        await run.send("Go")
    async with serving(client, Agent(lambda prompt: order.append(prompt.run_id) or "Done."), concurrency=1):
        await asyncio.gather(*(run.wait(30) for run in runs))
    assert order == ["a0", "b0", "a1", "b1", "a2", "a3", "a4", "a5"]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
async def test_another_planner_takes_over_and_followers_drop_the_half_answer(served, client, run, ending):
    process = served.start(sys.executable, "-m", "tests.planners.served", client.planner)
    await run.send("Hello")
    cursor = (await events_until(run, "text"))[-1].cursor
    assert await said(run) == [("user", "Hello"), ("assistant", "Half")]
    process.popen.send_signal(ending)
    if ending == signal.SIGKILL:
        process.popen.wait(30)
        served.end_long_leases()
    async with serving(client, Agent(parrot)):
        events = await events_until(run, after=cursor)
    assert [(event.kind, event.text) for event in events] == [("reset", ""), ("text", "Hello"), ("stop", "")]
    assert await said(run) == [("user", "Hello"), ("assistant", "Hello")]
    if ending == signal.SIGTERM:
        assert process.popen.wait(30) == 0


@pytest.mark.parametrize("seed", range(3))
async def test_each_message_counts_once_though_servers_leave_and_requests_arrive_twice(
    client, run, effects, monkeypatch, seed
):
    chance, once, texts = Random(seed), client._store.run, [f"m{number}" for number in range(12)]

    async def twice(operation, request, **options):
        if operation in ("send", "drive", "follow", "permit", "claim_steps"):
            await once(operation, request, **options)
        return await once(operation, request, **options)

    async def model(prompt):
        booked = {call.arguments for message in prompt.messages for call in message.calls}
        new = [text for text in users(prompt) if json.dumps({"seat": text}) not in booked]
        for piece in ("a", "b"):
            yield piece
            await asyncio.sleep(chance.random() / 200)
        yield Reply(calls=[ToolCall("book", {"seat": text}) for text in new])

    monkeypatch.setattr(client._store, "run", twice)
    agent = Agent(model, lease_seconds=1, limits=[Limit(client.planner, concurrency=1)])
    for text in texts:
        async with serving(client, agent):
            await run.send(text)
            await asyncio.sleep(chance.random() / 25)
    async with serving(client, agent):
        state = await run.wait(30)
    assert sorted(effects()) == sorted(texts)
    assert [text for role, text in await said(run) if role == "user"] == texts

    last, written, kinds = (await run.messages()).cursor, Counter(), Counter()
    async with aclosing(run.events()) as events:
        async for event in events:
            kinds[event.kind] += 1
            if event.kind in ("text", "reset"):
                written[event.turn] = written[event.turn] + len(event.text) if event.kind == "text" else 0
            if event.cursor == last:
                break
    assert written == dict.fromkeys(range(1, state.turns + 1), 2)
    assert kinds["message"] == kinds["call"] == kinds["result"] == len(texts)


@pytest.mark.parametrize(("error", "tries"), [(Status(503), 2), (Status(401), 1), (KeyError("oops"), 1)])
async def test_a_failing_model_stops_only_its_run(client, error, tries):
    asked = Counter()

    async def model(prompt):
        asked[prompt.run_id] += 1
        if prompt.messages[-1].text == "Fail":
            raise error
        if asked[prompt.run_id] == 1:
            prompt.write("Lost")
            raise Status(429)
        return "Fine."

    async with serving(client, Agent(model, max_attempts=2), concurrency=1):
        broken, sound = await asyncio.gather(ask(client.run("broken"), "Fail"), ask(client.run("sound"), "Go"))
        assert (broken.stop, asked["broken"], sound.answer) == (Stop.MODEL_ERROR, tries, "Fine.")
        assert str(error) in [line.text async for line in client.run("broken").trace()][-1]
        assert (await ask(client.run("broken"), "Again")).answer == "Fine."
    assert [event.kind for event in await events_until(client.run("sound"))][1:] == ["text", "reset", "text", "stop"]


async def test_a_check_that_raises_stops_the_run_once(client, run, effects):
    async with serving(client, Agent(Scripted(calling("book", seat="1A"), "Sorry."), check=lambda *_: 1 / 0)):
        assert "ZeroDivisionError" in (await ask(run, "Go")).detail
        assert ((await ask(run, "Well?")).answer, effects()) == ("Sorry.", ["1A"])


async def test_a_planner_that_gives_up_tells_the_model_how_its_calls_stand(served, client, run, effects):
    def model(prompt):
        return [turn, calling("refund", order="A1"), "Sorry."][prompt.turn - 1] if prompt.turn < 4 else "Refunded."

    def trace(line):
        if (line.kind, line.turn) == ("STOP", 1) and "awaiting" in line.text:
            raise KeyError("oops")

    async def is_refunded():
        return (await run.state()).answer == "Refunded."

    turn = Reply(calls=[ToolCall("book", {"seat": "1A"}), ToolCall("refund", {"order": "A1"})])
    async with serving(client, Agent(model), trace=trace):
        await run.send("Go")
        await events_until(run, times=2)
        booked, refund = [message for message in await run.messages() if message.role == "tool"]
        assert (booked.status, refund.status) == ("succeeded", "awaiting_approval")
        assert (await ask(run, "Well?")).pending == [refund.action_id]
        async with served.operator() as operator:
            await operator.approve(refund.action_id)
        await eventually(is_refunded)
    assert effects() == ["1A", "A1"]


async def test_a_planner_that_gives_up_calls_off_its_delegates(client, run):
    def trace(line):
        if line.kind == "STOP" and "awaiting" in line.text:
            pending.append(line.text.split()[-1])
            raise KeyError("oops")

    pending, helper = [], Delegate("helper", "Helps.", Agent(Scripted(calling("refund", order="A1"))))
    async with serving(client, Agent(Scripted(calling("helper", goal="Refund")), delegates=[helper]), trace=trace):
        assert (await ask(run, "Go")).stop is Stop.MODEL_ERROR
    assert (await client.handle(pending[0]).state()).status == "cancelled"
    assert "its planner failed. Calls that it made" in (await run.messages())[-1].text


async def test_a_call_in_doubt_is_not_repeated_once_redis_has_let_go_of_it(redis_server, served, run, effects):
    turns = calling("charge"), calling("ask_user", question="Again?"), calling("charge"), repeat_output
    await run.start(agent := Agent(Scripted(*turns), ask_user=True), "Go")
    charged = next(message.action_id for message in await run.messages() if message.role == "tool")
    redis_server.client().delete(f"{served.namespace}:action:{charged}")  # as a week's pause does
    assert ((await run.resume(agent, "Yes")).answer, effects()) == ("outcome_unknown", ["charge"])


async def test_models_share_a_limit_on_tokens_and_concurrency(client, monkeypatch):
    asked, starts, busy, permit = {}, [], Counter(), loops.permit

    async def noting(store, request):
        """A request counts from its permit, and a busy machine may be slow to start the model after that."""
        asked[Ref.read(request["ref"]).name] = time.monotonic()
        return await permit(store, request)

    monkeypatch.setattr(loops, "permit", noting)

    async def model(prompt):
        starts.append((asked[f"{client.planner}/{prompt.run_id}"], time.monotonic()))
        busy["now"] += 1
        busy["most"] = max(busy["most"], busy["now"])
        await asyncio.sleep(0.02)
        busy["now"] -= 1
        return Reply("Done.", input_tokens=1, output_tokens=1000)

    limit = Limit(client.planner, rate="4000/s", weight="output_tokens", concurrency=2)
    async with serving(client, Agent(model, limits=[limit])):
        await asyncio.gather(*(ask(client.run(f"r{number}"), "Go") for number in range(7)))
    assert len(starts) == 7 and busy["most"] <= 2
    assert all(later - first >= 1 for (first, _), (_, later) in zip(sorted(starts), starts[4:], strict=False))
    with pytest.raises(ConfigError, match="tokens"):
        Agent(model, limits=[Limit("model", rate="1/s", weight="len(prompt)")])


async def test_an_estimate_is_corrected_and_a_planner_that_leaves_gives_its_share_back(client):
    limit, began = Limit(client.planner, rate="9000/h", weight="output_tokens", concurrency=1), asyncio.Event()

    async def stuck(prompt):
        began.set()
        await asyncio.Future()

    runs = [client.run(f"r{number}") for number in range(20)]
    async with serving(client, Agent(stuck, limits=[limit])):
        await runs[0].send("Go")
        await began.wait()
    async with serving(client, Agent(parrot, limits=[limit]), concurrency=1):
        assert all(state.answer for state in await asyncio.gather(*(ask(run, "Go") for run in runs)))
