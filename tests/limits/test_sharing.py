"""Who starts next."""

import pytest

from executor_pool import Limit
from planner_client.core.calls import Call

from .simulation import MARGIN, count_by, registry_of

SCARCE = {
    "slots": {},
    "a rate": {"rate": "1/100ms"},
    "a rate in bursts": {"rate": "8/s"},
    "a concurrency": {"concurrency": 1},
    "a keyed rate": {"limits": [Limit("customer", rate="1/100ms", per="ctx.tenant")]},
    "a keyed rate in bursts": {"limits": [Limit("customer", rate="8/s", per="ctx.tenant")]},
    "a keyed concurrency": {"limits": [Limit("customer", concurrency=2, per="ctx.tenant")]},
    "a shared rate": {"limits": [Limit("provider", rate="1/100ms")]},
    "a shared rate in bursts": {"limits": [Limit("provider", rate="8/s")]},
    "a shared concurrency": {"limits": [Limit("provider", concurrency=2)]},
}


def short_of(simulate, what):
    """A pool, and the tools of two planners that compete for `what`."""
    pool = simulate(search=SCARCE[what], fetch=SCARCE[what])
    pool.takes = lambda start: 100
    pool.slots = 1 if what == "slots" else 64
    return pool, "search", "fetch" if "shared" in what else "search"


def next_starts(pool, count):
    before = len(pool.starts)
    while len(pool.starts) < before + count:
        assert pool.run(1100)
    return pool.starts[before : before + count]


@pytest.mark.parametrize("what", SCARCE)
def test_a_single_call_behind_a_backlog_is_among_the_next_few_starts(simulate, what):
    pool, mine, yours = short_of(simulate, what)
    pool.add_many(80, mine, planner="bulk", priority=9)
    pool.run(1550)
    single = pool.add(yours, planner="chat")
    assert single in [start.id for start in next_starts(pool, 3)]


@pytest.mark.parametrize("weights", [(1, 1), (3, 1), (1, 0.25)])
@pytest.mark.parametrize("what", SCARCE)
def test_planners_take_turns_by_weight(simulate, what, weights):
    pool, mine, yours = short_of(simulate, what)
    pool.weigh(agent=weights[0], billing=weights[1])
    pool.add_many(64, mine, planner="agent")
    pool.add_many(64, yours, planner="billing")
    starts = count_by("planner", next_starts(pool, 40))
    assert starts["billing"] == pytest.approx(40 * weights[1] / sum(weights), abs=2)


def test_priority_orders_a_planners_calls_across_tools_and_keys(simulate):
    pool = simulate(search={"limits": [Limit("customer", rate="99/s", per="ctx.tenant")]}, fetch={})
    pool.slots = 1
    calls = [("search", "a", 0), ("fetch", "a", -1), ("search", "b", 5), ("fetch", "a", 9), ("search", "a", 5)]
    ids = [pool.add(tool, tenant=tenant, priority=priority) for tool, tenant, priority in calls]
    assert [ids.index(start.id) for start in pool.run()] == [3, 2, 4, 0, 1]


def test_priority_takes_no_turns_from_another_planner(simulate):
    pool = simulate(search={"rate": "1/s"}, fetch={})
    pool.slots, pool.takes = 1, lambda start: 200
    pool.add_many(100, "fetch", planner="agent")
    pool.add_many(20, "search", planner="agent", priority=9)
    pool.add_many(20, "search", planner="billing")
    starts = count_by("planner", [start for start in pool.run(20_000) if start.tool == "search"])
    assert starts["billing"] >= starts["agent"] - 2 >= 5


@pytest.mark.parametrize("busy", [False, True], ids=["idle workers", "full workers"])
@pytest.mark.parametrize("rival", ["same planner", "other planner", "other tool", "same key"])
def test_small_calls_do_not_starve_a_large_one(simulate, rival, busy):
    tokens = {"limits": [Limit("tokens", rate="100/s", weight="size", per="ctx.tenant" if "key" in rival else None)]}
    pool = simulate(chat=tokens, alpha=tokens, filler={})
    pool.takes = lambda start: 130
    if busy:
        pool.slots = 1
        pool.add_many(64, "filler", planner="crm")
    small = {"planner": "writer" if rival == "same planner" else "agent", "arguments": {"size": 20}}
    for tick in range(40):
        if tick == 5:
            large = pool.add("chat", {"size": 100}, planner="writer")
        pool.add("alpha" if rival == "other tool" else "chat", **small)
        pool.run(100)
    (started,) = [start.at for start in pool.starts if start.id == large]
    assert started < 500 + 3 * (1000 + MARGIN)


def test_a_large_call_is_not_starved_between_its_key_and_a_busy_shared_limit(simulate):
    tokens = Limit("tokens", rate="100/s", weight="size", per="ctx.tenant")
    pool = simulate(chat={"limits": [tokens], "rate": "1/200ms"})
    pool.add_many(40, "chat", {"size": 10}, planner="agent", tenant="a")
    pool.add_many(40, "chat", {"size": 10}, planner="billing", tenant="b")
    pool.run(500)
    large = pool.add("chat", {"size": 100}, planner="writer", tenant="a")
    assert large in [start.id for start in pool.run(3000)]


def test_a_waiter_that_cannot_come_does_not_block_a_shared_limit(simulate):
    shared = {"limits": [Limit("provider", concurrency=1)]}
    pool = simulate(search=shared, fetch=shared)
    pool.takes = lambda start: 1000
    pool.add_many(5, "search")
    pool.add_many(5, "fetch")
    pool.run(500)
    pool.deploy(registry_of(fetch=shared))
    assert count_by("tool", pool.run(5000)) == {"fetch": 5}


def test_parking_many_keys_does_not_hold_up_another_tool(simulate):
    pool = simulate(search={"limits": [Limit("customer", rate="1/h", per="ctx.tenant")]}, other={})
    calls = [Call("search", tenant=str(number)) for number in range(200)]
    pool.add_calls(calls)
    pool.run()
    pool.add_calls(calls)
    other = pool.add("other")
    assert [action["id"] for action in pool.claim()[1]] == [other]


def test_a_tool_that_nobody_serves_gives_newcomers_no_head_start(simulate):
    pool = simulate(stranded={}, search={}, fetch={})
    pool.add("stranded")
    pool.deploy(registry_of(search={}, fetch={}))
    pool.slots, pool.takes = 4, lambda start: 100
    pool.add_many(128, "search")
    pool.run(1500)
    pool.add_many(64, "fetch")
    assert count_by("tool", pool.run(500))["search"] == pytest.approx(10, abs=1)
