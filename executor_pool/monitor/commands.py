"""What the pages' forms do."""

import re
from collections import Counter
from typing import Any

from planner_client.core import codec
from planner_client.core.errors import ConfigError, Refused

from ..audit.filter import Filter
from ..ledger.records import ActionRecord
from ..operations.bulk import BulkReport
from ..operations.showing import counted
from .handlers import Command
from .rights import Right


class SteerTool(Command):
    async def post(self, tool: str, verb: str) -> None:
        await (self.operator.pause if verb == "pause" else self.operator.resume)(tool, **self.signature)
        self.done(f"Paused {tool}. Its calls are accepted, and wait." if verb == "pause" else f"Resumed {tool}.")


class ChangeLimit(Command):
    """An empty field leaves its figure as it is, and "none" lifts it."""

    async def post(self, name: str, verb: str) -> None:
        if verb == "reset":
            await self.operator.reset_limit(name, **self.signature)
            self.done(f"{name} is back to the figures in the tools' code.")
            return
        pace = {"on": True, "off": False}.get(self.field("pace") or "")
        await self.operator.set_limit(name, rate=self._rate(), concurrency=self._count(), pace=pace, **self.signature)
        self.done(f"Changed {name}. This outlasts deploys, until it is reset.")

    def _rate(self) -> list[str] | None:
        if not (given := self.field("rate")):
            return None
        return [] if given.lower() == "none" else re.findall(r"[^\s,][^/]*(?:/[^,]*)?", given) or [given]

    def _count(self) -> int | None:
        if not (given := self.field("concurrency")):
            return None
        if given.lower() == "none":
            return 0
        if not (given.isdecimal() and len(given) < 10 and int(given)):
            raise ConfigError(
                f"Calls at once takes a number from 1 up, or none, not {given!r}. To stop a tool, pause it."
            )
        return int(given)


class DropSchedule(Command):
    async def post(self, planner: str, name: str) -> None:
        await self.operator.unschedule(name, planner=planner, **self.signature)
        self.done("Dropped.")


class DecideAction(Command):
    def needed(self) -> Right:
        return Right.APPROVE if self.path_args[1] in ("approve", "deny") else Right.OPERATE

    async def post(self, action_id: str, verb: str) -> None:
        await getattr(self, f"_{verb}")(action_id)

    async def _approve(self, action_id: str) -> None:
        action = await self.operator.approve(
            action_id, request=self._request(), arguments=self._arguments(), **self.signature
        )
        changes = ", with changes" if "changed" in action._state else ""
        self.done(f"Approved the call of {action.tool}{changes}{_about(action)}")

    async def _deny(self, action_id: str) -> None:
        if not self.field("reason"):
            raise ConfigError("Give a reason. The model reads it, and chooses its next step by it.")
        action = await self.operator.deny(action_id, request=self._request(), **self.signature)
        self.done(f"Denied the call of {action.tool}{_about(action)}")

    async def _dismiss(self, action_id: str) -> None:
        for why in (await self.operator.dismiss_many([action_id], **self.signature)).skipped.values():
            raise Refused(why)
        self.done("Dismissed. It can still be replayed here.")

    async def _cancel(self, action_id: str) -> None:
        status = (await self.operator.cancel(action_id, **self.signature)).status
        if status.ended and status != "cancelled":
            raise Refused(f"The action ended first: its status is {status}.")
        self.done("Cancelled." if status.ended else "The tool was asked to stop. A write may still take effect.")

    async def _replay(self, action_id: str) -> None:
        replay, is_new = await self.operator.replay_once(
            action_id, self._arguments(), bool(self.field("allow_unknown")), **self.signature
        )
        if not is_new:
            first = replay.decisions.get("replay")
            raise Refused(
                f"Nothing new ran. The call was already made again{f' by {first.by}' if first else ''}, as {replay.id}."
            )
        if replay.status == "rejected" and replay.error:
            raise Refused(f"The replay was rejected. {replay.error.message}")
        self.done("This is the replay.", self.link("actions", replay.id))

    async def _succeeded(self, action_id: str) -> None:
        await self.operator.resolve(action_id, "succeeded", output=self._output(), **self.signature)
        self.done("Resolved as succeeded.")

    async def _failed(self, action_id: str) -> None:
        await self.operator.resolve(action_id, "failed", **self.signature)
        self.done("Resolved as failed. It is now safe to replay.")

    def _arguments(self) -> str | None:
        return (self.field("arguments") or "") if "arguments" in self.request.body_arguments else None

    def _request(self) -> int:
        given = self.field("request") or "1"
        if not (given.isdecimal() and len(given) < 10):
            raise ConfigError("request takes the number of the call's request for approval, from 1.")
        return int(given)

    def _output(self) -> Any:
        try:
            return codec.decode(self.field("output") or "null")
        except codec.NotJSON as error:
            raise ConfigError(f"The output {error}. Text goes in double quotes.") from None


def _about(action: ActionRecord) -> str:
    """Ends the sentence about a decision, with what the tool had asked."""
    return f": {codec.clean(action.summary, 200)}" if action.summary else "."


class DecideMany(Command):
    """On the actions whose ids are given. A program may give a tool, an error and a time in their place."""

    async def post(self, verb: str) -> None:
        which = self._group() if self.field("tool") else " ".join(self.get_body_arguments("id")).split()
        if not which:
            raise ConfigError("Tick at least one action.")
        if verb == "replay":
            self._report("Replayed", await self.operator.replay_many(which, **self.signature))
        elif verb == "dismiss":
            self._report("Dismissed", await self.operator.dismiss_many(which, **self.signature))
        else:
            outcome: Any = verb
            self._report(f"Resolved as {verb}:", await self.operator.resolve_many(which, outcome, **self.signature))

    def _group(self) -> Filter:
        try:
            until = float(self.field("until") or "")
        except ValueError:
            raise ConfigError("until takes Unix seconds.") from None
        return Filter(status="failed", tool=self.field("tool"), error=self.field("error"), until=until)

    def _report(self, did: str, report: BulkReport) -> None:
        message = f"{did} {counted(len(report.done), 'action')}."
        if report.skipped:
            reason, count = Counter(report.skipped.values()).most_common(1)[0]
            message += (
                f" Skipped {len(report.skipped):,}{'' if count == len(report.skipped) else ', such as'}: {reason}"
            )
        if not report.done:
            raise Refused(message)
        self.done(message)
