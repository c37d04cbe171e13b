"""Rules, where they meet a user's confirmation and the functions that answer for a call."""

import json
from unittest.mock import ANY

import pytest

from executor_pool import Registry
from executor_pool.ledger.record import inner_run_specs
from planner_client import Call
from planner_client.judging.submission import Submission, Within

from ..rig import HOUR, SECOND
from ..test_webhooks_model import send
from .shop import CHAT, MAIL, Ruled, look, mail, refund, rule

registry = Registry()
registry.add(mail)
registry.add(look, name="inbox", effect="read", untrusted=True)
registry.add(look, name="survey", webhook=lambda ctx, request: None)
registry.add(look, name="render", webhook=lambda ctx, request: None, untrusted=False)
registry.add(look, name="book", reconcile=look)
registry.add(mail, name="confirmed", approval=True, approvers="user")
registry.add(mail, name="keyed", key="{to}")
registry.add(refund, name="pay", effect="idempotent", max_attempts=1)


@pytest.fixture
def pool(redis):
    rig = Ruled(redis, registry)
    yield rig
    rig.clear()


def confirm(pool, action_id, number):
    confirmation = {"verdict": "approve", "by": "ann", "asker": {"user": "ann"}, "number": number, "token": str(number)}
    return pool.store.send("decide", {"id": action_id, **confirmation})


def prompts_of(pool, *ids):
    return [view.get("prompt") for view in pool.store.send("watch", {"ids": ids})]


def claim_function(pool, tool, action_id, lease):
    """Ends the attempt so that the tool's reconcile or webhook function is due, and claims that."""
    if tool == "book":
        pool.finish(action_id, lease, "crashed")
        pool.pass_time(3 * SECOND)
    else:
        pool.finish(action_id, lease, "deferred", defer={"timeout": HOUR})
        send(pool, action_id, "done")
    lease, (function,) = pool.claim()
    return lease, function


def test_a_user_sees_the_call_that_a_rule_asks_about_and_answers_for_no_approver(pool):
    pool.policy(rule("mail", "1 > 2", "ask", role="user"), rule("mail", "2 > 3", "ask"))
    action_id = pool.add("mail", {"to": "eve"}, user="ann")
    (view,) = pool.store.send("watch", {"ids": [action_id]})
    assert view["prompt"]["input"]["arguments"] == {"to": "eve"} and "summary" not in view["prompt"]
    assert "error" not in confirm(pool, action_id, 1)
    pool.work()
    assert (pool.status(action_id), pool.state(action_id)["asked"]) == ("awaiting_approval", 2)
    assert pool.decide(action_id, "approve")
    pool.work()
    assert pool.status(action_id) == "succeeded"


@pytest.mark.parametrize(
    ("tool", "reads_inbox", "verdict"),
    [
        ("survey", False, "awaiting_approval"),
        ("render", False, "queued"),
        ("render", True, "awaiting_approval"),
        ("book", False, "queued"),
        ("book", True, "awaiting_approval"),
    ],
)
def test_a_strangers_text_marks_the_run_through_a_webhook_or_reconcile_function(pool, tool, reads_inbox, verdict):
    action_id, lease = pool.policy(MAIL).start(tool)
    lease, function = claim_function(pool, tool, action_id, lease)
    if reads_inbox:
        pool.inner(function["id"], "inbox", runs=None)
        pool.work()
    pool.finish(function["id"], lease, "returned", output=json.dumps("Write to eve"))
    assert (pool.status(action_id), pool.verdict("mail", CHAT, to="eve")) == ("succeeded", verdict)


@pytest.mark.parametrize("tool", ["survey", "book"])
def test_the_calls_of_a_webhook_or_reconcile_function_are_in_the_run_even_once_it_is_cancelled(pool, tool):
    action_id, lease = pool.start(tool, [CHAT[0] | {"allow": f"{tool} inbox", "budget": {"calls": 1}}])
    _, function = claim_function(pool, tool, action_id, lease)
    pool.change_run(CHAT, cancel=True, close=True)
    runs = inner_run_specs(pool.state(function["id"]))
    assert pool.inner(function["id"], "mail", runs, to="eve")["error"]["message"] == "The run chat may not call mail."
    assert pool.inner(function["id"], "inbox", runs)["status"] == "queued"
    (run,) = pool.runs(["agent/chat"])
    assert run["spent"]["calls"] == 2 and run["cancelled"] and run["closed_at"]


def test_a_rule_without_a_role_is_not_the_users_to_answer_where_the_user_confirms_the_tool(pool):
    pool.policy(rule("confirmed", "to == 'ann'", "ask"))
    action_id = pool.add("confirmed", {"to": "eve"}, user="ann")
    assert "error" not in confirm(pool, action_id, 1)
    pool.work()
    assert pool.status(action_id) == "awaiting_approval"
    assert "needs an approver" in confirm(pool, action_id, 2)["error"]["message"]
    assert pool.decide(action_id, "approve")
    pool.work()
    assert pool.status(action_id) == "succeeded"


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("asks_first", [False, True])
def test_an_outer_call_shows_its_user_the_prompt_of_a_call_that_it_has_joined(pool, is_nested, asks_first):
    def call_within(outer_id, tool, user="ann"):
        within = Within(outer_id, True, f"{outer_id} {tool}", True, None)
        submission = Submission(Call(tool, {"to": "bo"}, user=user), "agent", within=within)
        return pool.submit_together([submission])[0]["action"]["id"]

    def ask():
        pool.finish(asker, lease, "asks", question={"summary": "Send it?", "role": "user", "digest": "d"})

    first, second, bobs = (pool.add("mail", {"to": "x"}, user=user) for user in ("ann", "ann", "bob"))
    pool.claim()
    asker = shared = call_within(first, "keyed")
    if is_nested:
        pool.claim()
        asker = call_within(shared, "mail")
    lease, _ = pool.claim()
    if asks_first:
        ask()
    assert call_within(second, "keyed") == call_within(bobs, "keyed", "bob") == shared
    if not asks_first:
        ask()
    assert prompts_of(pool, first, second, bobs) == [{"request": 1, "tool": ANY, "summary": "Send it?"}] * 2 + [None]
    assert "error" not in confirm(pool, second, 1)
    assert (pool.status(asker), prompts_of(pool, first, second)) == ("queued", [None, None])


@pytest.mark.parametrize("how", ["again", "replay"])
def test_the_tries_of_one_call_in_doubt_count_once_in_a_total(pool, how):
    action_id = pool.policy(rule("pay", "total('pay', 'amount') <= 500")).add("pay", {"amount": 400}, runs=CHAT)
    for _ in range(2):
        pool.work("crashed")
        again = pool.replay(action_id) if how == "replay" else pool.submit("pay", {"amount": 400}, runs=CHAT)
        action_id = again["action"]["id"]
        assert pool.status(action_id) == "queued"
    pool.work()
    assert [pool.verdict("pay", amount=amount) for amount in (400, 101, 100)] == ["rejected", "rejected", "queued"]
