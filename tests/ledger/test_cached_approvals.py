"""An output that needed an approval goes only to the caller who was approved."""

import pytest

from executor_pool import Registry
from planner_client.core.calls import Call
from planner_client.judging.submission import Submission, Within

from .rig import Rig

QUESTION = {"summary": "Show the salaries", "digest": "salaries"}


@pytest.fixture
def rig(redis_server):
    registry = Registry()
    registry.add(lambda: None, name="report", effect="read", cache_for=60, shared=True)
    registry.add(lambda: None, name="salaries", effect="read", approval=True)
    with redis_server.client() as redis:
        rig = Rig(redis, registry)
        yield rig
        rig.clear()


def test_a_read_that_asked_is_not_cached(rig):
    first = rig.add("report")
    rig.work("asks", question=QUESTION)
    meanwhile = rig.add("report", planner="other")
    rig.cancel(meanwhile)
    rig.decide(first, "approve")
    rig.work()
    assert rig.status(first) == "succeeded"
    assert first not in (meanwhile, rig.add("report", planner="other"))


@pytest.mark.parametrize("awaited", [True, False])
def test_a_read_whose_inner_call_asked_is_not_cached(rig, awaited):
    first = rig.add("report")
    lease, _ = rig.claim()
    within = Within(first, awaited, "0" * 32, True, None)
    rig.submit_together([Submission(Call("salaries"), "agent", within=within)])
    rig.finish(first, lease, "returned")
    assert rig.add("report", planner="other") != first


def test_callers_who_had_joined_it_must_each_ask(rig):
    first = rig.add("report")
    assert rig.add("report", planner="other") == first
    rig.work("asks", question=QUESTION)
    assert rig.state(first)["error"]["code"] == "approval_shared"

    again = [rig.add("report"), rig.add("report", planner="other")]
    rig.work("asks", question=QUESTION)
    assert len(set(again)) == 2 and {rig.status(each) for each in again} == {"awaiting_approval"}
