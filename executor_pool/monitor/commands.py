"""What the pages' forms do."""

from collections import Counter
from typing import Any

from planner_client.protocol import codec
from planner_client.protocol.errors import ConfigError, Refused

from ..audit.filter import Filter
from ..operations.bulk import BulkReport
from ..showing import counted
from .handlers import Command


class SteerTool(Command):
    async def post(self, tool: str, verb: str) -> None:
        await (self.operator.pause if verb == "pause" else self.operator.resume)(tool, **self.signature)
        self.done(f"Paused {tool}. Its calls are accepted, and wait." if verb == "pause" else f"Resumed {tool}.")


class DecideAction(Command):
    async def post(self, action_id: str, verb: str) -> None:
        await getattr(self, f"_{verb}")(action_id)

    async def _approve(self, action_id: str) -> None:
        self.done(f"Approved the call of {(await self.operator.approve(action_id, **self.signature)).tool}.")

    async def _deny(self, action_id: str) -> None:
        if not self.field("reason"):
            raise ConfigError("Give a reason. The model reads it, and chooses its next step by it.")
        self.done(f"Denied the call of {(await self.operator.deny(action_id, **self.signature)).tool}.")

    async def _cancel(self, action_id: str) -> None:
        status = (await self.operator.cancel(action_id, **self.signature)).status
        if status.ended and status != "cancelled":
            raise Refused(f"The action ended first: its status is {status}.")
        self.done("Cancelled." if status.ended else "The tool was asked to stop. A write may still take effect.")

    async def _replay(self, action_id: str) -> None:
        replay = await self.operator.replay(
            action_id,
            arguments=self.request.body_arguments.get("arguments") and (self.field("arguments") or ""),
            allow_unknown=bool(self.field("allow_unknown")),
            **self.signature,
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

    def _output(self) -> Any:
        try:
            return codec.decode(self.field("output") or "null")
        except codec.NotJSON as error:
            raise ConfigError(f"The output {error}. Text goes in double quotes.") from None


class DecideMany(Command):
    """On the ticked actions, or on a whole group as it stood when its page was made."""

    async def post(self, verb: str) -> None:
        which = self._group() if self.field("tool") else self.get_body_arguments("id")
        if not which:
            raise ConfigError("Tick at least one action.")
        if verb == "replay":
            self._report("Replayed", await self.operator.replay_many(which, **self.signature))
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
