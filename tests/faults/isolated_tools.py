"""Tools that run in processes of their own."""

import os
import signal
import sys
from contextlib import contextmanager

from executor_pool import Context, Registry, create_app
from tests.support.effects import record

from .tools import echo, wait_async, wait_sync


@contextmanager
def lifespan():
    if "--isolated" in sys.argv and os.environ.get("BREAK_LIFESPAN"):
        raise OSError("The model file is missing.")
    record("lifespan")
    yield os.getpid()


registry = Registry(lifespan=lifespan)
app = create_app(registry)

registry.add(echo, effect="read")
registry.add(wait_async, name="read", effect="read", isolation="process")
registry.add(wait_sync, name="sync_write", isolation="process")


def hog(ctx: Context, name: str) -> None:
    """Never lets go of the GIL, so no Python code can run beside it."""
    record(name, attempt=ctx.attempt)
    sum(range(10**15))


registry.add(hog, name="hog", effect="read", isolation="process")
registry.add(hog, name="hog_write", isolation="process")
registry.add(hog, name="brief_hog", isolation="process", timeout=0.2)


@registry.tool(effect="read", isolation="process", max_memory_mb=50, max_attempts=1)
def allocate(ctx: Context, mb: int) -> bool:
    bytearray(mb * 2**20)
    return ctx.state == os.getpid()


@registry.tool(effect="read", isolation="process", max_attempts=100)
def crash() -> None:
    os.kill(os.getpid(), signal.SIGKILL)
