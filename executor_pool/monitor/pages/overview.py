"""The first page: what needs a person now."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ...audit.filter import Filter, unsettled
from ...internals.flower import WorkersView
from ...operations.finder import FAILURES
from ...operations.showing import counted
from .. import text
from .base import Page

_LATE_SECONDS = 60
_RECENT_GAP_SECONDS = 86400


class Need(NamedTuple):
    tone: str
    title: str
    advice: str
    link: str | None = None


class Overview(Page):
    tab = ""

    async def get(self) -> None:
        failures = Counter(m.status for m in await self.operator.matches(unsettled(Filter(status=FAILURES))))
        needs = [*self._of_actions(failures), *self._of_tools(self.pauses), *self._of_servers()]
        tools = sorted(self.reading.status.tools, key=lambda tool: -tool.counts["queued"])
        self.show(
            "overview",
            status=self.reading.status,
            needs=needs,
            failures=failures,
            backlog=[tool for tool in tools if tool.counts["queued"]],
        )

    def _of_actions(self, failures: Counter[str]) -> Iterator[Need]:
        if count := failures["unknown"]:
            advice = "Ask the provider whether each took effect, and resolve it."
            title = f"{counted(count, 'call')} with an unknown outcome"
            yield Need("doubt", title, advice, self.link("failed", status="unknown"))
        if count := self.reading.status.stuck_lines:
            advice = "No later call for the same key starts until the one ahead is resolved."
            yield Need("danger", f"{counted(count, 'stuck ordered line')}", advice, self.link("waiting", "stuck"))
        if self.reading.vitals.approval_seconds and (count := self.reading.status.totals["awaiting_approval"]):
            advice = f"The oldest has waited for {text.span(self.reading.vitals.approval_seconds)}."
            yield Need("warning", f"{counted(count, 'call')} to approve or deny", advice, self.link("approvals"))
        if count := failures["failed"]:
            advice = "Mend each cause and replay its group, or dismiss it."
            yield Need("danger", counted(count, "failed call"), advice, self.link("failed", status="failed"))

    def _of_tools(self, pauses: dict[str, str]) -> Iterator[Need]:
        status = self.reading.status
        if not status.workers:
            yield Need("danger", "No worker is up", "Start one with executor-pool worker TOOLS.")
        for tool in status.tools:
            link, waiting = self.link("tools", tool.name), f"{counted(tool.counts['queued'], 'call')} queued."
            if tool.paused:
                yield Need("warning", f"{tool.name} is paused", f"{waiting} {pauses[tool.name]}", link)
            if tool.breaker != "closed":
                yield Need("danger", f"The breaker of {tool.name} is {tool.breaker}", waiting, link)
            if status.workers and tool.counts["queued"] and not tool.served:
                yield Need("danger", f"No worker serves {tool.name}", waiting, link)

    def _of_servers(self) -> Iterator[Need]:
        audit, look = self.watch.audit, "executor-pool audit status says more."
        if warning := self.audit_warning:
            yield Need("warning", warning, self.operator.audit_trouble(self.began) or "Start executor-pool recorder.")
        elif audit and audit.behind_seconds > _LATE_SECONDS:
            yield Need("warning", f"The audit is {text.span(audit.behind_seconds)} behind", look)
        if audit and any(gap.until > self.reading.status.at - _RECENT_GAP_SECONDS for gap in audit.gaps):
            yield Need("warning", "The audit has a gap in the last day", look)
        for finding in self.watch.findings:
            if finding.level == "problem":
                yield Need("warning", f"Redis fails the {finding.check} check", "executor-pool doctor says what to do.")


class Root(WorkersView):  # type: ignore[misc]
    """Leads to the overview. Programs still get Flower's list of workers."""

    async def get(self) -> None:
        if self.get_argument("json", None):
            await super().get()
        else:
            self.redirect(f"{self.application.root}/pool/")
