"""Runs and models' limits in `status`, Flower and the metrics."""

import httpx

from executor_pool import Limit
from executor_pool.ledger.connection import connect, install
from planner_client import Agent
from planner_client.redis.address import Address
from tests.planners.chats import parrot, serving
from tests.support.processes import eventually

from .support import address_of, scrape, start_flower


async def test_agents_and_their_limits_are_shown_like_tools_and_their_steps_are_not(pool):
    await install(store := connect(Address.resolve(pool.url, pool.namespace)))
    await store.close()
    site, name = address_of(start_flower(pool)), "<b>desk|1"
    agent = Agent(parrot, name=name, limits=[Limit("model-requests", rate="1/h")])
    async with pool.client("shop") as client, serving(client, agent):
        await client.run("lost").send("Hi", agent="nobody")
        for number in range(3):
            await client.run(f"r{number}").send("Hi", agent=name)
        await eventually(lambda: scrape(site).get(f"runs {name} shop for_model") == 2)
        found = scrape(site)
    assert (found["ready_runs nobody shop"], found["agent_served nobody shop"], found["open_actions"]) == (1, 0, 0)
    assert found["limit_used_ratio model-requests 1/h"] == 1
    page, status = httpx.get(f"{site}/pool/runs").text, pool.cli("status").stdout
    assert "&lt;b&gt;desk|1" in page and "2 waiting on the model" in page and 'data-limit="model-requests"' in page
    assert name in status and "1 of 1/h" in status and "nothing open" in status
