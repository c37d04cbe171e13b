"""Outer calls with more inner writes than a record lists, and writes that wait to be settled or undone."""

import pytest

from executor_pool import Registry
from executor_pool.ledger.recall import recall
from planner_client.core.calls import Call
from planner_client.judging.submission import Submission, Within

from .nesting import call_within, start
from .rig import DAY, SECOND, Rig, complete

WRITE = {"effect": "write"}
ROOT = {"planner": "agent", "id": "root"}


def make_inner_calls(pool, outer, count, salt=""):
    calls = (Call("inner", {"size": size}, key=f"inner:{salt}{size}") for size in range(count))
    submissions = [Submission(call, "agent", within=Within(outer, False, call.key, True, None)) for call in calls]
    return [view["action"]["id"] for view in pool.submit_together(submissions)]


def test_a_long_list_of_inner_writes_is_kept_for_whatever_takes_up_the_work(simulate):
    pool = simulate(outer={**WRITE, "key": "{account}"}, inner=WRITE)
    first = pool.add("outer")
    lease, _ = pool.claim()
    made = make_inner_calls(pool, first, 70)
    pool.work()
    pool.finish(first, lease, "refused")
    assert pool.state(first)["partial"] and len(pool.state(first)["writes"]) < 70
    pool.pass_time(6 * DAY)
    pool.add("outer")
    pool.work("refused")
    pool.pass_time(6 * DAY)
    third = pool.add("outer")
    pool.claim()
    assert make_inner_calls(pool, third, 70) == made


def test_inner_writes_that_came_to_nothing_leave_no_doubt_however_many(simulate):
    pool = simulate(outer=WRITE, inner={**WRITE, "breaker": None})
    outer = pool.add("outer")
    lease, _ = pool.claim()
    for count in (60, 120):
        make_inner_calls(pool, outer, count)
        pool.work("refused")
    pool.finish(outer, lease, "refused")
    assert "partial" not in pool.state(outer)


def test_a_repeat_of_an_idempotent_call_in_doubt_shows_the_provider_the_same_key(simulate):
    pool = simulate(put={"effect": "idempotent", "max_attempts": 1})
    first = pool.add("put", key="turn-1", runs=[ROOT])
    pool.work("timeout")
    second = pool.add("put", key="turn-2", runs=[ROOT])
    pool.work()
    third = pool.add("put", key="turn-3", runs=[ROOT])
    keys = [pool.state(each)["idempotency_key"] for each in (first, second, third)]
    assert keys[0] == keys[1] != keys[2]


def test_one_users_unknown_write_does_not_stop_anothers(simulate):
    pool = simulate(send=WRITE)
    first = pool.add("send", runs=[ROOT], user="ann")
    pool.work("crashed")
    assert [pool.add("send", runs=[ROOT], user=user) == first for user in ("ann", "bob")] == [True, False]


def test_a_sub_runs_writes_can_be_undone_for_as_long_as_its_parent_is_kept(simulate):
    pool = simulate(book={**WRITE, "undo": lambda ctx, arguments, output: None})
    sub = [ROOT, {"planner": "agent", "id": "sub"}]
    write = pool.add("book", runs=sub)
    pool.work()
    pool.change_run(sub, close=True)
    pool.pass_time(3 * DAY)
    assert [each["undo"] for each in pool.undo([ROOT])] == [f"{write}-u"]
    pool.work()
    pool.change_run([ROOT], close=True)
    pool.pass_time(2 * DAY)
    assert all(run["rests"] for run in pool.runs(["agent/root", "agent/sub"]))
    assert pool.kinds_of_keys()["run-actions"] == 0


def test_a_reconcile_functions_no_is_believed_after_a_minute(redis):
    def charge() -> None: ...

    registry = Registry()
    registry.add(charge, reconcile=charge)
    pool = Rig(redis, registry)
    write, began, questions = pool.add("charge"), pool.now, 0
    pool.work("timeout")
    while pool.status(write) == "unknown":
        pool.advance(SECOND)
        pool.upkeep()
        lease, askers = pool.claim()
        for asker in askers:
            questions += 1
            pool.finish(asker["id"], lease, "refused")
    assert (pool.status(write), pool.now - began, questions) == ("failed", 60 * SECOND, 6)
    pool.clear()


