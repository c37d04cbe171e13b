"""The tools as the pool runs them."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from executor_pool import Context, Registry, RetryLater, ToolError

from . import provider
from .records import Record
from .workload import EXPORTS_AT_ONCE, MAX_ATTEMPTS, SEARCHES_PER_SECOND

registry = Registry()


@contextmanager
def _request(ctx: Context, job: str, twist: str) -> Iterator[Record]:
    try:
        with provider.request(ctx.action_id, ctx.tool, job, twist, ctx.attempt) as receipt:
            yield receipt
    except provider.Refusal:
        raise ToolError("The provider refused.") from None
    except provider.Busy:
        raise RetryLater from None


async def _awaiting(ctx: Context, job: str, twist: str, seconds: float) -> Record:
    with _request(ctx, job, twist) as receipt:
        await asyncio.sleep(seconds)
    return receipt


def _blocking(ctx: Context, job: str, twist: str, seconds: float) -> Record:
    with _request(ctx, job, twist) as receipt:
        time.sleep(seconds)
    return receipt


for _name, _function, _options in (
    ("lookup", _awaiting, {"effect": "read"}),
    ("search", _awaiting, {"effect": "read", "rate": f"{SEARCHES_PER_SECOND}/s"}),
    ("export", _blocking, {"effect": "idempotent", "concurrency": EXPORTS_AT_ONCE}),
    ("send", _awaiting, {}),
    ("refund", _blocking, {"key": "{job}"}),
    ("notify", _awaiting, {}),
):
    registry.tool(name=_name, max_attempts=MAX_ATTEMPTS, backoff=(0.05, 0.5), **_options)(_function)
