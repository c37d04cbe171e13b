"""Restate: a service's handler with no steps, called through the ingress with an idempotency key."""

import asyncio
import os

import aiohttp
import restate
import uvloop
from granian.server.embed import Server

from executor_pool.local.servers import is_listening

service = restate.Service("bench")


@service.handler()
async def noop(context: restate.Context, x: int) -> int:
    return x


def open_session(url):
    """A plain HTTP client, with no bound on its connections or on how long it waits."""
    return aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())


async def connect(tool, planner, in_flight):
    ingress, unique = open_session(os.environ["BENCH_URL"]), os.urandom(4).hex()

    async def call(x):
        async with ingress.post("/bench/noop", json=x, headers={"idempotency-key": f"{unique}-{x}"}) as reply:
            return await reply.json()

    return call


async def serve(service):
    """Serves, and registers with Restate once it listens. Granian takes less CPU than uvicorn."""
    port = int(os.environ["BENCH_WORKER_PORT"])
    server = Server(restate.app([service]), "127.0.0.1", port, interface="asginl", http="2", websockets=False)
    serving = asyncio.create_task(server.serve())
    while not (is_listening(port) or serving.done()):
        await asyncio.sleep(0.02)
    async with open_session(os.environ["BENCH_ADMIN_URL"]) as admin:
        await admin.post("/deployments", json={"uri": f"http://127.0.0.1:{port}"}, raise_for_status=True)
    print("Worker ready.")
    await serving


if __name__ == "__main__":
    uvloop.run(serve(service))
