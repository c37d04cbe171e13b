"""Calls and their keys, after Redis was emptied or went back in time and the audit knows better."""

import pytest
from redis.exceptions import ResponseError

from executor_pool.ledger.audit_link import detach
from executor_pool.operations.restorer import Restorer
from planner_client.core.calls import Call
from planner_client.judging.submission import Submission
from tests.ledger.rig import DAY, HOUR, SECOND, complete

from .audited import registry_of
from .losses import RUN, both_losses, lose

pytestmark = pytest.mark.usefixtures("recorded")


@both_losses
def test_nothing_starts_before_the_comparison(rig, is_emptied):
    rig.add("send", {"order": 1})
    copy = rig.copy()
    rig.work()
    rig.record()
    rig.load(() if is_emptied else copy)
    assert rig.upkeep().is_halted
    for attempt in (rig.claim, lambda: rig.again("send")):
        with pytest.raises(ResponseError, match="compared with the audit"):
            attempt()
    rig.record()
    assert not rig.upkeep().is_halted and rig.claim()[1] == []


@both_losses
def test_the_keys_of_what_has_run_come_back(rig, is_emptied):
    copy = rig.copy()
    old = rig.end("send", key="old")
    rig.end("remind")
    rig.pass_time(8 * DAY)
    refund, sent, failed = rig.end("refund"), rig.end("send", key="k"), rig.end("refund", 2, "refused")
    assert rig.again("refund", key="joined")[0] == refund
    rig.end("book", runs=RUN)
    rig.undo(RUN)
    rig.work()
    lose(rig, () if is_emptied else copy)
    assert [rig.again("refund"), rig.again("send", key="k")] == [(refund, "succeeded"), (sent, "succeeded")]
    assert rig.again("send", key="joined")[1] == "key_conflict"
    free = [rig.again("refund", 2), rig.again("remind"), rig.again("book"), rig.again("send", key="old")]
    assert [status for _, status in free] == ["queued"] * 4 and not {old, failed} & dict(free).keys()
    assert [gap.cause for gap in rig.audit.gaps()] == ["Redis lost data"]


def test_what_the_copy_shows_as_open_gets_the_end_that_the_audit_knows(rig):
    running = rig.add("send", {"order": 1})
    lease = rig.start(running)
    queued, asked = rig.add("refund", {"order": 1}, runs=RUN), rig.add("pay", {"order": 1})
    waiting = rig.add("send", {"order": 2}, delay=3600)
    copy = rig.copy()
    rig.finish(running, lease, "refused")
    rig.decide(asked, "deny")
    rig.work(output='"paid"')
    rig.advance(SECOND)
    ends = [rig.state(each) for each in (running, queued, asked)]
    lose(rig, copy)
    for before, view in zip(ends, rig.read([running, queued, asked]), strict=True):
        assert all(view["action"].get(name) == before.get(name) for name in ("status", "error", "ended_at", "attempts"))
    assert rig.read([queued])[0]["output"] == "paid" and rig.claim()[1] == []
    assert (rig.listed("open"), rig.open_count(), rig.runs(["agent/trip"])[0]["open"]) == ({waiting}, 1, 0)
    assert {name: count for name, count in rig.counts().items() if name[1] in ("queued", "running")} == {
        ("send", "queued"): 1
    }
    assert (rig.last_restore.ended, rig.last_restore.unknown) == (3, 0)


@both_losses
def test_a_write_that_had_started_is_unknown_until_its_worker_reports(rig, is_emptied):
    write, repeatable = rig.add("refund", {"order": 1}), rig.add("save", {"order": 1})
    copy = rig.copy()
    lease = rig.start(write)
    lose(rig, () if is_emptied else copy)
    assert rig.again("refund") == (write, "unknown") and rig.last_restore.unknown_ids == [write]
    assert (rig.status(repeatable), rig.state(repeatable)["doubt"]) == ("failed" if is_emptied else "queued", True)
    rig.finish(write, lease, "returned")
    assert rig.again("refund") == (write, "succeeded")


def test_a_call_that_redis_has_lost_can_be_replayed_unless_it_may_have_run_unrecorded(rig):
    lost, read = rig.add("refund", {"order": 1}, key="k", delay=3600), rig.add("look", {"order": 1})
    write = rig.add("refund", {"order": 2})
    lose(rig)
    assert (rig.listed("failed"), rig.last_restore.lost, rig.listed("unknown")) == ({lost, read}, 2, {write})
    assert {rig.state(each)["error"]["code"] for each in (lost, read, write)} == {"lost"}
    replay = rig.replay(lost)["action"]["id"]
    assert rig.again("refund", key="k") == (replay, "queued")
    assert rig.audit.read([lost])[0]["action"]["status"] == "failed"


