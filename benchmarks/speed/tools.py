"""The pool as shipped: every call is validated, keyed, limited, leased, journalled and shown to Flower."""

import asyncio

from executor_pool import Registry

registry = Registry()
NEVER_BINDS = "10000000/s"


@registry.tool(rate=NEVER_BINDS)
async def noop(x: int) -> int:
    return x


@registry.tool(rate=NEVER_BINDS)
def sync_noop(x: int) -> int:
    return x


@registry.tool(rate=NEVER_BINDS)
async def wait(x: int) -> int:
    await asyncio.sleep(0.1)
    return x
