"""Tools, their limits, and operators' commands on them."""

from collections import Counter

from planner_client.core.errors import NotFound

from .base import Page

_HOURS = 24
_COMMANDS_FILTERED = 100_000


class Tools(Page):
    tab, rows = "tools", 100

    async def get(self) -> None:
        status = self.reading.status
        tools = self.page_of([tool for tool in status.tools if self.mentions(tool.name, tool.queue)])
        used = {name for tool in tools for name in tool.limits}
        limits = [limit for limit in status.limits if limit.name in used]
        self.show("tools", status=status, tools=tools, limits=limits, pauses=self.pauses)


class Tool(Page):
    tab = "tools"

    async def get(self, name: str) -> None:
        status, spec = self.reading.status, await self.operator.spec(name)
        if not (tools := [tool for tool in status.tools if tool.name == name]):
            raise NotFound(f"The tool {name!r} is only now being published.")
        since = (status.at // 3600 - _HOURS + 1) * 3600
        counts = await self.operator.hours(name, since)
        hours = [Counter[str]() for _ in range(_HOURS)]
        for hour, action_status, count in counts or ():
            hours[min(hour, _HOURS - 1)][action_status] += count
        self.show(
            "tool",
            status=status,
            spec=spec,
            tools=tools,
            limits=[limit for limit in status.limits if limit.name in tools[0].limits],
            figures={limit: await self.operator.figures(limit) for limit in dict.fromkeys([*tools[0].limits, name])},
            pauses=self.pauses,
            since=since,
            hours=None if counts is None else hours,
            day=sum(hours, Counter[str]()),
        )


class Commands(Page):
    tab = "tools"

    async def get(self) -> None:
        most = _COMMANDS_FILTERED if self.field("filter") else self.offset() + self.limit + 1
        events = await self.operator.latest_commands(most)
        self.show("commands", events=self.page_of([e for e in events if self.mentions(e.by, e.reason, e.data)]))
