"""Large outputs, which wait in their worker to be sent one at a time."""

import asyncio
import signal

import pytest

from executor_pool.worker.outbox import Outbox
from tests.support.pool import Pool
from tests.support.processes import wait_for

from .conftest import TOOLS, begin, ending


@pytest.mark.parametrize("grace", [600, 0])
def test_none_is_lost_or_repeated_when_sigterm_comes_while_they_wait(start_redis, tmp_path, grace):
    server, numbers = start_redis(), list(range(10))
    with Pool(server.url, tmp_path, lease_seconds=600) as pool, pool.sync_client() as client:
        worker = pool.worker(TOOLS, "--grace", grace)
        handles = [begin(pool, client, "large", number=number) for number in numbers]
        begin(pool, client, "read")  # a worker logs that it leaves only if a call still runs
        server.process.freeze()
        pool.release("large")
        wait_for(lambda: len(pool.effects("large.returned")) == len(numbers))
        worker.signal(signal.SIGTERM)
        worker.wait_for_log("Leaving:")
        if grace:
            pool.release("read")
        else:
            wait_for(lambda: pool.effects("read.cancelled"))
        server.process.signal(signal.SIGCONT)

        assert worker.popen.wait(60) == 0
        assert [ending(handle) for handle in handles] == [("succeeded", None, 1)] * len(numbers)
        assert all(handles[number].result().output == str(number).ljust(900_000, "x") for number in numbers)
        assert [effect["number"] for effect in pool.effects("large")] == numbers
        assert "Traceback" not in worker.log


async def test_the_wait_for_a_turn_to_be_encoded_is_no_part_of_the_timeout(pool):
    pool.worker(TOOLS)
    async with pool.client() as client:
        results = await asyncio.gather(*(client.call("large_at_once", timeout=60) for _ in range(8)))
    assert [len(result.unwrap()) for result in results] == [900_000] * 8


async def test_those_that_a_full_redis_put_off_go_one_at_a_time_again_and_free_one_slot_each(monkeypatch):
    monkeypatch.setattr("executor_pool.worker.outbox._PUT_OFF_SECONDS", 0)
    ready, stored, freed = asyncio.Event(), [], []
    outbox = Outbox(ready.set)

    async def take():
        while not (batch := outbox.take()):
            ready.clear()
            await asyncio.wait_for(ready.wait(), 30)
        return batch

    for name in "abc":
        outbox.add({"id": name, "output": "x" * 900_000}, lambda: stored.append(1), lambda: freed.append(1))
    outbox.is_urgent = True  # so that all three are put off before the first comes back
    for _ in "abc":
        outbox.settle(outbox.take(), [0])
    outbox.is_urgent = False
    for name in "abc":
        outbox.settle(batch := await take(), [])
        assert [parcel.report["id"] for parcel in batch] == [name]
    assert len(stored) == len(freed) == 3


def test_an_output_is_large_by_its_bytes_and_not_its_characters():
    outbox = Outbox(list)
    for name in "abc":
        outbox.add({"id": name, "output": "語" * 60_000}, list, list)
    assert [parcel.report["id"] for parcel in outbox.take()] == ["a"]
