"""Among one planner's calls of equal priority, tenants take turns."""

import pytest

from executor_pool import Limit
from planner_client.core.calls import Call

from .simulation import count_by
from .test_sharing import next_starts

PER_ACCOUNT = Limit("account", rate="1000/s", per="account")
SCARCE = {
    "slots": {},
    "a rate": {"rate": "1/100ms"},
    "a rate in bursts": {"rate": "8/s"},
    "a concurrency": {"concurrency": 1},
    "slots, with a roomy limit each": {"limits": [Limit("customer", concurrency=4, per="ctx.tenant")]},
    "the rate of a key that they share": {"limits": [Limit("account", rate="1/100ms", per="account")]},
    "the concurrency of a key that they share": {"limits": [Limit("account", concurrency=1, per="account")]},
}


def short_of(simulate, what, **more):
    pool = simulate(search={**SCARCE[what], **more})
    pool.slots, pool.takes = 1 if "slots" in what else 64, lambda start: 100
    return pool


@pytest.mark.parametrize("what", SCARCE)
def test_tenants_share_evenly_whoever_came_first(simulate, what):
    pool = short_of(simulate, what)
    pool.add_many(64, "search", tenant="bulk")
    pool.run(550)
    for tenant in ("small", None):
        pool.add_many(20, "search", tenant=tenant)
    starts = count_by("tenant", next_starts(pool, 24))
    assert [starts[tenant] for tenant in ("bulk", "small", None)] == pytest.approx([8] * 3, abs=2)


@pytest.mark.parametrize("what", ["slots", "a rate", "a concurrency"])
def test_a_tenant_gets_no_more_turns_for_having_many_keys(simulate, what):
    pool = short_of(simulate, what, limits=[PER_ACCOUNT])
    pool.add_calls([Call("search", {"account": str(number)}, tenant="bulk") for number in range(60)])
    pool.add_many(20, "search", tenant="small")
    assert count_by("tenant", next_starts(pool, 20))["small"] == pytest.approx(10, abs=1)


def test_priority_goes_first_and_tenants_take_turns_within_it(simulate):
    pool = simulate(search={})
    pool.slots = 1
    for tenant, priority in (("a", 0), ("b", 0), ("a", 5), ("c", 5), ("c", -1), ("b", -1)):
        pool.add_many(3, "search", tenant=tenant, priority=priority)
    starts = pool.run()
    assert [start.action.get("priority", 0) for start in starts] == [5] * 6 + [0] * 6 + [-1] * 6
    for first, pair in ((0, "ac"), (6, "ab"), (12, "bc")):
        assert "".join(start.tenant for start in starts[first : first + 6]) in (pair * 3, pair[::-1] * 3)


def test_a_trickle_of_urgent_calls_wins_no_turns_for_a_tenants_backlog(simulate):
    pool = short_of(simulate, "slots")
    pool.add_many(40, "search", tenant="bulk")
    pool.add_many(40, "search", tenant="small")
    for _ in range(20):
        pool.add("search", tenant="bulk", priority=5)
        pool.run(200)
    usual = count_by("tenant", [start for start in pool.starts if "priority" not in start.action])
    assert usual["small"] >= usual["bulk"] - 1


def test_a_tenant_whose_calls_are_retried_gets_no_more_turns(simulate):
    pool = short_of(simulate, "slots", max_attempts=100, breaker=None)
    pool.outcome = lambda start: {"kind": "crashed" if start.tenant == "failing" else "returned"}
    pool.add("search", tenant="failing")
    pool.add_many(20, "search", tenant="well")
    assert count_by("tenant", next_starts(pool, 20))["well"] == pytest.approx(10, abs=1)


def test_many_tenants_win_their_planner_no_turns(simulate):
    pool = short_of(simulate, "slots")
    pool.add_calls([Call("search", tenant=str(number)) for number in range(40)], "bulk")
    pool.add_many(20, "search", planner="chat")
    assert count_by("planner", next_starts(pool, 20))["chat"] == pytest.approx(10, abs=1)
