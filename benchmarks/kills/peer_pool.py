"""The pool as shipped. A tool is a write unless it says otherwise, so there is nothing safer to choose."""

import os
import sys

from executor_pool import Registry
from planner_client import Client

from .write import SLOTS, write_async

NAMESPACE = "kills"
registry = Registry()


@registry.tool()
async def write(x: int) -> int:
    return await write_async(x)


def work(url, safest):
    os.environ["EXECUTOR_POOL_NAMESPACE"] = NAMESPACE
    os.execv(sys.executable, [sys.executable, "-m", "executor_pool", "worker", __name__, f"--concurrency={SLOTS}"])


async def connect(url, safest, stack):
    client = await stack.enter_async_context(Client(url, planner="bench", namespace=NAMESPACE))
    await client.wait_ready(timeout=120)

    async def call(x):
        return (await client.call("write", {"x": x}, key=str(x))).ok

    return call
