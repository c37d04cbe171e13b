import asyncio
import contextvars
import dataclasses
import datetime
import os
import sys
import time
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, SecretStr, field_validator

from executor_pool import Context, Limit, Registry, RetryLater, ToolError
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
    if ctx.tenant == "slow-vault":
        await asyncio.sleep(0.2)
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


class Bare(ToolError):
    def __init__(self):
        pass


class Mute(ToolError):
    def __str__(self):
        return self.never_set


async def leave():
    sys.exit(3)


async def misbehave(ctx: Context, how: str):
    record(ctx.action_id, key=ctx.idempotency_key)
    if how == "hang":
        await asyncio.Event().wait()
    if how == "exit":
        await leave()
    if how == "exit in a task":
        await asyncio.create_task(leave())
    if how == "spoil the context":
        ctx._usage = 1
        return None
    faults = {
        "status": ToolError("Not found", code=404),
        "bare": Bare(),
        "mute": Mute(""),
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
    odd = {"object": object(), "surrogate": "\ud800", "digits": 10**5000}
    return {"huge": "x" * 2**20, "deep": deep, **odd}[how]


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


@registry.tool(effect="read", rate="1/h")
def hourly():
    return time.time()


tokens = Limit("tokens", rate=["100/h"], weight="1")


@registry.tool(effect="read", limits=[tokens], **QUICK)
async def complete(ctx: Context, used: int):
    if ctx.attempt == 1:
        raise RetryLater(after=0.001, limit=tokens)
    ctx.report_usage(tokens, used)
    ctx.report_usage("tokns", used)


@registry.tool(effect="read", max_attempts=1)
def spare_login(token: str):
    raise ToolError(f"{token} is not valid")


@registry.tool(effect="read", max_attempts=1, fallback="spare_login", **QUICK)
def login(token: SecretStr):
    raise RetryLater


def lookup(ctx, arguments):
    return {"planner": ctx.planner, "got": arguments}


registry.add(
    lookup,
    description="Look something up.",
    schema={"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
    effect="read",
)
