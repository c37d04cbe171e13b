"""Rules for the calls that a tool makes. The worker's own `Link` works out what is sent."""

import threading
from collections import Counter
from types import SimpleNamespace

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from executor_pool.worker.link import Link
from planner_client.core.calls import Call

from .machine import Machine, one_of, picks, twice
from .model import OPEN, RUNS, Action
from .rig import complete

DEEPEST = 8
LIMITED = ("put", "step")
tools = one_of(["read", "quote", "send", "refund", "save", "wire", *LIMITED])


def lender_of(inner):
    """The nearest call that waits for this one, and holds a share of the limit that it needs."""
    waiting = inner
    while inner.tool in LIMITED and waiting.awaited:
        if (waiting := waiting.outer).tool == inner.tool:
            return waiting
    return None


async def _ready(value):
    return value


class NestedCalls(Machine):
    def __init__(self, *args):
        super().__init__(*args)
        self.links = {}  # for each attempt: its link, and how often it has made each call
        self.answers = {}  # (the outer call's lineage, the call, which of its kind, the visit): the action

    def _link(self, attempt):
        if attempt not in self.links:
            connection = SimpleNamespace(
                send=lambda submission: _ready(self._send_inner(attempt[0], submission)),
                submitter=SimpleNamespace(catalog=lambda: _ready(self.rig.catalog)),
            )
            calls = SimpleNamespace(thread=threading.current_thread(), client=SimpleNamespace(_connection=connection))
            self.links[attempt] = Link(calls, self.claimed[attempt]), Counter()
        return self.links[attempt]

    def _send_inner(self, outer, submission):
        """Stands in for the client. The model takes only the call and its key from what the link sends."""
        call, submission.waiter, submission.id = submission.call, outer.planner, self._new_id()
        known = int(call.arguments["order"]), None, outer.planner, outer.tenant, call.key, outer.run, self.model.release
        new = Action(submission.id, call.tool, *known, priority=outer.priority, outer=outer)
        new.awaited = "awaited" in submission.within
        new.borrows_from = lender_of(new)
        (view,) = self.rig.submit_together([submission])
        action = self._compare_submit(view, new, barred=len(new.outers) > DEEPEST)
        if new.borrows_from:
            new.place = new.borrows_from.place if new.borrows_from.holds_line else new.place
        return SimpleNamespace(
            action=action,
            duplicate=action is not new,
            _ended=action.status not in OPEN and view,
            result=lambda: _ready(SimpleNamespace(id=action.id, status=action.status)),
        )

    @precondition(lambda self: self.attempts)
    @rule(tool=tools, order=one_of([1, 1, 2]), awaited=st.booleans(), pick=picks, twice=twice)
    def call_within(self, tool, order=1, awaited=False, pick=0, twice=False):
        """Also from an attempt whose lease has gone."""
        attempt = self.attempts[-1 - pick % len(self.attempts)]
        (link, made), record = self._link(attempt), self.claimed[attempt]["action"]
        call = Call(tool, self.model.release.arguments(order, None))
        self._send(twice)
        action = complete(link._send(link._keyed(call), awaited=awaited)).action

        what = tool, call.arguments["order"]
        made[what] += 1
        visit = record["started_at"] if "deferred" in record else "question" in record and record["asked"]
        lineage = record["planner"], record.get("idempotency_key", record["id"])
        name = lineage, what, made[what], tool in ("read", "quote") and visit
        earlier = self.answers.get(name)
        if earlier and earlier.status in (*OPEN, "succeeded", "unknown"):
            assert action is earlier or earlier.replayed_by or earlier.is_undone
        elif not earlier and tool in ("read", "send", *LIMITED):  # no key of the tool's could lead to another
            assert action not in self.answers.values()
        self.answers[name] = action

    @rule(
        outer=one_of(["read", "save", "refund", *LIMITED]),
        inner=tools,
        run=one_of([None, None, *RUNS]),
        awaited=st.booleans(),
        kind=one_of(["retry", "crashed", "returned"]),
    )
    def nest_and_try_again(self, outer, inner, run, awaited, kind):
        self.submit(outer, order=2, run=run)
        self.claim()
        if self.attempts:
            self.call_within(inner, awaited=awaited)
            self.finish(kind)
            self.claim()
        for pick in range(min(2, len(self.attempts))):
            self.call_within(inner, awaited=awaited, pick=pick)

    def _after_upkeep(self):
        """An outer call that has succeeded will not run again, so it lets go of its inner calls."""
        for action in self.model.actions.values():
            action.kept_by = {each for each in action.kept_by if each in RUNS or each.status != "succeeded"}
            self.model.free_if_rejected(action)
        super()._after_upkeep()
