"""The demo's tools, written as yours would be."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from executor_pool import Context, Registry, RetryLater

from .service import RATE


@asynccontextmanager
async def lifespan() -> AsyncIterator[httpx.AsyncClient]:
    async with httpx.AsyncClient(base_url=os.environ["DEMO_SHOP_URL"], timeout=60, trust_env=False) as http:
        await http.post("/hello")  # httpx loads much at its first request
        yield http


registry = Registry(lifespan=lifespan)


async def _ask(ctx: Context, path: str) -> None:
    reply = await ctx.state.post(path)
    if reply.status_code in (429, 503):
        raise RetryLater(f"The shop answered {reply.status_code}.", after=reply.headers.get("retry-after"))
    reply.raise_for_status()


@registry.tool(effect="read", backoff=(0.2, 2), breaker=None)
async def track_parcel(ctx: Context, parcel: int) -> str:
    """Say where a parcel is."""
    await _ask(ctx, f"/track/{parcel}")
    return f"Parcel {parcel} is on its way."


@registry.tool(effect="read", rate=f"{RATE}/s")
async def get_quote(ctx: Context, item: int) -> str:
    """Get the price of an item."""
    await _ask(ctx, f"/quote/{item}")
    return f"Item {item} costs 9.50."


@registry.tool(key="{order}", approval="amount > 100")
async def refund(ctx: Context, order: int, amount: float) -> str:
    """Refund an order, once."""
    await _ask(ctx, f"/refund/{order}")
    return f"Refunded {amount:.2f} on order {order}."


@registry.tool(max_attempts=3, backoff=(0.1, 1))
async def send_receipt(ctx: Context, order: int) -> str:
    """Mail an order's receipt to its customer."""
    await _ask(ctx, f"/mail/{order}")
    return f"Sent the receipt for order {order}."


@registry.tool(effect="read")
async def sales_report(ctx: Context, month: int) -> str:
    """Sum up a month's sales, which is slow."""
    await _ask(ctx, f"/report/{month}")
    return f"Month {month} was a good one."
