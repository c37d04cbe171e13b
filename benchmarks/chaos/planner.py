"""A planner process. Started again after a crash, it goes on from its log as an agent does from its transcript."""

import asyncio
import json
import os
import sys
import time

from . import records
from .systems import SYSTEMS
from .workload import Call

_MOST_IN_FLIGHT = 1000


async def main(number: int) -> None:
    folder = records.folder()
    path = folder / f"planner-{number}.jsonl"
    earlier, log = records.read(path), records.Log(path)
    accepted = {line["call"]: line for line in earlier if line["is"] == "accepted"}
    answered = {line["call"] for line in earlier if line["is"] == "result"}
    calls = [Call(*fields) for fields in json.loads((folder / f"calls-{number}.json").read_text())]
    caller = SYSTEMS[os.environ["CHAOS_SYSTEM"]].caller(os.environ["EXECUTOR_POOL_REDIS_URL"], number)
    room = asyncio.Semaphore(_MOST_IN_FLIGHT)

    async def make(call: Call) -> None:
        if call.number in accepted:
            handle = caller.resume(accepted[call.number]["id"])
        else:
            # Without a key, a call that is made again after a crash is a new request.
            job = f"{call.job}/{os.getpid()}" if call.tool == "notify" else call.job
            handle = await caller.submit(call, {"job": job, "twist": call.twist, "seconds": call.seconds})
            log.add("accepted", call=call.number, id=handle.id, job=job)
        log.add("result", call=call.number, **await caller.result(call, handle))
        room.release()

    print("Planner ready.", flush=True)
    while not (start := records.read(folder / "start.jsonl")):
        await asyncio.sleep(0.02)
    async with asyncio.TaskGroup() as tasks:
        for call in calls:
            if call.number not in answered:
                if (early := start[0]["at"] + call.at - time.time()) > 0:
                    await asyncio.sleep(early)
                await room.acquire()
                tasks.create_task(make(call))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
