"""`executor_pool.testing`, and its page."""

import asyncio
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from executor_pool import Context, Registry, ToolError
from executor_pool.testing import LocalPool, make_context
from planner_client import ConfigError, PoolError

from ..support.docs import examples
from ..support.processes import wait_for


def test_the_pages_examples_pass(tmp_path):
    (tmp_path / "test_page.py").write_text("\n\n".join(examples("docs/testing.md")))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:asyncio", "test_page.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "5 passed" in done.stdout and done.returncode == 0, done.stdout


@pytest.fixture
def registry():
    registry = Registry()

    @registry.tool(effect="read", backoff=(600, 600), max_attempts=4)
    def broken() -> None:
        raise OSError("down")

    @registry.tool(effect="read", rate="2/h", queue="other")
    def scarce() -> None: ...

    @registry.tool(effect="read", isolation="process")
    def large(size: int) -> str:
        return "x" * size

    return registry


def test_backoffs_and_limits_take_the_pools_time_only(registry):
    with LocalPool(registry) as pool:
        result = pool.call("broken")
        assert (result.status, result.attempts) == ("failed", 4)
        starts = sorted(handle.result(30).started_at for handle in [pool.submit("scarce") for _ in range(5)])
    assert all(later - earlier >= 3600 for earlier, later in zip(starts, starts[2:], strict=False))


async def test_an_async_planner_gets_a_client(registry):
    with LocalPool(registry) as pool:
        async with pool.client("support") as client:
            result = await client.call("large", {"size": 3}, timeout=30)
        assert (result.output, pool.operator.show(result.id).planner) == ("xxx", "support")


def test_a_call_that_cannot_start_in_time_expires_during_a_jump(registry):
    with LocalPool(registry) as pool:
        assert pool.call("scarce").ok and pool.call("scarce").ok
        assert pool.call("scarce", expires_in=60).status == "expired"


def test_without_skipping_a_call_waits_until_the_clock_is_advanced(registry):
    with LocalPool(registry, skip_waits=False) as pool:
        assert pool.call("scarce").ok and pool.call("scarce").ok
        handle = pool.submit("scarce")
        wait_for(lambda: "rate limit" in handle.state().waiting)
        pool.advance(3610)
        assert handle.result(30).ok


def test_large_outputs_that_end_together_all_come_through_and_free_their_slots():
    registry, together = Registry(), threading.Barrier(6)

    @registry.tool
    def export(number: int) -> str:
        together.wait(30)
        return str(number).ljust(900_000, "x")

    with LocalPool(registry) as pool:
        results = [handle.result(30) for handle in [pool.submit("export", {"number": n}) for n in range(6)]]
        assert [(result.status, result.attempts) for result in results] == [("succeeded", 1)] * 6
        assert all(result.output == str(number).ljust(900_000, "x") for number, result in enumerate(results))
        assert pool._parts.runtime.engine.occupancy.running.total() == 0


def test_outputs_up_to_the_limit_come_through(registry):
    with LocalPool(registry) as pool:
        handles = [pool.submit("large", {"size": 1_000_000}) for _ in range(6)]
        assert [len(handle.result(60).output) for handle in handles] == [1_000_000] * 6


def test_the_environment_is_ignored_and_a_policy_is_taken(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("EXECUTOR_POOL_NAMESPACE", "production")
    monkeypatch.setenv("EXECUTOR_POOL_POLICY", str(tmp_path / "missing.toml"))
    (tmp_path / "policy.toml").write_text('[planners.test]\ntools = ["scarce"]\n')
    with LocalPool(registry, policy=tmp_path / "policy.toml") as pool:
        assert pool.call("scarce").ok
        assert pool.call("broken").status == "rejected"


def test_cancelling_and_closing_stop_running_tools_and_leave_no_thread():
    events = []

    @contextmanager
    def lifespan():
        yield "state"
        events.append("closed")

    registry = Registry(lifespan=lifespan)

    @registry.tool(effect="read")
    async def endless(ctx: Context) -> None:
        events.append(ctx.state)
        await asyncio.Event().wait()

    before = set(threading.enumerate())
    with LocalPool(registry) as pool:
        first, _ = pool.submit("endless"), pool.submit("endless")
        wait_for(lambda: len(events) == 2)
        first.cancel()
        assert first.result(30).status == "cancelled"
    assert events == ["state", "state", "closed"]
    wait_for(lambda: set(threading.enumerate()) <= before)


def test_a_lifespan_that_fails_raises_its_own_error():
    def lifespan():
        raise KeyError("API_KEY")

    with pytest.raises(KeyError, match="API_KEY"), LocalPool(Registry(lifespan=lifespan)):
        pass


def test_misuse_is_explained(registry):
    with pytest.raises(PoolError, match="with LocalPool"):
        LocalPool(registry).call("scarce")
    with pytest.raises(ConfigError, match="takes a Registry"):
        LocalPool("tools:registry")


def test_a_context_has_a_memory_and_a_checkpoint():
    def tool(ctx):
        ctx.save_checkpoint(ctx.memory["page"] + 1)
        ctx.progress("half")
        raise ToolError(ctx.idempotency_key)

    context = make_context(memory={"page": 2}, idempotency_key="k")
    with pytest.raises(ToolError, match=r"^k$"):
        tool(context)
    assert context.checkpoint == 3


@pytest.mark.parametrize("method", ["client", "sync_client"])
def test_a_pool_that_is_not_open_has_no_client(registry, method):
    with pytest.raises(PoolError, match="not open"):
        getattr(LocalPool(registry), method)()
