"""Accounts for which each user brings an API key, on a pool in this process."""

import logging
from base64 import b64encode

import pytest

from executor_pool import Account, Context, CredentialRefused, File, Registry, ToolError
from executor_pool.testing import LocalPool, make_context
from planner_client import ConfigError

from .support import everything_in, waiting

crm = Account("crm")
registry = Registry()
used = []


@registry.tool(account=crm, key="{name}", undo=lambda ctx, arguments, output: used.append(("undo", ctx.credential)))
def add_contact(ctx: Context, name: str) -> str:
    used.append((ctx.user, ctx.credential))
    if ctx.credential.startswith("wrong"):
        raise CredentialRefused
    return name


@registry.tool(account=crm)
async def blab(ctx: Context, fails: bool = False) -> dict:
    logging.getLogger("blab").warning("Using %s", ctx.credential)
    ctx.progress(ctx.credential)
    ctx.save_checkpoint({"key": ctx.credential})
    ctx.memory["key"] = ctx.credential
    if fails:
        raise ToolError(f"No luck with {ctx.credential}")
    return {"header": f"Bearer {ctx.credential}"}


@registry.tool(account=crm, effect="read", max_attempts=1)
async def pass_on(ctx: Context) -> None:
    await ctx.call("outer", {"name": ctx.credential})


def basic(name, key):
    return b64encode(f"{name}:{key}".encode()).decode()


@registry.tool(account=crm, effect="read", max_attempts=1)
async def log_in(ctx: Context, name: str, passes_on: bool = False) -> str:
    header = basic(name, ctx.credential)
    logging.getLogger("blab").warning("Basic %s", header)
    await ctx.call("outer", {"name": header if passes_on else name})
    return header


@registry.tool(account=crm, effect="read")
def export(ctx: Context, with_key: bool) -> File:
    return File(f"key = {ctx.credential * with_key}".encode(), "settings.txt")


@registry.tool
async def outer(ctx: Context, name: str) -> str:
    return (await ctx.call("add_contact", {"name": name})).unwrap()


@pytest.fixture(scope="module")
def local():
    with LocalPool(registry) as pool:
        yield pool


@pytest.fixture
def app(local):
    used.clear()
    return local.sync_client()


def test_a_call_waits_for_its_users_key_and_then_goes_on(local, app):
    handle = app.submit("add_contact", {"name": "a"}, tenant="acme", user="ann")
    state = waiting(handle)
    assert (state.status, state.account, state.connect_url, state.attempts) == ("queued", "crm", None, 0)
    assert local.operator.show(handle.id).waiting == "it waits for its user to connect their crm account"

    app.set_credential("crm", "key-of-another-ann", tenant="globex", user="ann")
    app.set_credential("crm", "key-of-bob", tenant="acme", user="bob")
    assert handle.state().account == "crm"
    app.set_credential("crm", " key-of-ann\n", tenant="acme", user="ann")
    assert (handle.result(10).output, handle.result().attempts) == ("a", 1)

    bobs = app.call("add_contact", {"name": "a"}, tenant="acme", user="bob")
    again = app.call("add_contact", {"name": "a"}, tenant="acme", user="ann")
    assert (bobs.duplicate, again.duplicate) == (False, True)
    assert used == [("ann", "key-of-ann"), ("bob", "key-of-bob")]


def test_a_call_without_a_user_is_rejected(app):
    result = app.call("add_contact", {"name": "a"})
    assert (result.status, result.error.code) == ("rejected", "no_user")


def test_a_refused_key_asks_again_and_is_kept_for_other_calls(app):
    app.set_credential("crm", "wrong-key", user="cy")
    first = app.submit("add_contact", {"name": "b"}, user="cy")
    waiting(first)
    assert app.call("blab", user="cy").ok
    app.set_credential("crm", "right-key", user="cy")
    assert first.result(10).attempts == 1
    assert used == [("cy", "wrong-key"), ("cy", "right-key")]


