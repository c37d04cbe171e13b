"""A call that comes back keeps what was made for it, and is known in any spelling."""

import json

import pytest

from .judged import CHARGE, RUN, Cents, Lower, charge, deploy, judge, leads_to, start


def test_what_a_factory_makes_is_kept_for_the_approver_each_attempt_a_replay_reconcile_and_undo(serve):
    rig = serve(charge, key="{order}", approval=True, reconcile=charge, undo=lambda ctx, arguments, output: None)
    action = rig.add("tool", CHARGE, key="k", runs=RUN)
    judge(rig)
    shown = json.dumps(rig.read([action])[0]["input"])
    rig.decide(action, "approve")
    lease, _, got = start(rig)
    assert got["reference"] in shown and str(got["items"][0].id) in shown

    rig.finish(action, lease, "retry")
    lease, _, again = start(rig)
    assert again == got
    rig.finish(action, lease, "refused")

    replay = rig.replay(action)["action"]["id"]
    judge(rig)
    rig.decide(replay, "approve")
    lease, _, again = start(rig)
    assert (again, rig.state(replay)["idempotency_key"]) == (got, rig.state(action)["idempotency_key"])
    assert rig.submit("tool", CHARGE, key="k")["action"]["id"] == replay
    rig.finish(replay, lease, "crashed")

    rig.pass_time(5000)
    lease, asker, again = start(rig)
    assert again == got
    rig.finish(asker, lease, "returned")
    rig.undo(RUN)
    assert start(rig)[2]["reference"] == got["reference"]
    assert got["password"].get_secret_value() not in shown + json.dumps(rig.events(), default=str)


@pytest.mark.parametrize("options", [{"key": "{order}"}, {}])
def test_a_repeat_of_a_call_in_doubt_runs_with_what_was_made_for_that(serve, options):
    rig = serve(charge, effect="idempotent", max_attempts=1, **options)
    first = rig.add("tool", CHARGE, runs=RUN)
    lease, _, got = start(rig)
    rig.finish(first, lease, "crashed")

    for order in "Aa":
        rig.add("tool", CHARGE | {"order": order}, runs=RUN)
        lease, second, again = start(rig)
        assert (again, rig.state(second)["idempotency_key"]) == (got, rig.state(first).get("idempotency_key", first))
        rig.finish(second, lease, "crashed")


def test_a_repeat_of_a_call_in_doubt_runs_with_that_ones_default_and_answers_only_the_same_call(serve):
    def later(env: Lower, size: Cents = 2): ...

    rig = serve(deploy, key="{env}", effect="idempotent", max_attempts=1)
    rig.add("tool", {"env": "a"})
    rig.work("crashed")
    serve(later, key="{env}", effect="idempotent", max_attempts=1)
    rig.add("tool", {"env": "a"})
    lease, repeat, got = start(rig)
    assert got["size"] == 100
    rig.finish(repeat, lease, "returned")

    same, other = rig.submit("tool", {"env": "a"}), rig.submit("tool", {"env": "a", "size": 2})
    judge(rig)
    assert (leads_to(rig, same), rig.state(other["asked"])["error"]["code"]) == (repeat, "key_conflict")


def test_a_runs_repeat_of_an_unknown_write_joins_it_in_any_spelling(serve):
    rig = serve(deploy)
    first = rig.add("tool", {"env": "prod"}, runs=RUN)
    rig.work("crashed")
    again, other = (rig.submit("tool", {"env": env}, runs=RUN) for env in ("PROD", "test"))
    assert start(rig)[1] == other["asked"]
    assert leads_to(rig, again) == first


def test_a_key_on_what_a_factory_makes_is_each_calls_own(serve):
    rig = serve(charge, key="{reference}")
    views = [rig.submit("tool", CHARGE) for _ in range(2)]
    judge(rig)
    assert len({leads_to(rig, view) for view in views}) == 2


def test_a_cached_read_is_found_in_any_spelling(serve):
    rig = serve(deploy, effect="read", cache_for=60)
    first = rig.add("tool", {"env": "a"})
    rig.work()
    again = rig.submit("tool", {"env": "A"})
    judge(rig)
    assert leads_to(rig, again) == first


def test_a_replay_that_is_corrected_to_another_call_in_any_spelling_does_not_count_as_done(serve):
    rig = serve(deploy, key="{env}")
    failed = rig.add("tool", {"env": "test"})
    rig.work("refused")
    rig.add("tool", {"env": "prod"})
    rig.work()
    replay = rig.replay(failed, {"env": "PROD"})["action"]["id"]
    judge(rig)
    assert rig.state(replay)["error"]["code"] == "key_conflict"
