"""Tenants' budgets and spending outlast a Redis that was emptied or went back in time."""

from executor_pool.audit.filter import Filter
from executor_pool.ledger.budgets import override_budget
from tests.ledger.rig import DAY, complete
from tests.ledger.test_tenant_budgets import BY, Driver, budget, set_budget, state

from .losses import both_losses, lose


@both_losses
def test_what_was_set_reset_and_spent_comes_back_and_counts_once(rig, is_emptied):
    rig.record()
    state(rig, '[tenants."*"]\nbudget = {cost = 1, per = "month"}')
    set_budget(rig, "globex", cost=100)
    set_budget(rig, "acme", cost=4)
    rig.end("refund", 1, tenant="acme")
    rig.add("refund", {"order": 2}, tenant="acme")
    copy = rig.copy()
    rig.work()
    rig.end("refund", 3, tenant="acme")
    Driver(rig, "one").send(1)
    set_budget(rig, "acme", cost=5)
    complete(override_budget(rig.store, "globex", None, BY))
    before = budget(rig)
    assert (before.spent_calls, before.spent_cost) == (3, 4)

    lose(rig, () if is_emptied else copy)
    assert budget(rig) == before and budget(rig, "globex").cost == 1
    assert [(each.calls, each.cost) for each in rig.audit.usage.sums(["tenant"], Filter())] == [(3, 4)]
    assert [rig.again("refund", order, tenant="acme")[1] for order in (4, 5)] == ["queued", "over_budget"]


def test_a_past_months_spending_does_not(rig):
    rig.record()
    set_budget(rig, "acme", cost=1, per="month")
    rig.end("refund", tenant="acme")
    rig.record()
    rig.age(31 * DAY)
    lose(rig)
    assert (budget(rig).cost, budget(rig).spent_cost) == (1, 0)
