"""Temporal: a standalone activity, whose id is its key."""

import os
from datetime import timedelta

import uvloop
from temporalio import activity
from temporalio.client import Client
from temporalio.common import ActivityIDReusePolicy
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

_clients = []


@activity.defn
async def noop(x: int) -> int:
    return x


async def connect(tool, planner, in_flight):
    if planner == 0:
        _clients.append(await Client.connect(os.environ["BENCH_URL"]))
    unique = os.urandom(4).hex()

    async def call(x):
        handle = await _clients[0].start_activity(
            noop,
            x,
            id=f"{unique}-{x}",
            id_reuse_policy=ActivityIDReusePolicy.REJECT_DUPLICATE,
            task_queue="bench",
            start_to_close_timeout=timedelta(seconds=60),
        )
        while True:
            try:
                return await handle.result()
            except RPCError as error:
                if error.status != RPCStatusCode.RESOURCE_EXHAUSTED:  # a busy server asks its clients to come again
                    raise

    return call


async def work():
    client = await Client.connect(os.environ["BENCH_URL"])
    pollers = PollerBehaviorSimpleMaximum(64)  # a task that finds a poller waiting is not stored in the queue
    worker = Worker(
        client,
        task_queue="bench",
        activities=[noop],
        max_concurrent_activities=256,
        activity_task_poller_behavior=pollers,
    )
    print("Worker ready.")
    await worker.run()


if __name__ == "__main__":
    uvloop.run(work())
