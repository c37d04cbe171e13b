"""Stock Celery: solo pool, no events, no acknowledgement copies, results in Redis."""

import os

from celery import Celery

app = Celery("peer", broker=os.environ["BENCH_URL"], backend=os.environ["BENCH_URL"])
app.conf.update(worker_prefetch_multiplier=0, broker_transport_options={"ack_emulation": False})


@app.task(name="noop")
def noop(x):
    return x


def send(x):
    return noop.delay(x)


def receive(sent):
    return sent.get(timeout=60, interval=0.0005)
