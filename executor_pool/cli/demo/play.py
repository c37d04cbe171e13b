"""Sets the demo up, plays its scenes and says how they came out."""

import asyncio
import os
import shlex
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path

from planner_client import Client, PoolError
from planner_client.redis.address import DEFAULT_NAMESPACE

from ...local.servers import free_port, is_listening, local_redis
from ...operations.operator import Operator
from ..children import Children, children, interruptible
from ..output import say
from . import scenes
from .service import Shop, serve_shop

_PLANNERS = ("support", "billing", "research")
_WORKERS = ("worker-1", "worker-2")
_SETTINGS = {
    "EXECUTOR_POOL_LEASE_SECONDS": "3",  # so that the killed worker is missed soon
    "EXECUTOR_POOL_RATE_MARGIN_MS": "250",  # the shop counts arrivals, on cores that it shares with everything else
}
_SCENE_SECONDS = 120


def run_demo(*, stay: bool, flower_port: int | None) -> bool:
    """Returns whether everything held."""
    began, port = time.monotonic(), free_port()
    with interruptible(), ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="executor-pool-demo-")))
        say(f"Redis:    {stack.enter_context(local_redis(port, folder))}")
        shop = stack.enter_context(serve_shop())
        say(f"Service:  a shop's flaky, rate-limited API at {shop.url}, which counts what reaches it")
        env = {name: value for name, value in os.environ.items() if not name.startswith(("EXECUTOR_POOL_", "FLOWER_"))}
        env["EXECUTOR_POOL_REDIS_URL"] = f"redis://127.0.0.1:{port}/0"
        env["EXECUTOR_POOL_DATABASE_URL"] = f"sqlite:///{folder / 'audit.db'}"
        running = stack.enter_context(children({**env, **_SETTINGS, "DEMO_SHOP_URL": shop.url}, folder))
        flower_at = _start(running, folder, with_flower=stay, flower_port=flower_port)
        say(f"Pool:     {len(_WORKERS)} Celery workers and a recorder; planners: {', '.join(_PLANNERS)}")
        with asyncio.Runner() as runner:
            held = runner.run(_play(running, shop))
            say(f"\n{'Everything held' if held else 'Something did not hold'}, in {time.monotonic() - began:.0f} s.")
            if flower_at:
                with suppress(KeyboardInterrupt):
                    runner.run(_stay(running, shop, flower_at))
            else:
                say("To look around in Flower: executor-pool demo --stay")
                say("To run your own tools:    executor-pool dev tools.py")
    return held


def _start(running: Children, logs: Path, *, with_flower: bool, flower_port: int | None) -> int | None:
    """Returns Flower's port. Flower is up before the first call, as it lists only what it has heard."""
    for name in _WORKERS:
        running.start(name, "worker", "executor_pool.cli.demo.tools:registry", "--name", name)
    running.start("recorder", "recorder")
    port = running.start_flower(flower_port) if with_flower else None
    running.wait_until(
        lambda: all(b" ready." in (logs / f"{name}.log").read_bytes() for name in (*_WORKERS, "recorder"))
    )
    running.wait_until(lambda: port is None or is_listening(port))
    return port


async def _play(running: Children, shop: Shop) -> bool:
    held = True
    async with _stage(running, shop) as stage:
        for number, (title, scene) in enumerate(scenes.SCENES.items(), 1):
            say(f"\n{number}. {title}", "bold")
            try:
                report = await asyncio.wait_for(scene(stage), _SCENE_SECONDS)
            except TimeoutError:
                raise PoolError(f"That did not end within {_SCENE_SECONDS} s. Stopped: {running.ended()}.") from None
            say(f"   planners got  {report.planners_got}")
            say(f"   the shop saw  {report.shop_saw}", "green" if report.held else "red")
            held &= report.held
    return held


async def _stay(running: Children, shop: Shop, flower_port: int) -> None:
    async with _stage(running, shop) as stage:
        await scenes.leave_work_for_a_person(stage)
        say(f"\nFlower is at http://127.0.0.1:{flower_port}/pool/", "bold")
        say("A failed call waits there for a replay, and a large refund for approval. For commands such as `status`:")
        for name in ("EXECUTOR_POOL_REDIS_URL", "EXECUTOR_POOL_DATABASE_URL"):
            say(f"  export {name}={shlex.quote(running.env[name])}")
        say("Ctrl-C stops everything.")
        await scenes.keep_busy(stage)


@asynccontextmanager
async def _stage(running: Children, shop: Shop) -> AsyncIterator[scenes.Stage]:
    url, database_url = running.env["EXECUTOR_POOL_REDIS_URL"], running.env["EXECUTOR_POOL_DATABASE_URL"]
    async with AsyncExitStack() as stack:
        planners = [
            await stack.enter_async_context(Client(url, planner=name, namespace=DEFAULT_NAMESPACE))
            for name in _PLANNERS
        ]
        operator = await stack.enter_async_context(
            Operator(url, namespace=DEFAULT_NAMESPACE, database_url=database_url)
        )
        yield scenes.Stage(shop, planners, operator, lambda name: running.running[name.partition("@")[0]].kill())
