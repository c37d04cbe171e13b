"""Temporal, with a standalone activity. At its safest the activity has one attempt."""

from datetime import timedelta

from temporalio import activity
from temporalio.client import ActivityFailureError, Client
from temporalio.common import RetryPolicy
from temporalio.worker import Worker

from .write import RECOVERY_SECONDS, SLOTS, write_async

write = activity.defn(name="write")(write_async)


async def work(url, safest):
    client = await Client.connect(url)
    await Worker(client, task_queue="kills", activities=[write], max_concurrent_activities=SLOTS).run()


async def connect(url, safest, stack):
    client = await Client.connect(url)

    async def call(x):
        try:
            return x == await client.execute_activity(
                write,
                x,
                id=str(x),
                task_queue="kills",
                start_to_close_timeout=timedelta(seconds=RECOVERY_SECONDS),
                retry_policy=RetryPolicy(maximum_attempts=1) if safest else None,
            )
        except ActivityFailureError:
            return False

    return call
