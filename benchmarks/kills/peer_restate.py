"""Restate, with the write in `ctx.run`. At its safest an invocation has one attempt, and is then killed."""

from datetime import timedelta

import restate

from ..speed.peer_restate import open_session, serve
from .write import RECOVERY_SECONDS, write_async


async def work(url, safest):
    once = restate.InvocationRetryPolicy(max_attempts=1, on_max_attempts="kill")
    soon = restate.InvocationRetryPolicy(max_interval=timedelta(seconds=RECOVERY_SECONDS))  # instead of a minute
    service = restate.Service("kills", invocation_retry_policy=once if safest else soon)

    @service.handler()
    async def write(context: restate.Context, x: int) -> int:
        return await context.run_typed("write", write_async, x=x)

    await serve(service)


async def connect(url, safest, stack):
    ingress = await stack.enter_async_context(open_session(url))

    async def call(x):
        async with ingress.post("/kills/write", json=x, headers={"idempotency-key": str(x)}) as reply:
            return reply.ok

    return call
