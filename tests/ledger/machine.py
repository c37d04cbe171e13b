"""Does each step to the real ledger and to the model, and compares the two afterwards."""

import sys

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from executor_pool import Registry
from planner_client.protocol.calls import Call
from planner_client.protocol.submission import Submission

from . import model as figures
from .comparison import compare, compare_journal, compare_retention
from .model import APPROVAL_LAPSE, DOUBTFUL, OPEN, RUNS, Action, Model
from .rig import LEASE, SECOND, Rig

registry = Registry()


def _tool(order: int, amount: int): ...


for name, effect in figures.EFFECTS.items():
    registry.add(
        _tool,
        name=name,
        effect=effect,
        max_attempts=figures.MAX_ATTEMPTS,
        cost=1,
        key="{order}" if name in figures.KEYED else None,
        approval=name in figures.APPROVED,
        rate=f"{figures.STARTS_OF_SEARCH}/{figures.WINDOW_OF_SEARCH}ms" if name == "search" else None,
        concurrency=figures.PUTS_AT_ONCE if name == "put" else None,
        breaker=(1, 5) if name == "flaky" else None,
        fallback="read" if name == "flaky" else None,
    )

one_of = st.sampled_from
picks, twice = one_of(range(8)), st.booleans()
calls = st.fixed_dictionaries(
    {
        "tool": one_of(["refund", *figures.EFFECTS]),
        "order": one_of([1, 1, 1, 2, 2, "invalid"]),
        "amount": one_of([1, 1, 1, 2]),
        "planner": one_of(["agent", "billing"]),
        "key": one_of([None, None, None, "k1", "k2"]),
        "run": one_of([None, None, None, *RUNS]),
        "expires_in": one_of([None, None, 2]),
        "priority": one_of([0, 0, 5]),
    }
)
kinds = one_of(["returned", "refused", "retry", "bad_output", "invalid", "unstarted", *DOUBTFUL[:-1]])
reports = st.fixed_dictionaries(
    {"kind": kinds, "pick": picks, "delay": one_of([0, 0, SECOND]), "lingering": st.booleans()}
)


def specs(run):
    budgets = {"root": {"budget": {"calls": figures.BUDGET_CALLS}}}
    return [{"planner": "agent", "id": name, **budgets.get(name, {})} for name in reversed(RUNS.get(run, ()))] or None


