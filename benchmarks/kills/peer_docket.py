"""docket. At its safest the task refuses to run if it was redelivered."""

from datetime import timedelta

from docket import CurrentExecution, Docket, Worker

from .write import RECOVERY_SECONDS, SLOTS, write_async


class Redelivered(Exception):
    """It may have run already."""


async def write(x, safest, execution=CurrentExecution()):  # noqa: B008
    if safest and execution.redelivered:
        raise Redelivered
    return await write_async(x)


async def work(url, safest):
    timeout = timedelta(seconds=RECOVERY_SECONDS)
    async with Docket("kills", url) as docket, Worker(docket, concurrency=SLOTS, redelivery_timeout=timeout) as worker:
        docket.register(write)
        await worker.run_forever()


async def connect(url, safest, stack):
    docket = await stack.enter_async_context(Docket("kills", f"{url}?max_connections=1000"))

    async def call(x):
        execution = await docket.add(write, key=str(x))(x, safest)
        try:
            return x == await execution.get_result()
        except Redelivered:
            return False

    return call
