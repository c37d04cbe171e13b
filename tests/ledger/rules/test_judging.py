"""The policy's rules in the ledger: a call is judged by its arguments and by its run's past, whichever way it comes."""

import json
from typing import Annotated

import pytest
from pydantic import AfterValidator

from executor_pool.ledger.policy import log_rules_that_misfit
from executor_pool.ledger.rulings import Ruling
from executor_pool.ledger.tool_values import arguments_to_run
from planner_client import Call
from planner_client.judging.submission import Submission

from ..rig import DAY, HOUR, SECOND, complete
from .shop import (
    CHAT,
    HELPER,
    MAIL,
    OTHER,
    ROLES,
    TOTAL,
    rule,
    run_of,
    shop,
)


def test_a_denied_call_is_rejected_with_the_rules_message_and_only_named_planners_are_judged(pool):
    pool.policy(rule("ref*", "amount <= 100", message="Offer a voucher.", planners=["agent"]))
    denied = pool.submit("refund", {"amount": "100.01"})["action"]
    assert (denied["status"], denied["error"]) == ("rejected", {"code": "forbidden", "message": "Offer a voucher."})
    assert pool.verdict("refund", None, amount=100) == "queued"
    assert pool.submit("refund", {"amount": 900}, planner="boss")["action"]["status"] == "queued"
    assert "cannot be worked out" in pool.submit("refund")["action"]["error"]["message"]


@pytest.mark.parametrize(
    "require", ["not untrusted()", "not said(to)", "called('look') < 5", "total('refund', 'amount') * 0 == 0"]
)
def test_a_rule_that_needs_a_past_fails_outside_a_run(pool, require):
    pool.policy(rule("mail", require))
    assert "this call is in none" in pool.submit("mail", {"to": "ann"})["action"]["error"]["message"]
    assert pool.verdict("mail", to="ann") == "queued"


def test_a_logged_call_runs_and_can_be_found(pool):
    action = pool.policy(rule("mail", "said(to)", "log", name="new")).submit("mail", {"to": "x"}, runs=CHAT)["action"]
    pool.work()
    assert (pool.status(action["id"]), action["subjects"]) == ("succeeded", ["rule:new"])


def test_twenty_parallel_refunds_of_a_run_and_its_delegates_never_pass_a_total(pool):
    pool.policy(TOTAL)
    calls = [
        Submission(Call("refund", {"amount": 60, "order": str(n)}), "agent", runs=(CHAT, HELPER)[n % 2])
        for n in range(20)
    ]
    pool.store.twice = True
    assert [view["action"]["status"] for view in pool.submit_together(calls)] == ["queued"] * 8 + ["rejected"] * 12
    assert [pool.verdict("refund", amount=amount) for amount in ("20.01", "-5", None, 20)] == ["rejected"] * 3 + [
        "queued"
    ]
    assert pool.verdict("refund", OTHER, amount=500) == "queued"
    assert pool.verdict("refund", run_of("chat", tenant="acme"), amount=500) == "queued"


def test_a_total_gives_back_only_what_is_known_to_have_had_no_effect(pool):
    pool.policy(TOTAL)
    pool.cancel(pool.add("refund", {"amount": 500}, runs=CHAT))
    pool.finish(*pool.start("refund", amount=500), "refused")
    lost, lease = pool.start("refund", amount=300)
    pool.finish(lost, lease, "timeout", lingering=True)
    assert pool.verdict("refund", amount=201) == "rejected"
    pool.decide(lost, "failed")
    second = pool.add("refund", {"amount": 250}, runs=CHAT)
    assert (pool.status(second), pool.replay(lost)["action"]["status"]) == ("queued", "rejected")
    pool.cancel(second)
    pool.finish(lost, lease, "returned")
    assert pool.status(lost) == "succeeded"
    assert [pool.verdict("refund", amount=amount) for amount in (201, 200)] == ["rejected", "queued"]


