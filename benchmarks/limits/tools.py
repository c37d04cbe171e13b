"""The benchmark's tools. Times are on the monotonic clock, which the processes of one machine share."""

import asyncio
import os
import time

from executor_pool import Context, Limit, Registry, RetryLater

from . import provider

registry = Registry()


@registry.tool(
    effect="read",
    max_attempts=100,
    limits=[
        Limit("requests", rate=os.environ.get("BENCH_REQUESTS", "1/s")),
        Limit("tokens", rate=os.environ.get("BENCH_TOKENS", "1/s"), weight="prompt + max_tokens"),
    ],
)
def complete(ctx: Context, number: int, prompt: int, max_tokens: int, generated: int) -> None:
    """Only the provider's reply says how many tokens were used; `generated` is for the stand-in."""
    try:
        ctx.report_usage("tokens", provider.get(f"/complete/{number}/{prompt}/{generated}"))
    except provider.TooManyRequests as error:
        ctx.report_usage("tokens", 0)
        raise RetryLater(after=error.retry_after) from None


async def clock() -> float:
    return time.monotonic()


registry.add(clock, name="free")
registry.add(clock, name="twenty", rate="20/s")
registry.add(clock, name="slow", rate="1/s")
registry.add(clock, name="keyed", limits=[Limit("customer", rate="1/h", per="ctx.tenant")])


@registry.tool(concurrency=3)
async def scarce() -> None:
    await asyncio.sleep(0.02)


@registry.tool
async def hold(seconds: float, settle: float = 0) -> float:
    """Keeps a slot, and returns the share of a core that its worker used once `settle` had passed."""
    await asyncio.sleep(settle)
    before = time.process_time()
    await asyncio.sleep(seconds)
    return (time.process_time() - before) / seconds
