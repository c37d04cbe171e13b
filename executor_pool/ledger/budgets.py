"""Tenants' budgets in the ledger: see runs/tenant_budgets.lua."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from planner_client.core.codec import present
from planner_client.core.results import MILLIONTHS
from planner_client.redis.store import Store

from ..tools.budgets import TENANT, Figures, in_words, period_name

_AT_ONCE = 200


class BudgetState(TypedDict):
    budget: NotRequired[dict[str, Any]]
    spent: NotRequired[dict[str, int]]
    began_at: int
    ends_at: int
    overridden: bool


class Known(TypedDict):
    """What the audit has of a tenant's period, which began at `since`."""

    tenant: str
    since: int
    calls: int
    cost: int


@dataclass(frozen=True)
class TenantBudget:
    """What a tenant may spend, and what it has in this period. A figure that is None is not limited."""

    tenant: str
    """`"*"` stands for each tenant that the policy does not name."""
    calls: int | None
    cost: float | None
    seconds: float | None
    per: str
    """Such as `"month"` or `"day"`; `"ever"` if it is not renewed."""
    spent_calls: int
    spent_cost: float
    """Of tools and models, with what the calls that wait have declared."""
    spent_seconds: float
    began_at: float | None
    renews_at: float | None
    overridden: bool
    """An operator has set some of its figures."""
    share: float | None
    """How much is spent of the figure that has the least left, where 1 is all. None if nothing is limited."""
    summary: str
    """The budget in words."""


def _tenant_budget_of(tenant: str, standing: BudgetState) -> TenantBudget:
    most, spent = standing.get("budget", {}), standing.get("spent", {"calls": 0, "cost": 0, "ms": 0})
    shares = [spent[name] / most[name] if most[name] else 1.0 for name in ("calls", "cost", "ms") if name in most]
    return TenantBudget(
        tenant=tenant,
        calls=most.get("calls"),
        cost=most["cost"] / MILLIONTHS if "cost" in most else None,
        seconds=most["ms"] / 1000 if "ms" in most else None,
        per=period_name(most.get("period")),
        spent_calls=spent["calls"],
        spent_cost=spent["cost"] / MILLIONTHS,
        spent_seconds=spent["ms"] / 1000,
        began_at=standing["began_at"] / 1000 or None,
        renews_at=standing["ends_at"] / 1000 or None,
        overridden=standing["overridden"],
        share=max(shares, default=None),
        summary=in_words(most),
    )


async def read_budgets(store: Store, tenants: Sequence[str]) -> list[TenantBudget]:
    found: list[TenantBudget] = []
    for start in range(0, len(tenants), _AT_ONCE):
        page = list(tenants[start : start + _AT_ONCE])
        found += map(_tenant_budget_of, page, await store.run("budget", {"tenants": page}))
    return found


async def override_budget(store: Store, tenant: str, figures: Figures | None, signature: dict[str, str]) -> None:
    await store.run("budget", present(tenant=tenant, figures=figures, **signature))


async def raise_spending(store: Store, known: Sequence[Known]) -> None:
    for start in range(0, len(known), _AT_ONCE):
        await store.run("budget", {"known": known[start : start + _AT_ONCE]})


async def budgeted_tenants(store: Store) -> list[str]:
    """Those that the policy or an operator names, in order. "*" may be one."""
    stated = {field.removeprefix(TENANT) async for field in _fields(store, "policy") if field.startswith(TENANT)}
    return sorted(stated | {tenant async for tenant in _fields(store, "budgets")})


async def _fields(store: Store, key: str) -> AsyncIterator[str]:
    async for page in store.scan("HSCAN", store.key(key), count=1000):
        for field in page[::2]:
            yield field.decode()
