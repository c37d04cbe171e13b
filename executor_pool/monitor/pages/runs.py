"""The list of runs, and one run with its conversation and its calls."""

from planner_client.core.codec import dumps

from ...ledger.records import ActionRecord
from ...operations.finder import READ_AT_ONCE
from ...operations.showing import ref_of, standing
from ..timeline import Scale, stretches
from .base import Page


class Runs(Page):
    tab = "runs"

    async def get(self) -> None:
        most = None if self.field("filter") else self.offset() + self.limit + 1
        runs = [
            run
            for run in await self.operator.loops(self.field("planner"), None, most)
            if self.mentions(run.id, ref_of(run).tenant, run.agent, standing(run), standing(run).replace("_", " "))
        ]
        status, rows = self.reading.status, [(run, ref_of(run)) for run in self.page_of(runs)]
        of_tools = {name for tool in status.tools for name in tool.limits}
        of_models = [limit for limit in status.limits if limit.name not in of_tools]
        self.show("runs", runs=rows, standing=standing, status=status, limits=of_models)


class Run(Page):
    tab, rows = "runs", 100

    async def get(self, planner: str, run_id: str) -> None:
        now, story = self.reading.status.at, await self.operator.story(planner, run_id, self.field("tenant"))
        lines = self.page_of([line for line in story.lines if self.mentions(line.trace.kind, line.trace.text)], "line")
        listed = [
            action.id for action in self.page_of(await self._mentioned(story.calls.actions if story.calls else []))
        ]
        told = [line.trace.action_id for line in lines if line.trace.action_id]
        by_id = {action.id: action for action in await self.operator.read(list(dict.fromkeys(listed + told)))}
        shown = [by_id[action_id] for action_id in listed if action_id in by_id]
        events = await self.operator.events([action.id for action in shown if action.attempts > 1 or action.request])
        self.show(
            "run",
            story=story,
            standing=standing,
            lines=lines,
            by_id=by_id,
            kept_files=await self.operator.kept_files_of_run(story.run, [f for line in lines for f in line.files]),
            rows=[(action, stretches(action, events.get(action.id, []), now)) for action in shown],
            scale=story.calls and Scale(story.calls.started_at, story.calls.ended_at or now),
        )

    async def _mentioned(self, actions: list[ActionRecord]) -> list[ActionRecord]:
        """Those that pass the page's filter. Their arguments are read a few at a time, and not held."""
        if not self.field("filter"):
            return actions
        found = set()
        for start in range(0, len(actions), READ_AT_ONCE):
            for a in await self.operator.read([action.id for action in actions[start : start + READ_AT_ONCE]]):
                if self.mentions(a.tool, a.status, a.id, a.run_id, a.user, a.summary, a.error, dumps(a.arguments)):
                    found.add(a.id)
        return [action for action in actions if action.id in found]
