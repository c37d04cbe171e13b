"""A shop for programs to work on. Its tools leave a trace outside the pool."""

import gc
import os
from collections import Counter
from typing import Any, Literal

from pydantic import BaseModel

from executor_pool import Context, Registry, ToolError, toolkit
from executor_pool.toolkit import _code_program
from planner_client import File

from ..support import effects

registry = Registry()
toolkit.run_code(registry, cpu_seconds=2)
toolkit.run_code(registry, name="run_small", max_calls=20, cpu_seconds=0.2, memory_mb=16, max_bytes=1000)
_code_program.VERSION = os.environ.get("TEST_SANDBOX_VERSION", _code_program.VERSION)


class Order(BaseModel):
    id: int
    late: bool


@registry.tool(effect="read")
async def get_order(order_id: int) -> Order:
    """Look an order up."""
    if order_id < 0:
        raise ToolError("There is no such order.", code="no_order")
    return Order(id=order_id, late=order_id % 3 == 0)


@registry.tool(effect="read")
async def draw(ctx: Context) -> str:
    effects.record(f"draws-{ctx.metadata.get('case')}")
    return os.urandom(4).hex()


async def take_back(ctx: Context, arguments: dict[str, Any], output: Any) -> None:
    effects.record(f"undone-{ctx.metadata.get('case')}", what=arguments["what"])


@registry.tool(approval="amount > 100", undo=take_back, cost=1, breaker=None)
async def pay(ctx: Context, what: str, amount: int = 1, how: Literal["well", "slowly", "lost"] = "well") -> str:
    """Pay for something."""
    effects.record(f"paid-{ctx.metadata.get('case')}", what=what, amount=amount, user=ctx.user, tenant=ctx.tenant)
    if how == "slowly":
        await effects.hold_async(ctx.metadata["case"])
    if how == "lost":
        raise ConnectionResetError
    return f"paid {what}"


@registry.tool(effect="read")
async def linger(ctx: Context) -> None:
    effects.record(f"lingers-{ctx.metadata['case']}")
    await effects.hold_async(ctx.metadata["case"])


@registry.tool(concurrency=1)
async def one_by_one(ctx: Context, what: str) -> None:
    effects.record(f"paid-{ctx.metadata['case']}", what=what)
    await effects.hold_async(ctx.metadata["case"])


@registry.tool(effect="read")
def make_file() -> File:
    return File(b"twelve bytes", name="a.bin")


@registry.tool(effect="read")
def size_of(file: File) -> int:
    return len(file.data)


@registry.tool(effect="idempotent", max_attempts=1)
async def delegate(ctx: Context, code: str) -> Any:
    return (await ctx.call("run_code", {"code": code})).unwrap()


@registry.tool(effect="read")
async def census() -> dict[str, int]:
    """How many objects the worker has of the kinds that a program needs."""
    gc.collect()
    kinds = Counter(type(each).__name__ for each in gc.get_objects())
    return {kind: kinds[kind] for kind in ("Program", "Interpreter", "Printed", "Expected")}


async def echo(ctx: Context, arguments: dict[str, Any]) -> Any:
    return arguments


registry.add(echo, schema={"properties": {"from": {"type": "string"}}}, name="mail.echo-back", effect="read")
registry.add(echo, schema={}, name="sum", effect="read")


@registry.tool
async def book() -> Any:
    return {"id": 7, "odd": object()}
