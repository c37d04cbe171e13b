"""A tenant's budget: which one holds, its periods, and what a change does to the calls that wait."""

import math
import random
from datetime import UTC, datetime, timedelta

import pytest

from executor_pool.ledger.budgets import budgeted_tenants, override_budget, read_budgets
from executor_pool.ledger.policy import set_policy
from executor_pool.tools.budgets import figures_of
from executor_pool.tools.policy import parse_policy

from .rig import DAY, SECOND, complete
from .test_spending import ONE, ends, work_in_turn

BY = {"by": "operator"}


def state(pool, text):
    return complete(set_policy(pool.store, parse_policy(text), BY))


def set_budget(pool, tenant, calls=None, cost=None, seconds=None, per=None):
    complete(override_budget(pool.store, tenant, figures_of(calls, cost, seconds, per), BY))


def budget(pool, tenant="acme"):
    return complete(read_budgets(pool.store, [tenant]))[0]


def accounts(pool):
    names = pool.keys()
    return [name for name in names if name.startswith("spent:")]


def accepted(pool, tenant, count=5):
    return sum(pool.status(pool.add("ask", tenant=tenant)) == "queued" for _ in range(count))


def test_each_tenant_has_its_own_share_of_the_default_unless_it_is_named(simulate):
    pool = simulate(ask={})
    state(pool, '[tenants."*"]\nbudget = {calls = 1}\n[tenants."a/b 1"]\nbudget = {calls = 3}\n[tenants.own]')
    assert [accepted(pool, tenant) for tenant in ("x", "y", "a/b 1", "own", None)] == [1, 1, 3, 5, 5]
    assert pool.state(pool.add("ask", tenant="x"))["error"]["message"].startswith("The tenant x has used up its budget")
    assert complete(budgeted_tenants(pool.store)) == ["*", "a/b 1", "own"]


def test_a_policy_replaces_the_tenants_only_if_it_has_any_or_names_a_planner(simulate):
    pool = simulate(ask={})
    assert state(pool, "[tenants.acme]\nbudget = {calls = 1}\n[tenants.globex]\nbudget = {calls = 1}")
    assert state(pool, "[tenants.acme]\nbudget = {calls = 2}") and not state(pool, "[tenants.acme.budget]\ncalls = 2")
    assert state(pool, '[approvers]\nfinance = ["fiona"]')
    assert (budget(pool).calls, budget(pool, "globex").calls) == (2, None)
    assert state(pool, '[planners."*"]\ntools = ["*"]') and budget(pool).share is None


def test_a_set_figure_outlasts_the_policy_and_leaves_the_others_to_it(simulate):
    pool = simulate(ask={})
    state(pool, '[tenants."*"]\nbudget = {calls = 9, cost = 5, per = "month"}')
    set_budget(pool, "acme", cost=50)
    set_budget(pool, "acme", seconds=1.5)
    state(pool, '[tenants."*"]\nbudget = {calls = 1000, cost = 6, per = "day"}')
    assert budget(pool).summary == "1,000 calls, 50 in cost, 1.5 s of tool time per day"
    set_budget(pool, "acme", calls=math.inf, seconds=math.inf, per="ever")
    set_budget(pool, "*", calls=2)
    assert [budget(pool, name).summary for name in ("acme", "x")] == ["50 in cost in all", "2 calls, 6 in cost per day"]
    complete(override_budget(pool.store, "acme", None, BY))
    assert (budget(pool).summary, budget(pool).overridden) == ("2 calls, 6 in cost per day", False)


def test_a_month_is_the_calendars(simulate):
    pool, chance = simulate(ask={}), random.Random(1)
    set_budget(pool, "acme", calls=1, per="month")
    firsts = [datetime(year, month, 1, tzinfo=UTC) for year in (2028, 2029, 2100, 2400) for month in (1, 2, 3, 12)]
    moments = [first + timedelta(milliseconds=ms) for first in firsts for ms in (-1, 0, chance.randrange(28 * DAY))]
    for moment in sorted(moments):
        pool.advance(round(moment.timestamp() * 1000) - pool.now)
        began = moment.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        renews = (began + timedelta(days=32)).replace(day=1)
        assert (budget(pool).began_at, budget(pool).renews_at) == (began.timestamp(), renews.timestamp())


