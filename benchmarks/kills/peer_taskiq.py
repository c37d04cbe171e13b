"""taskiq on its stream broker. At its safest it acknowledges a task on receipt, and so never runs it again."""

from taskiq.acks import AcknowledgeType
from taskiq.api import run_receiver_task
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from .write import POLL_SECONDS, RECOVERY_SECONDS, SLOTS, write_async


async def _task(url):
    broker = RedisStreamBroker(url, idle_timeout=1000 * RECOVERY_SECONDS, socket_timeout=None)
    await broker.with_result_backend(RedisAsyncResultBackend(url)).startup()
    return broker.register_task(write_async, "write")


async def work(url, safest):
    task = await _task(url)
    await run_receiver_task(
        task.broker, max_async_tasks=SLOTS, ack_time=AcknowledgeType.WHEN_RECEIVED if safest else None
    )


async def connect(url, safest, stack):
    task = await _task(url)
    stack.push_async_callback(task.broker.shutdown)

    async def call(x):
        sent = await task.kiq(x)
        return not (await sent.wait_result(check_interval=POLL_SECONDS)).is_err

    return call
