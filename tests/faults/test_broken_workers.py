"""A worker that lives, but cannot run what it claims."""

import pytest

from .conftest import begin, ending

pytestmark = pytest.mark.usefixtures("no_forks")
TOOLS = "tests.faults.fragile_tools:registry"


def test_a_call_that_got_no_thread_never_runs_and_a_worker_without_its_lifespan_leaves(pool, client):
    keyless = pool.worker(TOOLS, wait=False, env={"NO_API_KEY": "1"})
    worker = pool.worker(TOOLS)
    assert keyless.popen.wait(60) == 1 and "Set API_KEY." in keyless.log

    first = begin(pool, client, "pay", "first")
    assert ending(client.submit("pay", {"name": "threadless"})) == ("failed", "retries_exhausted", 2)
    pool.release("pay")
    assert first.result(60).ok

    pool.release("refresh")
    assert worker.popen.wait(60) == 1 and "The token could not be refreshed." in worker.log
    assert pool.effects("threadless") == []
