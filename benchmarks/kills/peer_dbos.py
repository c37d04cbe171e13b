"""DBOS, with the write in a step. At its safest a workflow is never recovered.

Every worker has the default executor id, so each recovers the workflows of the one before.
"""

import asyncio
import signal

from dbos import DBOS, DBOSClient, error, run_dbos_database_migrations

from .write import POLL_SECONDS, SLOTS, write_async


def work(url, safest):
    step = DBOS.step()(write_async)

    @DBOS.workflow(name="write", **({"max_recovery_attempts": 0} if safest else {}))
    async def write(x):
        return await step(x)

    DBOS(config={"name": "kills", "system_database_url": url})
    DBOS.launch()
    DBOS.register_queue("kills", worker_concurrency=SLOTS)
    signal.pause()


async def connect(url, safest, stack):
    await asyncio.to_thread(run_dbos_database_migrations, url)
    client = await asyncio.to_thread(DBOSClient, system_database_url=url, application_name="kills")
    stack.callback(client.destroy)

    async def call(x):
        handle = await client.enqueue_async({"workflow_name": "write", "queue_name": "kills", "workflow_id": str(x)}, x)
        try:
            return x == await handle.get_result(polling_interval_sec=POLL_SECONDS)
        except error.DBOSAwaitedWorkflowMaxRecoveryAttemptsExceeded:
            return False

    return call
