"""Where two features meet, in ways that the model's search seldom reaches."""

import asyncio

import pytest

from .rig import DAY
from .steps.middleware import attempt_under_middleware


def test_middleware_that_refuses_a_poll_does_not_free_the_writes_key(after):
    machine, rig, (write,) = after("submit refund; work polls; wait 3000; upkeep; claim")
    (poll,) = machine.attempts
    report, _ = asyncio.run(attempt_under_middleware("refund", machine.claimed[poll], poll[1], "before", "refused", ""))
    rig.finish_together([report])
    assert rig.add("refund", {"order": 1}) == write


def test_a_changed_replay_that_fails_frees_its_new_key(after):
    _, rig, (_, replay) = after("submit wire; decide approve; work crashed; replay allow_unknown=1")
    rig.approve_with(replay, {"order": 2})
    rig.work("refused")
    assert rig.submit("wire", {"order": 2})["action"]["status"] == "awaiting_approval"


def test_a_change_cannot_take_a_key_that_a_deploy_has_respelled(after):
    _, rig, (_, second) = after("submit wire 2; decide approve; work returned; deploy text; submit wire")
    assert "error" in rig.approve_with(second, {"order": "2"})


def test_the_first_arguments_never_run_under_the_provider_key_of_changed_ones(after):
    _, rig, (changed,) = after("submit save amount=2; work asks; approve_with amount=1; work timeout; work timeout")
    again = rig.submit("save", {"order": 1, "amount": 2})["action"]
    assert again["id"] == changed or again["idempotency_key"] != rig.state(changed)["idempotency_key"]


def test_a_caller_finds_its_changed_call_after_a_new_default(after):
    _, rig, (changed,) = after("submit wire key=k1; approve_with amount=3; work returned; deploy default")
    assert rig.add("wire", {"order": 1}, key="k1") == changed


def test_failed_calls_that_have_joined_each_other_are_forgotten(after):
    _, rig, ids = after(
        "submit refund; claim; submit refund 2; claim; call_within refund; call_within refund 2 pick=1; work refused"
    )
    rig.pass_time(6 * DAY)
    assert all(rig.read(ids))
    rig.pass_time(2 * DAY)
    assert not any(rig.read(ids))


def test_an_inner_call_that_resumed_another_under_an_older_default_is_joined_by_its_repeat(after):
    machine, rig, _ = after("submit refund; claim; call_within send; finish refused; work returned; deploy default")
    machine.nest_and_come_back(
        outer="step", inner=["refund"], ends=["asks", "returned"], comebacks=["repeat"], run=None
    )
    inner = [rig.state(each.id) for each in machine.model.actions.values() if each.tool == "refund" and each.outer]
    assert [(each["status"], "resumes" in each, "joined" in each) for each in inner] == [("succeeded", True, True)]


@pytest.mark.parametrize(
    "steps",
    [
        "submit save; work timeout; work timeout; submit save; work asks",
        "submit wire; decide approve; claim; call_within send; finish refused; work returned; submit wire",
    ],
    ids=["in doubt", "partial"],
)
def test_the_second_try_of_a_call_that_may_have_taken_effect_cannot_be_changed(after, steps):
    _, rig, (*_, second) = after(steps)
    assert "may have taken effect" in rig.approve_with(second, {"amount": 2})["error"]["message"]


CORRECTED_REPLAY = "submit wire; decide approve; work crashed; replay allow_unknown=1; approve_with 2; work asks"


def test_a_replay_that_is_changed_back_only_borrows_its_originals_key(after):
    _, rig, (original, replay) = after(CORRECTED_REPLAY)
    assert "error" not in rig.approve_with(replay, {"order": 1})
    rig.work("refused")
    assert rig.add("wire", {"order": 1}) == original


def test_a_replay_cannot_be_changed_back_once_its_original_has_succeeded(after):
    _, rig, (_, replay) = after(f"{CORRECTED_REPLAY}; decide succeeded")
    assert "belongs to another call" in rig.approve_with(replay, {"order": 1})["error"]["message"]


