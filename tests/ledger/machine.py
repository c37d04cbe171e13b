"""Does each step to the real ledger and to the model, and compares the two afterwards."""

import json
from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from executor_pool import Registry
from planner_client.protocol.submission import caller_key

from .rig import DAY, LEASE, SECOND, Rig
from .model import (
    APPROVAL_LAPSE,
    APPROVED,
    BUDGET_CALLS,
    DOUBTFUL,
    EFFECTS,
    KEYED,
    MAX_ATTEMPTS,
    OPEN,
    RUNS,
    Action,
    Model,
)

registry = Registry()


def _tool(order: int, amount: int): ...


for name, effect in EFFECTS.items():
    registry.add(
        _tool,
        name=name,
        effect=effect,
        max_attempts=MAX_ATTEMPTS,
        cost=1,
        key="{order}" if name in KEYED else None,
        approval=name in APPROVED,
        concurrency=100 if name == "put" else None,
        breaker=(1, 5) if name == "flaky" else None,
        fallback="read" if name == "flaky" else None,
    )

one_of = st.sampled_from
picks, twice = st.integers(0, 7), st.booleans()
calls = {
    "tool": one_of(["refund", *EFFECTS]),
    "order": one_of([1, 1, 1, 2, "invalid"]),
    "amount": one_of([1, 1, 2]),
    "planner": one_of(["ann", "bob"]),
    "key": one_of([None, None, "k1", "k2"]),
    "run": one_of([None, None, *RUNS]),
    "expires_in": one_of([None, None, 2]),
}
kinds = one_of(["returned", "crashed", "refused", "retry", "timeout", "shutdown", "bad_output", "invalid", "unstarted"])


def specs(run):
    budgets = {"root": {"budget": {"calls": BUDGET_CALLS}}}
    return [{"planner": "ann", "id": name, **budgets.get(name, {})} for name in reversed(RUNS.get(run, ()))] or None


