"""Tools that leave their effects in `pool.effects`, and a provider's books that can be asked about them."""

import asyncio
import json
import os
import threading
from pathlib import Path

from executor_pool import Context, Registry, ToolError
from tests.support.effects import hold, hold_async, record

registry = Registry()


def was_charged(order_id: str):
    record("asked", order_id=order_id)
    books = Path(os.environ["TEST_FOLDER"], "charged.jsonl")
    if not books.exists() or order_id not in [json.loads(line)["order_id"] for line in books.read_text().splitlines()]:
        raise ToolError("The provider has no such charge.")
    return "found"


def charge(order_id: str):
    record("begun", order_id=order_id)
    hold(order_id)
    record("charged", order_id=order_id)
    return "charged"


registry.add(charge, key="{order_id}", reconcile=was_charged, reconcile_after=2, timeout=0.5)
registry.add(charge, name="patient_charge", key="{order_id}", reconcile=was_charged, reconcile_after=2)
registry.add(charge, name="plain_charge", key="{order_id}")


@registry.tool(key="{order_id}", reconcile=was_charged, reconcile_after=2, timeout=0.5)
async def charge_on_a_thread(order_id: str):
    return await asyncio.to_thread(charge, order_id)


@registry.tool(key="{order_id}")
async def pay(order_id: str):
    record("paid", order_id=order_id)
    return order_id


@registry.tool(effect="read")
async def whose(ctx: Context):
    return ctx.tenant


@registry.tool(effect="read", rate="100/h")
async def search():
    return "found"


@registry.tool(effect="read", timeout=0.1, backoff=(0, 0), breaker=None)
def hang():
    threading.Event().wait()


@registry.tool(effect="read")
async def slow(name: str):
    record("slow")
    await hold_async(name)


@registry.tool(effect="read")
async def large(size: int, after: str | None = None, padding: str = ""):
    await (hold_async(after) if after else asyncio.sleep(0))
    return "x" * size
