"""Rules for the calls that a tool makes. The worker's own `AttemptLink` works out what is sent."""

import threading
from collections import Counter
from types import SimpleNamespace

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from executor_pool.ledger.record import lineage_of
from executor_pool.worker.link import AttemptLink
from planner_client.core.calls import Call

from ..model.action import OPEN, RUNS, Action
from ..model.undoing import is_reversed
from ..releases import BY_WORKER
from ..rig import complete
from .base import one_of, picks, twice
from .changed_arguments import ChangedArguments
from .undo import Undo

DEEPEST = 8
LIMITED = ("put", "step")
tools = one_of(["read", "quote", "send", "refund", "save", "wire", "pay", *BY_WORKER, *LIMITED])
COMEBACKS = ("repeat", "another planner", "replay", "correction", "undo")


def _is_outermost(action, tool):
    return action.tool == tool and not action.outer


def lender_of(inner):
    """The nearest call that waits for this one, and holds a share of the limit that it needs."""
    waiting = inner
    while inner.tool in LIMITED and waiting.awaited:
        if (waiting := waiting.outer).tool.removesuffix(".undo") == inner.tool:
            return waiting
    return None


def borrow(inner):
    inner.awaited = True
    inner.borrows_from = lender_of(inner)
    inner.place = inner.borrows_from.place if inner.borrows_from.holds_line else inner.place


async def _ready(value):
    return value


class NestedCalls(ChangedArguments, Undo):
    def __init__(self, *args):
        super().__init__(*args)
        self.links = {}  # for each attempt: its link, and how often it has made each call
        self.answers = {}  # (the outer call's lineage, the call, which of its kind, the visit): the action

    def _link(self, attempt):
        if attempt not in self.links:
            connection = SimpleNamespace(
                send=lambda submission: _ready(self._send_inner(attempt, submission)),
                submitter=SimpleNamespace(catalog=lambda: _ready(self.rig.catalog)),
            )
            calls = SimpleNamespace(thread=threading.current_thread(), connection=connection)
            self.links[attempt] = AttemptLink(calls, self.claimed[attempt]), Counter()
        return self.links[attempt]

    def _send_inner(self, attempt, submission):
        """Stands in for the client. The model takes only the call and its key from what the link sends."""
        outer, within, record = attempt[0], submission.within, self.claimed[attempt]["action"]
        call, submission.waiter, submission.id = submission.call, outer.planner, self._new_id()
        run = (outer.asks_about or outer).run  # a reconcile function acts in its write's run
        known = int(call.arguments["order"]), None, outer.planner, outer.tenant, call.key, run, self.model.release
        new = Action(submission.id, call.tool, *known, priority=outer.priority, outer=outer, awaited=within.awaited)
        new.key_owner, new.repeats = lineage_of(record)["planner"], self.model.actions.get(within.repeats)
        new.start_at = self.rig.now if call.delay == 0 else 0  # a reconcile function's read passes the cache so
        new.user, now = outer.user, self.rig.state(outer.id)
        new.follows_replay = bool(outer.replay_of) and lineage_of(now)["key"] == now.get("idempotency_key")
        (view,) = self.rig.submit_together([submission])
        new.puts_off_key = bool(submission.rival)
        action = self._compare_submit(view, new, barred=len(new.outers) > DEEPEST)
        if new.status in OPEN and lender_of(new):
            line = [each for each in self.model.actions.values() if each.outer is outer and each.status in OPEN]
            for each in [each for each in line if each.tool == "step" and not each.awaited] * (new.tool == "step"):
                borrow(each)  # or the new call would pass it
            borrow(new)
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
        call = Call(tool, self.model.release.of(tool).arguments(order, None))
        self._send(twice)
        action = complete(link._send(link._keyed(call), awaited=awaited)).action

        what = tool, call.arguments["order"]
        made[what] += 1
        is_look = "deferred" in record or "reconciles" in record
        visit = record["started_at"] if is_look else "question" in record and record["asked"]
        outer = attempt[0]
        outer.lineage = outer.lineage or tuple(map(lineage_of(record).get, ("planner", "key")))
        name = outer.lineage, what, made[what], tool in ("read", "quote") and visit
        earlier = self.answers.get(name)
        if earlier and earlier.status in (*OPEN, "succeeded", "unknown") and action is not earlier:
            is_read_again = tool in ("read", "quote") and earlier.outer is not outer
            assert is_read_again or earlier.replayed_by or earlier.reversed or is_reversed(earlier)
        elif not earlier and tool in ("read", "send", *LIMITED) and action.status != "unknown":
            assert action not in self.answers.values()  # no key of the tool's could lead to another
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

    @rule(
        outer=one_of(["refund", "send", "pay", "save", "step", "book"]),
        inner=st.lists(one_of(["read", "send", "refund", "credit", "pay", "step", "book"]), min_size=1, max_size=2),
        run=one_of([None, "sub", "other", "other"]),
        ends=st.lists(one_of(["returned", "returned", "refused", "asks", "retry", "crashed"]), min_size=2, max_size=3),
        comebacks=st.lists(one_of(COMEBACKS), min_size=2, max_size=2),
    )
    def nest_and_come_back(self, outer, inner, run, ends, comebacks):
        """An outer call makes its inner calls again and again, after each of the things that can bring it back."""
        self.submit(outer, order=2, run=run)
        for kind, comeback in zip(ends, [*comebacks, None], strict=False):
            self.await_verdicts()
            self.claim()
            attempt = next((each for each in reversed(self.attempts) if _is_outermost(each[0], outer)), None)
            if attempt:
                self._work_through(attempt, inner, kind)
            if comeback:
                self._come_back(comeback, outer, run)
            self.agrees_with_the_model()

    def _work_through(self, attempt, inner, kind):
        for tool in inner:
            self.call_within(tool, awaited=True, pick=self.attempts[::-1].index(attempt))
            self.await_verdicts()
            self.claim()
            while self.attempts[-1][0].outer is attempt[0]:
                self.finish("returned")
        self.finish(kind, pick=self.attempts[::-1].index(attempt))

    def _come_back(self, how, tool, run):
        statuses = {action.status for action in self.model.actions.values()}
        if "awaiting_approval" in statuses:
            self.approve_with(amount=2)
        elif how in ("replay", "correction"):
            self.replay(allow_unknown=True, correction=(2, 2) if how == "correction" else None)
        else:
            if how == "undo" and run:
                self.undo(run)
                self.work("returned")
                self.work("returned")
            self.submit(tool, order=2, **{"planner": "billing"} if how == "another planner" else {"run": run})
