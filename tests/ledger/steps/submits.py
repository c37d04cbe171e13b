"""Rules for submits and replays."""

from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from planner_client.core.calls import Call
from planner_client.judging.submission import Submission

from ..model.action import (
    OPEN,
    RUNS,
    TENANT_OF_RUN,
    Action,
)
from ..releases import TOOLS
from ..rig import SECOND
from .base import Base, one_of, picks, specs, twice

calls = st.fixed_dictionaries(
    {
        "tool": one_of(["refund", "refund", "save", "step", "quote", *TOOLS]),
        "order": one_of([1, 1, 1, 2, 2, "invalid"]),
        "amount": one_of([None, None, 1, 2]),
        "tenant": one_of([None, None, None, "acme"]),
        "user": one_of([None, None, None, "ann"]),
        "planner": one_of(["agent", "billing"]),
        "key": one_of([None, None, None, "k1", "k2"]),
        "run": one_of([None, None, None, *RUNS]),
        "expires_in": one_of([None, None, 2]),
        "priority": one_of([0, 0, 5]),
        "delay": one_of([None, None, None, None, 2]),
    }
)


class Submits(Base):
    def _compare_submit(self, view, new, barred=False):
        expected = self._submit_to_model(new, barred)
        if expected is None:
            assert view["refused"] == "not_replayable"
            return None
        assert (view["action"]["id"], view.get("duplicate", False)) == (expected.id, expected is not new)
        self.sent.append(self.rig.store.last)
        return expected

    def _submit_to_model(self, new, barred):
        answer = self.model.submit(new, barred)
        if self.model.is_out_of_reach(new):
            assume(False)
        return answer

    def _prepare(self, tool, order=1, amount=None, planner="agent", run=None, **options):
        release, planner = self.model.release.of(tool), "agent" if run else planner
        call = Call(tool, release.arguments(order, amount), **options)
        submission = Submission(call, planner, waiter=planner, runs=specs(run), id=self._new_id())
        tenant, expires_at = (
            TENANT_OF_RUN.get(run, call.tenant),
            call.expires_in and self.rig.now + (call.expires_in + (call.delay or 0)) * SECOND,
        )
        known = order, amount, planner, tenant, call.key, run, release, expires_at, call.priority
        start_at = self.rig.now + call.delay * SECOND if call.delay else 0
        return submission, Action(submission.id, tool, *known, start_at, user=call.user)

    @initialize(batch=st.lists(calls, min_size=1, max_size=6))
    def begin(self, batch):
        self.submit_together(batch)

    @rule(batch=st.lists(calls, min_size=1, max_size=4), twice=twice)
    def submit_together(self, batch, twice=False):
        submissions, actions = zip(*(self._prepare(**call) for call in batch), strict=True)
        self._send(twice)
        views = self.rig.submit_together(submissions)
        for submission, action in zip(submissions, actions, strict=True):
            action.puts_off_key = bool(submission.rival)
            if len(batch) > 1 and submission.replayed_input:  # it met an earlier call, whose key a neighbour may borrow
                action.stated, action.carries_default = action.stated or 3 - action.release.default, not action.stated
        by_id = {action.id: (view, action) for view, action in zip(views, actions, strict=True)}
        for asked in self.rig.settled:  # a call that the ledger had a question about comes after the others
            self._compare_submit(*by_id[asked])

    @rule(call=calls, planners=one_of([("agent", "billing"), ("agent", "agent", "agent")]), twice=twice)
    def submit_alike(self, call, planners, twice):
        self.submit_together([{**call, "planner": planner} for planner in planners], twice)

    def submit(self, tool, order=1, **options):
        self.submit_together([{"tool": tool, "order": order, **options}])

    @rule(
        pick=picks,
        allow_unknown=one_of([True, True, False]),
        correction=one_of([None, None, (1, 2), (2, 1)]),
        twice=twice,
    )
    def replay(self, pick=0, allow_unknown=False, correction=None, twice=False):
        old = self._pick(pick, "failed", "unknown", "cancelled", "expired", "rejected", internal=False)
        release = self.model.release.of(old.tool)
        order, amount = correction or (old.order, old.stated)
        self._send(twice)
        view = self.rig.replay(old.id, release.arguments(order, amount), allow_unknown=allow_unknown)
        if old.replayed_by:
            assert (view["action"]["id"], view["duplicate"]) == (old.replayed_by.id, True)
        elif not self.model.may_replay(old, allow_unknown):
            assert view["refused"] == "not_replayable"
        else:
            new = Action(view["asked"], old.tool, order, amount, old.planner, old.tenant, old.key, old.run, release)
            new.replay_of, new.user, is_same = old, old.user, new.is_same_call(old)
            new.puts_off_key = "caller_key" in view.get("action", {}).get("unjudged", ())
            new.key_owner = old.key_owner if old.took_key else None
            self._compare_submit(view, new)
            if new.status in OPEN and not (new.lender and new.lender is not old):
                same_key = view["action"]["idempotency_key"] == self.rig.state(old.id).get("idempotency_key", old.id)
                assert same_key == is_same
