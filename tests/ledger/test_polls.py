"""A job that a write has started is never started again, and never said to have come to nothing on a guess."""

import pytest

from .nesting import start
from .rig import LEASE, SECOND

JOB = {"timeout": 60 * SECOND, "poll": SECOND}
QUESTION = {"summary": "Go on?", "digest": "go-on"}
REFUSALS = {"asks": {"question": QUESTION}, "unauthorized": {"credential": {"version": "1"}}}


@pytest.fixture
def pool(simulate):
    return simulate(export={"effect": "write", "key": "{account}"})


def begin_job(pool, **job):
    action = pool.add("export")
    lease = start(pool, action)
    pool.finish_together([{"id": action, "lease": lease, "checkpoint": '"job-1"'}])
    pool.finish(action, lease, "deferred", defer=JOB | job)
    return action


def poll(pool, action):
    pool.pass_time(SECOND)
    return start(pool, action)


def assert_in_doubt(pool, action, code):
    assert (pool.status(action), pool.state(action)["error"]["code"]) == ("unknown", code)
    assert pool.add("export") == action
    start(pool)


@pytest.mark.parametrize("kind", REFUSALS)
def test_a_cancelled_call_neither_asks_a_person_nor_tries_another_credential(pool, kind):
    action = pool.add("export")
    lease = start(pool, action)
    pool.cancel(action)
    pool.finish(action, lease, kind, **REFUSALS[kind])
    assert pool.status(action) == "cancelled"
    start(pool)


@pytest.mark.parametrize("kind", REFUSALS)
def test_a_job_that_is_cancelled_during_such_a_poll_stays_in_doubt(pool, kind):
    action = begin_job(pool)
    lease = poll(pool, action)
    assert pool.cancel(action) == "stopping"
    pool.finish(action, lease, kind, **REFUSALS[kind])
    assert_in_doubt(pool, action, "cancelled")


def test_a_job_times_out_while_its_poll_waits_for_a_slot(pool):
    action = begin_job(pool)
    pool.pass_time(SECOND)
    pool.pass_time(60 * SECOND)
    assert_in_doubt(pool, action, "timeout")


@pytest.mark.parametrize("has_finished", [False, True])
def test_a_poll_that_runs_as_its_job_times_out_has_the_last_word(pool, has_finished):
    action = begin_job(pool, timeout=3 * SECOND)
    lease = poll(pool, action)
    pool.pass_time(3 * SECOND)
    assert pool.status(action) == "running"
    if has_finished:
        pool.finish(action, lease, "returned")
        assert pool.status(action) == "succeeded"
    else:
        pool.finish(action, lease, "deferred", defer=JOB)
        assert_in_doubt(pool, action, "timeout")


def test_a_tool_that_was_told_to_stop_its_job_and_defers_again_is_not_asked_for_ever(pool):
    action = begin_job(pool, cancellable=True)
    pool.cancel(action)
    pool.finish(action, start(pool, action), "deferred", defer=JOB | {"cancellable": True})
    assert_in_doubt(pool, action, "cancelled")


def test_a_job_whose_poll_waits_for_a_slot_is_stopped_by_that_poll(pool):
    action = begin_job(pool, cancellable=True)
    pool.pass_time(SECOND)
    assert pool.cancel(action) == "stopping"
    pool.finish(action, start(pool, action), "refused")
    assert pool.status(action) == "cancelled" and pool.add("export") != action


@pytest.mark.parametrize(("kind", "status"), [("retry", "unknown"), ("unstarted", "unknown"), ("refused", "failed")])
def test_a_late_poll_frees_the_key_only_with_a_word_on_the_job_itself(pool, kind, status):
    action = begin_job(pool)
    lease = poll(pool, action)
    for _ in range(5):
        pool.pass_time(LEASE // 2 - 1)
    assert pool.status(action) == "unknown"
    pool.finish(action, lease, kind)
    assert (pool.status(action), pool.add("export") == action) == (status, status == "unknown")


def test_a_job_past_its_time_keeps_its_key_before_upkeep_has_come_to_it(pool):
    action = pool.add("export")
    pool.work("deferred", defer={"timeout": 60 * SECOND})
    pool.advance(61 * SECOND)
    assert pool.submit("export")["action"]["status"] == "unknown"
    assert pool.complete(action, "succeeded") == "counted" and pool.status(action) == "succeeded"
