"""A model that answers 429 under `serve`, on a clock that the test moves."""

import time
from collections import Counter
from dataclasses import replace

import httpx

from executor_pool import Limit, Operator
from executor_pool.ledger.clock import set_clock
from executor_pool.ledger.connection import connect, install
from planner_client import Agent
from planner_client.redis.address import Address
from tests.support.processes import eventually

from .chats import ask, parrot, serving


class RateLimitError(Exception):
    response = httpx.Response(429, headers={"Retry-After": "300"})


async def test_retry_after_backs_the_run_off_and_pauses_the_agents_limits_for_other_runs(pool):
    asked, began = Counter(), int(time.time() + 3600) * 1000

    async def model(prompt):
        asked[prompt.run_id] += 1
        if asked.total() == 1:
            raise RateLimitError
        return "Done."

    limited = Agent(model, name="limited", limits=[Limit("model", rate="1000/min")], lease_seconds=3600)
    store = connect(Address.resolve(pool.url, pool.namespace))
    await install(store)
    await set_clock(store, began)
    async with pool.client() as client, Operator(pool.url, namespace=pool.namespace) as operator:

        async def waiting(backing_off, for_model):
            agents = [each for each in (await operator.status()).agents if each.name == "limited"]
            return [(each.backing_off, each.for_model, each.running) for each in agents] == [
                (backing_off, for_model, 0)
            ]

        throttled, other = client.run("throttled"), client.run("other")
        async with serving(client, limited, Agent(parrot, name="free"), concurrency=1):
            await throttled.send("Go", agent="limited")
            await eventually(lambda: waiting(1, 0))
            await other.send("Go", agent="limited")
            await eventually(lambda: waiting(1, 1))
            assert [(limit.name, limit.cooling_seconds) for limit in (await operator.status()).limits] == [
                ("model", 300)
            ]

            await set_clock(store, began + 299_000)
            assert (await ask(client.run("free"), "Hello", agent="free")).answer == "Hello"  # neither holds the place
            await eventually(lambda: waiting(1, 1))
            assert asked == {"throttled": 1}

            await set_clock(store, began + 301_000)
            await eventually(lambda: asked.total() > 1)
            await set_clock(store, began + 303_000)  # after a pause, requests are spaced out at first
            assert [(await run.wait(30)).answer for run in (throttled, other)] == ["Done."] * 2
    await store.close()
    assert asked == {"throttled": 2, "other": 1}


async def test_a_summary_that_fails_does_not_take_each_permit_from_the_answer(client, run):
    summaries = []
    limits = [Limit(f"model-{run.id}", rate="1/s")]
    agent = Agent(lambda prompt: "x" * 300, context_chars=1000, summarise=lambda p: summaries.append(p) or "")
    for number in range(5):
        await (run.resume if number else run.start)(replace(agent, summarise=False), f"Message {number}")
    async with serving(client, replace(agent, limits=limits)):
        await run.send("And now?")
        await eventually(lambda: summaries)
        assert ((await run.wait(10)).answer, len(summaries)) == ("x" * 300, 1)
