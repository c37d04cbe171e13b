"""Finding actions, and one action's page."""

from planner_client.core.errors import ConfigError, NotFound
from planner_client.core.results import Status

from ...audit.filter import Filter
from ...operations.search import SEARCHED
from ...operations.showing import ref_of
from ...operations.story import run_of
from ..timeline import Scale, is_current, stretches
from .base import Page


class Search(Page):
    tab = "search"

    async def get(self) -> None:
        words, within, limit = self.field("q"), self.field("in"), self.limit
        if within not in (None, *SEARCHED):
            raise ConfigError(f"in takes one of: {', '.join(SEARCHED)}.")
        which = Filter(
            status=self.field("status"),
            tool=self.field("tool"),
            planner=self.field("planner"),
            tenant=self.field("tenant"),
            user=self.field("user"),
            replayed=True if self.field("replayed") else None,
            dismissed=True if self.field("dismissed") else None,
        )
        hits = await self.operator.search(words, (within,) if within else SEARCHED, which, limit + 1, self.after)
        actions = await self.operator.read([hit.id for hit in hits[:limit]])
        self.go_on_after(hits[limit - 1].rank if len(hits) > limit else None)
        runs = {run for action in actions if (run := run_of(action)) and run.id == words}
        if words and within in (None, "run_id"):
            runs |= set(map(ref_of, await self.operator.loops(which.planner, words, None)))
            runs |= {run for run in await self.operator.runs_that_spoke(words) if which.planner in (None, run.planner)}
        exact_ids = {hit.id for hit in hits if hit.is_exact}
        self.show(
            "search",
            words=words,
            actions=actions,
            exact_ids=exact_ids,
            runs=sorted(runs, key=str),
            statuses=list(Status),
        )


class Action(Page):
    tab, rows = "search", 200

    async def get(self, action_id: str) -> None:
        action = await self.operator.show(action_id)
        events = (await self.operator.events([action.id])).get(action.id, [])
        found = stretches(action, events, self.reading.status.at)
        inner = await self.operator.inner_calls(action, self.offset("inner") + self.limit + 1)
        self.show(
            "action",
            inner=await self.operator.read(list(self.page_of(inner, "inner"))),
            roles=await self.operator.roles(self.by) if action.role else set(),
            action=action,
            programs=await self.operator.programs([action]),
            is_lost=await self.operator.is_lost(action),
            kept_files=await self.operator.kept_files([action]),
            events=self.page_of(events),
            is_current=is_current(action, events),
            stretches=found,
            scale=Scale(found[0].since, found[-1].until),
        )


class Task(Page):
    """Where Flower's rows lead. It shows a task itself only if that is no action."""

    tab = "tasks"

    async def get(self, task_id: str) -> None:
        try:
            await self.operator.show(task_id)
        except NotFound:
            if (task := self.application.events.row(task_id)) is None:
                raise
            self.render("task.html", task=self.format_task(task), read_only=True)
        else:
            self.redirect(self.link("actions", task_id))
