"""Rules for what time brings: timers, lost workers, reconcile functions and deploys. Also the end of a sequence."""

import sys
from dataclasses import replace

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from ..comparison import compare_journal, compare_retention
from ..model.action import (
    OPEN,
)
from ..releases import APPROVAL_LAPSE, ASKER, worker_with
from ..rig import LEASE, SECOND
from .attempts import Attempts
from .base import one_of, twice


class Upkeep(Attempts):
    def _after_deploy(self):
        """For the rules in other files, as is the next."""

    def _after_upkeep(self): ...

    @rule(ms=one_of([0, SECOND, 3 * SECOND, APPROVAL_LAPSE]))
    def wait(self, ms):
        self._send(False)
        self.rig.age(ms)
        self.model.now = self.rig.now

    @rule(renew=st.booleans(), twice=twice)
    def upkeep(self, renew=True, twice=False):
        rig, model, now = self.rig, self.model, self.rig.now
        self._send(twice)
        renewed = {lease for _, lease in self.attempts} if renew else set()
        reply = rig.upkeep(sorted(renewed))
        assert reply.lost == sorted(lease for lease in renewed if not self.leases[lease][1])
        model.worker_till = now + LEASE
        model.named_till |= dict.fromkeys(reply.lost, now + LEASE)
        for action in list(model.actions.values()):
            model.fire_timers(action)
        model.let_go_of_inner_calls()
        if now - (self.upkeep_at or now) > LEASE / 2:  # after a silence every lease gets time to show up
            self.reap_from = now + LEASE
        self.upkeep_at = now
        for lease, held in self.leases.items():
            if lease in renewed:
                held[0] = now + LEASE
            elif now >= max(held[0], self.reap_from):
                while held[1]:
                    action = held[1].pop()
                    model.report(action, lease, "lost", 0)
                    model.release_lease(action, lease, is_over=False)
        unended = [action for action in model.actions.values() if action.status in OPEN]
        assert reply.stops == {action.id: action.lease for action in unended if action.stop}
        due = (action.deadline if action.awaits_verdict else action.retry_at or action.deadline for action in unended)
        assert all(now + round(reply.due_in * SECOND) <= at for at in due)
        self._after_upkeep()

    @precondition(lambda self: self.attempts)
    @rule()
    def lose_workers(self):
        for ms in (0, LEASE // 2, LEASE // 2):
            self.wait(ms)
            self.upkeep(renew=False)

    @precondition(
        lambda self: any(each.tool == ASKER and each.status == "queued" for each in self.model.actions.values())
    )
    @rule(kind=one_of(["refused", "refused", "returned", "retry", "crashed"]), renew=st.booleans())
    def reconcile(self, kind, renew=False):
        """Asks what became of the writes in doubt, and leaves their own attempts free to report late."""
        self.wait(3 * SECOND)
        self.upkeep(renew)
        self.claim()
        while askers := [pick for pick, (action, _) in enumerate(reversed(self.attempts)) if action.asks_about]:
            self.finish(kind, pick=askers[0])

    @rule(tool=one_of(["refund", "refund", "send", "save"]), key=one_of([None, "k1"]), amount=one_of([None, 2]))
    def lose_a_change(self, tool, key=None, amount=None):
        self.submit(tool, key=key, amount=amount)
        self.claim()
        self.lose_workers()

    @rule(change=one_of(["default", "secret", "text", "guarded", "careful"]))
    def deploy(self, change):
        before = getattr(self.model.release, change)
        self.model.release = replace(self.model.release, **{change: 3 - before if change == "default" else not before})
        self._send(False)
        self.rig.join(worker_with(self.model.release))
        self._after_deploy()
        self.upkeep()

    def wind_down(self):
        """Whatever happened, everything ends, the journal tells how, and nothing stays for good."""
        for _ in range(60):
            if not self.attempts and not any(action.status in OPEN for action in self.model.actions.values()):
                break
            self.wait(LEASE)
            self.upkeep()
            for action in list(self.model.actions.values()):
                if action.holds_line and action.status == "unknown":
                    assert self.rig.decide(action.id, "failed") and self.model.decide(action, "failed")
            self.work("returned")
            self.agrees_with_the_model()  # in each round, since a stream that nobody reads goes after two minutes
        self.agrees_with_the_model()
        assert not [action for action in self.model.actions.values() if action.status in OPEN]
        self.edges |= compare_journal(self.rig, self.model)
        compare_retention(self.rig, self.model)

    def teardown(self):
        try:
            if sys.exception() is None:  # or the step that failed would be hidden by what follows from it
                self.wind_down()
        finally:
            self.rig.clear()
