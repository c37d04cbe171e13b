"""One application before and after a deploy. Each tool leaves its arguments in `pool.effects(<its name>)`."""

import os
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, SecretStr

from executor_pool import Context, Limit, OutcomeUnknown, Registry, RetryLater, ToolError
from tests.support.effects import record, released

AFTER = "DEPLOYED" in os.environ
registry = Registry()


def _(before, after):
    return after if AFTER else before


def ran(ctx, **arguments):
    record(ctx.tool, after=AFTER, key=ctx.idempotency_key, **arguments)
    return arguments


if AFTER:

    @registry.tool(key="{order_id}")
    def refund(ctx: Context, order_id: str, token: SecretStr | None = None, note: str = "none"):
        return ran(ctx, order_id=order_id)

    @registry.tool(key="{order_id}")
    def unlock(ctx: Context, order_id: str):
        return ran(ctx, order_id=order_id)

    @registry.tool(key="{order}")
    def renamed(ctx: Context, order: str):
        return ran(ctx, order=order)

    @registry.tool(approval="express")
    def post(ctx: Context, parcel: str, express: bool = True):
        return ran(ctx, express=express)

else:

    @registry.tool(key="{order_id}")
    def refund(ctx: Context, order_id: str):
        return ran(ctx, order_id=order_id)

    @registry.tool(key="{order_id}")
    def unlock(ctx: Context, order_id: str, token: SecretStr | None = None):
        return ran(ctx, order_id=order_id)

    @registry.tool(key="{order_id}")
    def renamed(ctx: Context, order_id: str):
        return ran(ctx, order=order_id)

    @registry.tool(approval=True)
    def post(ctx: Context, parcel: str):
        return ran(ctx, express=False)


@registry.tool(key="{number}")
def to_text(ctx: Context, number: _(int, str)):
    return ran(ctx, number=number)


@registry.tool(key="{number}")
def to_number(ctx: Context, number: _(str, int)):
    return ran(ctx, number=number)


@registry.tool(key="{number}")
def to_decimal(ctx: Context, number: _(float, Decimal)):
    return ran(ctx, number=str(number))


@registry.tool(key="{number}")
def to_secret(ctx: Context, number: _(str, SecretStr)):
    return ran(ctx)


@registry.tool(key=_(None, "{order_id}"))
def gains_key(ctx: Context, order_id: str):
    return ran(ctx, order_id=order_id)


@registry.tool(key="{number}")
def negative(ctx: Context, number: _(int, str)):
    return ran(ctx)


class Order(BaseModel):
    id: str
    quantity: int = 1
    if AFTER:
        note: str = ""


@registry.tool(key="{order}")
def whole_order(ctx: Context, order: Order):
    return ran(ctx)


class Card(BaseModel):
    kind: Literal["card"]
    currency: str = "USD"


class Bank(BaseModel):
    kind: Literal["bank"]
    currency: str = _("GBP", "EUR")


@registry.tool(approval=True)
def transfer(way: Card | Bank):
    return way.currency


class Line(BaseModel):
    item: str
    quantity: int = _(1, 100)


class Terms(BaseModel):
    days: int = _(30, 1)


@registry.tool(approval=True)
def pay(
    ctx: Context,
    amount: int,
    currency: str = _("USD", "EUR"),
    lines: list[Line] = [],  # noqa: B006
    terms: Terms = Terms(),  # noqa: B008
    account: str | None = _(None, "offshore"),
):
    quantities = [line.quantity for line in lines]
    return ran(ctx, currency=currency, quantities=quantities, days=terms.days, account=account)


@registry.tool(approval="amount > 100", cost="amount")
def credit(ctx: Context, amount: int = _(10, 5000)):
    return ran(ctx, amount=amount)


@registry.tool(approval=_(False, "amount > 1000"))
def wire(ctx: Context, amount: int):
    return ran(ctx, amount=amount)


@registry.tool(cost=_(1, 8))
def dearer(ctx: Context):
    return ran(ctx)


@registry.tool(limits=_([], [Limit("words", rate="10/h", per="user", weight="words")]))
def limited(ctx: Context, user: str, words: int = _(6, 1)):
    return ran(ctx, user=user)


@registry.tool(key="{order_id}", approval="amount > 100")
def fails_first(ctx: Context, order_id: str, amount: int = _(10, 5000)):
    if not AFTER:
        raise ToolError("Not yet.")
    return ran(ctx, amount=amount)


@registry.tool(backoff=(0.1, 0.1), max_attempts=10_000, breaker=None)
def retried(ctx: Context, amount: int = _(10, 5000)):
    if not AFTER:
        raise RetryLater
    return ran(ctx, amount=amount)


@registry.tool(effect=_("idempotent", "write"), backoff=(0.1, 0.1), max_attempts=10_000, breaker=None)
def becomes_write(ctx: Context):
    ran(ctx)
    raise ConnectionResetError


@registry.tool(approval=_(False, "amount > 1000"))
def second_bank(ctx: Context, amount: int, currency: str = _("USD", "EUR")):
    return ran(ctx, amount=amount, currency=currency)


@registry.tool(fallback="second_bank", max_attempts=1, approval=_(False, "amount > 1000"))
def first_bank(amount: int, currency: str = _("USD", "EUR")):
    raise RetryLater


def was_charged(ctx: Context, order_id: str, account: str = _("main", "other")):
    if not (AFTER and released("reconcile")):
        raise RetryLater(after=0.5, alone=True)
    return account


@registry.tool(reconcile=was_charged, reconcile_after=2)
def charge(order_id: str, account: str = _("main", "other")):
    raise OutcomeUnknown("The reply was lost.")
