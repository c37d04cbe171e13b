"""Decisions on many failures at once."""

from collections import Counter
from typing import Any, NoReturn

from planner_client.core.errors import ConfigError, Refused

from ...operations.bulk import BulkReport
from ...operations.showing import counted, sampled
from .base import FINAL, Command

_QUESTIONS = {
    "replay": ("Replay", "Replay {}?"),
    "dismiss": ("Dismiss", "Take {} off this list?"),
    "succeeded": ("Resolve as succeeded", "Record that {} took effect?"),
    "failed": ("Resolve as failed", "Record that {} took no effect, and may run again?"),
}
_MESSAGES_SHOWN = 20


class DecideMany(Command):
    """On the actions whose ids are given."""

    async def post(self, verb: str) -> None:
        which = " ".join(self.get_body_arguments("id")).split()
        if not which:
            raise ConfigError("Tick at least one action.")
        if self.is_unconfirmed():
            await self._ask_about(verb, which)
        if verb == "replay":
            allow_unknown = bool(self.field("allow_unknown"))
            report = await self.operator.replay_many(
                which, allow_unknown=allow_unknown, skip_repeats=True, **self.signature
            )
            self._report("Replayed", report)
        elif verb == "dismiss":
            self._report("Dismissed", await self.operator.dismiss_many(which, **self.signature))
        else:
            outcome: Any = verb
            self._report(f"Resolved as {verb}:", await self.operator.resolve_many(which, outcome, **self.signature))

    async def _ask_about(self, verb: str, ids: list[str]) -> NoReturn:
        groups = await self.operator.failures_among(ids)
        if not groups:
            raise Refused("None of these is still a failure to decide on.")
        lines, risk = [FINAL] if verb in ("succeeded", "failed") else [], ""
        if verb == "replay":
            outlook = await self.operator.replay_outlook(ids)
            lines += [f"Will skip {_with_a_reason(outlook.skipped)}"] if outlook.skipped else []
            if outlook.risky:
                lines.append(
                    f"The pool cannot tell whether {len(outlook.risky):,} of them ran since. Ask the provider."
                )
                risk = "Replay those too, though they may take effect twice"
        if len(groups) > 1:
            lines.append(f"They failed for {len(groups):,} different causes.")
        lines += [line for group in groups for line in sampled(group.messages, _MESSAGES_SHOWN)]
        button, title = _QUESTIONS[verb]
        tools = ", ".join(sorted({group.tool for group in groups}))
        self.ask(button, title.format(f"{counted(len(ids), 'action')} of {tools}"), lines, risk=risk)

    def _report(self, did: str, report: BulkReport) -> None:
        message = f"{did} {counted(len(report.done), 'action')}."
        if report.skipped:
            message += f" Skipped {_with_a_reason(report.skipped)}"
        if not report.done:
            raise Refused(message)
        self.done(message)


def _with_a_reason(skipped: dict[str, str]) -> str:
    reason, count = Counter(skipped.values()).most_common(1)[0]
    return f"{len(skipped):,}{'' if count == len(skipped) else ', such as'}: {reason}"
