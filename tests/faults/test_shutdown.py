"""Workers that are asked to leave."""

import asyncio
import itertools
import signal
import threading

import pytest

from tests.support.pool import LONG_LEASE, Pool
from tests.support.processes import ROOT, eventually, wait_for

from .conftest import TOOLS, begin, ending, outlast_a_lease

pytestmark = pytest.mark.usefixtures("no_forks")


def test_sigterm_claims_nothing_more_and_finishes_what_runs_with_its_leases_renewed(pool, client):
    leaver = pool.worker(TOOLS)
    running = [begin(pool, client, name) for name in ("read", "sync_write")]
    leaver.signal(signal.SIGTERM)
    leaver.wait_for_log("Leaving: 2 running calls")
    pool.release("later")
    later = client.submit("read", {"name": "later"})
    other = pool.worker(TOOLS, wait=False)
    outlast_a_lease()
    assert later.result(60).output["pid"] == other.pid
    pool.release("read")
    pool.release("sync_write")
    assert [handle.result(60).output for handle in running] == [{"pid": leaver.pid, "attempt": 1}] * 2
    assert leaver.popen.wait(60) == 0


_LOOKS_AT_EXIT = """
import atexit, sys, threading
from tests.faults.tools import registry

@atexit.register
def look():
    (keeper,) = (thread for thread in threading.enumerate() if thread.name == "keeper")
    print("The keeper is in", sys._current_frames()[keeper.ident].f_code.co_filename, file=sys.__stderr__)
"""


def test_the_keepers_loop_stands_still_while_python_exits(pool, tmp_path):
    """Or it could be inside OpenSSL as that is torn down."""
    (tmp_path / "looks_at_exit.py").write_text(_LOOKS_AT_EXIT)
    worker = pool.worker("looks_at_exit:registry", env={"PYTHONPATH": f"{tmp_path}:{ROOT}"})
    assert worker.stop() == 0 and f"The keeper is in {threading.__file__}" in worker.log


def test_when_the_grace_ends_reads_go_back_with_their_checkpoints_and_writes_get_their_timeouts(pool, client):
    # With so long a lease, nothing here can come back by its lapse.
    leaver = pool.worker(TOOLS, "--grace", 0.2, lease_seconds=600)
    reads = [begin(pool, client, name) for name in ("read", "one_at_a_time")]
    writes = [begin(pool, client, name) for name in ("write", "sync_write")]
    resumed = [begin(pool, client, "resume", save_when_stopped=late) for late in (False, True)]
    endless = begin(pool, client, "timed_write")
    leaver.signal(signal.SIGTERM)
    leaver.wait_for_log("Waiting for")
    other = pool.worker(TOOLS, lease_seconds=600)
    assert [handle.result(60).output for handle in resumed] == [{"page": 1}, {"page": 2}]
    assert ending(endless) == ("unknown", "timeout", 1)
    pool.release("write")
    pool.release("sync_write")
    assert leaver.popen.wait(60) == 0
    pool.release("read")
    pool.release("one_at_a_time")
    assert [handle.result(60).output for handle in reads] == [{"pid": other.pid, "attempt": 1}] * 2
    assert [handle.result(60).output for handle in writes] == [{"pid": leaver.pid, "attempt": 1}] * 2


def test_sigquit_skips_the_grace(pool, client):
    worker = pool.worker(TOOLS, "--grace", 600)
    read, write = begin(pool, client, "sync_read"), begin(pool, client, "write")
    worker.signal(signal.SIGQUIT)
    worker.popen.wait(30)
    assert ending(write) == ("unknown", "worker_shutdown", 1)
    assert (read.state().status, read.state().attempts) == ("queued", 0)
    assert "Traceback" not in worker.log


def test_a_worker_leaves_though_redis_is_down(start_redis, tmp_path):
    server = start_redis()
    with Pool(server.url, tmp_path) as pool:
        worker = pool.worker(TOOLS)
        server.kill()
        wait_for(lambda: "keeps trying" in worker.log)
        assert worker.stop() == 0
        assert "Traceback" not in worker.log


async def test_a_rolling_restart_under_load_with_changed_tools_fails_no_call(pool):
    old = pool.workers(2, TOOLS, lease_seconds=LONG_LEASE)
    numbers, results, deployed = itertools.count(), [], asyncio.Event()

    async def load(tool):
        while not deployed.is_set():
            results.append(await client.call(tool, {"name": "load", "number": next(numbers)}, timeout=60))

    async with pool.client() as client:
        loads = [asyncio.create_task(load(tool)) for tool in ("append", "changed") * 4]
        for worker in old:
            await asyncio.to_thread(pool.worker, TOOLS, env={"NEXT_RELEASE": "1"}, lease_seconds=LONG_LEASE)
            assert (await client.call("new_tool", timeout=60)).ok
            assert (await client.call("old_tool", timeout=60)).ok
            assert await asyncio.to_thread(worker.stop) == 0
        await eventually(lambda: len({effect["pid"] for effect in pool.effects("load")}) == 4)
        deployed.set()
        await asyncio.gather(*loads)
    assert {(result.status, result.attempts) for result in results} == {("succeeded", 1)}
    assert sorted(effect["number"] for effect in pool.effects("load")) == list(range(len(results)))
