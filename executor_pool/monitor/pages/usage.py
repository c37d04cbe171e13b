"""A month's usage by day and by tenant, with each tenant's budget; or one tenant's, by tool and by user."""

from datetime import UTC, datetime, timedelta
from functools import partial

from ...audit.location import AuditUnavailable
from ...audit.usage import Usage, total_of
from ...operations.showing import month_span, spent_in_words
from .base import Page


class UsagePage(Page):
    tab = "usage"

    async def get(self) -> None:
        now, tenant = datetime.fromtimestamp(self.reading.status.at, UTC), self.field("tenant")
        began, ended = month_span(self.field("month") or f"{now:%Y-%m}")
        ask = partial(self.operator.usage, since=began.timestamp(), until=ended.timestamp(), tenant=tenant)
        try:
            found = {by: await ask(by=by) for by in ("day", *(("tool", "user") if tenant else ("tenant",)))}
            has_gap = any(
                (gap.since or 0) < ended.timestamp() and gap.until > began.timestamp()
                for gap in await self.operator.gaps()
            )
            trouble = ""
        except AuditUnavailable as error:
            found, has_gap, trouble = {}, False, str(error)
        by_day = {each.day: each for each in found.get("day", ())}
        dates = (f"{began + timedelta(days=number):%Y-%m-%d}" for number in range((ended - began).days))
        total = total_of(list(by_day.values()))
        tenants = [Usage(tenant=tenant)] if tenant else await self._tenants(found.get("tenant", []))
        budgets = await self.operator.budgets([each.tenant for each in tenants if each.tenant])
        self.show(
            "usage",
            tenant=tenant,
            began=began,
            earlier=f"{began - timedelta(days=1):%Y-%m}",
            later=f"{ended:%Y-%m}" if ended <= now else None,
            trouble=trouble,
            has_gap=has_gap,
            total=total,
            days=[by_day.get(date) or Usage(day=date) for date in dates],
            measure="cost" if total.cost else "calls" if total.calls else "tokens",
            tenants=tenants,
            parts={by: self._page_of_groups(by, found[by]) for by in ("tool", "user") if by in found},
            budgets={budget.tenant: budget for budget in budgets},
            spent_in_words=spent_in_words,
        )

    async def _tenants(self, used: list[Usage]) -> list[Usage]:
        """Those that have a budget of their own and have used nothing come last."""
        active = {each.tenant for each in used}
        idle = [Usage(tenant=name) for name in await self.operator.budgeted_tenants() if name not in active]
        return self._page_of_groups("tenant", used + idle)

    def _page_of_groups(self, by: str, groups: list[Usage]) -> list[Usage]:
        """A name that is exactly what the filter says comes first."""
        named = [each for each in groups if self.mentions(getattr(each, by))]
        if words := self.field("filter"):
            named.sort(key=lambda each: getattr(each, by) != words)
        return list(self.page_of(named, f"skip-{by}"))
