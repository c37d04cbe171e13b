"""The list of runs, and one run with its conversation and its calls."""

from planner_client.core.errors import NotFound

from ...operations.showing import standing
from ..timeline import Scale, stretches
from .base import Page


class Runs(Page):
    tab = "runs"

    async def get(self) -> None:
        most = None if self.field("filter") else self.offset() + self.limit + 1
        runs = await self.operator.loops(self.field("planner"), None, most)
        runs = [run for run in runs if self.mentions(run.id, run.agent, standing(run), standing(run).replace("_", " "))]
        self.show("runs", runs=self.page_of(runs), standing=standing)


class Run(Page):
    tab, rows = "runs", 100

    async def get(self, planner: str, run_id: str) -> None:
        now = self.reading.status.at
        conversation = await self.operator.conversation(planner, run_id)
        calls = await self.operator.calls_of_run(planner, run_id)
        if not (conversation or calls):
            raise NotFound(f"There is no action of a run {run_id!r} of {planner}, and no conversation.")
        actions = calls.actions if calls else []
        lines = [line for line in conversation.lines if self.mentions(line.kind, line.text)] if conversation else []
        listed = self.page_of([a for a in actions if self.mentions(a.tool, a.status, a.id, a.run_id)])
        shown = await self.operator.read([action.id for action in listed])
        events = await self.operator.events([action.id for action in shown if action.attempts > 1])
        own = (action for action in actions if (action.planner, action.run_id) == (planner, run_id))
        parents: list[str] = next((action._state.get("ancestors", []) for action in own), [])
        self.show(
            "run",
            planner=planner,
            run_id=run_id,
            parent=parents[0].split("/", 1) if parents else None,
            loop=conversation and conversation.state,
            standing=standing,
            lines=self.page_of(lines, "line"),
            calls=calls,
            by_id={action.id: action for action in actions},
            rows=[(action, stretches(action, events.get(action.id, []), now)) for action in shown],
            scale=calls and Scale(calls.started_at, calls.ended_at or now),
        )
