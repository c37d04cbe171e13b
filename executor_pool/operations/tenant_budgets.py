"""Has a budget count what its tenant had spent before the budget was set, or before Redis lost its data."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

from planner_client.core.results import MILLIONTHS
from planner_client.redis.store import Store

from ..audit.filter import Filter
from ..audit.usage import Usage
from ..ledger.budgets import Known, budgeted_tenants, raise_spending, read_budgets

ByTenant = Callable[[Filter], Awaitable[Sequence[Usage]]]


async def count_recorded_spending(store: Store, usage: ByTenant, tenant: str = "*") -> None:
    """Raises the spending of one tenant, or of all, to what the audit has of the period."""
    if tenant == "*" and not await budgeted_tenants(store):
        return
    only = None if tenant == "*" else tenant
    tenants = [only] if only else [each.tenant for each in await usage(Filter()) if each.tenant]
    periods: dict[float, set[str]] = defaultdict(set)
    for budget in await read_budgets(store, tenants):
        if budget.share is not None:
            periods[budget.began_at or 0].add(budget.tenant)
    for began_at, its_tenants in periods.items():
        known = [
            Known(
                tenant=each.tenant, since=round(began_at * 1000), calls=each.calls, cost=round(each.cost * MILLIONTHS)
            )
            for each in await usage(Filter(tenant=only, since=began_at or None))
            if each.tenant and each.tenant in its_tenants
        ]
        await raise_spending(store, known)
