"""What a claim takes: spare slots, pacing from afar, and the short way for calls that do not contend."""

import random

import pytest

from executor_pool import Limit
from planner_client.core.calls import Call
from planner_client.judging.submission import Submission

from .simulation import busiest, times


def tools_of(claim):
    return sorted(action["tool"] for action in claim[1])


@pytest.mark.parametrize("backlog", [10, 100], ids=["new calls", "a backlog"])
def test_one_tool_leaves_the_spare_slots_to_others(simulate, backlog):
    pool = simulate(slow={}, quick={})
    pool.add_many(backlog, "slow")
    assert tools_of(pool.claim(8, spare=2)) == ["slow"] * 6
    assert tools_of(pool.claim(2, spare=2, running={"slow": 6})) == []
    assert pool.wake_ups(), "another worker must hear of the rest"
    pool.add_many(3, "quick")
    assert len(pool.wake_ups(spare=True)) == 1
    assert tools_of(pool.claim(2, spare=2, running={"slow": 6})) == ["quick"] * 2


def test_no_tool_takes_more_than_two_spare_slots(simulate):
    pool = simulate(slow={}, second={}, third={})
    for tool in ("slow", "second"):
        pool.add_many(9, tool)
    assert tools_of(pool.claim(4, spare=4, running={"slow": 60})) == ["second"] * 2
    pool.add("third")
    assert tools_of(pool.claim(2, spare=2, running={"slow": 60, "second": 2})) == ["third"]


def test_priority_opens_no_spare_slot_to_a_busy_tool(simulate):
    pool = simulate(slow={}, quick={})
    pool.add_many(9, "slow", priority=9)
    pool.add("quick")
    assert tools_of(pool.claim(2, spare=2, running={"slow": 6})) == ["quick"]


@pytest.mark.parametrize("distance", [5, 40, 120])
def test_a_far_worker_reaches_a_paced_rate_and_does_not_pass_it(simulate, distance):
    pool = simulate(search={"limits": [Limit("provider", rate="200/10s", pace=True)]})
    pool.add_many(128, "search")
    starts = []
    while pool.elapsed < 4000:
        pool.upkeep()
        starts += [pool.elapsed] * len(pool.claim(margin=2 * distance + 20)[1])
        pool.advance(distance if distance > 20 else 25)
    assert 72 <= len(starts) <= 81
    assert busiest([(at, 1) for at in starts], 1000) <= 20 + 6


def test_a_paced_limit_saves_nothing_up_while_idle(simulate):
    pool = simulate(search={"limits": [Limit("provider", rate="10/s", pace=True)]})
    pool.add("search")
    pool.run(5000)
    pool.add_many(3, "search")
    assert times(pool.run(1000)) == [5000, 5100, 5200]


def story(simulate, seed, is_filed):
    """Which calls each claim starts, and how all end. Upkeep puts new calls in their lanes."""
    pool, chance = (
        simulate(
            plain={},
            rated={"rate": "3/s"},
            narrow={"concurrency": 2},
            paced={"limits": [Limit("provider", rate="5/s", pace=True)]},
            brittle={"breaker": (1, 1), "fallback": "plain", "max_attempts": 1},
        ),
        random.Random(seed),
    )
    ids, told = [], []
    for _ in range(25):
        tool = chance.choice(list(pool.tools))
        options = [{}, {}, {"tenant": "a"}, {"priority": 1}, {"expires_in": 0.1}]
        batch = [Submission(Call(tool, **chance.choice(options)), "agent") for _ in range(chance.choice([1, 1, 2, 4]))]
        pool.upkeep()
        ids += [view["asked"] for view in pool.submit_together(batch)]
        if is_filed:
            pool.upkeep()
        if chance.random() < 0.2:
            pool.cancel(ids[-1])
        if chance.random() < 0.1:
            pool.steer(chance.choice(["pause", "resume", "resume"]), tool)
        lease, started = pool.claim()
        told.append(sorted(ids.index(action["id"]) for action in started))
        kind = chance.choice(["returned", "returned", "crashed"])
        pool.finish_together([pool.report(ids[number], lease, kind) for number in told[-1]])
        pool.advance(chance.choice([0, 150, 1100]))
    return told, [view["action"]["status"] for view in pool.read(ids)], pool.counts()


@pytest.mark.parametrize("seed", range(6))
def test_calls_that_skip_the_lanes_fare_as_they_would_in_them(simulate, seed):
    assert story(simulate, seed, is_filed=False) == story(simulate, seed, is_filed=True)
