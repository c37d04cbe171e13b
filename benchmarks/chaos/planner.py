"""A planner process. Started again after a crash, it goes on from its log as an agent does from its transcript."""

import asyncio
import json
import os
import sys
import time
from collections import defaultdict

from . import records
from .systems import SYSTEMS
from .workload import DELAY_SECONDS, RECONCILED, RUNS, Call

_MOST_IN_FLIGHT = 1000


def arguments_of(call: Call, job: str) -> records.Record:
    more: records.Record = (
        {"amount": call.amount} if call.amount else {"line": job.partition("/")[0]} if call.tool == "step" else {}
    )
    if call.tool == "wire":  # each planner has its own spelling
        more = {"amount": ("1000", 1000.0)[call.planner % 2], "paid": "250"}
        job = job.upper() if call.planner % 2 else job
    return {"job": job, "twist": call.twist, "seconds": call.seconds, **more}


async def main(number: int) -> None:
    folder = records.folder()
    path = folder / f"planner-{number}.jsonl"
    earlier, log = records.read(path), records.Log(path)
    accepted = {line["call"]: line for line in earlier if line["is"] == "accepted"}
    answered = {line["call"] for line in earlier if line["is"] in ("result", "loop")}
    calls = [Call(*fields) for fields in json.loads((folder / f"calls-{number}.json").read_text())]
    system = SYSTEMS[os.environ["CHAOS_SYSTEM"]]
    caller = system.caller(os.environ["EXECUTOR_POOL_REDIS_URL"], number)
    room = asyncio.Semaphore(_MOST_IN_FLIGHT)
    is_accepted = defaultdict[int, asyncio.Event](asyncio.Event)

    async def loop(call: Call) -> None:
        log.add("loop", call=call.number, **await caller.loop(call))
        room.release()

    async def make(call: Call) -> None:
        if call.number in accepted:
            handle = caller.resume(accepted[call.number]["id"])
        else:
            # Without a key, a call that is made again after a crash is a new request.
            job = f"{call.job}/{os.getpid()}" if call.tool == "notify" else call.job
            if call.after is not None and call.after not in accepted:
                await is_accepted[call.after].wait()
            start_at = start[0]["at"] + call.at + DELAY_SECONDS if call.twist == "later" else None
            sent_at, handle = time.time(), await caller.submit(call, arguments_of(call, job), start_at)
            log.add("accepted", call=call.number, id=handle.id, job=job, sent_at=sent_at, start_at=start_at)
            is_accepted[call.number].set()
        result = await caller.result(call, handle)
        log.add("result", call=call.number, at=time.time(), **result)
        room.release()
        if (call.tool, result["status"]) == ("order", "failed"):  # its inner write has happened, and must not again
            again = await caller.submit(call, arguments_of(call, call.job))
            log.add("again", id=again.id, job=call.job)
            await caller.result(call, again)
        if system.is_pool and call.tool in (*RECONCILED, "render") and result["status"] == "unknown":
            result = await caller.settled(call, handle)
            log.add("result", call=call.number, at=time.time(), **result)
            if (
                result["status"] == "failed" and call.tool in RECONCILED
            ):  # a model that is told that nothing happened tries again
                again = await caller.submit(call, arguments_of(call, call.job))
                log.add("again", id=again.id, job=call.job)
                await caller.result(call, again)

    print("Planner ready.", flush=True)
    while not (start := records.read(folder / "start.jsonl")):
        await asyncio.sleep(0.02)
    async with asyncio.TaskGroup() as tasks:
        for call in calls:
            if call.number not in answered:
                if (early := start[0]["at"] + call.at - time.time()) > 0:
                    await asyncio.sleep(early)
                await room.acquire()
                tasks.create_task(loop(call) if call.tool in RUNS else make(call))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
