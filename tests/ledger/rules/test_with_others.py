"""Rules, where they meet a user's confirmation and the functions that answer for a call."""

import json

import pytest

from executor_pool import Registry
from executor_pool.ledger.record import inner_run_specs

from ..rig import HOUR, SECOND
from ..test_webhooks_model import send
from .shop import CHAT, MAIL, Ruled, look, mail, rule

registry = Registry()
registry.add(mail)
registry.add(look, name="inbox", effect="read", untrusted=True)
registry.add(look, name="survey", webhook=lambda ctx, request: None)
registry.add(look, name="render", webhook=lambda ctx, request: None, untrusted=False)
registry.add(look, name="book", reconcile=look)


@pytest.fixture
def pool(redis):
    rig = Ruled(redis, registry)
    yield rig
    rig.clear()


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
    confirmation = {"verdict": "approve", "by": "ann", "asker": {"user": "ann"}, "number": 1, "token": "once"}
    assert "error" not in pool.store.send("decide", {"id": action_id, **confirmation})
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
