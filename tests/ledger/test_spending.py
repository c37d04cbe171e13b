"""Budgets hold for what calls report while others wait, and for what a fallback costs."""

import pytest

from executor_pool.ledger.policy import set_policy
from executor_pool.tools.policy import parse_policy

from ..limits.simulation import registry_of
from .rig import SECOND, complete

ONE = 1_000_000
FAILS_OVER = {"effect": "write", "max_attempts": 1, "fallback": "backup"}


def run(**budget):
    return [{"planner": "agent", "id": "run", "budget": budget}]


def work_in_turn(pool, takes=0, **report):
    while pool.open_count():
        lease, started = pool.claim(1)
        pool.advance(takes)
        pool.finish_together([pool.report(each["id"], lease, "returned", **report) for each in started])


def ends(pool, ids):
    return [pool.state(each).get("error", {}).get("code", "ran") for each in ids]


@pytest.mark.parametrize("declared", [None, 0.04])
def test_calls_that_wait_are_held_to_the_cost_that_earlier_ones_report(simulate, declared):
    pool = simulate(ask={"cost": declared})
    ids = [pool.add("ask", runs=run(cost=2 * ONE)) for _ in range(50)]
    work_in_turn(pool, cost=ONE)
    assert ends(pool, ids) == ["ran"] * 2 + ["over_budget"] * 48
    assert {pool.status(each) for each in ids[2:]} == {"rejected"}
    spent = pool.runs(["agent/run"])[0]["spent"]
    assert (spent["calls"], spent["cost"]) == (2, 2 * ONE)


def test_and_to_the_time_that_they_take(simulate):
    pool = simulate(ask={})
    ids = [pool.add("ask", runs=run(ms=3 * SECOND)) for _ in range(5)]
    work_in_turn(pool, takes=2 * SECOND)
    assert ends(pool, ids) == ["ran"] * 2 + ["over_budget"] * 3


def test_what_waiting_calls_have_reserved_stops_none_of_them(simulate):
    pool = simulate(free={}, paid={"cost": 1})
    ids = [pool.add(tool, runs=run(cost=2 * ONE)) for tool in ("free", "paid", "paid")]
    lease, (first,) = pool.claim(1)
    pool.finish(first["id"], lease, "unstarted")
    pool.work()
    assert ends(pool, ids) == ["ran"] * 3


def test_a_call_that_starts_in_a_later_period_is_held_to_that_one(simulate):
    pool = simulate(ask={})
    policy = '[planners.agent]\ntools = ["*"]\nbudget = {cost = 2, per = "hour"}'
    complete(set_policy(pool.store, parse_policy(policy), {"by": "operator"}))
    ids = [pool.add("ask") for _ in range(4)]
    pool.advance(3600 * SECOND)
    work_in_turn(pool, cost=ONE)
    assert ends(pool, ids) == ["ran"] * 2 + ["over_budget"] * 2


def test_a_call_does_not_fall_back_past_its_budget(simulate):
    pool = simulate(refund={**FAILS_OVER, "cost": 1}, backup={"effect": "write", "cost": 50})
    call = pool.add("refund", runs=run(cost=ONE))
    pool.work("retry")
    state = pool.state(call)
    assert (state["status"], "via" in state, state["cost"]) == ("failed", False, ONE)
    assert "did not fall back" in state["error"]["message"] and "budget" in state["error"]["message"]


@pytest.mark.parametrize(("first", "second", "total"), [(None, None, 5), (2, None, 7), (None, 3, 3), (2, 3, 5)])
def test_a_fallbacks_cost_replaces_the_declared_one_and_adds_to_the_reported(simulate, first, second, total):
    pool = simulate(refund={**FAILS_OVER, "cost": 1}, backup={"effect": "write", "cost": 5})
    call = pool.add("refund", runs=run(cost=10 * ONE))
    for kind, cost in (("retry", first), ("returned", second)):
        pool.finish(call, pool.claim()[0], kind, **({"cost": cost * ONE} if cost else {}))
    assert pool.state(call)["cost"] == pool.runs(["agent/run"])[0]["spent"]["cost"] == total * ONE


@pytest.mark.parametrize(
    ("cost", "arguments"), [("size", {"size": -1}), ("size", {"size": 10**13}), ("1 / size", {"size": 0})]
)
def test_arguments_that_make_a_cost_negative_or_senseless_are_rejected(simulate, cost, arguments):
    pool = simulate(ask={"cost": cost})
    assert ends(pool, [pool.add("ask", arguments, runs=run(cost=2 * ONE))]) == ["invalid_arguments"]


def test_and_so_is_a_waiting_call_whose_cost_a_deploy_makes_negative(simulate):
    pool = simulate(ask={})
    waiting = pool.add("ask", {"size": -1}, runs=run(cost=2 * ONE))
    pool.deploy(registry_of(ask={"cost": "size"}))
    pool.work()
    assert ends(pool, [waiting]) == ["invalid_arguments"]


def test_a_fallback_whose_cost_would_be_negative_does_not_run(simulate):
    pool = simulate(ask=FAILS_OVER, backup={"effect": "write", "cost": "size"})
    for size in (1, -1):
        pool.add("ask", {"size": size})
    lease, started = pool.claim()
    pool.finish_together([pool.report(each["id"], lease, "retry") for each in started])
    pool.claim()
    assert [item["input"]["arguments"] for item in pool.handed_over] == [{"size": 1}]
