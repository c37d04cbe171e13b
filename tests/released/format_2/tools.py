"""The tools that format 2's data has besides those of format 1. They too must not change."""

import os
from datetime import datetime
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4

from pydantic import AfterValidator, BaseModel, Field

from executor_pool import Context, Deferred, File, Limit, OutcomeUnknown, RetryLater, ToolError
from tests.support.effects import record

from ..format_1.tools import MAKING, registry

_is_making, _is_before_deploy = MAKING in os.environ, os.environ.get(MAKING) == "before the deploy"
_one_parcel = Limit("parcel", per="parcel", ordered=True)


def _done(ctx, output):
    record("done", tool=ctx.tool, action=ctx.action_id, idempotency_key=ctx.idempotency_key, output=output)
    return output


class Money(BaseModel):
    amount: Decimal
    currency: str = "USD"


@registry.tool(key="{account}")
def close_account(ctx: Context, account: UUID):
    return _done(ctx, f"Closed {account}")


@registry.tool(key="{at}")
def reserve(ctx: Context, at: datetime):
    return _done(ctx, "Reserved")


@registry.tool(key="{money}")
def donate(ctx: Context, money: Money):
    return _done(ctx, "Donated")


@registry.tool(key="{env}")
def restart(ctx: Context, env: Annotated[str, AfterValidator(str.lower)]):
    return _done(ctx, f"Restarted {env}")


@registry.tool(key="{customer}", approval=True)
def invoice(ctx: Context, customer: str, reference: Annotated[UUID, Field(default_factory=uuid4)]):
    return _done(ctx, f"Invoiced {customer}")


@registry.tool(cost=1 if _is_before_deploy else 2)
def repriced(ctx: Context):
    return _done(ctx, "Repriced")


@registry.tool(key="{account}", subject="account:{account}")
def delete_account(ctx: Context, account: str):
    ctx.require_approval(f"Refund 5 to {account}")
    ctx.require_approval(f"Delete {account}")
    return _done(ctx, f"Deleted {account}")


@registry.tool(limits=[_one_parcel])
def label(ctx: Context, parcel: str, how: str = "well"):
    if how == "doubt":
        raise OutcomeUnknown("The reply was lost.")
    return _done(ctx, f"Labelled {parcel}")


@registry.tool
def render(ctx: Context, job: str):
    if not _is_making:
        _done(ctx, f"Started {job}")
    raise Deferred(token=job)


@registry.tool
def encode(ctx: Context, video: str):
    if ctx.checkpoint:
        return f"Encoded {ctx.checkpoint}"
    ctx.save_checkpoint(f"job-{video}")
    raise Deferred(poll=600)


@registry.tool(effect="read", cache_for=7200)
def rate_of(currency: str):
    return 1.1


@registry.tool(effect="idempotent", key="{order_id}")
def checkout(ctx: Context, order_id: str, then: str):
    sent = ctx.call("send", {"to": f"{order_id}@example.com"})
    if then == "ask":
        ctx.require_approval(f"Check out {order_id}")
    elif _is_making:
        raise RetryLater(after=600, alone=True) if then == "retry" else ToolError("The shop is closed.")
    return sent.output


def _release_seat(ctx, arguments, output):
    return _done(ctx, f"Released {arguments['seat']}")


@registry.tool(key="{seat}", undo=_release_seat)
def take_seat(ctx: Context, seat: str):
    return _done(ctx, f"Took {seat}")


@registry.tool(effect="read")
def report(name: str):
    return {"table": File(f"name\n{name}\n", f"{name}.csv")}


@registry.tool(approval=True)
def file_away(ctx: Context, file: File):
    return _done(ctx, file.data.decode())


registry.schedule("rates", "rate_of", {"currency": "EUR"}, cron="0 14 * * *", timezone="Europe/Oslo")