def test_what_was_settled_replayed_or_undone_since_the_copy_is_not_done_again(rig):
    booked = rig.end("book", runs=RUN)
    settled, failed = rig.end("refund", 1, "crashed"), rig.end("send", kind="refused", key="k")
    copy = rig.copy()
    rig.decide(settled, "succeeded")
    replay = rig.replay(failed)["action"]["id"]
    rig.undo(RUN)
    rig.work()
    lose(rig, copy)
    assert (rig.status(settled), rig.listed("unknown"), rig.listed("failed")) == ("succeeded", set(), set())
    assert rig.again("send", key="k") == (replay, "succeeded")
    rig.undo(RUN)
    assert rig.claim()[1] == [] and rig.again("book")[0] != booked


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_call_that_an_approver_changed_since_the_copy_has_the_arguments_that_ran(rig, has_ended):
    action = rig.add("pay", {"order": 1, "amount": 1000})
    copy = rig.copy()
    rig.approve_with(action, {"amount": 600})
    lease = rig.start(action)
    if has_ended:
        rig.finish(action, lease, "returned")
    lose(rig, copy)
    assert rig.read([action], unmasked=True)[0]["input"]["arguments"]["amount"] == 600  # for its undo or replay


def test_a_call_that_took_a_lost_key_before_the_audit_was_found_is_called_off(rig):
    first = rig.end("refund")
    rig.record()
    complete(detach(rig.store, {"by": "nobody"}))  # as a new Redis process would, the library forgets the audit
    rig.advance(SECOND)
    rig.load()
    second, _ = rig.again("refund")
    rig.record()
    assert (rig.status(second), rig.again("refund")) == ("cancelled", (first, "succeeded"))


@pytest.mark.parametrize("status", ["running", "succeeded"])
def test_a_call_that_took_a_lost_key_and_has_started_keeps_it(rig, status):
    rig.end("refund")
    rig.record()
    complete(detach(rig.store, {"by": "nobody"}))
    rig.advance(SECOND)
    rig.load()
    second, _ = rig.again("refund")
    lease = rig.start(second)
    if status == "succeeded":
        rig.finish(second, lease, "returned")
    rig.record()
    assert rig.audit.gaps() and rig.again("refund") == (second, status)


@pytest.mark.parametrize("step", ["restore_standing", "report"])
def test_a_restore_that_is_cut_short_starts_over(rig, monkeypatch, step):
    rig.allow("refund")
    done, started = rig.end("refund"), rig.add("refund", {"order": 2})
    rig.claim()
    rig.record()
    rig.load()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Restorer, step, lambda *_, **__: 1 / 0)
        rig.record()
    assert rig.link.is_halted
    rig.record()
    assert [rig.again("refund"), rig.again("refund", 2)] == [(done, "succeeded"), (started, "unknown")]
    assert rig.again("send")[1] == "forbidden" and rig.last_restore.unknown_ids == [started]


def test_the_report_names_what_the_audit_cannot_put_back(rig):
    rig.add("unlock", {"order": 1, "pin": "4711"})
    rig.work()
    lose(rig)
    assert rig.last_restore.secret_keys == ["unlock"] and "was emptied" in rig.last_restore.lines()[0]


def test_a_secret_key_brings_back_the_keys_that_are_made_of_secrets(rig):
    rig.settings["secret_key"] = "ab" * 32
    lose(rig)
    first = rig.add("unlock", {"order": 1, "pin": "4711"})
    rig.work()
    lose(rig)
    assert rig.answer_to(Submission(Call("unlock", {"order": 1, "pin": "4711"}), "agent")) == (first, "succeeded")


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_late_repeat_hears_that_an_approver_had_changed_the_call(rig, is_lost):
    action = rig.add("pay", {"order": 1, "amount": 1000}, key="k")
    rig.approve_with(action, {"amount": 600})
    rig.work()
    rig.pass_time(DAY)
    if is_lost:
        lose(rig)
    else:
        rig.redis.delete(f"{rig.prefix}action:{action}")
    assert rig.again("pay", amount=1000, key="k") == (action, "succeeded")
    assert "An approver changed" in rig.watch(action)["action"]["changed"]


