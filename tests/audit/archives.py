"""What the tests of the archive share."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

from executor_pool.ledger.clock import set_clock
from executor_pool.ledger.journal import say_recorder_is_alive
from executor_pool.operations.archiver import Archiver
from executor_pool.operations.recorder import Recorder
from planner_client import Agent
from tests.planners.chats import ask, parrot, serving
from tests.support.processes import eventually

MINUTE, DAY = 60_000, 86_400_000


async def pass_time(desk, ms):
    """For a pool without workers. Its clock then stands still."""
    desk.now = getattr(desk, "now", time.time_ns() // 1_000_000) + ms
    await set_clock(desk.store, desk.now)
    for _ in range(3):  # a planner's claim fires the timers too
        await desk.store.run("claim_steps", {"planner": "p", "agents": {}, "slots": 1, "lease": "l", "client": "c"})


async def copy(desk):
    """One round of a recorder's work on the archive."""
    await desk.record()
    archiver = Archiver(desk.store, desk.database)
    await archiver.adopt()
    while await archiver.copy_due(desk.record):
        pass


def record_of(desk, run):
    return json.loads(desk.redis.get(desk.store.key(f"run:{run._scope.ref}")) or "{}")


async def until_moved(desk, run):
    async def has_moved():
        await copy(desk)
        return "away" in record_of(desk, run)

    await eventually(has_moved)


async def move(desk, run):
    await pass_time(desk, 8 * DAY)
    await until_moved(desk, run)


async def chat(desk, run, *texts, **options):
    """The last answer of a model that repeats all that the user has said."""
    async with serving(desk.client, Agent(parrot, **options)):
        return [await ask(run, text, key=text) for text in texts][-1].answer


@asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        (ended,) = await asyncio.gather(task, return_exceptions=True)
        assert not isinstance(ended, Exception), ended


@asynccontextmanager
async def returning(desk):
    """Runs come back meanwhile, and none leaves."""

    async def bring_back():
        while True:
            await Archiver(desk.store, desk.database).bring_back_wanted()

    await say_recorder_is_alive(desk.store)
    async with running(bring_back()):
        yield
    desk.redis.delete(desk.store.key("recorder"))


def recording(desk):
    return running(Recorder(desk.store, desk.database).run())
