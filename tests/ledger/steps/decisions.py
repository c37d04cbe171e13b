"""Rules for what people and planners do about a call: cancel, decide, complete and watch."""

from hypothesis.stateful import precondition, rule

from ..model.action import (
    OPEN,
    RUNS,
)
from .base import one_of, picks, specs, twice
from .upkeep import Upkeep


class Decisions(Upkeep):
    @rule(pick=picks, owner=one_of([True, True, False]), twice=twice)
    def cancel(self, pick=0, owner=True, twice=False):
        action = self._pick(pick, *OPEN)
        planner = action.planner if owner else "stranger"
        self._send(twice)
        assert self.rig.cancel(action.id, planner=planner) == self.model.cancel(action, planner)
        self.sent.append(self.rig.store.last)

    @rule(pick=picks, verdict=one_of(["approve", "approve", "deny", "succeeded", "failed"]), twice=twice)
    def decide(self, verdict, pick=0, twice=False):
        action = self._pick(pick, "awaiting_approval" if verdict in ("approve", "deny") else "unknown")
        self._send(twice)
        applied = self.rig.decide(action.id, verdict)
        assert applied == self.model.decide(action, verdict)
        if applied and verdict != "approve":  # an approved action may since have come to its deadline
            self.sent.append(self.rig.store.last)

    @rule(pick=picks, status=one_of(["succeeded", "succeeded", "failed"]), twice=twice)
    def complete(self, status="succeeded", pick=0, twice=False):
        action = self._pick(pick, "running", "unknown", "failed", internal=False)
        self._send(twice)
        counted = self.model.complete(action, status)
        assert self.rig.complete(action.id, status) == ("counted" if counted else "late")
        if counted:
            self.sent.append(self.rig.store.last)

    @rule(pick=picks)
    def watch(self, pick=0):
        action = self._pick(pick)
        self.model.expire(action)
        action.watchers |= {"watcher"} if action.status in OPEN else set()
        view = self.rig.watch(action.id)
        shown = "running" if action.till and action.status == "queued" else action.status  # a poll waits for a slot
        assert (view["action"]["status"], view.get("output")) == (shown, action.output)

    @precondition(lambda self: any(action.run and action.status in OPEN for action in self.model.actions.values()))
    @rule(run=one_of(list(RUNS)))
    def cancel_run(self, run):
        self.rig.change_run(specs(run), cancel=True)
        self.model.cancelled_runs.add(run)
