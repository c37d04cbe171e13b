"""Does each step to the real ledger and to the model, and compares the two afterwards."""

import itertools
import sys
from dataclasses import replace

from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from executor_pool.ledger.review import defaults_to_keep
from planner_client.core.calls import Call
from planner_client.judging.defaults import as_accepted
from planner_client.judging.submission import Submission

from . import releases as figures
from .comparison import compare, compare_journal, compare_retention
from .model import Model
from .model.action import (
    BUDGET_CALLS,
    CALLS_OF_ACME,
    DEFERRALS,
    DEFERRED_FOR,
    DOUBTFUL,
    OPEN,
    POLL_EVERY,
    RUNS,
    TENANT_OF_RUN,
    Action,
)
from .releases import APPROVAL_LAPSE, ASKER, TOOLS, Release, registry_of, worker_with
from .rig import LEASE, SECOND, Rig

one_of = st.sampled_from
picks, twice = one_of(range(8)), st.booleans()
calls = st.fixed_dictionaries(
    {
        "tool": one_of(["refund", "refund", "save", "step", "quote", *TOOLS]),
        "order": one_of([1, 1, 1, 2, 2, "invalid"]),
        "amount": one_of([None, None, 1, 2]),
        "tenant": one_of([None, None, None, "acme"]),
        "planner": one_of(["agent", "billing"]),
        "key": one_of([None, None, None, "k1", "k2"]),
        "run": one_of([None, None, None, *RUNS]),
        "expires_in": one_of([None, None, 2]),
        "priority": one_of([0, 0, 5]),
        "delay": one_of([None, None, None, None, 2]),
    }
)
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


def specs(run):
    own = {"root": {"budget": {"calls": BUDGET_CALLS}}, "other": {"tenant": TENANT_OF_RUN["other"]}}
    return [{"planner": "agent", "id": name, **own.get(name, {})} for name in reversed(RUNS.get(run, ()))] or None


def _caller(action):
    return action.runs_as, action.planner, action.tenant


class Machine(RuleBasedStateMachine):
    """`pick` chooses among candidates, newest first. With `twice` the script's first reply is lost."""

    def __init__(self, redis, edges):
        super().__init__()
        self.rig = Rig(redis, registry_of(Release()), approval_lapse_seconds=APPROVAL_LAPSE / SECOND)
        self.rig.store.send("budget", {"tenant": "acme", "figures": {"calls": CALLS_OF_ACME}})
        self.model, self.edges = Model(self.rig.now), edges
        self.attempts = []  # (action, lease) for each that has not made its last report
        self.leases = {}  # lease: [when it lapses, the actions that it still holds]
        self.claimed = {}  # (action, lease): what its worker was handed
        self.sent = []  # requests that have had their effect
        self.searches = {}  # (action, lease): when it was claimed, unless it was handed back unstarted
        self.upkeep_at, self.reap_from, self._ids = None, 0, itertools.count()

    def _pick(self, pick, *preferred, internal=True):
        everything = [action for action in self.model.actions.values() if internal or not action.is_internal]
        actions = [action for action in everything if action.status in preferred] or everything
        return actions[-1 - pick % len(actions)]

    def _new_id(self):
        """The ledger breaks some ties by id, so random ones would give one seed more than one course."""
        return f"{next(self._ids):027x}"

    def _send(self, twice):
        """Says how the next script is sent."""
        self.rig.store.twice = twice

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

    def _after_claim(self, started):
        """For the rules in other files, as are the next two."""

    def _after_deploy(self): ...

    def _after_upkeep(self): ...

    def _prepare(self, tool, order=1, amount=None, planner="agent", run=None, **options):
        release, planner = self.model.release, "agent" if run else planner
        call = Call(tool, release.arguments(order, amount), **options)
        submission = Submission(call, planner, waiter=planner, runs=specs(run), id=self._new_id())
        tenant, expires_at = (
            TENANT_OF_RUN.get(run, call.tenant),
            call.expires_in and self.rig.now + (call.expires_in + (call.delay or 0)) * SECOND,
        )
        known = order, amount, planner, tenant, call.key, run, release, expires_at, call.priority
        return submission, Action(submission.id, tool, *known, self.rig.now + call.delay * SECOND if call.delay else 0)

    @initialize(batch=st.lists(calls, min_size=1, max_size=6))
    def begin(self, batch):
        self.submit_together(batch)

    @rule(batch=st.lists(calls, min_size=1, max_size=4), twice=twice)
    def submit_together(self, batch, twice=False):
        submissions, actions = zip(*(self._prepare(**call) for call in batch), strict=True)
        self._send(twice)
        views = self.rig.submit_together(submissions)
        for submission, action in zip(submissions, actions, strict=True):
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
        old, release = (
            self._pick(pick, "failed", "unknown", "cancelled", "expired", "rejected", internal=False),
            self.model.release,
        )
        order, amount = correction or (old.order, old.stated)
        self._send(twice)
        view = self.rig.replay(old.id, release.arguments(order, amount), allow_unknown=allow_unknown)
        if old.replayed_by:
            assert (view["action"]["id"], view["duplicate"]) == (old.replayed_by.id, True)
        elif not self.model.may_replay(old, allow_unknown):
            assert view["refused"] == "not_replayable"
        else:
            new = Action(view["asked"], old.tool, order, amount, old.planner, old.tenant, old.key, old.run, release)
            new.replay_of, is_same = old, new.is_same_call(old)
            new.key_owner = old.key_owner if old.took_key else None
            self._compare_submit(view, new)
            if new.status in OPEN and not (new.lender and new.lender is not old):
                same_key = view["action"]["idempotency_key"] == self.rig.state(old.id).get("idempotency_key", old.id)
                assert same_key == is_same

    @rule(change=one_of(["default", "secret", "text", "guarded", "careful"]))
    def deploy(self, change):
        before = getattr(self.model.release, change)
        self.model.release = replace(self.model.release, **{change: 3 - before if change == "default" else not before})
        self._send(False)
        self.rig.join(worker_with(self.model.release))
        self._after_deploy()
        self.upkeep()

    @rule(slots=one_of([64, 64, 2, 1, 0]), twice=twice)
    def claim(self, slots=64, twice=False):
        rig, model = self.rig, self.model
        queued = [action for action in model.actions.values() if action.status == "queued"]
        self._send(twice)
        lease, claimed = rig.claim(slots)
        started = [model.actions[state["id"]] for state in claimed]
        overspent = len(model.charged_to_acme()) - CALLS_OF_ACME  # by undos, which are never refused
        assert len(set(started)) == len(started) <= slots and set(started) <= set(queued)
        for action, view in zip(queued, rig.read(action.id for action in queued), strict=True):
            state = view["action"]
            if falls_back := action.runs_as == "flaky" and "via" in state:  # the model has no breaker
                model.fall_back(action)
            if action.id in rig.reviewed:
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

    def _check_turn(self, left, started):
        """Among one planner's calls of one tool for one tenant, priority goes first and then age."""
        by_age = list(self.model.actions.values())
        for action in started:
            if action.must_start and not (action.awaited or left.awaited) and _caller(action) == _caller(left):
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
        assert all(now + round(reply.due_in * SECOND) <= (action.retry_at or action.deadline) for action in unended)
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

    @precondition(lambda self: self.sent)
    @rule(pick=one_of(range(30)))
    def send_again_much_later(self, pick):
        self.rig.store.send(*self.sent[-1 - pick % len(self.sent)])

    @invariant()
    def agrees_with_the_model(self):
        compare(self.rig, self.model)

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
