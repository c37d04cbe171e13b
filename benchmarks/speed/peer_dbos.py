"""DBOS: a workflow with no steps, whose id is its key.

DBOS is a library, so the workflow runs on a thread of its caller. An async workflow takes more CPU, and a queue
to a worker about twice as much.
"""

import asyncio
import os

from dbos import DBOS, SetWorkflowID


@DBOS.workflow()
def noop(x):
    return x


def _run(key, x):
    with SetWorkflowID(key):
        return noop(x)


async def connect(tool, planner, in_flight):
    if planner == 0:
        DBOS(config={"name": "bench", "system_database_url": os.environ["BENCH_URL"], "log_level": "WARNING"})
        DBOS.launch()
    unique = os.urandom(4).hex()

    async def call(x):
        return await asyncio.to_thread(_run, f"{unique}-{x}", x)

    return call
