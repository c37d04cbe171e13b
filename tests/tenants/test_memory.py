"""A run's memory loses no write, and stays within its bound."""

import asyncio
import json
import random
from collections import Counter

import pytest

from executor_pool import Registry
from executor_pool.tools.memory import Memory
from planner_client.core.memory import MOST_BYTES, read_value
from planner_client.providers.wording import describe
from tests.ledger.rig import Rig
from tests.support.processes import eventually

RUN = [{"planner": "agent", "id": "r"}]


async def in_parallel(desk, run, tool, each_call):
    handles = [await run.submit(tool, {**arguments, "gate": desk.name}) for arguments in each_call]

    async def have_all_begun():
        return len(desk.sent) == len(handles)

    await eventually(have_all_begun)
    desk.mend()
    return await asyncio.gather(*(handle.result(60) for handle in handles))


async def test_changes_in_place_are_saved_also_from_parallel_calls(desk):
    run = desk.client.run("r")
    await run.call("add_to_cart", {"item": "ink"})
    assert await run.memory() == {"cart": ["ink"], "count": 1}

    await in_parallel(desk, run, "add_to_cart", [{"item": item} for item in ("pen", "pen", "pad")])
    await run.call("add_to_cart", {"item": "bag"})
    memory = await run.memory()
    assert (memory["cart"][::4], sorted(memory["cart"][1:4]), memory["count"]) == (
        ["ink", "bag"],
        ["pad", "pen", "pen"],
        5,
    )


@pytest.mark.parametrize(("tool", "status"), [("fill", "succeeded"), ("fill_as_read", "failed")])
async def test_parallel_calls_cannot_pass_the_bound_and_are_told(desk, tool, status):
    run = desk.client.run("r")
    results = await in_parallel(desk, run, tool, [{"name": str(number)} for number in range(10)])

    assert Counter((each.status, each.memory_lost) for each in results) == {("succeeded", False): 1, (status, True): 9}
    assert list(await run.memory()) == [str(number) for number, each in enumerate(results) if not each.memory_lost]


async def test_a_value_that_is_no_json_does_not_put_a_write_in_doubt(desk):
    result = await desk.client.run("r").call("spoil")
    assert (result.output, result.memory_lost) == ("done", True)
    assert "memory were not saved" in json.loads(describe(result, "spoil"))["warning"]


async def test_a_dict_that_is_assigned_replaces_the_memory(desk):
    run = desk.client.run("r")
    await run.call("add_to_cart", {"item": "ink"})
    results = [await run.call("start_over", {"memory": memory}) for memory in ({"cart": [], "page": 2}, None)]
    assert [(each.ok, each.memory_lost) for each in results] == [(True, False), (True, True)]
    assert await run.memory() == {"cart": [], "page": 2}


class Attempts:
    """Attempts of one run on the real ledger, which begin and end when the test says."""

    def __init__(self, rig):
        self.rig = rig

    def begin(self, change):
        action_id = self.rig.add("tool", runs=RUN)
        lease, _ = self.rig.claim()
        memory = Memory(self.rig.handed_over[0].get("memory"))
        change(memory)
        return lambda: self.rig.finish(action_id, lease, "returned", memory=memory.changes())

    def stored(self):
        return self.rig.store.send("read_run", {"runs": RUN, "part": "memory"})["found"]

    def values(self):
        return {name: read_value(text) for name, text in self.stored().items()}


@pytest.fixture
def attempts(redis_server):
    registry = Registry()
    registry.add(lambda: None, name="tool")
    with redis_server.client(db=9) as redis:
        yield Attempts(rig := Rig(redis, registry))
        rig.clear()


def doing(code):
    return lambda memory: exec(code, {"m": memory})


@pytest.mark.parametrize(
    ("before", "first", "second", "after"),
    [
        (1, "m['a'] += 2", "m['a'] -= 0.5", 2.5),
        (5, "m['a'] = 7", "m['a'] = max(m['a'], 7)", 7),
        (2**70, "m['a'] += 1", "m['a'] = 1 + m['a']", 2**70 + 2),
        ({}, "m['a']['n'] = m['a'].get('n', 0) + 1", "m['a']['n'] = m['a'].get('n', 0) + 1", {"n": 2}),
        ({"x": 1}, "m['a']['y'] = []", "del m['a']['x']", {"y": []}),
        ({}, "m['a'].setdefault('k', []).append(1)", "m['a'].setdefault('k', []).append(2)", {"k": [1, 2]}),
        ([1, 2], "m['a'].remove(1)", "m['a'] = [*m['a'], 3]", [2, 3]),
        ([1], "m['a'].append(2)", "m['a'].insert(0, 0)", [0, 1, 2]),
        ([1], "m['a'].append(2)", "m.pop('a')", [2]),
        ([1], "del m['a']", "m['a'].append(2)", [2]),
        ([1], "m['a'].append(2)", "m['a'] = [9]", [9]),
        ([1], "m['a'].append(2)", "len(m['a'])", [1, 2]),
        ("old", "m['a'] += ' é'", "m['a'] = 'new\\n'", "new\n"),
        pytest.param("", "m['a'] += 'x' * 40_000", "m['a'] += 'y' * 40_000", "y" * 40_000, id="both large"),
        ([1], "m['a'] = 'text'", "m['a'].append(2)", [2]),
    ],
)
def test_two_calls_that_began_with_one_value(attempts, before, first, second, after):
    attempts.begin(lambda memory: memory.update(a=before))()
    for end in [attempts.begin(doing(code)) for code in (first, second)]:
        end()
    assert json.dumps(attempts.values()) == json.dumps({"a": after})


@pytest.mark.parametrize("seed", range(3))
def test_no_addition_is_lost_in_any_order_and_the_patches_do_not_pile_up(attempts, seed):
    chance, running, longest = random.Random(seed), [], 0
    for number in range(120):
        code = f"m.setdefault('seen', []).append({number}); m['sum'] = m.get('sum', 0) + {number}"
        running.append(attempts.begin(doing(code)))
        while len(running) > chance.randint(1, 5):
            running.pop(chance.randrange(len(running)))()
        longest = max(longest, attempts.stored().get("sum", "").count("\n"))
    for end in running:
        end()
    values = attempts.values()
    assert (sorted(values["seen"]), values["sum"]) == (list(range(120)), sum(range(120)))
    assert 0 < longest < 30


def test_a_full_memory_refuses_growth_in_place_and_can_still_shrink(attempts):
    attempts.begin(doing(f"m['a'] = ['x' * {MOST_BYTES - 100}]; m['b'] = []"))()
    attempts.begin(doing("m['b'].append('é' * 50)"))()
    assert attempts.values()["b"] == []
    attempts.begin(doing("m['a'].clear(); m['b'].append('é' * 50)"))()
    assert attempts.values() == {"a": [], "b": ["é" * 50]}
