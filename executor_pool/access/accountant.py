"""What a token lets a request see of usage, and do with tenants' budgets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planner_client import ConfigError

from ..audit.usage import Usage
from ..ledger.budgets import TenantBudget
from ..operations.console import Console
from .identity import Forbidden, Identity


@dataclass(slots=True)
class Accountant:
    """A planner sees its own usage, and its tenants' budgets. Only an operator changes one."""

    _identity: Identity
    _operator: Console

    async def usage(
        self, by: Sequence[str], since: float | None, until: float | None, tenant: str | None, user: str | None
    ) -> list[Usage]:
        planner = self._identity.name if self._identity.role == "planner" else None
        tenant = self._identity.tenant(tenant)
        return await self._operator.usage(by=by, since=since, until=until, tenant=tenant, user=user, planner=planner)

    async def budget(self, tenant: str | None) -> TenantBudget:
        (budget,) = await self._operator.budgets([self._tenant(tenant)])
        return budget

    async def set_budget(self, tenant: str | None, reason: str | None, **figures: Any) -> TenantBudget:
        return await self._operator.set_budget(self._tenant(tenant), **figures, by=self._signer(), reason=reason)

    async def reset_budget(self, tenant: str | None) -> TenantBudget:
        return await self._operator.reset_budget(self._tenant(tenant), by=self._signer())

    def _tenant(self, named: str | None) -> str:
        if not (tenant := self._identity.tenant(named)):
            raise ConfigError("Name the tenant whose budget is meant.")
        return tenant

    def _signer(self) -> str:
        if self._identity.role != "operator":
            raise Forbidden("To change a budget takes an operator's token, from [operators] in the token file.")
        return self._identity.name
