"""Calls that their own user confirms."""

from uuid import uuid4

import pytest

from executor_pool import Context, Registry, RetryLater
from executor_pool.testing import LocalPool
from planner_client import ConfigError, NotFound, Refused

from ..support.processes import wait_for
from .support import waiting

registry = Registry()
ANN = {"tenant": "acme", "user": "ann"}


@registry.tool(approval="amount > 10", approvers="user")
def refund(order: str, amount: int, currency: str = "EUR") -> str:
    return order


@registry.tool(approval=True)
def by_staff() -> None:
    pass


@registry.tool
def close_account(ctx: Context) -> None:
    ctx.require_approval("Close the account", role="user")
    ctx.require_approval("Delete its 3 files", role="user")


@registry.tool
async def refund_both(ctx: Context) -> list[str]:
    handles = [await ctx.submit("refund", {"order": order, "amount": 20}) for order in ("A", "B")]
    return [(await handle.result()).status for handle in handles]


registry.add(lambda: uuid4().hex, name="quote", effect="read")


@registry.tool(effect="idempotent")
def refund_quoted(ctx: Context) -> bool:
    ctx.require_approval("Get a quote", role="user")
    handle = ctx.submit("refund", {"order": ctx.call("quote").unwrap(), "amount": 20})
    if ctx.attempt == 1:
        raise RetryLater("The user takes long.", after=0.01, alone=True)
    return handle.duplicate


@pytest.fixture(scope="module")
def local():
    with LocalPool(registry) as pool:
        yield pool


@pytest.fixture(scope="module")
def app(local):
    return local.sync_client()


def test_only_the_calls_own_user_decides_and_is_named(local, app):
    handle = app.submit("refund", {"order": "A1", "amount": 20}, **ANN)
    state = handle.state()
    assert (state.role, state.request, state.waiting) == ("user", 1, "it waits for its user to confirm it")
    assert state.summary == 'refund(order="A1", amount=20, currency="EUR")'
    for other in ({**ANN, "user": "bob"}, {**ANN, "tenant": "globex"}, {"user": "ann"}):
        with pytest.raises(NotFound):
            app.approve(handle.id, **other)
    with pytest.raises(Refused, match="own user"):
        local.operator.approve(handle.id, by="ann")

    app.approve(handle.id, **ANN)
    assert handle.result(10).ok
    assert local.operator.show(handle.id).decisions["approval"].by == "ann"
    with pytest.raises(Refused, match="already approved by ann"):
        app.deny(handle.id, **ANN)


def test_a_user_cannot_decide_what_needs_an_approver(app):
    handle = app.submit("by_staff", **ANN)
    with pytest.raises(Refused, match="needs an approver"):
        app.approve(handle.id, **ANN)
    assert (handle.state().status, handle.state().role) == ("awaiting_approval", None)


@pytest.mark.parametrize(("tool", "arguments"), [("refund", {"order": "A", "amount": 20}), ("close_account", {})])
def test_a_call_that_has_no_user_to_ask_is_rejected(app, tool, arguments):
    result = app.call(tool, arguments, timeout=10)
    assert (result.status, result.error.code) == ("rejected", "no_user")


def test_a_second_click_does_not_answer_the_next_question(app):
    handle = app.submit("close_account", **ANN)
    assert waiting(handle).summary == "Close the account"
    app.approve(handle.id, **ANN)
    assert waiting(handle).summary == "Delete its 3 files"
    with pytest.raises(Refused, match="no longer open"):
        app.approve(handle.id, **ANN)
    app.deny(handle.id, request=2, reason="I need them", **ANN)
    assert handle.result(10).error.message == "The user denied this call: I need them"


def test_an_outer_call_puts_the_requests_of_its_inner_calls_one_at_a_time(app):
    handle = app.submit("refund_both", **ANN)
    assert (waiting(handle).request, 'order="A"' in handle.state().summary) == (1, True)
    app.approve(handle.id, request=1, **ANN)
    assert 'order="B"' in wait_for(lambda: (state := handle.state()).request == 2 and state).summary
    with pytest.raises(Refused, match="no longer open"):
        app.approve(handle.id, request=1, **ANN)
    app.deny(handle.id, request=2, **ANN)
    assert handle.result(10).output == ["succeeded", "rejected"]


def test_an_inner_calls_request_does_not_make_a_retry_read_anew_and_write_again(app):
    handle = app.submit("refund_quoted", **ANN)
    app.approve(handle.id, request=waiting(handle).request, **ANN)
    assert handle.result(30).output is True


def test_no_policy_can_list_people_under_that_role(tmp_path):
    (policy := tmp_path / "policy.toml").write_text('[approvers]\nuser = ["ann"]\n')
    with pytest.raises(ConfigError, match="another name"), LocalPool(registry, policy=policy):
        pass
