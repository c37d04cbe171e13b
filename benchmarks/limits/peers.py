"""The same requests without the pool. Both peers obey Retry-After, back off with jitter, and never give up."""

import asyncio
import itertools
import os
import random
from concurrent.futures import Executor

from celery import Celery

from . import provider

app = Celery("peer", broker=os.environ.get("BENCH_URL"), set_as_current=False)
app.conf.update(broker_transport_options={"ack_emulation": False})


def _pause(retry_after: float, retries: int, window: float) -> float:
    """Backoff from 1 s up to a minute, in the trace's time."""
    return max(retry_after, random.uniform(0, min(60, 2 ** min(retries, 6))) * window / 60)


@app.task(name="complete", bind=True, max_retries=None, rate_limit=os.environ.get("BENCH_RATE_LIMIT"))
def complete(task, path: str, window: float) -> None:
    try:
        provider.get(path)
    except provider.TooManyRequests as error:
        raise task.retry(countdown=_pause(error.retry_after, task.request.retries, window)) from None


async def retry_on_429(threads: Executor, port: int, path: str, window: float) -> None:
    for retries in itertools.count():
        try:
            await asyncio.get_running_loop().run_in_executor(threads, provider.get, path, port)
            return
        except provider.TooManyRequests as error:
            await asyncio.sleep(_pause(error.retry_after, retries, window))
