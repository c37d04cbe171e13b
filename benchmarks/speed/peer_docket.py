"""docket: a task with a key, whose result its client hears of through Redis's publish and subscribe."""

import os

import uvloop
from docket import Docket, Worker

docket = Docket("bench", os.environ["BENCH_URL"])


async def noop(x):
    return x


async def connect(tool, planner, in_flight):
    if planner == 0:
        await docket.__aenter__()
    unique = os.urandom(4).hex()

    async def call(x):
        execution = await docket.add(noop, key=f"{unique}-{x}")(x)
        return await execution.get_result()

    return call


async def work():
    async with docket, Worker(docket, concurrency=16) as worker:
        docket.register(noop)
        print("Worker ready.")
        await worker.run_forever()


if __name__ == "__main__":
    uvloop.run(work())