class Machine(RuleBasedStateMachine):
    """`pick` chooses among candidates, newest first. With `twice` the script's first reply is lost."""

    def __init__(self, redis, edges):
        super().__init__()
        self.rig = Rig(redis, registry, approval_lapse_seconds=APPROVAL_LAPSE / SECOND)
        self.model, self.edges = Model(), edges
        self.attempts = []  # (action, lease) for each that has not made its last report
        self.leases = {}  # lease: [when it lapses, the actions that it still holds]
        self.sent = []  # requests that have had their effect
        self.upkeep_at, self.reap_from = None, 0

    def _pick(self, pick, *preferred):
        everything = list(self.model.actions.values())
        actions = [action for action in everything if action.status in preferred] or everything
        return actions[-1 - pick % len(actions)]

    def _compare_submit(self, view, new):
        expected = self.model.submit(new, self.rig.now)
        assert view["action"]["id"] == expected.id
        assert view.get("duplicate", False) == (expected is not new)
        if expected is new:
            self.sent.append(self.rig.store.last)

    @initialize(first=st.lists(st.fixed_dictionaries(calls), min_size=1, max_size=4))
    def begin(self, first):
        for call in first:
            self.submit(**call)

    @rule(**calls, twice=twice)
    def submit(self, tool, order=1, amount=1, planner="ann", key=None, run=None, expires_in=None, twice=False):
        self.rig.store.twice, now, planner = twice, self.rig.now, "ann" if run else planner
        arguments = {"order": order, "amount": amount}
        view = self.rig.submit(tool, arguments, planner=planner, key=key, runs=specs(run), expires_in=expires_in)
        expires_at = expires_in and now + expires_in * SECOND
        self._compare_submit(view, Action(view["asked"], tool, order, amount, planner, key, run, now, expires_at))

    @rule(pick=picks, allow_unknown=one_of([True, True, False]), correction=one_of([None, None, (1, 2), (2, 1)]))
    def replay(self, pick=0, allow_unknown=False, correction=None):
        old = self._pick(pick, "failed", "unknown", "cancelled", "expired", "rejected")
        order, amount = correction or (old.order, old.amount)
        self.rig.store.twice = False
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

    @rule(slots=one_of([64, 64, 1]), twice=twice)
    def claim(self, slots=64, twice=False):
        rig, model = self.rig, self.model
        rig.store.twice = twice
        lease, claimed = rig.claim(slots)
        started = [model.actions[state["id"]] for state in claimed]
        assert len(set(started)) == len(started) <= slots
        for action in [action for action in model.actions.values() if action.status == "queued"]:
            state = rig.state(action.id)
            if action.may_fall_back and "via" in state:  # the model has no breaker
                action.fell_back_after = action.attempts
            if action in started:
                assert not (action.is_late(rig.now) or action.retry_at or model.is_forbidden(action))
                model.start(action, lease)
            elif state["status"] == "queued":
                assert len(started) == slots or action.retry_at or action.apart or action.tool == "flaky"
            elif action.is_late(rig.now):
                model.end(action, "expired")
            elif model.is_forbidden(action):
                model.refuse(action)
        assert all(action.lease == lease for action in started)
        self.attempts += [(action, lease) for action in started]
        self.leases[lease] = [rig.now + LEASE, set(started)]

    @precondition(lambda self: self.attempts)
    @rule(pick=picks, kind=kinds, delay=one_of([0, 0, SECOND]), lingering=st.booleans(), twice=twice)
    def finish(self, kind, pick=0, delay=0, lingering=False, twice=False):
        """Also reports for attempts whose lease has gone."""
        action, lease = attempt = self.attempts[-1 - pick % len(self.attempts)]
        lingering = lingering and kind in DOUBTFUL
        delay = delay if kind in ("retry", "crashed", "timeout") and not action.may_fall_back else 0
        self.rig.store.twice = twice
        self.rig.finish(action.id, lease, kind, delay=delay, lingering=lingering)
        self.sent.append(self.rig.store.last)
        self.model.report(action, lease, kind, delay and self.rig.now + delay)
        if not lingering:
            self.attempts.remove(attempt)
            self.leases[lease][1].discard(action)

    @rule(kind=kinds)
    def work(self, kind):
        self.claim()
        if self.attempts:
            self.finish(kind)

    @rule(ms=one_of([0, SECOND, 3 * SECOND, APPROVAL_LAPSE]))
    def wait(self, ms):
        self.rig.advance(ms)

    @rule(renew=st.booleans(), twice=twice)
    def upkeep(self, renew=True, twice=False):
        rig, model, now = self.rig, self.model, self.rig.now
        rig.store.twice = twice
        renewed = {lease for _, lease in self.attempts} if renew else set()
        lost = rig.upkeep(sorted(renewed)).lost
        assert lost == sorted(lease for lease in renewed if not self.leases[lease][1])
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

    @precondition(lambda self: self.attempts)
    @rule()
    def lose_workers(self):
        for ms in (0, LEASE // 2, LEASE // 2):
            self.wait(ms)
            self.upkeep(renew=False)

    @rule(pick=picks, owner=one_of([True, True, False]), twice=twice)
    def cancel(self, pick=0, owner=True, twice=False):
        action = self._pick(pick, *OPEN)
        planner, self.rig.store.twice = action.planner if owner else "eve", twice
        assert self.rig.cancel(action.id, planner=planner) == self.model.cancel(action, planner)
        self.sent.append(self.rig.store.last)

    @rule(pick=picks, verdict=one_of(["approve", "approve", "deny", "succeeded", "failed"]), twice=twice)
    def decide(self, verdict, pick=0, twice=False):
        action = self._pick(pick, "awaiting_approval" if verdict in ("approve", "deny") else "unknown")
        self.rig.store.twice = twice
        applied = self.rig.decide(action.id, verdict)
        assert applied == self.model.decide(action, verdict, self.rig.now)
        if applied and verdict != "approve":  # an approved action may since have come to its deadline
            self.sent.append(self.rig.store.last)

    @rule(pick=picks)
    def watch(self, pick=0):
        action = self._pick(pick)
        self.model.expire(action, self.rig.now)
        view = self.rig.watch(action.id)
        assert (view["action"]["status"], view.get("output")) == (action.status, action.output)

    @precondition(lambda self: any(action.run and action.status in OPEN for action in self.model.actions.values()))
    @rule(run=one_of(list(RUNS)))
    def cancel_run(self, run):
        self.rig.change_run(specs(run), cancel=True)
        self.model.cancelled_runs.add(run)

    @precondition(lambda self: self.sent)
    @rule(pick=st.integers(0, 30))
    def send_again_much_later(self, pick):
        self.rig.store.send(*self.sent[-1 - pick % len(self.sent)])

    @invariant()
    def agrees_with_the_model(self):
        model, prefix, actions = self.model, self.rig.prefix, list(self.model.actions.values())
        keys = [(planner, key) for planner in ("ann", "bob") for key in ("k1", "k2")]
        reads = self.rig.redis.pipeline(transaction=False)
        reads.hget(prefix + "meta", "open").hgetall(prefix + "counts").hkeys(prefix + "stops")
        reads.mget([f"{prefix}key:{caller_key(planner, None, key)}" for planner, key in keys])
        reads.mget([f"{prefix}run:ann/{run}" for run in RUNS])
        for index in ("open", "awaiting_approval", "unknown"):
            reads.zrange(f"{prefix}index:{index}", 0, -1)
        for action in actions:
            reads.hget(f"{prefix}action:{action.id}", "state")
        count, counts, stops, holders, runs, listed, awaiting, unknown, *states = reads.execute()

        def ids(*statuses):
            return {action.id for action in actions if action.status in statuses and not action.replayed_by}

        for action, state in zip(actions, map(json.loads, states), strict=True):
            found = state["status"], state["attempts"], state.get("pins", 0)
            assert found == (action.status, action.attempts, len(action.kept_by)), action
        assert holders == [model.caller_keys[key].id if key in model.caller_keys else None for key in keys]
        assert int(count or 0) == len(listed) and set(listed) == {a.id for a in actions if a.status in OPEN}
        assert set(awaiting) == {action.id for action in actions if action.status == "awaiting_approval"}
        assert set(unknown) == ids("unknown")
        assert set(stops) == {action.id for action in actions if action.status == "running" and action.cancel}
        gauges = {name: int(n) for name, n in counts.items() if name.split()[1] in OPEN and int(n)}
        assert gauges == Counter(
            f"{action.tool if action.fell_back_after is None else 'read'} {action.status}"
            for action in actions
            if action.status in OPEN
        )
        for name, stored in zip(RUNS, runs, strict=True):
            run = json.loads(stored) if stored else {"open": 0, "spent": {"calls": 0, "cost": 0}}
            assert run["open"] == sum(action.status in OPEN for action in model.in_run(name))
            assert run["spent"]["calls"] == run["spent"]["cost"] / 1e6 == model.spent(name)

    def wind_down(self):
        """Whatever happened, everything ends, the journal tells how, and nothing stays for good."""
        for _ in range(30):
            if not self.attempts and not any(action.status in OPEN for action in self.model.actions.values()):
                break
            self.wait(APPROVAL_LAPSE)
            self.upkeep()
            self.claim()
            while self.attempts:
                self.finish("returned")
        self.agrees_with_the_model()
        assert not [action for action in self.model.actions.values() if action.status in OPEN]
        told = {}
        for event in self.rig.events():
            state = event.get("action", {})
            before, after = told.get(state.get("id"), "new"), state.get("status", "new")
            if before != after or event["type"] == "fell_back":
                self.edges.add((before, after, event["type"]))
                told[state["id"]] = after
        assert told == {action.id: action.status for action in self.model.actions.values()}
        self.rig.pass_time(8 * DAY)
        assert self.rig.leaks() == []

    def teardown(self):
        try:
            self.wind_down()
        finally:
            self.rig.clear()
