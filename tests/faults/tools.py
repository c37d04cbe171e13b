"""Tools that leave a trace under the `name` they are given, and go on until the test releases that name."""

import asyncio
import os
import signal
import time

from executor_pool import Context, Registry, ToolError, create_app
from tests.support.effects import hold, hold_async, record, released

registry = Registry()
app = create_app(registry)


@registry.tool(effect="read")
async def echo(text: str = "") -> str:
    return text


@registry.tool
async def append(name: str, number: int = 0) -> int:
    record(name, number=number)
    await asyncio.sleep(0.02)
    return number


@registry.tool(effect="read")
def refuse() -> None:
    raise ToolError("No such order")


async def wait_async(ctx: Context, name: str) -> dict:
    record(name, attempt=ctx.attempt)
    try:
        await hold_async(name)
    except asyncio.CancelledError:
        record(f"{name}.cancelled")
        raise
    return {"pid": os.getpid(), "attempt": ctx.attempt}


def wait_sync(ctx: Context, name: str) -> dict:
    """Notices that it should stop, and goes on all the same."""
    record(name, attempt=ctx.attempt)
    while not (ctx.should_stop or released(name)):
        time.sleep(0.01)
    if ctx.should_stop:
        record(f"{name}.noticed")
    hold(name)
    return {"pid": os.getpid(), "attempt": ctx.attempt}


registry.add(wait_async, name="read", effect="read", backoff=(0, 0))
registry.add(wait_async, name="write")
registry.add(wait_async, name="brief_read", effect="read", timeout=0.3, max_attempts=2, backoff=(0, 0))
registry.add(wait_async, name="brief_write", timeout=0.3)
registry.add(wait_sync, name="sync_read", effect="read")
registry.add(wait_sync, name="sync_write")
registry.add(wait_sync, name="timed_write", timeout=2)
registry.add(wait_sync, name="one_at_a_time", effect="read", concurrency=1)
registry.add(wait_sync, name="brief_one_at_a_time", effect="read", concurrency=1, timeout=0.3, max_attempts=1)
registry.add(append, name="elsewhere", queue="other")


@registry.tool
async def large(name: str, number: int) -> str:
    record(name, number=number)
    await hold_async(name)
    record(f"{name}.returned")
    return str(number).ljust(900_000, "x")


@registry.tool(effect="read", timeout=0.001, max_attempts=1)
async def large_at_once() -> str:
    return "x" * 900_000


@registry.tool(effect="read")
async def block_the_loop(name: str) -> None:
    record(name)
    hold(name)


@registry.tool(effect="read", max_attempts=2)
async def kill_the_worker() -> None:
    record("kills")
    await hold_async("kills")
    await asyncio.sleep(0.1)
    os.kill(os.getpid(), signal.SIGKILL)


@registry.tool(effect="read", max_attempts=2)
async def bystander(ctx: Context) -> None:
    """Dies with the killer whenever the two run together."""
    record("bystanders")
    await asyncio.sleep(3600 if ctx.attempt == 1 else 0.2)


@registry.tool(effect="idempotent")
def resume(ctx: Context, name: str, save_when_stopped: bool = False) -> dict:
    if ctx.checkpoint:
        return ctx.checkpoint
    ctx.save_checkpoint({"page": 1})
    record(name)
    while not ctx.should_stop:
        time.sleep(0.01)
    if save_when_stopped:
        ctx.save_checkpoint({"page": 2})
    return {"page": "unfinished"}


def ask_the_provider(ctx: Context, name: str, goes_through: bool) -> str:
    if not released(ctx.idempotency_key):
        raise ToolError("The provider has no such charge.")
    return "found"


@registry.tool(reconcile=ask_the_provider, reconcile_after=2)
async def charge(ctx: Context, name: str, goes_through: bool) -> str:
    if goes_through:
        open(os.path.join(os.environ["TEST_FOLDER"], f"{ctx.idempotency_key}.go"), "x").close()
    record(name)
    await hold_async(name)
    return "charged"


if os.environ.get("NEXT_RELEASE"):
    registry.add(echo, name="new_tool", effect="read")

    @registry.tool
    async def changed(name: str, number: int, note: str = "") -> int:
        return await append(name, number)
else:
    registry.add(append, name="changed")
    registry.add(echo, name="old_tool", effect="read")
