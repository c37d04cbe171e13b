"""Rules for a schedule. There is one at a time, since workers take those that are due in no fixed order."""

import asyncio
from dataclasses import dataclass
from datetime import datetime

from hypothesis.stateful import invariant, precondition, rule

from executor_pool.ledger.schedules import submit_due
from planner_client.judging.schedules import schedule_of
from planner_client.submitting.submitter import Submitter

from ..model.action import OPEN, Action
from ..rig import SECOND
from .base import one_of, twice
from .decisions import Decisions

PLANNER, NAME = "agent", "regular"


@dataclass
class Schedule:
    tool: str
    order: int
    every: int
    next_at: int
    last: Action | None = None


def _after(now, every):
    return now - now % every + every


class Schedules(Decisions):
    def __init__(self, *args):
        super().__init__(*args)
        self.planned = None
        self.stored = []  # as a worker would have been told of it before this upkeep

    @rule(
        tool=one_of(["read", "send", "refund", "wire", "quote", "step"]),
        every=one_of([2, 2, 10]),
        order=one_of([1, 2]),
        twice=twice,
    )
    def schedule(self, tool, every=2, order=1, twice=False):
        """Another call keeps the next time. Another cron line starts afresh."""
        before, release = self.planned, self.model.release
        arguments, cron = release.arguments(order, None), f"*/{every} * * * * *"
        self._send(twice)
        assert self.rig.schedule(schedule_of(PLANNER, NAME, tool, arguments, cron, "UTC", {})) == {"done": True}
        next_at = before.next_at if before and before.every == every * SECOND else _after(self.rig.now, every * SECOND)
        self.planned = Schedule(tool, order, every * SECOND, next_at, before and before.last)
        self.stored = self.rig.schedules()

    @precondition(lambda self: self.planned)
    @rule(ms=one_of([SECOND, 2 * SECOND, 5 * SECOND]), twice=twice)
    def tick(self, ms=2 * SECOND, twice=False):
        self.wait(ms)
        self.upkeep(twice=twice)

    @precondition(lambda self: self.planned)
    @rule()
    def unschedule(self):
        assert self.rig.unschedule(f"{PLANNER}/{NAME}") == bool(self.planned)
        self.planned = None

    def _after_deploy(self):
        """Its owner sets it again, as the new schema spells it."""
        super()._after_deploy()
        if planned := self.planned:
            self.schedule(planned.tool, planned.every // SECOND, planned.order)

    def _after_upkeep(self):
        super()._after_upkeep()
        rig, (operation, request) = self.rig, self.rig.store.last
        is_due = bool(self.planned) and self.planned.next_at <= rig.now
        assert (operation == "submit") == is_due
        if is_due:
            self._compare_occurrence(request["calls"][0]["action"]["id"])
        if is_due or (self.stored and not self.planned):  # a slower worker, whose submit must come to nothing
            assert asyncio.run(submit_due(rig.store, Submitter(rig.store), self.stored, rig.now, 60))
        self.stored = rig.schedules()

    def _compare_occurrence(self, asked):
        """Of those that were missed, only the latest runs. It is skipped while the last one is open."""
        rig, model, planned = self.rig, self.model, self.planned
        self.sent.append(rig.store.last)
        new = Action(asked, planned.tool, planned.order, None, PLANNER, None, None, None, model.release, scheduled=True)
        is_skipped = bool(planned.last) and planned.last.status in OPEN
        action = self._submit_to_model(new, barred=is_skipped)
        planned.next_at, planned.last = _after(rig.now, planned.every), planned.last if is_skipped else action
        if action is new:
            (view,) = rig.read([asked])
            about = view["input"]["metadata"]
            due_at = datetime.fromisoformat(about["due_at"]).timestamp() * SECOND
            assert (about["schedule"], due_at) == (NAME, planned.next_at - planned.every)
            assert (view["action"].get("error", {}).get("code") == "skipped") == is_skipped

    @invariant()
    def agrees_on_the_schedule(self):
        stored, planned = self.rig.schedules(), self.planned
        assert len(stored) == bool(planned)
        for each in stored:
            assert each.get("next_at", planned.next_at) == planned.next_at
            assert (each["tool"], each.get("last")) == (planned.tool, planned.last and planned.last.id)

    def wind_down(self):
        self.unschedule()
        super().wind_down()
