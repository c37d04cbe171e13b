"""Usage, and tenants' budgets."""

import math
from typing import Annotated, Literal

import fastapi
from fastapi import APIRouter, Request
from pydantic import AwareDatetime, Field, WithJsonSchema
from typing_extensions import TypedDict

from ..audit.usage import Grouping, Usage
from ..ledger.budgets import TenantBudget
from .callers import accountant_of
from .shapes import Body, Label, Query, Reason, Tenant, described

router = APIRouter(tags=["usage"])

_Most = Annotated[float, Field(ge=0, lt=1e8)] | Literal["none"] | None
_Moment = Annotated[
    AwareDatetime, WithJsonSchema({"anyOf": [{"type": "string", "format": "date-time"}, {"type": "number"}]})
]


class UsageQuery(Query):
    by: list[Grouping] = Field(default=["tenant"], max_length=5)
    """What to split it by. It may be given several times."""
    since: _Moment | None = None
    """Unix seconds, or a time like 2030-01-01T00:00:00Z."""
    until: _Moment | None = None
    tenant: Tenant = None
    user: Label | None = None


class BudgetQuery(Query):
    tenant: Tenant = None


class BudgetChange(Body):
    """A figure that is left out stays as it is, and "none" lifts one."""

    tenant: Tenant = None
    calls: Annotated[int, Field(ge=0, lt=10**8)] | Literal["none"] | None = None
    cost: _Most = None
    """Of tools and models together."""
    seconds: _Most = None
    per: Annotated[str, Field(max_length=50)] | None = None
    """The period, such as month or day; or ever."""
    reason: Reason = None


@described
class UsageList(TypedDict):
    usage: list[Usage]


@router.get("/v1/usage")
async def get_usage(request: Request, query: Annotated[UsageQuery, fastapi.Query()]) -> UsageList:
    """Sums up calls, tokens and cost from the audit. A planner gets its own, and an operator every planner's."""
    since, until = (moment.timestamp() if moment else None for moment in (query.since, query.until))
    return UsageList(usage=await accountant_of(request).usage(query.by, since, until, query.tenant, query.user))


@router.get("/v1/budget")
async def get_budget(request: Request, query: Annotated[BudgetQuery, fastapi.Query()]) -> TenantBudget:
    """Says what a tenant may spend, and what it has spent in this period."""
    return await accountant_of(request).budget(query.tenant)


@router.put("/v1/budget")
async def set_budget(request: Request, change: BudgetChange) -> TenantBudget:
    """Changes a tenant's budget at once. It takes an operator's token."""
    given = change.model_dump(include={"calls", "cost", "seconds"})
    most = {name: math.inf if figure == "none" else figure for name, figure in given.items()}
    return await accountant_of(request).set_budget(change.tenant, change.reason, **most, per=change.per)


@router.delete("/v1/budget")
async def reset_budget(request: Request, query: Annotated[BudgetQuery, fastapi.Query()]) -> TenantBudget:
    """Goes back to the policy's figures. It takes an operator's token."""
    return await accountant_of(request).reset_budget(query.tenant)
