"""dramatiq on Redis. At its safest it retries nothing; no setting stops it from redelivering a lost worker's tasks."""

import asyncio
import signal

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import ResultFailure, ResultMissing, Results
from dramatiq.results.backends import RedisBackend

from .write import POLL_SECONDS, RECOVERY_SECONDS, SLOTS, write


def _actor(url, safest):
    # It looks for lost workers in one command of a thousand, which a quiet queue would take many minutes to send.
    broker = RedisBroker(url=url, heartbeat_timeout=1000 * RECOVERY_SECONDS, maintenance_chance=100_000)
    results = RedisBackend(url=url)
    broker.add_middleware(Results(backend=results))
    options = {"max_retries": 0} if safest else {}
    return dramatiq.actor(write, broker=broker, store_results=True, **options), results


def work(url, safest):
    actor, _ = _actor(url, safest)
    actor.broker.emit_after("process_boot")
    dramatiq.Worker(actor.broker, worker_threads=SLOTS).start()
    signal.pause()


async def connect(url, safest, stack):
    actor, results = _actor(url, safest)

    async def call(x):
        message = actor.send(x)
        while True:
            try:
                return message.get_result(backend=results) == x
            except ResultFailure:
                return False
            except ResultMissing:
                await asyncio.sleep(POLL_SECONDS)

    return call