class Machine(RuleBasedStateMachine):
    """`pick` chooses among candidates, newest first. With `twice` the script's first reply is lost."""

    def __init__(self, redis, edges):
        super().__init__()
        self.rig = Rig(redis, registry, approval_lapse_seconds=APPROVAL_LAPSE / SECOND)
        self.model, self.edges = Model(), edges
        self.attempts = []  # (action, lease) for each that has not made its last report
        self.leases = {}  # lease: [when it lapses, the actions that it still holds]
        self.sent = []  # requests that have had their effect
        self.searches = {}  # (action, lease): when it was claimed, unless it was handed back unstarted
        self.upkeep_at, self.reap_from = None, 0

    def _pick(self, pick, *preferred):
        everything = list(self.model.actions.values())
        actions = [action for action in everything if action.status in preferred] or everything
        return actions[-1 - pick % len(actions)]

    def _send(self, twice):
        """Says how the next script is sent."""
        self.rig.store.twice = twice

    def _compare_submit(self, view, new):
        expected = self.model.submit(new, self.rig.now)
        assert (view["action"]["id"], view.get("duplicate", False)) == (expected.id, expected is not new)
        self.sent.append(self.rig.store.last)

    def _prepare(self, tool, order=1, amount=1, planner="agent", key=None, run=None, expires_in=None, priority=0):
        now, planner = self.rig.now, "agent" if run else planner
        call = Call(tool, {"order": order, "amount": amount}, key=key, expires_in=expires_in, priority=priority)
        submission = Submission(call, planner, waiter=planner, runs=specs(run))
        expires_at = expires_in and now + expires_in * SECOND
        return submission, Action(submission.id, tool, order, amount, planner, key, run, now, expires_at, priority)

    @initialize(batch=st.lists(calls, min_size=1, max_size=6))
    def begin(self, batch):
        self.submit_together(batch)

    @rule(batch=st.lists(calls, min_size=1, max_size=4), twice=twice)
    def submit_together(self, batch, twice=False):
        submissions, actions = zip(*(self._prepare(**call) for call in batch), strict=True)
        self._send(twice)
        for view, action in zip(self.rig.submit_together(submissions), actions, strict=True):
            self._compare_submit(view, action)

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
        old = self._pick(pick, "failed", "unknown", "cancelled", "expired", "rejected")
        order, amount = correction or (old.order, old.amount)
        self._send(twice)
        view = self.rig.replay(old.id, {"order": order, "amount": amount}, allow_unknown=allow_unknown)
        if old.replayed_by:
            assert (view["action"]["id"], view["duplicate"]) == (old.replayed_by.id, True)
        elif old.status in (*OPEN, "succeeded") or (old.status == "unknown" and not allow_unknown):
            assert view["refused"] == "not_replayable"
        else:
            new = Action(view["asked"], old.tool, order, amount, old.planner, old.key, old.run, self.rig.now)
            new.replay_of = old
            self._compare_submit(view, new)
            if new.status in OPEN:
                same_key = view["action"]["idempotency_key"] == self.rig.state(old.id).get("idempotency_key", old.id)
                assert same_key == (new.call == old.call)

    @rule(slots=one_of([64, 64, 2, 1, 0]), twice=twice)
    def claim(self, slots=64, twice=False):
        rig, model = self.rig, self.model
        queued = [action for action in model.actions.values() if action.status == "queued"]
        self._send(twice)
        lease, claimed = rig.claim(slots)
        started = [model.actions[state["id"]] for state in claimed]
        assert len(set(started)) == len(started) <= slots and set(started) <= set(queued)
        for action, view in zip(queued, rig.read(action.id for action in queued), strict=True):
            state = view["action"]
            if action.may_fall_back and "via" in state:  # the model has no breaker
                model.fall_back(action)
            elif state["status"] == "queued" and action.must_start:
                assert len(started) == slots
                self._check_turn(action, started)
            if action in started:
                assert not (action.is_late(rig.now) or action.retry_at or model.is_forbidden(action))
                model.start(action, lease)
            elif state["status"] != "queued" and action.is_late(rig.now):
                model.end(action, "expired")
            elif state["status"] != "queued" and model.is_forbidden(action):
                model.refuse(action)
        for action, item in zip(started, rig.handed_over, strict=True):
            assert item["input"]["arguments"] == {"order": action.order, "amount": action.amount}
            assert (item["action"]["attempts"], item.get("checkpoint")) == (action.attempts, action.checkpoint)
            assert item["action"]["effect"] == figures.EFFECTS[action.tool]
        self.attempts += [(action, lease) for action in started]
        self.leases[lease] = [rig.now + LEASE, set(started)]
        self.searches |= {(action, lease): rig.now for action in started if action.tool == "search"}
        recent = sum(rig.now - at < figures.WINDOW_OF_SEARCH for at in self.searches.values())
        assert recent <= figures.STARTS_OF_SEARCH
        assert sum(each.tool == "put" for _, held in self.leases.values() for each in held) <= figures.PUTS_AT_ONCE

    def _check_turn(self, left, started):
        """Among one planner's calls of one tool, priority goes first and then age."""
        by_age = list(self.model.actions.values())
        for action in started:
            if action.must_start and (action.tool, action.planner) == (left.tool, left.planner):
                assert (-action.priority, by_age.index(action)) < (-left.priority, by_age.index(left))

    @precondition(lambda self: self.attempts)
    @rule(batch=st.lists(reports, min_size=1, max_size=4), twice=twice)
    def finish_together(self, batch, twice=False):
        """Also reports for attempts whose lease has gone."""
        made = [self._report(**report) for report in batch if self.attempts]
        self._send(twice)
        self.rig.finish_together(made)
        self.sent.append(self.rig.store.last)

    def _report(self, kind, pick=0, delay=0, lingering=False):
        action, lease = attempt = self.attempts[-1 - pick % len(self.attempts)]
        lingering = lingering and kind in DOUBTFUL
        delay = delay if kind in ("retry", "crashed", "timeout") and not action.may_fall_back else 0
        if kind in ("unstarted", "invalid") and action.lease == lease:
            self.searches.pop(attempt, None)
        self.model.report(action, lease, kind, delay and self.rig.now + delay)
        if not lingering:
            self.attempts.remove(attempt)
            self.leases[lease][1].discard(action)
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
        action, lease = self.attempts[-1 - pick % len(self.attempts)]
        self._send(twice)
        self.rig.finish_together([{"id": action.id, "lease": lease, "checkpoint": f'"{lease}"'}])
        if (action.status, action.lease) == ("running", lease):
            action.checkpoint = lease

    @rule(ms=one_of([0, SECOND, 3 * SECOND, APPROVAL_LAPSE]))
    def wait(self, ms):
        self._send(False)
        self.rig.age(ms)

    @rule(renew=st.booleans(), twice=twice)
    def upkeep(self, renew=True, twice=False):
        rig, model, now = self.rig, self.model, self.rig.now
        self._send(twice)
        renewed = {lease for _, lease in self.attempts} if renew else set()
        reply = rig.upkeep(sorted(renewed))
        assert reply.lost == sorted(lease for lease in renewed if not self.leases[lease][1])
        for action in model.actions.values():
            model.expire(action, now)
            if action.retry_at <= now:
                action.retry_at = 0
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
        unended = [action for action in model.actions.values() if action.status in OPEN]
        assert reply.stops == {action.id: action.lease for action in unended if action.cancel}
        assert all(now + round(reply.due_in * SECOND) <= (action.retry_at or action.deadline) for action in unended)

    @precondition(lambda self: self.attempts)
    @rule()
    def lose_workers(self):
        for ms in (0, LEASE // 2, LEASE // 2):
            self.wait(ms)
            self.upkeep(renew=False)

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
        assert applied == self.model.decide(action, verdict, self.rig.now)
        if applied and verdict != "approve":  # an approved action may since have come to its deadline
            self.sent.append(self.rig.store.last)

    @rule(pick=picks)
    def watch(self, pick=0):
        action = self._pick(pick)
        self.model.expire(action, self.rig.now)
        action.watchers |= {"watcher"} if action.status in OPEN else set()
        view = self.rig.watch(action.id)
        assert (view["action"]["status"], view.get("output")) == (action.status, action.output)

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
            self.work("returned")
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
