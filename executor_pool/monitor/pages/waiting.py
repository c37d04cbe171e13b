"""What waits for something other than a worker: deferred calls, stuck ordered lines and schedules."""

from .base import Page


class Waiting(Page):
    tab = "waiting"

    async def get(self, kind: str | None) -> None:
        if not (kind or self.request.query):
            self.redirect(self.link("waiting", "stuck" if self.reading.status.stuck_lines else "deferred"))
            return
        is_stuck = kind == "stuck"
        self.show("waiting", is_stuck=is_stuck, actions=await self.page_of_list("holding" if is_stuck else "deferred"))


class Schedules(Page):
    tab = "waiting"

    async def get(self) -> None:
        found = await self.operator.schedules()
        found = [each for each in found if self.mentions(each.name, each.planner, each.tool, each.tenant)]
        self.show("schedules", schedules=self.page_of(found))
