"""One `serve` process. Its model answers each message by repeating it, and stamps its text with the time."""

import asyncio
import json
import sys
import time

import uvloop

from executor_pool import Limit
from planner_client import Agent, Client, Prompt, Reply, ToolCall


async def serve(concurrency: int, seconds: float, writes: bool, lease: float, rate: str | None) -> None:
    async def model(prompt: Prompt) -> Reply | str:
        last = prompt.messages[-1]
        if writes and last.role == "user":
            await asyncio.sleep(seconds)
            return Reply(calls=[ToolCall("note", {"text": last.text})])
        await asyncio.sleep(seconds / 2)
        prompt.write(stamp := f"{time.time()} ")
        await asyncio.sleep(seconds / 2)
        return f"{stamp}{json.loads(last.text).get('output') if writes else last.text}"

    async with Client(planner="bench") as client:
        print("Serving.", flush=True)
        limits = [Limit("model", rate=rate, per="ctx.tenant")] if rate else []
        await client.serve([Agent(model, lease_seconds=lease, limits=limits)], concurrency=concurrency)


if __name__ == "__main__":
    uvloop.run(serve(*json.loads(sys.argv[1])))
