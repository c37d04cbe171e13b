"""Changes to tools, limits and schedules."""

import re
from collections.abc import Iterator
from dataclasses import replace

from planner_client.core.errors import ConfigError, NotFound
from planner_client.judging.limits import format_window, parse_rate

from ...ledger.figures import Figures
from ...operations.showing import counted
from .base import Command


class SteerTool(Command):
    async def post(self, tool: str, verb: str) -> None:
        if verb == "pause":
            self.confirm("Pause", f"Pause {tool}?", "Its calls are still accepted, and wait.")
            await self.operator.pause(tool, **self.signature)
            self.done(f"Paused {tool}. Its calls are accepted, and wait.")
        else:
            self.confirm("Resume", f"Resume {tool}?", "The calls that wait will start.")
            await self.operator.resume(tool, **self.signature)
            self.done(f"Resumed {tool}.")


class ChangeLimit(Command):
    """The fields give the figures as they are to be. An empty one lifts its figure, and one that is absent keeps it."""

    async def post(self, name: str, verb: str) -> None:
        old, in_code = await self.operator.figures(name)
        new = in_code if verb == "reset" else self._typed(old)
        if new == old and verb != "reset":
            raise ConfigError("These are the figures in force, so there is nothing to change.")
        too_heavy = await self.operator.too_heavy(name, old, new)
        heavy_calls = f"{counted(too_heavy, 'waiting call')} that {'weighs' if too_heavy == 1 else 'weigh'} more"
        rejections = [f"{heavy_calls} than {new.heaviest} will be rejected."] if too_heavy else []
        if self.is_unconfirmed(old, new, bool(too_heavy)):
            title = (
                f"Go back to the figures in the code for {name}?" if verb == "reset" else f"Change the limit {name}?"
            )
            self.ask("Reset" if verb == "reset" else "Change", title, [*self._changes(name, old, new), *rejections])
        if verb == "reset":
            await self.operator.reset_limit(name, **self.signature)
            self.done(" ".join([f"{name} is back to the figures in the tools' code.", *rejections]))
            return
        await self.operator.set_limit(  # only what differs, so that a deploy can still change the rest
            name,
            rate=None if new.windows == old.windows else new.rates,
            concurrency=None if new.concurrency == old.concurrency else new.concurrency or 0,
            pace=None if new.pace == old.pace else new.pace,
            **self.signature,
        )
        self.done(" ".join([f"Changed {name}. This outlasts deploys, until it is reset.", *rejections]))

    def _typed(self, figures: Figures) -> Figures:
        if fields := self.get_body_arguments("rate"):
            typed = (given for given in fields if given and given.lower() != "none")
            rates = [rate for given in typed for rate in re.findall(r"[^\s,][^/]*(?:/[^,]*)?", given) or [given]]
            if len(windows := parse_rate(rates)) < len(rates):
                raise ConfigError("Two of the rates are for the same length of time. Keep one of them.")
            figures = replace(figures, windows=windows)
        if "concurrency" in self.request.body_arguments:
            figures = replace(figures, concurrency=self._concurrency())
        return replace(figures, pace={"on": True, "off": False}.get(self.field("pace") or "", figures.pace))

    def _concurrency(self) -> int | None:
        if (given := self.field("concurrency") or "none").lower() == "none":
            return None
        if not (given.isdecimal() and len(given) < 10 and int(given)):
            raise ConfigError(
                f"Calls at once takes a number from 1 up, or none, not {given!r}. To stop a tool, pause it."
            )
        return int(given)

    def _changes(self, name: str, old: Figures, new: Figures) -> Iterator[str]:
        for (title, before), after in zip(_in_words(old).items(), _in_words(new).values(), strict=True):
            if before != after:
                yield f"{title}: {before} → {after}"
        for window in old.windows:
            if window["ms"] not in (kept["ms"] for kept in new.windows):
                yield f"The cap of {format_window(**window)} is removed."
        if len(tools := [tool.name for tool in self.reading.status.tools if name in tool.limits]) > 1:
            yield f"It applies to {', '.join(tools)}."


def _in_words(figures: Figures) -> dict[str, str]:
    return {
        "Rate": " and ".join(figures.rates) or "none",
        "Calls at once": str(figures.concurrency or "any number"),
        "Starts": "spread evenly" if figures.pace else "in bursts",
    }


class DropSchedule(Command):
    async def post(self, planner: str, name: str) -> None:
        tenant = self.field("tenant")
        known = {(each.planner, each.name, each.tenant): each for each in await self.operator.schedules()}
        if not (schedule := known.get((planner, name, tenant))):  # `unschedule` could take it for a tenant's
            raise NotFound("This schedule is no longer there.")
        last = await self.operator.read([schedule.last_action_id] if schedule.last_action_id else [])
        follows = ["It comes back when a worker starts."] if schedule.declared else []
        follows += [_STILL_OPEN for call in last if not call.status.ended]
        self.confirm("Drop", f"Drop the schedule {name}{f' of {tenant}' if tenant else ''}?", *follows)
        await self.operator.unschedule(name, planner=planner, tenant=tenant, **self.signature)
        self.done(" ".join(["Dropped.", *follows]))


_STILL_OPEN = "Its last call has not ended, and still runs unless you revoke it on its page."
