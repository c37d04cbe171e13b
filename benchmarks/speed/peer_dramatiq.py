"""dramatiq with its Results middleware. It has no async client, and a sync actor is its fastest."""

import os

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


def send(x):
    return noop.send(x)


def receive(sent):
    return sent.get_result(block=True, timeout=60_000)
