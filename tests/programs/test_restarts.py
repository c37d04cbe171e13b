"""A program goes on where it was, whatever becomes of its worker or its snapshot."""

import asyncio
import json
import os
import random
import signal
from pathlib import Path

import pytest
import redis

from executor_pool import Filter

from ..support.processes import wait_for
from ..toolkit.helpers import is_running
from .conftest import TOOLS, until

FICKLE = """
import datetime, random
mark = f"{await draw()} {random.random()} {datetime.datetime.now()}"
print(mark)
await pay(what=mark)
"""


@pytest.fixture
def store(served):
    with redis.Redis.from_url(served.url) as store:
        yield store


def key_of(store, program):
    (key,) = store.keys(f"*program:{program.id}")
    return key


async def test_it_survives_a_kill_and_a_new_sandbox_with_the_same_results_and_no_repeat(case, store):
    waiting = await case.submit(FICKLE + "await pay(what=mark + ' again', amount=500)\nmark")
    asker = await case.asked_by(waiting)
    running = await case.submit(FICKLE + "await linger()\nawait pay(what=mark + ' again')\nmark")
    await asyncio.to_thread(wait_for, lambda: case.traces("lingers"))
    worker = case.pool.processes[-1]
    interpreters = [
        pid for task in Path(f"/proc/{worker.pid}/task").iterdir() for pid in (task / "children").read_text().split()
    ]
    os.kill(worker.pid, signal.SIGKILL)
    wait_for(lambda: interpreters and not any(map(is_running, interpreters)))
    case.pool.release(case.name)
    await case.operator.approve(asker)
    case.pool.worker(TOOLS, env={"TEST_SANDBOX_VERSION": "a later one"})

    outputs = [(await program.result(60)).unwrap() for program in (waiting, running)]
    marks = [output["value"] for output in outputs]
    assert [output["printed"] for output in outputs] == [f"{mark}\n" for mark in marks]
    assert sorted(case.paid()) == sorted(marks + [f"{mark} again" for mark in marks])
    assert len(case.traces("draws")) == 2 and store.keys(f"*program:{waiting.id}") == []


async def test_a_waiting_program_holds_no_slot_and_goes_on_from_its_snapshot_alone(case, store):
    program = await case.submit("[await pay(what=str(n), amount=500) for n in range(6)]")
    for _ in range(6):
        asker = await case.asked_by(program)
        assert await case.operator.actions(status="running") == []
        key = key_of(store, program)
        store.hdel(key, *(field for field in store.hkeys(key) if field != b"snapshot"))
        await case.operator.approve(asker)
    assert (await program.result(60)).unwrap()["value"] == [f"paid {n}" for n in range(6)]


async def test_waiting_programs_leave_nothing_in_the_worker(case):
    programs = [await case.submit(f"await draw()\nawait pay(what='{n}', amount=500)") for n in range(20)]
    await asyncio.gather(*map(case.asked_by, programs))
    census = (await case.client.call("census")).unwrap()
    assert not any(census.values()), census
    await asyncio.gather(*(program.cancel() for program in programs))

    async def none_asks():
        return not await case.operator.actions(status="awaiting_approval")

    await until(none_asks)


@pytest.mark.parametrize("seed", range(4))
async def test_results_that_come_in_any_order_are_seen_in_that_order_after_every_rebuild(case, store, seed):
    """Each payment is named after all that had ended before it. So a rebuild in another order would pay anew."""
    code = """
seen = []
async def branch(name):
    for _ in range(2):
        what = name + "<" + "".join(seen)
        try:
            await pay(what=what, amount=500)
            seen.append(name)
        except RuntimeError:
            seen.append(name.upper())
await asyncio.gather(*[branch(name) for name in "abc"])
"".join(seen)
"""
    dice, program, history, approved = random.Random(seed), await case.submit(code), "", []

    async def has_taken_in_all():
        await case.asked_by(program)
        state = await program.state()
        return state.status == "queued" and state.progress.message.startswith(f"{len(history)} of")

    for _ in range(6):
        await until(has_taken_in_all)
        if (damage := dice.choice(["none", "gone", "junk"])) != "none":
            key = key_of(store, program)
            store.hdel(key, "snapshot") if damage == "gone" else store.hset(key, "snapshot", "junk")
        waiting = await case.operator.actions(status="awaiting_approval")
        shown = sorted([await case.operator.show(each.id) for each in waiting], key=lambda each: each.arguments["what"])
        name, _, seen = (what := (chosen := dice.choice(shown)).arguments["what"]).partition("<")
        assert history.startswith(seen)
        if dice.random() < 0.7:
            await case.operator.approve(chosen.id)
            history, approved = history + name, [*approved, what]
        else:
            await case.operator.deny(chosen.id)
            history += name.upper()
    assert ((await program.result(60)).unwrap()["value"], case.paid()) == (history, approved)


async def test_a_program_that_would_make_other_calls_when_rebuilt_is_ended_instead(case, store):
    program = await case.submit("await pay(what='a', amount=500)\nawait pay(what='b')")
    asker, key = await case.asked_by(program), key_of(store, program)
    store.hset(key, "1", json.dumps(json.loads(store.hget(key, "1")) | {"made": "by another interpreter"}))
    store.hdel(key, "snapshot")
    await case.operator.approve(asker)
    result = await program.result(60)
    assert (result.error.code, case.paid()) == ("program_diverged", ["a"])
    assert "These writes happened" in result.error.message


async def test_a_purge_spares_what_a_waiting_program_has_read(case, store):
    program = await case.submit("mark = await draw()\nawait pay(what=mark, amount=500)")
    asker = await case.asked_by(program)
    await case.operator.purge(Filter(tool="draw"))
    store.hdel(key_of(store, program), "snapshot")
    await case.operator.approve(asker)
    assert (await program.result(60)).unwrap()["value"] == f"paid {case.paid()[0]}"


@pytest.mark.parametrize("how", ["replay", "repeat"])
async def test_a_failed_program_that_runs_again_joins_the_writes_that_it_had_made(case, how):
    code, run = FICKLE + "await pay(what='last', amount=500)", case.client.run(case.name)
    program = await case.submit(code, run)
    await case.operator.deny(await case.asked_by(program))
    assert (await program.result(60)).in_doubt
    if how == "replay":
        again = case.client.handle((await case.operator.replay(program.id)).id)
    else:
        again = await case.submit(code, run)
    await case.operator.approve(await case.asked_by(again))
    assert (await again.result(60)).ok and case.paid()[1:] == ["last"]


async def test_a_program_waits_for_room_in_a_full_pool(pool):
    pool.worker(TOOLS, max_open=4)
    async with pool.client() as client:
        code = "len(await asyncio.gather(*[pay(what=str(n)) for n in range(8)]))"
        assert (await client.call("run_code", {"code": code})).unwrap()["value"] == 8
    assert sorted(each["what"] for each in pool.effects("paid-None")) == list("01234567")
