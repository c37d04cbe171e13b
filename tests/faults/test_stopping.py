"""Cancels, revokes, timeouts and expiry."""

import pytest

from tests.support.processes import wait_for

from .conftest import TOOLS, begin, ending


@pytest.fixture(scope="module")
def pool(module_pool):
    module_pool.worker(TOOLS, "--concurrency", 2)
    return module_pool


def test_a_cancel_interrupts_an_async_tool(pool, client):
    read, write = begin(pool, client, "read"), begin(pool, client, "write")
    assert read.cancel() and write.cancel()
    assert ending(read) == ("cancelled", "cancelled", 1)
    assert ending(write) == ("unknown", "cancelled", 1)
    assert len(pool.effects("read.cancelled")) == len(pool.effects("write.cancelled")) == 1


def test_a_timeout_interrupts_an_async_tool(pool, client):
    read, write = begin(pool, client, "brief_read"), begin(pool, client, "brief_write")
    assert ending(read) == ("failed", "timeout", 2)
    assert ending(write) == ("unknown", "timeout", 1)
    assert (len(pool.effects("brief_read.cancelled")), len(pool.effects("brief_write.cancelled"))) == (2, 1)


def test_a_cancelled_sync_write_is_told_to_stop_and_keeps_its_real_outcome(pool, client):
    write = begin(pool, client, "sync_write")
    write.cancel()
    wait_for(lambda: pool.effects("sync_write.noticed"))
    pool.release("sync_write")
    assert ending(write) == ("succeeded", None, 1)


@pytest.mark.parametrize(("tool", "status"), [("one_at_a_time", "cancelled"), ("brief_one_at_a_time", "failed")])
def test_a_stopped_sync_tool_keeps_its_share_of_concurrency_until_it_ends(pool, client, tool, status):
    first = begin(pool, client, tool)
    if status == "cancelled":
        first.cancel()
    assert first.result(60).status == status
    wait_for(lambda: pool.effects(f"{tool}.noticed"))
    second = client.submit(tool, {"name": tool})
    assert client.call("echo", timeout=60).ok
    with pytest.raises(TimeoutError, match="concurrency"):
        second.result(0.2)
    pool.release(tool)
    assert second.result(60).ok


def test_stopped_sync_tools_keep_their_slots_and_a_call_cancelled_meanwhile_never_starts(pool, client):
    lingering = [begin(pool, client, "sync_read") for _ in range(2)]
    assert all(handle.cancel() for handle in lingering)
    assert {handle.result(60).status for handle in lingering} == {"cancelled"}
    dropped, kept = client.submit("append", {"name": "dropped"}), client.submit("echo")
    with pytest.raises(TimeoutError):
        kept.result(0.2)
    dropped.cancel()
    pool.release("sync_read")
    assert kept.result(60).ok
    assert (ending(dropped), pool.effects("dropped")) == (("cancelled", "cancelled", 0), [])
