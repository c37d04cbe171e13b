"""The figure that a pool is scaled on, while it has no worker."""

import time
from datetime import UTC, datetime

import httpx

from executor_pool import SyncOperator
from tests.support.processes import wait_for

from .support import address_of, scrape, start_flower

TOOLS, HOUR = "tests.monitor.waiting_tools", 3600


def test_a_poll_a_delayed_call_and_an_occurrence_each_count_from_when_they_fall_due(pool, redis_server):
    began = (int(time.time()) // HOUR + 2) * HOUR

    def set_clock(seconds):
        with redis_server.client() as redis:
            redis.hset(f"{pool.namespace}:meta", "clock", 1000 * (began + seconds))

    def demand_from(least):
        """Flower's answer may be a moment old, so this waits for one that has the latest change."""

        def reached():
            found = httpx.get(f"{site}/pool/demand?queue=default").json()
            return found["demand"] >= least and found

        found = wait_for(reached)
        assert (found["running"], scrape(site)["demand_slots default"]) == (0, found["demand"])
        return found["demand"]

    worker = pool.worker(TOOLS)
    set_clock(0)
    flower = start_flower(pool)
    with pool.sync_client() as client:
        handles = [client.submit("encode"), client.submit("echo", delay=2 * HOUR)]
        client.schedule("daily", "echo", cron=f"0 {datetime.fromtimestamp(began + 3 * HOUR, UTC).hour} * * *")
        wait_for(lambda: "outside" in (handles[0].state().waiting or ""))
        with SyncOperator(pool.url, namespace=pool.namespace) as operator:
            wait_for(lambda: operator.schedules()[0].next_at)  # until a worker has seen it, a schedule counts as due
        assert worker.stop() == 0
        site = address_of(flower)
        wait_for(lambda: scrape(site)["workers"] == 0)  # no answer from the worker's time is left

        for hours in (1, 2, 3):
            set_clock(hours * HOUR - 1)
            handles.append(client.submit("echo"))  # an answer that counts it was worked out on the new clock
            assert demand_from(2 * hours - 1) == 2 * hours - 1
            set_clock(hours * HOUR + 1)
            assert demand_from(2 * hours) == 2 * hours
        assert scrape(site)["workers"] == 0

        pool.worker(TOOLS)
        assert all(handle.result(30).ok for handle in handles)
        wait_for(lambda: scrape(site)["actions_ended_total succeeded echo"] == 5)
        wait_for(lambda: scrape(site)["demand_slots default"] == 0)
