"""For test tools: leaving a trace outside the pool, and waiting for the test's word."""

import asyncio
import json
import os
import time
from pathlib import Path


def record(name, **facts):
    line = json.dumps({"at": time.time(), "pid": os.getpid(), **facts}) + "\n"
    with Path(os.environ["TEST_FOLDER"], f"{name}.jsonl").open("a") as file:
        file.write(line)


def released(name):
    return Path(os.environ["TEST_FOLDER"], f"{name}.go").exists()


def hold(name):
    while not released(name):
        time.sleep(0.01)


async def hold_async(name):
    while not released(name):
        await asyncio.sleep(0.01)