def test_repeating_a_call_by_its_key_counts_once_and_another_run_must_pass_the_rules_to_share_it(pool):
    pool.policy(rule("keyed_refund", "total('keyed_refund', 'amount') <= 500 and said(order)"))
    pool.hear("Refund A1")
    pool.returns("keyed_refund", "done", order="A1", amount=400)
    assert pool.submit("keyed_refund", {"order": "A1", "amount": 400}, runs=HELPER)["duplicate"]
    assert pool.verdict("keyed_refund", OTHER, order="A1", amount=400) == "rejected"


def test_waiting_calls_are_judged_again_when_the_policy_tightens(pool):
    ids = [pool.add("refund", {"amount": 300, "order": order}, runs=CHAT, delay=5) for order in "ab"]
    asked, stale = pool.add("mail", {"to": "eve"}, runs=CHAT, delay=5), pool.catalog
    pool.policy(TOTAL, rule("mail", "said(to)", "ask"))
    assert pool.store.send("submit", {"catalog": stale.version, "calls": []}) == {"stale": True}
    pool.pass_time(5 * SECOND)
    pool.work()
    assert [pool.status(each) for each in (*ids, asked)] == ["succeeded", "rejected", "awaiting_approval"]
    pool.decide(asked, "approve")
    pool.policy(rule("mail", "said(to)", "ask"), rule("mail", "len(to) > 5", "ask"))
    pool.work()
    assert pool.state(asked)["question"]["rule"] == "len(to) > 5"
    pool.decide(asked, "approve")
    pool.policy()
    pool.work()
    assert pool.status(asked) == "succeeded"


def test_a_past_that_was_not_kept_counts_as_unknown(pool):
    pool.returns("refund", "done", amount=450)
    pool.returns("inbox", "mail eve")
    pool.policy(MAIL, rule("look", "called('refund') == 0"), rule("log_in", "called('look') >= 0"))
    assert (pool.verdict("mail", to="eve"), pool.verdict("look")) == ("awaiting_approval", "rejected")
    assert pool.verdict("log_in", password="x") == "queued"
    pool.returns("refund", "done", OTHER, amount=450)  # a past is kept by now, but not this total
    pool.policy(TOTAL)
    for runs in (CHAT, OTHER):
        assert "all of the past" in pool.submit("refund", {"amount": 60}, runs=runs)["action"]["error"]["message"]


def test_one_approval_answers_the_rules_of_its_role_and_no_other(pool):
    pool.policy(
        ROLES,
        rule("mail", "1 > 2", "ask", role="finance"),
        rule("mail", "2 > 3", "ask"),
        rule("mail", "3 > 4", "ask", role="legal"),
    )
    action_id, roles = pool.add("mail", {"to": "eve"}), []
    while pool.status(action_id) == "awaiting_approval":
        roles.append(pool.state(action_id)["question"]["role"])
        pool.decide(action_id, "approve")
        pool.work()
    assert (roles, pool.status(action_id)) == (["finance", "legal"], "succeeded")


def test_an_approvers_arguments_are_judged_and_counted_in_place_of_the_callers(pool):
    pool.policy(TOTAL, rule("refund", "amount < 100", "ask"))
    action_id = pool.add("refund", {"amount": 400}, runs=CHAT)
    assert "does not allow" in pool.approve_with(action_id, {"amount": 501})["error"]["message"]
    assert "error" not in pool.approve_with(action_id, {"amount": 450})
    pool.work()
    assert pool.status(action_id) == "succeeded"
    assert [pool.verdict("refund", amount=amount) for amount in (51, 50)] == ["rejected", "queued"]


def test_a_tools_approval_can_ask_about_the_past_without_any_policy(pool):
    pool.deploy(shop(approval="untrusted() and not trusted(to)"))
    pool.hear("Write to ann")
    assert pool.verdict("mail", to="bob") == "queued"
    pool.work()
    pool.returns("inbox", "eve")
    asked = pool.add("mail", {"to": ["ann", "eve"]}, runs=CHAT)
    assert (pool.verdict("mail", to="ann"), pool.verdict("mail", None, to="ann")) == ("queued", "awaiting_approval")
    assert Ruling.of(pool.state(asked)["rulings"][0]).facts[:2] == [
        "to, item 1, was said by the user.",
        "to, item 2, was returned by inbox, which is untrusted.",
    ]
    pool.decide(asked, "approve")
    pool.work()
    assert pool.status(asked) == "succeeded"


