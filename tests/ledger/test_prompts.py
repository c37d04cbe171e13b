"""An outer call shows its user what the calls within it ask, and only that user can answer through it."""

import uuid

import pytest

from .nesting import call_within, start
from .rig import DAY

CONFIRMED = {"effect": "write", "approval": True, "approvers": "user"}
ANN = {"user": "ann", "planner": "agent"}


@pytest.fixture
def pool(simulate):
    return simulate(outer={"effect": "write"}, pay=CONFIRMED, wire={"effect": "write", "approval": True})


def begin(pool):
    outer = pool.add("outer", user="ann")
    return outer, start(pool, outer)


def answer(pool, action, number, verdict="approve", asker=ANN, token=None):
    request = {"id": action, "verdict": verdict, "number": number, "asker": asker, "token": token or uuid.uuid4().hex}
    return pool.store.send("decide", {**request, "by": asker["user"]})


def test_each_request_from_within_needs_an_answer_of_its_own(pool):
    outer, _ = begin(pool)
    middle = call_within(pool, outer, "outer")
    start(pool, middle)
    first, second = call_within(pool, middle, "pay"), call_within(pool, outer, "pay", {"size": 2})
    for _ in range(2):  # as if its reply was lost
        assert "error" not in answer(pool, outer, 1, token="one")
    assert "no longer open" in answer(pool, outer, 1)["error"]["message"]
    assert [pool.status(first), pool.status(second)] == ["queued", "awaiting_approval"]
    answer(pool, outer, 2, "deny")
    assert pool.status(second) == "rejected"
    start(pool, first)


@pytest.mark.parametrize("other", [{"user": "bob"}, {"tenant": "acme"}, {"planner": "another"}])
def test_nobody_else_can_answer_through_the_outer_call(pool, other):
    outer, _ = begin(pool)
    inner = call_within(pool, outer, "pay")
    assert answer(pool, outer, 1, asker=ANN | other) is None
    assert pool.status(inner) == "awaiting_approval"


def test_a_user_cannot_give_an_approvers_answer_through_the_outer_call(pool):
    outer, _ = begin(pool)
    inner = call_within(pool, outer, "wire")
    assert "error" in answer(pool, outer, 1) and "error" in answer(pool, inner, 1)
    assert pool.status(inner) == "awaiting_approval"


def test_an_answer_to_the_outer_calls_own_question_is_none_to_an_inner_calls(pool):
    outer, lease = begin(pool)
    first = call_within(pool, outer, "pay", awaited=False)
    second = call_within(pool, outer, "pay", {"size": 2}, awaited=False)
    pool.finish(outer, lease, "asks", question={"summary": "Go on?", "digest": "go-on", "role": "user"})
    pool.cancel(first)
    assert "error" not in answer(pool, outer, 2)
    assert "error" in answer(pool, outer, 2) and pool.status(second) == "awaiting_approval"
    assert "error" not in answer(pool, outer, 3)
    start(pool, outer, second)


def test_a_user_answers_for_a_sub_run_through_the_planner_that_delegated_it(pool):
    runs = [{"planner": "agent", "id": "chat"}, {"planner": "helper", "id": "errand"}]
    action = pool.add("pay", planner="helper", runs=runs, user="ann")
    assert answer(pool, action, 1, asker=ANN | {"planner": "another"}) is None
    assert "error" not in answer(pool, action, 1)
    start(pool, action)


@pytest.mark.parametrize("asks_after_the_end", [False, True])
def test_a_request_that_outlasts_its_outer_call_leaves_nothing_behind(pool, asks_after_the_end):
    outer, lease = begin(pool)
    inner = call_within(pool, outer, "outer", awaited=False)
    steps = [
        (inner, start(pool, inner), "asks", {"question": {"summary": "Go on?", "digest": "go-on", "role": "user"}}),
        (outer, lease, "returned", {}),
    ]
    for *report, more in reversed(steps) if asks_after_the_end else steps:
        pool.finish(*report, **more)
    pool.pass_time(2 * DAY)
    assert "error" not in answer(pool, inner, 1)
    pool.work()
    pool.pass_time(8 * DAY)
    assert pool.leaks() == []


@pytest.mark.parametrize(("has_run", "status"), [(False, "expired"), (True, "unknown")])
def test_a_call_whose_user_never_connects_says_whether_it_may_have_run(simulate, has_run, status):
    pool = simulate(put={"effect": "idempotent"})
    action = pool.add("put", user="ann", expires_in=60)
    if has_run:
        pool.finish(action, start(pool, action), "timeout")
    pool.finish(action, start(pool, action), "unconnected", credential={"account": "diary"})
    pool.pass_time(8 * DAY)
    assert pool.status(action) == status
