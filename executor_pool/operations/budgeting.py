"""An operator's reading and changing of tenants' budgets."""

from collections.abc import Sequence
from dataclasses import dataclass

from planner_client.core.calls import check_label
from planner_client.core.errors import ConfigError
from planner_client.redis.store import Store

from ..audit.filter import Filter
from ..audit.location import AuditUnavailable
from ..audit.usage import Usage
from ..ledger.budgets import TenantBudget, budgeted_tenants, override_budget, read_budgets
from ..tools.budgets import Figures
from .tenant_budgets import count_recorded_spending
from .trail import Trail


@dataclass(frozen=True)
class Budgeting:
    store: Store
    trail: Trail

    async def read(self, tenants: Sequence[str] | None) -> list[TenantBudget]:
        names = [tenants] if isinstance(tenants, str) else tenants
        for name in names or ():
            check_label("tenant", name)
        return await read_budgets(self.store, await budgeted_tenants(self.store) if names is None else names)

    async def change(self, tenant: str, figures: Figures | None, signature: dict[str, str]) -> TenantBudget:
        """Overrides a tenant's budget. Without figures, it goes back to the policy's."""
        (before,) = await self.read([tenant])
        if figures == {}:
            raise ConfigError("Give calls, cost, seconds or a period to set.")
        if figures and figures.keys() == {"period"} and before.share is None:
            raise ConfigError(f"The tenant {tenant!r} has no budget. Give calls, cost or seconds with the period.")
        await override_budget(self.store, tenant, figures, signature)
        try:
            await self.trail.catch_up()
            await count_recorded_spending(self.store, self._usage, tenant)
        except AuditUnavailable as error:  # the recorder does the same, once it reads the command
            self.trail.warn(error)
        return (await self.read([tenant]))[0]

    async def _usage(self, which: Filter) -> list[Usage]:
        return await self.trail.ask(lambda audit: audit.usage.sums(["tenant"], which))
