import asyncio
from collections import Counter

from planner_client import Budget


def codes(results):
    return Counter(result.error and result.error.code for result in results)


async def test_calls_and_declared_cost_hold_exactly_under_parallel_calls(served, client):
    async with served.client() as second:
        counted = [each.run("counted", budget=Budget(calls=7)) for each in (client, second)]
        priced = [each.run("priced", budget=Budget(cost=1)) for each in (client, second)]
        searches = await asyncio.gather(*(run.call("search") for run in counted * 20))
        purchases = await asyncio.gather(*(run.call("paid", {"price": 0.1}) for run in priced * 20))
    assert codes(searches) == {None: 7, "over_budget": 33}
    assert codes(purchases) == {None: 10, "over_budget": 30}
    assert (await priced[0].spent()).cost == 1


async def test_what_never_starts_comes_back(client, operator):
    run = client.run("refunded", budget=Budget(calls=1, cost=1))
    await operator.pause("paid")
    await (await run.submit("paid", {"price": 1})).cancel()
    assert (await run.call("paid", {"price": 1}, expires_in=0.01)).status == "expired"
    await operator.resume("paid")
    assert (await run.call("paid", {})).status == "rejected"
    denied = await run.submit("refund", {"order_id": "A", "amount": 500})
    await operator.deny(denied.id)
    assert (await run.call("paid", {"price": 1})).ok


async def test_a_duplicate_spends_nothing(client):
    await client.call("send", {"to": "known"})
    assert (await client.run("broke", budget=Budget(calls=0)).call("send", {"to": "known"})).duplicate


async def test_reported_cost_may_overshoot_and_then_blocks(client):
    run = client.run("overshot", budget=Budget(cost=1))
    assert (await run.call("paid", {"price": 0.1, "really": 3})).cost == 3
    assert codes([await run.call("search")]) == {"over_budget": 1}


async def test_tool_time_is_a_budget(client):
    run = client.run("timed", budget=Budget(seconds=0.02))
    assert (await run.call("paid", {"price": 0, "busy": 0.03})).ok
    assert "s of tool time" in (await run.call("search")).error.message


async def test_a_sub_run_spends_its_parents_and_a_budget_cannot_be_raised(client):
    parent = client.run("parent", budget=Budget(calls=2))
    child = parent.child("child", planner="helper", budget=Budget(calls=100))
    assert codes([await child.call("search") for _ in range(3)]) == {None: 2, "over_budget": 1}
    assert not (await client.run("parent", budget=Budget(calls=100)).call("search")).ok


async def test_a_planners_budget_covers_its_runs(served, set_policy):
    await set_policy('[planners.thrifty]\ntools = ["*"]\nbudget = { calls = 3, per = "36500 days" }')
    async with served.client("thrifty") as client:
        results = await asyncio.gather(*(caller.call("search") for caller in (client, client.run("r")) * 3))
    assert codes(results) == {None: 3, "over_budget": 3}
