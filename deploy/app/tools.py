"""The tools that the workers serve. Put yours here, and what they import in requirements.txt.

These samples call no service: each waits about as long as one would take, and makes its answer up.
"""

import asyncio
import logging
import random

from executor_pool import Context, Registry, RetryLater, ToolError

registry = Registry()
log = logging.getLogger("shop")


@registry.tool(effect="read")
async def find_order(order: int) -> dict[str, int]:
    """Look an order up."""
    await asyncio.sleep(random.uniform(0.05, 0.2))
    if order % 50 == 0:
        raise ToolError(f"There is no order {order}.")
    return {"order": order, "total": 900 if order % 100 == 1 else 10 + order % 80}


@registry.tool(effect="read", rate="5/s")
async def track_parcel(order: int) -> str:
    """Ask the carrier where an order's parcel is."""
    await asyncio.sleep(random.uniform(0.1, 0.4))
    if random.random() < 0.1:
        raise RetryLater("The carrier is busy.")
    return "lost" if order % 4 == 1 else "on its way"


@registry.tool(key="{order}", approval="amount > 500")
async def refund(ctx: Context, order: int, amount: int) -> str:
    """Refund an order, once. A large refund waits for a person."""
    await asyncio.sleep(0.5)
    log.info("Refunded order %d.", order)
    return f"Refunded {amount}, with the reference {ctx.idempotency_key}."
