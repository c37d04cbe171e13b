"""The lists that people decide from: approvals and failures."""

from ...audit.filter import Filter
from ...operations.failures import matches_in
from ...operations.finder import FAILURES
from .base import Page


class Approvals(Page):
    tab, rows = "approvals", 25

    async def get(self) -> None:
        actions = await self.page_of_list("awaiting_approval")
        self.show(
            "approvals",
            actions=[action for action in actions if action.status == "awaiting_approval"],
            total=self.reading.status.totals["awaiting_approval"],
            programs=await self.operator.programs(actions),
            kept_files=await self.operator.kept_files(actions),
            roles=await self.operator.roles(self.by),
        )


class Failed(Page):
    tab = "failed"

    async def get(self) -> None:
        which = Filter(status=self.field("status") or FAILURES, tool=self.field("tool"))
        groups = await self.operator.failures_saying(which, self.field("filter"))
        self.show("failed", groups=self.page_of(groups), total=len(groups))


class FailedGroup(Page):
    """With `ids`, it answers with those of the whole group, for a person to confirm."""

    tab = "failed"

    async def get(self, status: str, tool: str) -> None:
        which = Filter(status=status, tool=tool, error=self.field("error"), text=self.field("filter"))
        groups = await self.operator.failures_saying(which, self.field("says"))
        groups = [group for group in groups if self.field("group") in (None, group.group)]
        matches = matches_in(groups)
        if self.field("ids"):
            self.finish({"ids": [match.id for match in matches]})
        else:
            actions = await self.operator.read(self.page_of_ids(matches))
            self.show("group", which=which, actions=actions, total=len(matches))
