"""The pool's pages. None of them changes anything."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from planner_client.protocol.errors import NotFound

from ..audit.filter import Filter
from ..audit.history import History
from ..audit.location import AuditUnavailable
from ..ledger.records import ActionRecord
from ..operations.finder import FAILURES
from .handlers import Page
from .timeline import Scale, Stretch, is_current, stretches

T = TypeVar("T")

_AUDIT_SECONDS = 3
_MOST_ROWS = 500
_MOST_HISTORIES = 50
_NO_HISTORY = History([], [])


async def _from_audit(question: Awaitable[T], otherwise: T) -> T:
    """A page goes without what the audit adds to it, rather than fail."""
    try:
        return await asyncio.wait_for(question, _AUDIT_SECONDS)
    except (AuditUnavailable, TimeoutError):
        return otherwise


class Tools(Page):
    tab = "tools"

    async def get(self) -> None:
        commands = await _from_audit(self.operator.commands(limit=5), []) if self.watch.audit else []
        self.show("tools", status=self.reading.status, trends=self.watch.trends, commands=commands)


class Failed(Page):
    tab = "failed"

    async def get(self) -> None:
        replayed = self.operator.recorded(Filter(status=FAILURES, replayed=True), limit=10)
        self.show("failed", replayed=await _from_audit(replayed, []), groups=await self.operator.failures())


class FailedGroup(Page):
    tab = "failed"

    async def get(self, status: str, tool: str) -> None:
        which = Filter(status=status, tool=tool, error=self.field("error"), replayed=False)
        limit = self.count("limit", 50, _MOST_ROWS)
        actions = await self.operator.actions(which, limit=limit + 1)
        self.show(
            "group", which=which, actions=actions[:limit], more=len(actions) > limit and min(4 * limit, _MOST_ROWS)
        )


class Approvals(Page):
    tab = "approvals"

    async def get(self) -> None:
        tool, limit = self.field("tool"), self.count("limit", 25, 100)
        listed = await self.operator.actions(status="awaiting_approval", tool=tool, limit=limit)
        actions = [await self.operator.show(record.id) for record in listed]
        waiting = {found.name: found.counts["awaiting_approval"] for found in self.reading.status.tools}
        total = waiting.get(tool, 0) if tool else sum(waiting.values())
        self.show("approvals", actions=actions, waiting=waiting, tool=tool, total=total, limit=limit)


class Action(Page):
    tab = "tasks"

    async def get(self, action_id: str) -> None:
        action = await self.operator.show(action_id)
        events = (await _from_audit(self.operator.history(action_id), _NO_HISTORY)).events
        found = stretches(action, events, self.reading.status.at)
        self.show(
            "action",
            action=action,
            events=events,
            is_current=is_current(action, events),
            stretches=found,
            scale=Scale(found[0].since, found[-1].until),
        )


class Run(Page):
    tab = "tasks"

    async def get(self, planner: str, run_id: str) -> None:
        run = await self.operator.run_summary(run_id, planner=planner)
        actions = run.actions[-_MOST_ROWS:]
        retried = {action.id for action in [action for action in actions if action.attempts > 1][:_MOST_HISTORIES]}
        rows: list[tuple[ActionRecord, list[Stretch]]] = []
        for action in actions:
            history = await self.operator.history(action.id) if action.id in retried else _NO_HISTORY
            rows.append((action, stretches(action, history.events, self.reading.status.at)))
        scale = Scale(actions[0].submitted_at, max(found[-1].until for _, found in rows))
        self.show("run", run=run, planner=planner, rows=rows, scale=scale)


class Task(Page):
    """Where Flower's rows lead. It shows a task itself only if that is no action."""

    async def get(self, task_id: str) -> None:
        try:
            await self.operator.show(task_id)
        except NotFound:
            if (task := self.application.events.state.tasks.get(task_id)) is None:
                raise
            self.render("task.html", task=self.format_task(task), read_only=True)
        else:
            self.redirect(self.link("actions", task_id))
