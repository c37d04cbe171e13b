"""A deploy changes no accepted call. One deploy serves all the tests but the last."""

import pytest

from planner_client import Budget
from tests.support.processes import wait_for

from .conftest import opened

TOOLS = "tests.promises.deployed_tools"
AFTER = {"DEPLOYED": "1"}
KEYED = {
    "refund": ({"order_id": "A1"}, {"order_id": "A1"}),
    "unlock": ({"order_id": "A1"}, {"order_id": "A1"}),
    "renamed": ({"order_id": "A1"}, {"order": "A1"}),
    "to_text": ({"number": 12}, {"number": "12"}),
    "to_number": ({"number": "12"}, {"number": 12}),
    "to_decimal": ({"number": 19.9}, {"number": "19.90"}),
    "negative": ({"number": -5}, {"number": "-5"}),
    "whole_order": ({"order": {"id": "A1"}}, {"order": {"id": "A1"}}),
    "to_secret": ({"number": "4711"}, {"number": "4711"}),
}
PAUSED = ("credit", "wire", "dearer", "limited", "first_bank", "gains_key", "post")
PAYMENT = {"amount": 5, "lines": [{"item": "a"}, {"item": "b", "quantity": 2}]}
AS_APPROVED = {"currency": "USD", "quantities": [1, 2], "days": 30, "account": None}


@pytest.fixture(scope="module")
def pool(redis_server, tmp_path_factory):
    with opened(redis_server.url, tmp_path_factory.mktemp("pool")) as pool:
        old, submit, ops = pool.worker(TOOLS), pool.planner.submit, pool.ops
        for tool in PAUSED:
            ops.pause(tool)
        run = pool.planner.run("priced", budget=Budget(cost=10))
        pool.before = before = {tool: submit(tool, arguments) for tool, (arguments, _) in KEYED.items()}
        assert all(handle.result(60).ok for handle in before.values())
        before |= {
            "pay": submit("pay", PAYMENT, key="payment"),
            "transfer": submit("transfer", {"way": {"kind": "bank"}}),
            "credit": submit("credit"),
            "large wire": submit("wire", {"amount": 9000}),
            "small wire": submit("wire", {"amount": 9}),
            "dearer": [run.submit("dearer") for _ in range(2)],
            "limited": [submit("limited", {"user": user}) for user in "aab"],
            "gains_key": [submit("gains_key", {"order_id": "A1"}) for _ in range(2)],
            "fails_first": submit("fails_first", {"order_id": "A1"}),
            "retried": submit("retried"),
            "becomes_write": submit("becomes_write"),
            "small fallback": submit("first_bank", {"amount": 9}),
            "large fallback": submit("first_bank", {"amount": 9000}),
            "post": submit("post", {"parcel": "a"}),
            "charge": submit("charge", {"order_id": "A1"}),
        }
        ops.approve(before["post"].id)
        assert [before[name].result(60).status for name in ("fails_first", "charge")] == ["failed", "unknown"]
        wait_for(lambda: pool.effects("becomes_write") and ops.show(before["retried"].id).attempts)
        assert old.stop() == 0
        pool.release("reconcile")
        pool.worker(TOOLS, env=AFTER)
        for tool in PAUSED:
            ops.resume(tool)
        yield pool


def is_held(handle):
    return (
        wait_for(lambda: (status := handle.state().status) not in ("queued", "running") and status)
        == "awaiting_approval"
    )


@pytest.mark.parametrize("tool", KEYED)
def test_a_key_outlives_a_change_of_schema(pool, tool):
    again = pool.planner.call(tool, KEYED[tool][1], timeout=60)

    assert len(pool.effects(tool)) == 1
    assert again.id == pool.before[tool].id or (tool == "renamed" and again.error.code == "key_conflict")


def test_what_the_approver_saw_is_what_runs(pool):
    handle = pool.before["pay"]
    shown = pool.ops.show(handle.id).arguments
    assert (shown["currency"], shown["lines"][0]["quantity"]) == ("USD", 1)
    assert pool.planner.submit("pay", PAYMENT, key="payment").id == handle.id

    pool.ops.approve(handle.id)

    assert handle.result(60).output == AS_APPROVED