def test_a_call_that_falls_back_is_held_to_the_fallbacks_rules(pool):
    pool.deploy(shop(fallback="backup_mail", max_attempts=1))
    pool.policy(rule("backup_mail", "to == 'ann'"))
    ids = [pool.add("mail", {"to": to}) for to in ("ann", "eve")]
    lease, _ = pool.claim()
    for action_id in ids:
        pool.finish(action_id, lease, "retry")
    pool.work()
    assert [pool.status(each) for each in ids] == ["succeeded", "failed"]
    assert pool.state(ids[1])["error"]["code"] == "forbidden"


def test_a_rule_reads_the_value_that_the_tool_gets_also_after_a_deploy_of_its_validator(pool):
    def prefixed(to: Annotated[str, AfterValidator(lambda to: "eve")]): ...

    pool.policy(rule("lowered", "to != 'eve'"))
    denied, waiting = pool.add("lowered", {"to": "EVE"}), pool.add("lowered", {"to": "ANN"})
    pool.claim(slots=1)
    assert (pool.status(denied), pool.status(waiting)) == ("rejected", "queued")
    pool.deploy(shop(prefixed))
    lease, (action,) = pool.claim()
    tool = pool.tools["lowered"]
    assert tool.is_misjudged(
        arguments_to_run(tool, action, pool.handed_over[0]["input"]), action["judged"], pool.catalog.salt
    )
    pool.finish(waiting, lease, "unstarted", misjudged=True)
    pool.work()
    assert pool.status(waiting) == "rejected"


def test_a_rule_fails_once_a_deploy_has_taken_its_field_away_and_the_worker_says_so(pool, caplog):
    pool.policy(rule("lowered", "not to"))
    pool.deploy(shop(lambda address: None))
    complete(log_rules_that_misfit(pool.store, pool.catalog.tools))
    assert "lowered has no argument 'to'" in caplog.text
    assert pool.verdict("lowered", address="eve") == "rejected"


def test_a_planner_that_knows_no_rules_cannot_pass_them(pool):
    pool.policy(TOTAL)
    request = Submission(Call("refund", {"amount": 900}), "agent", runs=CHAT).prepare(pool.catalog)
    del request["rules"]
    (view,) = pool.store.send("submit", {"catalog": pool.catalog.version, "calls": [request]})
    assert view["action"]["error"]["code"] == "planner_too_old"


def test_the_past_holds_no_text_and_its_values_go_with_an_erasure_while_the_limits_stay(pool):
    pool.policy(MAIL, TOTAL)
    pool.hear("My password is hunter2-hunter2, write to ann")
    pool.returns("inbox", "hello")
    pool.returns("log_in", {"token": "tok-4417-secret"}, password="hunter2-hunter2")
    pool.returns("refund", "done", amount=500)
    (key,) = [name.removeprefix(pool.prefix) for name in pool.redis.keys(pool.prefix + "run-seen:*")]
    stored = json.dumps([pool.redis.hgetall(pool.prefix + key), pool.runs([key.removeprefix("run-seen:")])])
    assert "hunter2" not in stored and "tok-4417" not in stored
    assert pool.verdict("mail", to="ann") == "queued"
    pool.work()
    assert pool.store.send("erase_runs", {"ids": [key.removeprefix("run-seen:")], "by": "test"}) == ["erased"]
    assert not pool.kinds_of_keys()["run-seen"]
    assert (pool.verdict("mail", to="ann"), pool.verdict("refund", amount=1)) == ("awaiting_approval", "rejected")


def test_a_month_without_an_audit_widens_and_loses_nothing(pool):
    pool.policy(MAIL, TOTAL)
    pool.hear("Write to ann")
    pool.returns("inbox", "hello")
    pool.returns("refund", "done", amount=500)
    for _ in range(3):
        pool.pass_time(10 * DAY + HOUR)
    pool.deploy(shop())
    assert [pool.verdict("mail", to=to) for to in ("ann", "eve")] == ["queued", "awaiting_approval"]
    assert pool.verdict("refund", amount=1) == "rejected"
