"""Who may call a tool, complete a call or change the policy, as the ledger alone decides it."""

from fnmatch import fnmatchcase

import pytest

from executor_pool.ledger.policy import set_policy
from executor_pool.tools.policy import parse_policy
from planner_client.core.calls import Call
from planner_client.core.errors import ConfigError, Refused
from planner_client.judging.submission import Submission, Within
from planner_client.ledger.operations import completion_token

from ..limits.simulation import registry_of
from .nesting import call_within, start
from .rig import SECOND, complete

NAMES = ["get_order", "get_order_notes", "get_notes", "set_order_notes", "get_notes_order_x", "aba", "abba"]
FINANCE = '[approvers]\nfinance = ["bea"]\n'


def enforce(pool, text):
    return complete(set_policy(pool.store, parse_policy(text), {"by": "on-call"}))


@pytest.mark.parametrize("pattern", ["get_*order*", "*_order_*", "get*order*notes", "*notes*order*", "a*b*ba", "ab*ba"])
def test_a_pattern_with_several_stars_allows_just_what_it_spells(simulate, pattern):
    pool = simulate(**{name: {} for name in NAMES})
    runs = [{"planner": "agent", "id": "narrow", "allow": pattern}]
    allowed = [name for name in NAMES if pool.submit(name, runs=runs)["action"]["status"] == "queued"]
    assert allowed == [name for name in NAMES if fnmatchcase(name, pattern)]


def test_an_inner_calls_key_hands_no_planner_what_it_may_not_call(simulate):
    pool = simulate(outer={"effect": "write"}, payroll={"effect": "write"})
    enforce(pool, '[planners.agent]\ntools = ["*"]\n[planners.guest]\ntools = ["outer"]\n')
    outer, guests = pool.add("outer"), pool.add("outer", planner="guest")
    start(pool, outer, guests)
    made = call_within(pool, outer, "payroll", key="same")
    pool.work()
    within = Within(guests, True, "same", True, None)
    (view,) = pool.submit_together([Submission(Call("payroll", key="same"), "guest", within=within)])
    assert view["action"]["error"]["code"] == "forbidden" and "output" not in view
    assert call_within(pool, outer, "payroll", key="same") == made


@pytest.mark.parametrize("operation", ["complete", "callback"])
@pytest.mark.parametrize("meant", [{"tenant": "other"}, {"tool": "other"}])
def test_a_token_does_not_count_for_another_tenant_or_tool_than_the_sender_names(simulate, operation, meant):
    pool = simulate(export={"effect": "write"})
    action = pool.add("export", tenant="acme")
    pool.work("deferred", defer={"timeout": 60 * SECOND})
    token = {"id": action, "signature": completion_token(action, pool.catalog.salt).rpartition(".")[2]}
    request = {**token, "completion": {"token": "t", "output": "1"}}
    assert pool.store.send(operation, request | meant) == "missing"
    assert pool.status(action) == "running"
    assert pool.store.send("complete", request | {"tenant": "acme", "tool": "export"}) == "counted"


def test_a_webhook_for_a_job_id_that_two_calls_have_named_reaches_neither(simulate):
    pool = simulate(export={"effect": "write"})
    pool.add_many(2, "export")
    pool.work("deferred", defer={"timeout": 60 * SECOND, "digest": "job-1"})
    assert pool.store.send("callback", {"digest": "job-1"}) == "ambiguous"
    assert pool.store.send("callback", {"digest": "job-2"}) == "missing"


def test_a_tool_and_the_policy_cannot_come_to_disagree_about_a_role(simulate):
    pool, guarded = simulate(look={}), registry_of(pay={"effect": "write", "approval": True, "approvers": "finance"})
    enforce(pool, '[planners.agent]\ntools = ["*"]\n')
    with pytest.raises(ConfigError, match="no such role"):
        pool.deploy(guarded)
    enforce(pool, FINANCE)
    pool.deploy(guarded)
    with pytest.raises(Refused, match="needs the role finance"):
        enforce(pool, '[approvers]\nlegal = ["bea"]\n')


def test_whoever_answers_a_tools_question_cannot_change_the_call_past_its_approval_rule(simulate):
    pool = simulate(look={})
    enforce(pool, FINANCE + 'support = ["operator"]\n')
    pool.deploy(registry_of(pay={"effect": "write", "approval": "size > 100", "approvers": "finance"}))
    action = pool.add("pay")
    pool.work("asks", question={"summary": "Go on?", "digest": "go-on", "role": "support"})
    assert "the role finance" in pool.approve_with(action, {"size": 1000})["error"]["message"]
    assert "error" not in pool.approve_with(action, {"size": 2})


def test_retiring_a_tool_ends_only_its_own_waiting_calls(simulate):
    pool = simulate(old={"effect": "write"}, new={"effect": "write"})
    running = pool.add("old")
    start(pool, running)
    ids = [running, pool.add("old", delay=60), pool.add("new")]
    assert pool.store.send("refuse", {"ids": ids, "tool": "old"}) == {"ended": 0}
    pool.steer("retire", "old")
    assert pool.store.send("refuse", {"ids": ids, "tool": "old"}) == {"ended": 1}
    assert [pool.status(each) for each in ids] == ["running", "rejected", "queued"]


@pytest.mark.parametrize("command", ["pause", "retire"])
def test_a_command_for_a_misspelled_tool_is_not_reported_as_done(simulate, command):
    pool = simulate(send={"effect": "write"})
    assert not pool.store.send("steer", {"command": command, "name": "sned", "by": "on-call"})["done"]


def test_a_sub_run_whose_parent_is_gone_may_call_nothing(simulate):
    pool = simulate(send={"effect": "write"})
    parent, child = {"planner": "agent", "id": "parent", "read_only": True}, {"planner": "agent", "id": "child"}
    pool.change_run([parent, child])
    pool.redis.delete(pool.prefix + "run:agent/parent")
    error = pool.submit("send", runs=[child])["action"]["error"]
    assert error["code"] == "forbidden" and "no longer kept" in error["message"]
