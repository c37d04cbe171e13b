"""`isolation="process"`."""

import signal
from pathlib import Path

import pytest

from tests.support.pool import Pool
from tests.support.processes import wait_for

from .conftest import begin, begin_in_time, ending

TOOLS = "tests.faults.isolated_tools:registry"


def start(pool, *flags):
    worker = pool.worker(TOOLS, "--processes", 2, *flags)
    wait_for(lambda: worker.log.count(" ready.") == 2 and len(pool.effects("lifespan")) == 3)
    return worker


def is_running(pid):
    try:
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture(scope="module")
def pool(redis_server, tmp_path_factory):
    # With so long a lease, nothing here can end by its lapse.
    with Pool(redis_server.url, tmp_path_factory.mktemp("isolated"), lease_seconds=600, grace_seconds=0.2) as pool:
        start(pool)
        yield pool


def test_calls_run_side_by_side_in_processes_and_hear_of_a_cancel(pool, client):
    read, write = begin(pool, client, "read"), begin(pool, client, "sync_write")
    pids = {pool.effects(name)[0]["pid"] for name in ("read", "sync_write")}
    assert len(pids - {pool.processes[0].pid}) == 2
    assert client.call("echo", timeout=60).ok
    pool.release("read")
    write.cancel()
    wait_for(lambda: pool.effects("sync_write.noticed"))
    pool.release("sync_write")
    assert ending(read) == ending(write) == ("succeeded", None, 1)


def test_large_outputs_come_through_one_after_another_in_each_process(pool, client):
    pool.release("large")
    handles = [client.submit("large", {"name": "large", "number": number}) for number in range(8)]
    assert [ending(handle) for handle in handles] == [("succeeded", None, 1)] * 8
    assert all(handle.result().output == str(number).ljust(900_000, "x") for number, handle in enumerate(handles))
    assert sorted(effect["number"] for effect in pool.effects("large")) == list(range(8))


def test_a_tool_that_will_not_stop_is_killed(pool, client):
    cancelled, timed_out = begin(pool, client, "hog"), begin_in_time(pool, client, "brief_hog")
    cancelled.cancel()
    assert ending(cancelled) == ("cancelled", "cancelled", 1)
    assert ending(timed_out) == ("unknown", "timeout", 1)
    assert not any(is_running(pool.effects(name)[0]["pid"]) for name in ("hog", "brief_hog"))


def wait_for_its_processes_to_end(pool, name):
    wait_for(lambda: not any(map(is_running, pool.effects(name)[0]["started"])))


@pytest.mark.parametrize("tool", ["spawn", "brief_spawn", "spawn_async"])
def test_a_stopped_call_leaves_no_process_behind(pool, client, tool):
    handle = begin_in_time(pool, client, tool)
    if tool != "brief_spawn":
        handle.cancel()
    assert ending(handle)[0] == "unknown"
    wait_for_its_processes_to_end(pool, tool)
    if tool == "spawn_async":  # it stopped by itself, so its process lives on, with what the lifespan started
        servers = {effect["pid"]: effect["server"] for effect in pool.effects("lifespan")}
        assert is_running(servers[pool.effects(tool)[0]["pid"]])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_tool_may_use_signals_processes_and_the_bytes_of_stdout(pool, client, method):
    assert client.call("like_a_script", {"method": method}, timeout=60).output == [1, 2]
    assert "] rang\n" in pool.processes[0].log


def test_the_memory_cap_fails_only_the_call_that_passes_it(client):
    assert "MemoryError" in client.call("allocate", {"mb": 200}, timeout=60).error.message
    assert client.call("allocate", {"mb": 20}, timeout=60).output is True


def test_a_call_that_kills_its_process_ends_after_a_few_tries_and_harms_no_other(pool, client):
    neighbour = begin(pool, client, "sync_write", "neighbour")
    assert ending(client.submit("crash")) == ("failed", "worker_lost", 4)
    pool.release("neighbour")
    assert ending(neighbour) == ("succeeded", None, 1)


def test_the_end_of_the_grace_kills_reads_and_spares_writes_until_sigquit(pool, client):
    worker = pool.processes[0]
    read, write = begin(pool, client, "hog", "last_read"), begin(pool, client, "hog_write")
    worker.signal(signal.SIGTERM)
    wait_for(lambda: read.state().status == "queued")
    assert read.state().attempts == 0 and write.state().status == "running" and worker.alive
    worker.signal(signal.SIGQUIT)
    worker.popen.wait(60)
    assert ending(write) == ("unknown", "worker_shutdown", 1)
    assert not any(is_running(effect["pid"]) for effect in pool.effects("lifespan"))


def test_the_second_node_leaves_when_the_first_is_killed(redis_server, tmp_path):
    with Pool(redis_server.url, tmp_path, grace_seconds=0) as pool, pool.sync_client() as client:
        worker = start(pool)
        begin(pool, client, "spawn_read", "spawn")
        worker.signal(signal.SIGKILL)
        wait_for_its_processes_to_end(pool, "spawn")
        wait_for(
            lambda: not any(effect["server"] and is_running(effect["server"]) for effect in pool.effects("lifespan"))
        )
        wait_for(lambda: not any(is_running(effect["pid"]) for effect in pool.effects("lifespan")))


def test_a_lifespan_that_fails_in_a_child_ends_the_worker_with_an_error(redis_server, tmp_path):
    with Pool(redis_server.url, tmp_path) as pool:
        worker = pool.worker(TOOLS, "--processes", 1, wait=False, env={"BREAK_LIFESPAN": "1"})
        assert worker.popen.wait(60) == 1
        assert "The model file is missing." in worker.log
