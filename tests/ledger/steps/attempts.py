"""Rules for claims, and for what attempts report."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from executor_pool.ledger.review import defaults_to_keep
from planner_client.judging.defaults import as_accepted

from .. import releases as figures
from ..model.action import (
    CALLS_OF_ACME,
    DEFERRALS,
    DEFERRED_FOR,
    DOUBTFUL,
    POLL_EVERY,
)
from ..rig import LEASE, SECOND
from .base import one_of, picks, twice
from .submits import Submits

kinds = one_of(
    [
        "returned",
        "refused",
        "retry",
        "bad_output",
        "invalid",
        "unstarted",
        "asks",
        *DEFERRALS,
        "polls_blindly",
        *DOUBTFUL[:-1],
    ]
)
reports = st.fixed_dictionaries(
    {"kind": kinds, "pick": picks, "delay": one_of([0, 0, SECOND]), "lingering": st.booleans()}
)


def _caller(action):
    return action.runs_as, action.planner, action.tenant


class Attempts(Submits):
    def _after_claim(self, started):
        """For the rules in other files."""

    @rule(slots=one_of([64, 64, 2, 1, 0]), twice=twice)
    def claim(self, slots=64, twice=False):
        rig, model = self.rig, self.model
        queued = [action for action in model.actions.values() if action.status == "queued"]
        self._send(twice)
        lease, claimed = rig.claim(slots, keep_back={each.id for each in queued if each.awaits_verdict})
        started = [model.actions[state["id"]] for state in claimed]
        overspent = len(model.charged_to_acme()) - CALLS_OF_ACME  # by undos, which are never refused
        assert len(set(started)) == len(started) <= slots and set(started) <= set(queued)
        for action, view in zip(queued, rig.read(action.id for action in queued), strict=True):
            state = view["action"]
            if falls_back := action.runs_as == "flaky" and "via" in state:  # the model has no breaker
                model.fall_back(action)
            if action.awaits_verdict and state["status"] == "queued":
                assert action not in started
            elif action.id in rig.reviewed:
                assert model.needs_review(action)
                model.review(action)
            elif state.get("hold", {}).get("reason") == "review":  # the reply that handed it over was lost
                assert action.retry_at or (twice and model.needs_review(action))
                action.retry_at = action.retry_at or rig.now + LEASE
            elif state["status"] == "queued" and action.must_start and not falls_back:
                assert len(started) == slots
                self._check_turn(action, started)
            if action in started:
                assert not (model.is_late(action) or action.retry_at or model.may_not_start(action))
                assert not (model.needs_review(action) or model.overtakes(action))
                model.start(action, lease)
            elif state["status"] != "queued" and model.is_late(action):
                model.end(action, "expired")
            elif state["status"] != "queued" and model.may_not_start(action):
                model.refuse(action)
            elif state.get("error", {}).get("code") == "over_budget":
                assert (overspent := overspent - 1) >= 0 and action.tenant == "acme" and not action.ran
                model.refuse(action)
        for action, item in zip(started, rig.handed_over, strict=True):
            assert item["input"]["arguments"] == action.arguments
            pinned = defaults_to_keep(item["action"], item["input"])
            runs_with = as_accepted(rig.tools[action.runs_as].spec, action.arguments, pinned)
            assert runs_with.get("amount", model.release.default) == action.amount or action.undoes
            assert (item["action"]["attempts"], item.get("checkpoint")) == (action.attempts, action.checkpoint)
            assert item["action"]["effect"] == action.effect
            self.claimed[action, lease] = item
        self.attempts += [(action, lease) for action in started]
        self.leases[lease] = [rig.now + LEASE, set(started)]
        self.searches |= {(action, lease): rig.now for action in started if action.tool == "search"}
        recent = sum(rig.now - at < figures.WINDOW_OF_SEARCH for at in self.searches.values())
        assert recent <= figures.STARTS_OF_SEARCH
        puts = [each for _, held in self.leases.values() for each in held if each.tool == "put"]
        assert sum(not each.borrows_from for each in puts) <= figures.PUTS_AT_ONCE
        self._after_claim(started)
        for item in sorted(rig.kept_back, key=lambda item: item["action"]["order"]):
            self._judge(item)

    def _judge(self, item):
        """The ledger may want the call compared with another first, which takes a further claim."""
        action = self.model.actions[item["id"]]
        self.rig.finish_together([self.rig.review(item)])
        self.sent.append(self.rig.store.last)
        if "rival" in item:
            self.model.compare_with(action, self.model.actions[item["rival"]["id"]])
        if "unjudged" not in self.rig.state(action.id):
            self.model.judge(action)

    def await_verdicts(self):
        """Claims until no more verdicts are asked for."""
        while any(each.awaits_verdict and each.status == "queued" for each in self.model.actions.values()):
            self.claim()
            if not self.rig.kept_back:
                return

    def _check_turn(self, left, started):
        """Among one planner's calls of one tool for one tenant, priority goes first and then age."""
        by_age = list(self.model.actions.values())
        for action in started:
            may_pass = any(each.awaited or each.is_hurried for each in (action, left))
            if action.must_start and not may_pass and _caller(action) == _caller(left):
                assert (-action.priority, by_age.index(action)) < (-left.priority, by_age.index(left))

    @precondition(lambda self: self.attempts)
    @rule(batch=st.lists(reports, min_size=1, max_size=4), twice=twice)
    def finish_together(self, batch, twice=False):
        """Also reports for attempts whose lease has gone."""
        made = [each for report in batch if self.attempts for each in self._reports(**report)]
        self._send(twice)
        self.rig.finish_together(made)
        self.sent.append(self.rig.store.last)

    def _reports(self, kind, pick=0, **options):
        """A tool that polls saves a checkpoint first, unless it does so blindly."""
        notes = [self._checkpoint(pick)] if kind == "polls" else []
        return [*notes, self._report(kind.removesuffix("_blindly"), pick, **options)]

    def _report(self, kind, pick=0, delay=0, lingering=False):
        action, lease = attempt = self.attempts[-1 - pick % len(self.attempts)]
        if action.till and kind in ("asks", *DEFERRALS):
            kind = "polls"
        elif action.is_internal and kind in ("asks", *DEFERRALS):
            kind = "retry"
        lingering = lingering and kind in DOUBTFUL
        delay = delay if kind in ("retry", "crashed", "timeout") else 0
        if kind in ("unstarted", "invalid") and action.lease == lease and not action.completion:
            self.searches.pop(attempt, None)
        self.model.report(action, lease, kind, delay and self.rig.now + delay)
        if not lingering:
            self.model.release_lease(action, lease, is_over=True)
            self.attempts.remove(attempt)
            self.leases[lease][1].discard(action)
        if kind in DEFERRALS:
            polling = {"poll": POLL_EVERY, "cancellable": True} if kind == "polls" else {}
            return self.rig.report(action.id, lease, "deferred", defer={"timeout": DEFERRED_FOR, **polling})
        if kind == "asks":
            return self.rig.report(action.id, lease, kind, question={"summary": "Go on?", "digest": lease})
        return self.rig.report(action.id, lease, kind, delay=delay, lingering=lingering)

    def finish(self, kind, **options):
        self.finish_together([{"kind": kind, **options}])

    @rule(kind=kinds)
    def work(self, kind):
        self.await_verdicts()
        self.claim()
        self.finish_together([{"kind": kind}] * len(self.attempts))

    @precondition(lambda self: self.attempts)
    @rule(pick=picks, twice=twice)
    def save_checkpoint(self, pick=0, twice=False):
        self._send(twice)
        self.rig.finish_together([self._checkpoint(pick)])

    def _checkpoint(self, pick):
        action, lease = self.attempts[-1 - pick % len(self.attempts)]
        if (action.status, action.lease) == ("running", lease):
            action.checkpoint = lease
        return {"id": action.id, "lease": lease, "checkpoint": f'"{lease}"'}