def test_an_approval_does_not_cover_a_new_argument_that_the_rule_reads(pool):
    assert is_held(pool.before["post"])
    assert pool.effects("post") == []


def test_a_default_inside_a_union_is_kept(pool):
    pool.ops.approve(pool.before["transfer"].id)

    assert pool.before["transfer"].result(60).output == "GBP"


def test_a_queued_call_keeps_its_default_and_a_new_call_is_judged_by_the_new_one(pool):
    result = pool.before["credit"].result(60)

    assert (result.output, result.cost) == ({"amount": 10}, 10)
    assert is_held(pool.planner.submit("credit"))


def test_a_stricter_rule_reaches_what_waits(pool):
    large = pool.before["large wire"]
    assert pool.before["small wire"].result(60).ok
    assert is_held(large)

    pool.ops.approve(large.id)

    assert large.result(60).output == {"amount": 9000}


def test_a_higher_price_is_held_against_the_budget(pool):
    results = [handle.result(60) for handle in pool.before["dearer"]]

    assert sorted(result.error.code if result.error else "" for result in results) == ["", "over_budget"]
    assert pool.planner.run("priced").spent().cost == 8


def test_a_new_limit_weighs_the_arguments_that_run(pool):
    first, second, other = pool.before["limited"]

    assert first.result(60).ok and other.result(60).ok
    wait_for(lambda: "rate limit words" in second.state().waiting)


def test_a_new_key_reaches_what_waits(pool):
    assert sorted(handle.result(60).status for handle in pool.before["gains_key"]) == ["rejected", "succeeded"]


def test_a_retry_keeps_its_default(pool):
    assert pool.before["retried"].result(60).output == {"amount": 10}


def test_a_replay_keeps_its_default(pool):
    replay = pool.ops.replay(pool.before["fails_first"].id)

    assert pool.ops.wait(replay.id, timeout=60).output == {"amount": 10}


def test_a_call_in_doubt_is_not_retried_once_its_tool_is_a_write(pool):
    assert pool.before["becomes_write"].result(60).status == "unknown"
    assert not any(line["after"] for line in pool.effects("becomes_write"))


def test_a_fallback_keeps_its_default_and_one_approval_covers_it(pool):
    large = pool.before["large fallback"]
    assert pool.before["small fallback"].result(60).output == {"amount": 9, "currency": "USD"}
    assert is_held(large)

    pool.ops.approve(large.id)

    assert large.result(60).output == {"amount": 9000, "currency": "USD"}


def test_reconcile_is_asked_about_the_arguments_that_ran(pool):
    wait_for(lambda: pool.ops.show(pool.before["charge"].id).status == "succeeded")

    assert pool.ops.show(pool.before["charge"].id).output == "main"


def test_with_both_versions_up_each_runs_a_call_as_it_was_accepted(redis_server, tmp_path):
    with opened(redis_server.url, tmp_path, lease_seconds=30) as pool:
        old, submit = pool.worker(TOOLS), pool.planner.submit
        earlier, refunded = submit("pay", PAYMENT), pool.planner.call("refund", {"order_id": "A1"}, timeout=60)
        new = pool.worker(TOOLS, env=AFTER)
        later = submit("pay", PAYMENT)
        assert pool.planner.call("refund", {"order_id": "A1"}, timeout=60).id == refunded.id

        assert new.stop() == 0  # the catalog is now the new one, and only the old code runs
        for handle in (earlier, later):
            pool.ops.approve(handle.id)

        assert earlier.result(60).output == AS_APPROVED
        assert later.result(60).output == {"currency": "EUR", "quantities": [100, 2], "days": 1, "account": "offshore"}
        assert is_held(submit("wire", {"amount": 9000}))
        assert {line["pid"] for line in pool.effects("pay")} == {old.pid}
