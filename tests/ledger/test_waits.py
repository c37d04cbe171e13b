"""Calls that wait, where a worker is lost or a request is odd."""

import pytest

from executor_pool import Limit, Registry

from .rig import DAY, LEASE, Rig

DEFER = {"timeout": 60_000, "digest": "job-1"}


@pytest.fixture
def rig(redis):
    def tool(order: int = 1, shop: int = 1): ...

    registry = Registry()
    registry.add(tool, name="plain")
    registry.add(tool, name="step", limits=[Limit(name, per=name, ordered=True) for name in ("order", "shop")])
    rig = Rig(redis, registry)
    yield rig
    rig.clear()


def complete_job(rig):
    return rig.store.send("complete", {"digest": "job-1", "completion": {"token": "t", "output": "1"}})


@pytest.mark.parametrize("is_early", [True, False])
def test_a_job_id_counts_though_its_worker_had_been_given_up(rig, is_early):
    action, (lease, _) = rig.add("plain"), rig.claim()
    for _ in range(4):
        rig.upkeep()
        rig.age(LEASE // 2)
    assert rig.status(action) == "unknown"
    assert not is_early or complete_job(rig) == "kept"
    rig.finish(action, lease, "deferred", defer=DEFER)
    assert complete_job(rig) == "counted" and rig.status(action) == "succeeded"


def test_a_job_id_lasts_as_long_as_its_call_is_unknown(rig):
    action = rig.add("plain")
    rig.work("deferred", defer=DEFER)
    rig.pass_time(61_000)
    rig.pass_time(20 * DAY)
    assert complete_job(rig) == "counted" and rig.status(action) == "succeeded"


def test_a_job_id_stays_ambiguous(rig):
    for _ in range(3):
        rig.add("plain")
    rig.work("deferred", defer=DEFER)
    assert complete_job(rig) == "ambiguous"


def test_a_corrected_replay_and_another_call_do_not_wait_for_each_other(rig):
    doubt = rig.add("step", {"order": 1, "shop": 1})
    rig.work("crashed")
    other = rig.add("step", {"order": 1, "shop": 2})
    replay = rig.replay(doubt, {"order": 1, "shop": 2}, allow_unknown=True)["action"]["id"]
    rig.work()
    assert [rig.status(replay), rig.status(other)] == ["succeeded"] * 2


def test_a_line_waits_for_its_unknown_call_however_long_that_takes(rig):
    unknown = rig.add("step", runs=[{"planner": "agent", "id": "long"}])
    rig.work("crashed")
    behind = rig.add("step")
    for _ in range(3):
        rig.pass_time(40 * DAY)
    rig.work()
    assert rig.status(behind) == "queued"
    rig.decide(unknown, "failed")
    rig.work()
    assert rig.status(behind) == "succeeded"


def test_calls_that_wait_add_no_work_to_another_call(rig):
    def commands():
        before = rig.redis.info("commandstats")
        rig.add("plain")
        rig.work()
        after = rig.redis.info("commandstats")
        return sum(after[name]["calls"] - before.get(name, {"calls": 0})["calls"] for name in after)

    rig.store.stop_real_time()
    idle = max(commands() for _ in range(3))
    for _ in range(200):
        rig.add("plain", delay=3600)
        rig.add("plain")
    rig.work("deferred", defer={"timeout": 60_000})
    assert min(commands() for _ in range(3)) <= idle
