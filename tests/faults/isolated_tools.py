"""Tools that run in processes of their own."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

from executor_pool import Context, Registry, create_app
from tests.support.effects import record

from .tools import echo, large, wait_async, wait_sync


@contextmanager
def lifespan():
    if "--isolated" in sys.argv and os.environ.get("BREAK_LIFESPAN"):
        raise OSError("The model file is missing.")
    record("lifespan", server=subprocess.Popen(["sleep", "600"]).pid if "--isolated" in sys.argv else None)
    yield os.getpid()


registry = Registry(lifespan=lifespan)
app = create_app(registry)

registry.add(echo, effect="read")
registry.add(wait_async, name="read", effect="read", isolation="process")
registry.add(wait_sync, name="sync_write", isolation="process")
registry.add(large, isolation="process")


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


def start_processes(name):
    fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
    fork.start()
    orphan = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True)
    record(name, started=[fork.pid, int(orphan)])


def spawn(name: str) -> None:
    start_processes(name)
    time.sleep(600)


registry.add(spawn, isolation="process")
registry.add(spawn, name="spawn_read", effect="read", isolation="process")
registry.add(spawn, name="brief_spawn", isolation="process", timeout=0.5)


@registry.tool(isolation="process")
async def spawn_async(name: str) -> None:
    start_processes(name)
    await asyncio.Event().wait()


@registry.tool(effect="read", isolation="process", max_attempts=1)
def like_a_script(method: str) -> list[int]:
    def ring(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    try:
        time.sleep(600)
    except TimeoutError:
        sys.stdout.buffer.write(b"rang\n")
    subprocess.run(["true"], stdout=sys.stdout, check=True)
    with multiprocessing.get_context(method).Pool(1) as workers:
        return workers.map(abs, [-1, -2])