def test_after_a_disconnect_calls_wait_until_they_lapse(local, app):
    app.set_credential("crm", "key-of-di", user="di")
    assert [app.disconnect("crm", user="di") for _ in range(2)] == [True, False]
    handle = app.submit("add_contact", {"name": "c"}, user="di")
    waiting(handle)
    local.advance(7 * 86400)
    assert (handle.result(10).status, handle.result().error.code, used) == ("expired", "not_connected", [])


def test_an_outer_call_shows_what_its_inner_call_waits_for_and_an_undo_gets_the_key(app):
    run = app.run("nested", user="ed")
    handle = run.submit("outer", {"name": "d"})
    assert waiting(handle).account == "crm"
    app.set_credential("crm", "key-of-ed", user="ed")
    assert handle.result(10).output == "d"
    run.undo()
    assert used == [("ed", "key-of-ed"), ("undo", "key-of-ed")]


def test_a_key_is_nowhere_in_the_clear_whatever_a_tool_does_with_it(local, app, caplog):
    app.set_credential("crm", "s3cr3t/of+flo", user="flo")
    run = app.run("blabbing", user="flo")
    assert run.call("blab").output == {"header": "Bearer **********"}
    assert run.call("blab", {"fails": True}).error.message == "No luck with **********"
    assert "in the clear" in local.operator.show(run.call("pass_on").id).detail
    assert run.call("export", {"with_key": False}).ok
    assert "holds the credential" in run.call("export", {"with_key": True}).error.message
    assert "Using" in caplog.text
    assert "s3cr3t" not in caplog.text + everything_in(local.url)


@pytest.mark.parametrize("name", ["g", "gi", "gil"])
def test_a_key_is_masked_within_a_header_for_basic_auth(local, app, caplog, name):
    app.set_credential("crm", key := "the-long-key-of-gil", user="gil")
    output = app.call("log_in", {"name": name}, user="gil").output
    assert "**********" in output and len(output.replace("*", "")) < 12
    assert not app.call("log_in", {"name": name, "passes_on": True}, user="gil").ok
    assert basic(name, key)[8:-4] not in caplog.text + everything_in(local.url)


@pytest.mark.parametrize(
    ("account", "key", "said"),
    [
        ("cmr", "k", "Did you mean 'crm'"),
        ("crm", " ", "one line"),
        ("crm", "a\nb", "one line"),
        ("crm", None, "one line"),
    ],
)
def test_a_wrong_account_or_key_is_refused(app, account, key, said):
    with pytest.raises(ConfigError, match=said):
        app.set_credential(account, key, user="ann")


OAUTH = {"authorize_url": "https://a.example/a", "token_url": "https://a.example/t", "client_id": "app"}
BACK = {"redirect_url": "https://app.example/connected"}


@pytest.mark.parametrize(
    ("account", "options", "said"),
    [
        (OAUTH, {}, "also needs redirect_url"),
        (BACK, {}, "Only a mounted MCP server"),
        (OAUTH | BACK | {"token_url": "http://a.example/t"}, {}, "token_url must be an https"),
        (OAUTH | BACK | {"client_secret": ""}, {}, "Is its variable set"),
        (OAUTH | BACK | {"client_id": None}, {}, "go together"),
        (OAUTH | BACK, {}, "Share one Account"),
        ({}, {"effect": "read", "cache_for": 5, "shared": True}, "another's account"),
    ],
)
def test_an_account_that_could_not_work_is_refused(account, options, said):
    own = Registry()
    own.add(add_contact, account=crm)
    with pytest.raises(ConfigError, match=said):
        own.add(blab, account=Account("crm", **account), **options)


def test_a_tool_can_be_tested_alone_and_its_context_shows_no_key():
    ctx = make_context(user="ann", credential="key-of-ann")
    assert (add_contact(ctx, "a"), used[-1]) == ("a", ("ann", "key-of-ann"))
    assert "key-of-ann" not in repr(ctx)
