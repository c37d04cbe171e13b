"""Tools on a worker that may start one thread for them, and whose lifespan fails at the test's word."""

import asyncio
import os
import sys
import threading
from contextlib import asynccontextmanager

from executor_pool import Registry
from tests.support.effects import hold, hold_async, record


async def refresh_tokens():
    await hold_async("refresh")
    raise OSError("The token could not be refreshed.")


@asynccontextmanager
async def lifespan():
    if os.environ.get("NO_API_KEY"):
        sys.exit("Set API_KEY.")
    async with asyncio.TaskGroup() as group:
        group.create_task(refresh_tokens())
        yield


def start_within_limit(thread, start=threading.Thread.start):
    if thread.name == "tool_1":
        raise RuntimeError("can't start new thread")
    start(thread)


threading.Thread.start = start_within_limit
registry = Registry(lifespan=lifespan)


@registry.tool(max_attempts=2, backoff=(0, 0))
def pay(name: str) -> None:
    record(name)
    hold("pay")
