"""Undo and inner calls, after Redis was emptied or went back in time."""

import pytest

from tests.ledger.rig import DAY

from .audited import fail_halfway
from .losses import RUN, both_losses, lose

pytestmark = pytest.mark.usefixtures("recorded")


@both_losses
@pytest.mark.parametrize(("also", "status"), [("look", "queued"), ("send", "succeeded")])
def test_an_outer_call_makes_again_only_the_inner_writes_that_were_undone(rig, is_emptied, also, status):
    outer = rig.add("save", {"order": 1}, runs=RUN)
    lease = rig.start(outer)
    rig.inner(outer, "refund")
    rig.inner(outer, also)
    rig.work()
    rig.finish(outer, lease, "returned")
    copy = rig.copy()
    rig.undo(RUN)
    rig.work()
    lose(rig, () if is_emptied else copy)
    second, _ = rig.again("save")
    rig.start(second)
    assert [rig.inner(second, tool)[1] for tool in ("refund", also)] == ["queued", status]


def test_a_call_that_failed_halfway_comes_back_with_its_inner_writes(rig):
    _, charge = fail_halfway(rig)
    rig.pass_time(20 * DAY)
    lose(rig)
    rig.pass_time(20 * DAY)
    second, _ = rig.again("book")
    rig.start(second)
    assert rig.inner(second, "send") == (charge, "succeeded")


@both_losses
@pytest.mark.parametrize("was_finished", [False, True])
def test_a_runs_repeat_takes_up_a_call_without_a_key_that_is_still_half_done(rig, is_emptied, was_finished):
    def make(ending):
        outer = rig.add("send", {"order": 1}, runs=RUN)
        lease = rig.start(outer)
        inner, _ = rig.inner(outer, "send", 2)
        rig.work()
        rig.finish(outer, lease, ending)
        return inner

    copy = rig.copy()
    charge = make("refused")
    if was_finished:
        assert make("returned") == charge
    lose(rig, () if is_emptied else copy)
    assert (make("returned") == charge) != was_finished


def test_a_write_that_another_run_has_joined_since_the_copy_is_not_undone(rig):
    rig.end("book", runs=RUN)
    copy = rig.copy()
    rig.end("book", runs=[{"planner": "agent", "id": "other"}])
    lose(rig, copy)
    assert [write.get("error", {}).get("code") for write in rig.undo(RUN)] == ["shared"]


@both_losses
def test_a_runs_undo_finds_the_writes_that_redis_had_lost(rig, is_emptied):
    copy = rig.copy()
    undone = rig.end("book", 1, runs=RUN)
    rig.undo(RUN)
    rig.work()
    booked = rig.end("book", 2, output="seat 2", runs=[*RUN, {"planner": "agent", "id": "leg"}])
    sent, unknown = rig.end("send", runs=RUN), rig.end("refund", kind="crashed", runs=RUN)
    lose(rig, () if is_emptied else copy)
    rig.pass_time(2 * DAY)
    assert {write["id"]: write.get("undo") or write["error"]["code"] for write in rig.undo(RUN)} == {
        undone: f"{undone}-u",
        booked: f"{booked}-u",
        sent: "no_undo",
        unknown: "outcome_unknown",
    }
    assert [each["id"] for each in rig.claim()[1]] == [f"{booked}-u"]
    given = rig.read([f"{booked}-u"], unmasked=True)[0]["input"]
    assert (given["arguments"]["order"], given["undone"], rig.again("book", 1)[1]) == (2, "seat 2", "queued")


def test_a_write_that_came_back_for_an_undo_goes_when_its_run_rests(rig):
    old = rig.end("book", 1, runs=[{"planner": "agent", "id": "old"}])
    rig.pass_time(8 * DAY)
    recent = rig.end("book", 2, runs=RUN)
    lose(rig)
    assert [bool(view) for view in rig.read([old, recent])] == [False, True]
    rig.pass_time(8 * DAY)
    assert rig.read([recent]) == [None] and rig.again("book", 2) == (recent, "succeeded")


def test_a_write_that_two_runs_rely_on_comes_back_for_both(rig):
    other = [{"planner": "agent", "id": "other"}]
    rig.end("book", 2, runs=other)
    shared = rig.end("book", runs=RUN)
    assert rig.add("book", {"order": 1, "amount": 1, "note": ""}, runs=other) == shared
    lose(rig)
    assert [each["error"]["code"] for each in rig.undo(RUN)] == ["shared"]
    rig.undo(other)
    assert [each["undo"] for each in rig.undo(RUN)] == [f"{shared}-u"]
