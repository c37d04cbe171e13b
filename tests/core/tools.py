import asyncio
import contextvars
import dataclasses
import datetime
import os
import sys
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, field_validator

from executor_pool import Context, Registry, RetryLater, ToolError
from tests.support.effects import hold, hold_async, record, released

session = contextvars.ContextVar("session", default=None)
QUICK = {"backoff": (0.001, 0.01), "breaker": None}


@asynccontextmanager
async def lifespan():
    record("lifespan", event="opened")
    yield {"pid": os.getpid()}
    record("lifespan", event="closed")


registry = Registry(lifespan=lifespan)


@registry.middleware
async def per_tenant(ctx, call_next):
    if ctx.tenant == "vault-down" and ctx.attempt == 1:
        raise ConnectionError("no credentials yet")
    session.set(f"session of {ctx.tenant}")
    output = await call_next()
    if ctx.tenant == "commit-fails":
        raise ToolError("too late to vouch")
    return output


@registry.tool(effect="read")
async def echo(value: Any = None):
    return value


@registry.tool(effect="read")
def whoami(ctx: Context):
    fields = ("action_id", "attempt", "idempotency_key", "planner", "run_id", "tenant", "metadata", "state")
    return {"session": session.get(), **{name: getattr(ctx, name) for name in fields}}


class Line(BaseModel):
    sku: str

    @field_validator("sku")
    @classmethod
    def known(cls, sku):
        if sku == "gone":
            raise ValueError("that article is discontinued")
        return sku


@dataclasses.dataclass
class Receipt:
    line: Line
    total: Decimal
    on: datetime.date


@registry.tool(rate="2/h")
def buy(line: Line, total: Decimal, on: datetime.date) -> Receipt:
    return Receipt(line, total, on)


@registry.tool(key="{order_id}", **QUICK)
def refund(ctx: Context, order_id: str, amount: Decimal = Decimal(5), wait: bool = False):
    record("refunds", order=order_id, key=ctx.idempotency_key)
    if wait:
        hold(order_id)
    if order_id.startswith("missing") and not released(order_id):
        raise ToolError("No such order")
    return {"refunded": amount}


@registry.tool(**QUICK)
async def send(ctx: Context, to: str):
    record("sent", to=to, key=ctx.idempotency_key)
    if to.startswith("bounce") and not released(to):
        raise ToolError("It bounced")
    return to


async def misbehave(ctx: Context, how: str):
    record(ctx.action_id, key=ctx.idempotency_key)
    if how == "hang":
        await asyncio.Event().wait()
    if how == "exit":
        sys.exit(3)
    faults = {
        "refuse": ToolError("No such order"),
        "later": RetryLater(),
        "listed": ConnectionRefusedError("hunter2"),
        "crash": KeyError("hunter2"),
    }
    if how in faults:
        raise faults[how]
    deep = []
    for _ in range(100):
        deep = [deep]
    return {"huge": "x" * 2**20, "object": object(), "nan": float("nan"), "deep": deep, "surrogate": "\ud800"}[how]


for effect in ("read", "idempotent", "write"):
    options = {"effect": effect, "max_attempts": 3, "retry_on": ConnectionRefusedError, **QUICK}
    registry.add(misbehave, name=f"misbehave_{effect}", **options)
    registry.add(misbehave, name=f"hasty_{effect}", timeout=0.2, **options)


@registry.tool(effect="read", **QUICK)
def exhausted():
    return next(iter(()))


@registry.tool(effect="read", **QUICK)
async def throttled(ctx: Context):
    record("throttled")
    if ctx.attempt == 1:
        raise RetryLater(after="0.3")


@registry.tool(effect="read")
async def held(name: str):
    record(name)
    await hold_async(name)
    return os.getpid()


@registry.tool(effect="read", queue="gpu")
def render():
    return os.getpid()


@registry.tool(effect="read", rate="20/s")
async def metered():
    record("metered")


def lookup(ctx, arguments):
    return {"planner": ctx.planner, "got": arguments}


registry.add(
    lookup,
    description="Look something up.",
    schema={"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
    effect="read",
)
