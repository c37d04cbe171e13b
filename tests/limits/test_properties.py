"""Random limits, calls, faults and commands, from fixed seeds."""

import random
from collections import defaultdict

import pytest

from executor_pool import Limit
from planner_client.judging.limits import parse_rate

from .simulation import MARGIN, busiest

TOOLS, PLANNERS, TENANTS = ("a", "b", "c"), ("agent", "billing", "crm"), ("x", "y", "z")


def random_limit(chance, name):
    weighted = chance.random() < 0.5
    lengths = chance.sample([100, 250, 700, 2000], chance.randint(1, 2))
    return Limit(
        name,
        rate=[f"{chance.randint(2, 8) * (10 if weighted else 1)}/{ms}ms" for ms in lengths],
        concurrency=chance.choice([None, 1, 3]),
        per=chance.choice([None, "ctx.tenant"]),
        weight="size" if weighted else None,
        pace=chance.random() < 0.25,
    )


def random_outcome(chance, start, limits):
    """Never more than the estimate, since nothing can take back a start that turns out to weigh more."""
    weights = {limit.name: start.action["uses"][limit.name]["weight"] for limit in limits if limit.weight}
    usage = {name: chance.randint(0, weight) for name, weight in weights.items()}
    outcomes = [
        {"kind": "returned"},
        {"kind": "returned", "usage": usage},
        {"kind": "crashed", "delay": chance.randint(0, 200)},
        {"kind": "retry", "delay": 60, "cool": 60},
        {"kind": "unstarted"},
    ]
    return chance.choices(outcomes, [5, 5, 2, 0.5, 1])[0]


def disturb(pool, chance, actions):
    roll = chance.random()
    if roll < 0.1:
        pool.cancel(chance.choice(actions))
    elif roll < 0.3:
        pool.steer(chance.choice(["pause", "resume", "resume"]), chance.choice(TOOLS))
    elif roll < 0.4:
        pool.slots = chance.choice([1, 3, 64])


@pytest.mark.parametrize("seed", range(25))
def test_no_window_or_concurrency_is_ever_exceeded_and_every_call_ends(simulate, seed):
    chance = random.Random(seed)
    shared = [random_limit(chance, f"limit{number}") for number in range(3)]
    limits = {tool: chance.sample(shared, chance.randint(1, 3)) for tool in TOOLS}
    options = {"max_attempts": 2, "breaker": (2, 0.3)}
    pool = simulate(**{t: {"limits": limits[t], "fallback": "b" if t == "a" else None, **options} for t in TOOLS})
    pool.weigh(**{planner: chance.choice([0.5, 1, 3]) for planner in PLANNERS})
    uses, spans, actions = defaultdict(list), defaultdict(list), []

    def record(start):
        outcome = random_outcome(chance, start, limits[start.tool])
        began = start.at + chance.choice([0, MARGIN, chance.randint(0, MARGIN)])
        for limit in limits[start.tool]:
            gate = limit.name, start.tenant if limit.per else None
            spans[gate] += [(start.at, 1), (pool.elapsed, -1)]
            estimate = start.action["uses"][limit.name]["weight"] if limit.weight else 1
            if outcome["kind"] != "unstarted":
                uses[gate].append((began, outcome.get("usage", {}).get(limit.name, estimate)))
        return outcome

    pool.takes, pool.outcome = lambda start: chance.choice([MARGIN, 40, 300]), record
    for _ in range(20):
        call = {"planner": chance.choice(PLANNERS), "tenant": chance.choice(TENANTS), "priority": chance.randint(0, 1)}
        actions += pool.add_many(chance.randint(1, 4), chance.choice(TOOLS), {"size": chance.randint(0, 20)}, **call)
        disturb(pool, chance, actions)
        pool.run(chance.choice([0, 1, 50, 300]))
    for tool in TOOLS:
        pool.steer("resume", tool)
    while pool.redis.zcard(pool.prefix + "index:open"):
        assert pool.run(4500) or pool.running or not pool.redis.zcard(pool.prefix + "index:open"), "calls are stuck"

    by_name = {limit.name: limit for limit in shared}
    assert len(pool.starts) >= len(actions) - 20
    for (name, key), weights in uses.items():
        for window in parse_rate(by_name[name].rate):
            assert busiest(weights, window["ms"]) <= window["count"], (name, key, window)
    for (name, key), edges in spans.items():
        at_once = 0
        for _, change in sorted(edges):
            at_once += change
            assert at_once <= (by_name[name].concurrency or at_once), (name, key)
    pool.run(61_000)
    assert pool.leaks() == []
    assert pool.snapshot().totals.get("parked_lanes", 0) == 0