def test_a_month_renews_the_budget_and_what_was_put_off_counts_in_the_month_that_it_runs(simulate):
    pool = simulate(ask={"cost": 1})
    set_budget(pool, "acme", cost=2, per="month")
    late = [pool.add("ask", tenant="acme") for _ in range(2)]
    assert accepted(pool, "acme") == 0
    pool.age(round(budget(pool).renews_at * 1000) - pool.now + SECOND)
    fresh = pool.add("ask", tenant="acme")
    work_in_turn(pool)
    assert sorted(ends(pool, [*late, fresh])) == ["over_budget", "ran", "ran"]
    assert (budget(pool).spent_calls, budget(pool).spent_cost) == (2, 2)
    pool.age(1)  # for which the old month's account is kept, once those calls have left it
    assert accounts(pool) == [f"spent:[tenant] acme/{budget(pool).renews_at * 1000:.0f}"]


@pytest.mark.parametrize("before", [None, 100])
@pytest.mark.parametrize("figure", ["calls", "cost"])
def test_a_new_or_lower_budget_holds_for_the_calls_that_wait(simulate, before, figure):
    pool = simulate(ask={"cost": 1})
    if before:
        set_budget(pool, "acme", **{figure: before})
    ids = [pool.add("ask", tenant="acme") for _ in range(6)]
    set_budget(pool, "acme", **{figure: 2})
    work_in_turn(pool)
    assert sorted(ends(pool, ids)) == ["over_budget"] * 4 + ["ran"] * 2
    assert (budget(pool).spent_calls, budget(pool).spent_cost, budget(pool).share) == (2, 2, 1)


def test_a_call_that_is_under_way_when_the_budget_is_set_counts_with_what_it_reports(simulate):
    pool = simulate(ask={"cost": 1})
    call = pool.add("ask", tenant="acme")
    lease, _ = pool.claim()
    set_budget(pool, "acme", cost=10)
    pool.store.twice = True
    pool.finish(call, lease, "returned", cost=3 * ONE)
    assert (budget(pool).spent_calls, budget(pool).spent_cost) == (1, 3)


def test_a_tenant_without_a_budget_leaves_no_account(simulate):
    pool = simulate(ask={"cost": 1})
    set_budget(pool, "globex", calls=1)
    call = pool.add("ask", tenant="acme")
    pool.work()
    assert "accounts" not in pool.state(call) and not accounts(pool)


class Driver:
    """Reports requests to a model, as a planner's process does."""

    def __init__(self, pool, lease):
        self.pool, self.number = pool, 0
        self.own = {"runs": [{"planner": "agent", "id": "chat", "tenant": "acme"}], "lease": f"step-{lease}"}
        self.send(take=True, create={"head": "{}", "agent": "support"})

    def send(self, *used, **more):
        self.number += 1
        requests = [{"number": number, "agent": "support", "tokens": 10, "cost": ONE} for number in used]
        asked = {**self.own, "lease_ms": SECOND, "client": "c", "number": self.number, "used": requests, **more}
        return self.pool.store.send("drive", [asked])[0]


def test_a_models_request_counts_once_also_if_it_is_reported_again_or_by_a_driver_that_was_replaced(simulate):
    pool = simulate(ask={})
    set_budget(pool, "acme", cost=5)
    pool.store.twice = True
    stalled = Driver(pool, "stalled")
    stalled.send(1)
    stalled.send(1, 2)
    pool.advance(2 * SECOND)
    second = Driver(pool, "second")
    assert stalled.send(2, 3) == stalled.send(3) == {"lost": True}
    assert "over_budget" not in second.send(1)
    last = {"release": {"standings": {}, "sent": 0}}
    assert second.send(2, **last)["over_budget"] == "the tenant acme has used up its budget of 5 in cost"
    Driver(pool, "third").send(**last)
    assert second.send(2, **last) == {"lost": True}
    assert budget(pool).spent_cost == sum(event["type"] == "usage" for e in pool.journal() for event in e.events) == 5
    assert pool.state(pool.add("ask", tenant="acme"))["error"]["code"] == "over_budget"