def test_a_cached_read_is_not_joined_once_a_call_that_it_submitted_asks(after):
    after("submit quote; claim; call_within wire; submit quote; expect running awaiting_approval queued")


def test_a_call_that_has_fallen_back_cannot_be_changed_to_what_its_first_key_does_not_stand_for(after):
    after("submit save; work retry; work retry; work asks; approve_with 2; expect awaiting_approval")
    after("deploy text; approve_with 1 2; expect queued")


def test_an_unknown_write_can_be_replayed_through_a_replay_that_ended_before_it_was_judged(after):
    after(
        "submit book; work crashed; replay allow_unknown=1; cancel; replay; work returned; "
        "expect unknown cancelled succeeded"
    )


def test_a_replay_of_such_a_replay_cannot_be_corrected_to_join_what_it_came_from(after):
    machine, rig, (_, _, unjudged) = after(
        "submit book; work crashed; replay allow_unknown=1; work asks; approve_with 2; work refused; replay; cancel"
    )
    machine.replay(correction=(1, 1))
    machine.await_verdicts()
    assert rig.state(rig.state(unjudged)["replayed_by"])["error"]["code"] == "key_conflict"


def test_a_changed_replay_cannot_be_corrected_to_join_what_it_came_from(after):
    _, rig, (_, changed) = after(f"{CORRECTED_REPLAY}; decide deny")
    assert rig.replay(changed, {"order": 1})["refused"] == "not_replayable"


def test_a_batch_that_is_sent_twice_may_settle_a_later_call_first(after):
    machine, rig, _ = after("submit wire; approve_with 2")
    machine.submit_together([{"tool": "wire", "order": 2, "key": "k1"}, {"tool": "send", "key": "k1"}], twice=True)
    assert [rig.status(each) for each in machine.model.actions] == ["queued", "queued", "rejected"]


def test_a_write_whose_poll_is_invalid_is_reconciled(after):
    after("submit refund; work polls; wait 3000; upkeep; work invalid; expect unknown queued")


@pytest.mark.parametrize("deploy", ["secret", "text"])
@pytest.mark.parametrize(
    "end",
    [
        "work returned; submit save amount=3; submit save amount=2; expect cancelled succeeded succeeded rejected",
        "work refused; submit save amount=2; expect cancelled succeeded failed rejected",
    ],
)
def test_a_changed_replay_keeps_the_spelling_of_its_borrowed_key(after, deploy, end):
    machine, rig, (original, _, replay, *_) = after(
        "submit save; claim; call_within send; finish crashed; cancel pick=1; work returned; "
        f"deploy {deploy}; replay allow_unknown=1; work asks; approve_with amount=3; {end}"
    )
    assert rig.state(replay)["tool_key"] == rig.state(original)["tool_key"]
    machine.wind_down()  # nothing may stay for good


def test_the_replay_of_a_users_inner_call_has_that_calls_key_also_while_a_worker_compares_it(after):
    _, rig, (*_, inner) = after("submit book; work asks; submit send user=ann; claim; call_within book; await_verdicts")
    corrected = rig.replay(inner, {"order": 2})["action"]["id"]
    rig.claim()
    assert rig.state(corrected)["error"]["code"] == "key_conflict"


def test_a_run_gets_its_rejection_again_for_a_call_that_only_states_todays_default(after):
    after("submit send invalid key=k1 run=sub; submit send invalid key=k1 run=sub amount=1; expect rejected")
    after("deploy default; submit send invalid key=k1 run=sub amount=2; expect rejected")
    after("submit send invalid key=k1 run=sub amount=1; expect rejected rejected")


def test_an_outer_call_that_succeeds_as_its_worker_is_lost_frees_a_rejections_key_at_the_next_upkeep(after):
    _, rig, (_, inner) = after("submit book; await_verdicts; claim; call_within book; claim; complete; lose_workers")
    key = rig.state(inner)["key"]
    assert rig.find(key) == inner
    after("expect succeeded rejected; upkeep")
    assert rig.find(key) is None
