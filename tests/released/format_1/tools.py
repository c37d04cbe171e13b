"""The tools behind the pinned data. Their signatures and options are part of that data, so they must not change.

While the data is made, some tools hang or ask for a retry. On a later release they all go straight through.
Each write leaves a line in `pool.effects("done")`.
"""

import os
import time
from decimal import Decimal

from pydantic import SecretStr

from executor_pool import ApprovalRequest, Context, Limit, OutcomeUnknown, Registry, RetryLater, ToolError
from tests.support.effects import record

MAKING = "MAKING_RELEASED_DATA"

registry = Registry()
_is_making = MAKING in os.environ


def _done(ctx, output):
    record("done", tool=ctx.tool, action=ctx.action_id, idempotency_key=ctx.idempotency_key, output=output)
    return output


def _hang():
    while _is_making:
        time.sleep(1)


@registry.tool(effect="read", cost=0.25)
def echo(text: str = "", times: int = 1):
    return text * times


@registry.tool
def send(ctx: Context, to: str, subject: str = "Hello"):
    return _done(ctx, f"{subject} to {to}")


@registry.tool(key="{order_id}")
def refund(ctx: Context, order_id: str, amount: Decimal = Decimal("5.00")):
    return _done(ctx, f"Refunded {order_id}")


@registry.tool(key="{invoice}-{amount}")
def settle(ctx: Context, invoice: int, amount: Decimal):
    return _done(ctx, f"Settled {invoice}")


@registry.tool(key="{number}")
def ship(ctx: Context, number: int = 7):
    return _done(ctx, f"Shipped {number}")


@registry.tool(key="{amount}")
def tip(ctx: Context, amount: Decimal):
    return _done(ctx, "Tipped")


@registry.tool(key="{account}")
def unlock(ctx: Context, account: str, pin: SecretStr | None = None):
    return _done(ctx, f"Unlocked {account} with {len(pin or '')} digits")


@registry.tool(key="{order_id}", approval="amount > 100", cost="amount / 100")
def pay(ctx: Context, order_id: str, amount: Decimal, currency: str = "USD", pin: SecretStr | None = None):
    return _done(ctx, f"Paid {amount} {currency}")


@registry.notifier
def tell_people(ctx: Context, request: ApprovalRequest):
    if _is_making and request.arguments.get("order_id") == "untold":
        raise RetryLater(after=600, alone=True)
    record("notices", action=request.action_id, arguments=request.arguments)


@registry.tool(key="{order_id}")
def book(ctx: Context, order_id: str, how: str = "well"):
    if how == "refuse":
        raise ToolError("There is no room.", code="sold_out")
    output = _done(ctx, f"Booked {order_id}")
    if how == "doubt":
        raise OutcomeUnknown("The reply was lost.")
    return output


def was_charged(ctx: Context, order_id: str):
    if _is_making and order_id == "unsettled":
        raise RetryLater(after=600, alone=True)
    return f"Charged {order_id}"


@registry.tool(key="{order_id}", reconcile=was_charged)
def charge(ctx: Context, order_id: str):
    _done(ctx, f"Charged {order_id}")
    raise OutcomeUnknown("The reply was lost.")


@registry.tool(effect="idempotent")
def export(ctx: Context, pages: int):
    if _is_making:
        ctx.save_checkpoint({"page": 2})
        raise RetryLater(after=600, alone=True)
    return {"pages": pages, "from": ctx.checkpoint}


@registry.tool(effect="read", concurrency=1)
def slow_read(ctx: Context, name: str):
    ctx.save_checkpoint(ctx.checkpoint or {"attempt": ctx.attempt})
    ctx.progress("Reading", done=1, total=3)
    _hang()
    return {"name": name, "checkpoint": ctx.checkpoint}


@registry.tool(key="{name}")
def slow_write(ctx: Context, name: str):
    _done(ctx, name)
    _hang()
    return name


@registry.tool(effect="read", rate="2/h")
def search(query: str):
    return query


@registry.tool(effect="read", limits=[Limit("tokens", rate="100/h", per="ctx.tenant", weight="tokens")])
def complete(tokens: int):
    return tokens


@registry.tool(key="{title}")
def publish(ctx: Context, title: str):
    return _done(ctx, f"Published {title}")


@registry.tool(effect="read")
def note(ctx: Context, text: str):
    ctx.memory["note"] = text
    return text
