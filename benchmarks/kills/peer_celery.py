"""Celery on Redis, with its prefork pool. At its safest it acknowledges late, and refuses a redelivered task."""

import asyncio

from celery import Celery, states

from .write import POLL_SECONDS, RECOVERY_SECONDS, SLOTS, write


def _app(url, safest):
    app = Celery("kills", broker=url, backend=url, set_as_current=False)
    app.conf.task_acks_late = safest
    app.conf.broker_transport_options = {
        "visibility_timeout": RECOVERY_SECONDS,
        "unacked_restore_interval": 1,
        "unacked_restore_throttle": 1,
    }
    return app


def work(url, safest):
    app = _app(url, safest)

    @app.task(name="write", bind=True)
    def task(self, x):
        if safest and self.request.delivery_info["redelivered"]:
            raise RuntimeError("It may have run already.")
        return write(x)

    app.worker_main(["worker", f"--concurrency={SLOTS}", "--without-gossip", "--without-mingle"])


async def connect(url, safest, stack):
    app = stack.enter_context(_app(url, safest))

    async def call(x):
        task_id = app.send_task("write", [x]).id
        while (state := app.backend.get_state(task_id)) not in states.READY_STATES:
            await asyncio.sleep(POLL_SECONDS)
        return state == states.SUCCESS

    return call