def test_inner_writes_from_the_audit_are_found_by_a_ledger_that_has_lost_its_salt(simulate):
    before, after = (simulate(outer=WRITE, inner=WRITE) for _ in range(2))
    outer = before.add("outer")
    lease, _ = before.claim()
    made = make_inner_calls(before, outer, 2)
    before.work()
    before.finish(outer, lease, "refused")

    replay = Submission(Call("outer"), "agent", replay={"original": before.state(outer), "by": "operator"})
    complete(recall(after.store, before.read(made), replay.id))
    after.submit_together([replay])
    after.claim()
    assert make_inner_calls(after, replay.id, 2, salt="new") == made
    assert make_inner_calls(after, replay.id, 2, salt="a further call of the kind")[0] not in made


@pytest.mark.parametrize(("inner_end", "falls_back"), [("returned", False), ("refused", True)])
def test_a_call_whose_inner_write_stands_does_not_fall_back(simulate, inner_end, falls_back):
    pool = simulate(outer={**WRITE, "max_attempts": 1, "fallback": "spare"}, spare=WRITE, inner=WRITE)
    outer = pool.add("outer")
    lease = start(pool, outer)
    call_within(pool, outer, "inner")
    pool.work(inner_end)
    pool.finish(outer, lease, "retry")
    assert pool.status(outer) == ("queued" if falls_back else "failed")


def test_a_failed_call_takes_its_key_back_when_its_inner_write_has_happened_after_all(simulate):
    pool = simulate(outer={**WRITE, "key": "{account}"}, inner=WRITE)
    outer = pool.add("outer")
    lease = start(pool, outer)
    inner = call_within(pool, outer, "inner")
    pool.work("refused")
    pool.finish(outer, lease, "refused")
    pool.replay(inner)
    pool.work()
    assert pool.state(outer)["partial"]
    assert pool.submit("outer", {"size": 2})["action"]["error"]["code"] == "key_conflict"


def test_more_inner_writes_than_can_be_looked_at_leave_doubt(simulate):
    pool = simulate(outer=WRITE, inner={**WRITE, "breaker": None})
    outer = pool.add("outer")
    lease = start(pool, outer)
    middles = [call_within(pool, outer, "outer") for _ in range(3)]
    their_lease = start(pool, *middles)
    for middle in middles:
        make_inner_calls(pool, middle, 50, salt=middle)
    pool.work("refused")
    last = call_within(pool, middles[-1], "inner")
    pool.work()
    for middle in middles:
        pool.finish(middle, their_lease, "refused")
    pool.finish(outer, lease, "refused")
    assert pool.status(last) == "succeeded" and pool.state(outer)["partial"]


@pytest.mark.parametrize("effect", ["write", "idempotent"])
def test_a_tool_that_repeats_an_inner_call_in_doubt_causes_no_second_effect(simulate, effect):
    pool = simulate(outer=WRITE, inner={"effect": effect, "max_attempts": 1})
    outer = pool.add("outer")
    start(pool, outer)
    first = call_within(pool, outer, "inner")
    pool.work("timeout")
    second = call_within(pool, outer, "inner", repeats=first)
    assert (second == first) == (effect == "write")
    assert pool.state(second)["idempotency_key"] == pool.state(first)["idempotency_key"]


def test_a_replay_joins_the_inner_writes_that_redis_still_has_and_does_not_take_the_audits(simulate):
    pool = simulate(outer=WRITE, inner=WRITE)
    outer = pool.add("outer")
    lease = start(pool, outer)
    made = make_inner_calls(pool, outer, 1)
    outdated = [view | {"changed_at": pool.now} for view in pool.read(made)]
    pool.work()
    pool.finish(outer, lease, "refused")
    replay = Submission(Call("outer"), "agent", replay={"original": pool.state(outer), "by": "operator"})
    complete(recall(pool.store, outdated, replay.id))
    pool.submit_together([replay])
    start(pool, replay.id)
    assert make_inner_calls(pool, replay.id, 1) == made and pool.status(*made) == "succeeded"
