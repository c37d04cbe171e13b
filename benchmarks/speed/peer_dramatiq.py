"""dramatiq with its Results middleware. It has no async client, and a sync actor is its fastest."""

import os
from collections import deque

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

broker = RedisBroker(
    url=os.environ["BENCH_URL"], middleware=[Results(backend=RedisBackend(url=os.environ["BENCH_URL"]))]
)
dramatiq.set_broker(broker)


@dramatiq.actor(store_results=True)
def noop(x):
    return x


def drive(count, in_flight, sync):
    window = deque()
    for x in range(count):
        window.append((x, noop.send(x)))
        while len(window) >= in_flight or (window and x == count - 1):
            sent, message = window.popleft()
            assert message.get_result(block=True, timeout=60_000) == sent
            yield