@pytest.mark.parametrize("tool", ["look", "save"])
def test_a_call_that_was_cancelled_since_the_copy_does_not_start(rig, tool):
    action = rig.add(tool, {"order": 1})
    copy = rig.copy()
    rig.start(action)
    assert rig.cancel(action) == "stopping"
    lose(rig, copy)
    assert (rig.status(action), rig.state(action).get("doubt", False)) == ("cancelled", tool == "save")
    assert rig.claim()[1] == []


def test_a_write_that_was_found_not_to_have_happened_since_the_copy_frees_its_key(rig):
    action = rig.end("refund", kind="crashed")
    copy = rig.copy()
    rig.decide(action, "failed")
    lose(rig, copy)
    assert (rig.status(action), rig.again("refund")[1]) == ("failed", "queued")


@pytest.mark.parametrize(("tool", "more"), [("refund", {}), ("unlock", {"pin": "4711"})])
def test_stars_in_an_output_count_as_a_mask_only_if_its_call_had_a_secret(rig, tool, more):
    action = rig.add(tool, {"order": 1, **more})
    copy = rig.copy()
    rig.work(output='"************4242"')
    lose(rig, copy)
    assert (rig.status(action), "output_lost" in rig.state(action)) == ("succeeded", bool(more))


def test_a_job_that_the_copy_knows_of_can_still_be_completed(rig):
    action = rig.add("refund", {"order": 1})
    rig.work("deferred", defer={"timeout": HOUR})
    copy = rig.copy()
    rig.end("send")
    lose(rig, copy)
    assert rig.status(action) == "running" and rig.claim()[1] == []
    assert rig.complete(action, "succeeded") == "counted"


def test_a_call_whose_key_an_approver_changed_since_the_copy_holds_only_the_new_one(rig):
    keyed = {"pay": {"key": "{order}"}}
    rig.deploy(registry_of(**keyed))
    action = rig.add("pay", {"order": 1})
    copy = rig.copy()
    rig.approve_with(action, {"order": 2})
    rig.work()
    rig.record()
    rig.load(copy, **keyed)
    rig.record()
    assert (rig.again("pay", 2), rig.again("pay", 1)[1]) == ((action, "succeeded"), "awaiting_approval")


def test_a_key_stays_with_the_later_of_two_calls_that_have_had_it(rig):
    copy = rig.copy()
    rig.end("save", kind="timeout")
    rig.advance(SECOND)
    second = rig.end("save")
    rig.end("save", 2, "timeout")
    waiting = rig.add("save", {"order": 2}, delay=3600)
    lose(rig, copy)
    assert rig.again("save") == (second, "succeeded")
    assert rig.again("save", 2, amount=2)[1] == "key_conflict" and rig.status(waiting) == "failed"


def test_a_failure_that_was_replayed_is_not_listed_again(rig):
    unknown = rig.end("refund", kind="crashed")
    replay = rig.replay(unknown, allow_unknown=True)["action"]["id"]
    rig.work()
    lose(rig)
    assert (rig.listed("unknown"), rig.again("refund")) == (set(), (replay, "succeeded"))


def test_a_job_whose_poll_the_copy_lacks_is_not_given_up(rig):
    action = rig.add("save", {"order": 1})
    rig.work("deferred", defer={"timeout": HOUR, "poll": SECOND})
    copy = rig.copy()
    rig.pass_time(SECOND)
    rig.start(action)
    lose(rig, copy)
    rig.pass_time(SECOND)
    rig.work()
    assert rig.status(action) == "succeeded"


def test_only_whoever_holds_the_comparison_can_restore(rig):
    action = rig.add("send", {"order": 1})
    known = rig.state(action) | {"status": "succeeded", "ended_at": rig.now}
    assert rig.store.send("restore", {"token": "stale", "actions": [{"action": known}], "known_until": 0}) is None
    assert rig.status(action) == "queued"


def test_the_callers_key_of_a_failure_that_only_the_audit_has_leads_to_its_replay(rig):
    failed = rig.end("send", kind="refused", key="k")
    (view,) = rig.read([failed], unmasked=True)
    rig.record()
    rig.pass_time(8 * DAY)
    assert rig.state(failed) is None
    replay = {"original": view["action"], "by": "operator"}
    replay_id = rig.add("send", view["input"]["arguments"], replay=replay, given=view["input"])
    assert rig.again("send", key="k") == (replay_id, "queued")
