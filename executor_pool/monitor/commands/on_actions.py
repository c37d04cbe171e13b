"""Decisions on one action."""

from typing import Any

from planner_client.core import codec
from planner_client.core.errors import ConfigError, Refused
from planner_client.files.file_store import MOST_STOWED

from ...ledger.records import ActionRecord, stored_state
from ...ledger.review import Whole
from ...operations.differences import differences
from ..rights import Right
from .base import FINAL, Command

_TWICE = "Replay it though it may take effect twice"


class DecideAction(Command):
    def needed(self) -> Right:
        return Right.APPROVE if self.path_args[1] in ("approve", "deny") else Right.OPERATE

    async def post(self, action_id: str, verb: str) -> None:
        await getattr(self, f"_{verb}")(await self.operator.show(action_id))

    async def _approve(self, action: ActionRecord) -> None:
        arguments = self._arguments()
        changes = await self._changes(action, arguments)
        if changes and (action.status, action.request) == ("awaiting_approval", self._request()):
            self.confirm("Approve", f"Approve this call of {action.tool} with these changes?", *changes)
        await self.operator.approve(action.id, request=self._request(), arguments=arguments, **self.signature)
        self.done(f"Approved the call of {action.tool}{', with changes' if changes else ''}{_asked(action)}")

    async def _deny(self, action: ActionRecord) -> None:
        if not self.field("reason"):
            raise ConfigError("Give a reason. The model reads it, and chooses its next step by it.")
        await self.operator.deny(action.id, request=self._request(), **self.signature)
        self.done(f"Denied the call of {action.tool}{_asked(action)}")

    async def _dismiss(self, action: ActionRecord) -> None:
        self.confirm("Dismiss", f"Take this call of {action.tool} off the list of failures?")
        for why in (await self.operator.dismiss_many([action.id], **self.signature)).skipped.values():
            raise Refused(why)
        self.done("Dismissed. It can still be replayed here.")

    async def _cancel(self, action: ActionRecord) -> None:
        if not action.status.ended:
            begun = ["It has begun, so it may still take effect."] if action.started_at else []
            self.confirm("Revoke", f"Revoke this call of {action.tool}?", *begun)
        was_open = (await self.operator.cancel_many([action.id], **self.signature)).done
        status = (await self.operator.show(action.id)).status
        if status == "cancelled":
            self.done("Cancelled.")
        elif not was_open:
            raise Refused(f"The action ended first: its status is {status}.")
        elif status == "unknown":
            self.done("Revoked. What it had begun may still take effect, so ask its provider, and resolve it.")
        elif status.ended:
            self.done(f"The tool was asked to stop, and the call has ended as {status}.")
        else:
            self.done("The tool was asked to stop. A write may still take effect.")

    async def _replay(self, action: ActionRecord) -> None:
        arguments = self._arguments()
        if self.is_unconfirmed() and not action.replayed_by:
            outlook = await self.operator.replay_outlook([action.id], arguments=arguments, skip_repeats=False)
            for why in outlook.skipped.values():
                raise Refused(why)
            title, lines = f"Run this call of {action.tool} again?", await self._changes(action, arguments)
            if outlook.risky or action.status == "unknown" or self._is_write_in_doubt(action):
                lines.append("The pool cannot tell whether it has taken effect. Ask its provider first.")
                self.ask("Replay", title, lines, risk=_TWICE, is_risk_needed=True)
            self.ask("Replay", title, lines)
        replay, is_new = await self.operator.replay_once(
            action.id, arguments, bool(self.field("allow_unknown")), **self.signature
        )
        if not is_new:
            first = replay.decisions.get("replay")
            raise Refused(
                f"Nothing new ran. The call was already made again{f' by {first.by}' if first else ''}, as {replay.id}."
            )
        if replay.status == "rejected" and replay.error:
            raise Refused(f"The replay was rejected. {replay.error.message}")
        self.done("This is the replay.", self.link("actions", replay.id))

    async def _succeeded(self, action: ActionRecord) -> None:
        output = self._output()
        self.confirm("Resolve as succeeded", f"Record that this call of {action.tool} took effect?", FINAL)
        await self.operator.resolve(action.id, "succeeded", output=output, **self.signature)
        self.done("Resolved as succeeded.")

    async def _failed(self, action: ActionRecord) -> None:
        title = f"Record that this call of {action.tool} took no effect, and may run again?"
        self.confirm("Resolve as failed", title, FINAL)
        await self.operator.resolve(action.id, "failed", **self.signature)
        self.done("Resolved as failed. It is now safe to replay.")

    def _is_write_in_doubt(self, action: ActionRecord) -> bool:
        writes = (tool.name for tool in self.reading.status.tools if tool.effect == "write")
        return "doubt" in stored_state(action) and action.tool in writes

    async def _changes(self, action: ActionRecord, arguments: Whole | None) -> list[str]:
        if arguments is None:
            return []
        fields = (await self.operator.spec(action.tool)).schema.get("properties", {}).items()
        defaults = {name: field.get("default") for name, field in fields if isinstance(field, dict)}
        return differences(action.arguments, arguments, defaults)

    def _arguments(self) -> Whole | None:
        """All the arguments, as they stand in the form's box."""
        if "arguments" not in self.request.body_arguments:
            return None
        if not (typed := self.field("arguments")):
            raise ConfigError("The box is empty. Give all the arguments, or untick it to keep them as they are.")
        try:
            arguments = codec.decode(typed, most=MOST_STOWED)
        except codec.NotJSON as error:
            raise ConfigError(f"The arguments {error}. Give one complete JSON object.") from None
        if not isinstance(arguments, dict):
            raise ConfigError("The arguments must be one JSON object.")
        return Whole(arguments)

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


def _asked(action: ActionRecord) -> str:
    """Ends the sentence about a decision, with what the tool had asked."""
    return f": {codec.clean(action.summary, 200)}" if action.summary else "."
