"""Rules for approvals that change a call's arguments."""

from dataclasses import replace

import pytest
from hypothesis.stateful import precondition, rule

from planner_client.core.errors import ConfigError

from ..model.action import RUNS
from .base import one_of, picks, twice
from .decisions import Decisions

orders, amounts = one_of([None, None, 1, 2, 2, "invalid"]), one_of([None, 1, 2, 3])


def change(model, action, order, amount):
    """Gives the action these arguments, unless something stands against that. Returns whether it did."""
    changed = replace(action, order=order)
    old, new = (
        (action.tool_key, changed.tool_key) if action.runs_as == action.tool else (action.via_key, changed.via_key)
    )
    is_second_try = (action.lender or action.resumes) and not action.replay_of
    if action.doubt or action.till or is_second_try or (old != new and not model.may_move_key(action, new)):
        return False
    action.submitted = action.submitted or replace(action)
    keeps_default = not action.stated and amount == action.amount == model.release.default
    action.order, action.stated = order, None if keeps_default else amount
    action.release = model.release.of(action.tool)
    action.carries_default, action.pinned, action.awaits_verdict = False, None, bool(action.judged_order)
    if old != new:
        model.move_key(action, old, new)
    model.leave_cache(action)
    model.accept_again(action)
    action.terms = model.release.terms(action.runs_as)
    action.approved = model.release.needs_approval(action.runs_as, amount)
    return True


class ChangedArguments(Decisions):
    @precondition(lambda self: any(each.status == "awaiting_approval" for each in self.model.actions.values()))
    @rule(order=orders, amount=amounts, pick=picks, twice=twice)
    def approve_with(self, order=None, amount=None, pick=0, twice=False):
        """What is None is left out, and must stay as it was."""
        rig, model, action = self.rig, self.model, self._pick(pick, "awaiting_approval")
        arguments = model.release.of(action.tool).arguments(order or action.order, amount)
        if order is None and action.release.text == model.release.of(action.tool).text:
            del arguments["order"]
        self._send(twice)
        leaves_first_key = action.runs_as != action.tool and action.tool_key and order not in (None, action.order)
        if order == "invalid" or leaves_first_key:
            with pytest.raises(ConfigError, match="Invalid arguments" if order == "invalid" else "has fallen back"):
                rig.approve_with(action.id, arguments)
            return
        wanted = order or action.order, amount or action.amount
        provider_key = rig.state(action.id).get("idempotency_key")
        reply = rig.approve_with(action.id, arguments)
        differs = wanted != (action.order, action.amount)
        model.expire(action)
        if differs and action.status == "awaiting_approval" and not change(model, action, *wanted):
            assert "error" in reply
            return
        assert ("error" not in reply) == model.decide(action, "approve")
        assert (rig.state(action.id).get("idempotency_key") != provider_key) == (differs and "error" not in reply)

    @rule(
        tool=one_of(["wire", "wire", "save", "quote", "book"]),
        key=one_of([None, "k1"]),
        run=one_of([None, None, *RUNS]),
        order=orders,
        amount=amounts,
    )
    def have_a_call_changed(self, tool, key, run, order, amount):
        self.submit(tool, key=key, run=run)
        if tool != "wire":
            self.work("asks")
        if self._pick(0, "awaiting_approval").status == "awaiting_approval":
            self.approve_with(order, amount)
