"""Stock Celery: solo pool, no events, no acknowledgement copies, results in Redis."""

import os
from collections import deque

from celery import Celery

app = Celery("peer", broker=os.environ["BENCH_URL"], backend=os.environ["BENCH_URL"])
app.conf.update(worker_prefetch_multiplier=0, broker_transport_options={"ack_emulation": False})


@app.task(name="noop")
def noop(x):
    return x


def drive(count, in_flight, sync):
    window = deque()
    for x in range(count):
        window.append((x, noop.delay(x)))
        while len(window) >= in_flight or (window and x == count - 1):
            sent, result = window.popleft()
            assert result.get(timeout=60, interval=0.0005) == sent
            yield
