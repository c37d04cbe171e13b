"""Rules beside a plain model of a run's past."""

import random

import pytest

from executor_pool.operations.recorded_past import RecordedPast, answer
from planner_client import Call
from planner_client.judging.digests import digests_for
from planner_client.judging.submission import Submission
from planner_client.turns.hearing import heard_in

from .shop import CHAT, HELPER, OTHER, rule, run_of


class Model:
    """What one run and its sub-runs should know, in plain values. `recorded` is what `policy try` makes of the same."""

    def __init__(self):
        self.said, self.returned, self.stored, self.is_untrusted = set(), set(), set(), False
        self.looks, self.amounts, self.recorded = 0, {}, RecordedPast()

    def trusted(self, value):
        return value in self.said or (value, "look") in self.returned


RULES = {
    ("mail", "not untrusted() or trusted(to)"): lambda past, to: not past.is_untrusted or past.trusted(to),
    ("mail", "not (said(to) and called('look') > 2)"): lambda past, to: not (to in past.said and past.looks > 2),
    ("refund", "returned(order, 'inbox') or amount < 150"): lambda past, order, amount: (
        (order, "inbox") in past.returned or amount < 150
    ),
    ("refund", "total('refund', 'amount') - 10 * called('look') <= 400"): lambda past, order, amount: (
        sum(past.amounts.values()) + amount - 10 * past.looks <= 400
    ),
}


@pytest.mark.parametrize("seed", range(4))
def test_the_ledger_and_a_trial_judge_as_a_plain_model_does(pool, seed):
    dice, digests = random.Random(seed), digests_for(pool.catalog.salt)
    pool.policy(*(rule(tool, require) for tool, require in RULES))
    pool.store.twice = seed % 2
    chat, other, tenants = Model(), Model(), Model()
    places = [(CHAT, chat), (HELPER, chat), (OTHER, other), (run_of("chat", tenant="acme"), tenants)]
    running, verdicts = [], set()
    for step in range(150):
        (runs, past), value = dice.choice(places), f"value{dice.randrange(8)}"
        move = dice.choice(["hear", "look", "look", "inbox", "mail", "mail", "refund", "refund", *["end"] * 6])
        if move == "hear":
            pool.hear(f"Take {value}, please.", runs)
            past.said.add(value)
            past.stored.discard(value)
            past.recorded.hear(heard_in(f"Take {value}, please.", pool.catalog.salt))
        elif move in ("look", "inbox"):
            running.append((move, past, *pool.start(move, runs)))
        elif move != "end":
            arguments = {"to": value} if move == "mail" else {"order": value, "amount": dice.randrange(20, 200)}
            call = Call(
                move, arguments | ({"body": f"{step}"} if move == "mail" else {}), tenant=runs[0]["tenant"] or None
            )
            submission = Submission(call, "agent", runs=runs)
            checks = submission.prepare(pool.catalog)["rules"]
            passes = all(holds(past, **arguments) for (tool, _), holds in RULES.items() if tool == move)
            assert passes == all(
                answer(each, past.recorded, checks.get("amounts", {})) for _, each in checks.get("checks", ())
            )
            (view,) = pool.submit_together([submission])
            assert (view["action"]["status"] != "rejected") == passes, (step, move, arguments)
            verdicts.add((move, passes))
            if passes and not view.get("duplicate"):
                past.amounts[view["asked"]] = arguments.get("amount", 0)
                past.stored |= set() if past.trusted(value) else {value}
                past.recorded.add_amounts(checks.get("amounts", {}), 1)
                past.recorded.note_given(checks["given"])
                running.append((move, past, view["asked"], pool.claim()[0]))
        elif running:
            tool, past, action_id, lease = running.pop(dice.randrange(len(running)))
            past.is_untrusted = past.recorded.is_untrusted = past.is_untrusted or tool == "inbox"
            if (kind := dice.choice(["returned", "returned", "refused"])) == "refused":
                pool.finish(action_id, lease, kind)
                past.recorded.add_amounts({"refund amount": past.amounts.pop(action_id, 0) * 10**6}, -1)
                continue
            pool.end(action_id, lease, [value] if tool in ("look", "inbox") else None)
            past.looks += tool == "look"
            past.recorded.succeeded[tool] += 1
            if tool in ("look", "inbox"):
                past.returned |= set() if value in past.stored else {(value, tool)}
                past.recorded.note_returned(tool, digests.returned([value], {})[0], is_trusted=tool == "look")
    assert len(verdicts) == 4
