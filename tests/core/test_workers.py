"""Several workers, and none."""

import asyncio

import pytest

from tests.support.processes import eventually

from .conftest import TOOLS


async def test_workers_share_the_load_and_one_rate_limit(pool):
    workers = pool.workers(3, TOOLS, "--concurrency", 2)
    async with pool.client() as client:
        handles = [await client.submit("held", {"name": "spread"}) for _ in range(6)]
        await eventually(lambda: len(pool.effects("spread")) == 6)
        pool.release("spread")
        assert {(await handle.result()).output for handle in handles} == {worker.pid for worker in workers}
        results = await asyncio.gather(*(client.call("metered") for _ in range(50)))
    assert {(result.status, result.attempts) for result in results} == {("succeeded", 1)}
    starts = sorted(result.started_at for result in results)
    assert min(later - earlier for earlier, later in zip(starts, starts[20:], strict=False)) >= 1


async def test_the_catalog_outlives_the_workers_and_a_wait_says_what_is_missing(pool):
    async with pool.client() as client:
        assert "No worker has published" in (await client.call("echo")).error.message
        with pytest.raises(TimeoutError, match="No worker is up"):
            await client.wait_ready(0)
        plain = pool.worker(TOOLS)
        await client.wait_ready(tools=["echo"])
        handle = await client.submit("render")
        with pytest.raises(TimeoutError, match=r"no live worker serves this tool \(queue gpu\)"):
            await handle.result(0.05)
        assert plain.stop() == 0
        assert [entry["event"] for entry in pool.effects("lifespan")] == ["opened", "closed"]
        with pytest.raises(TimeoutError, match="no worker is up"):
            await client.call("echo", timeout=0.05)
        gpu = pool.worker(TOOLS, "--queues", "gpu")
        assert (await handle.result(60)).output == gpu.pid
