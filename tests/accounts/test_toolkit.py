"""The HTTP tools and mounted MCP servers, in each user's own name."""

import asyncio
import json
import sys
import threading

import pytest

from executor_pool import Account, Registry, toolkit
from executor_pool.local.servers import free_port, is_listening
from executor_pool.testing import LocalPool
from planner_client import ConfigError

from ..support.processes import wait_for
from ..toolkit.servers import Site
from .support import waiting

crm = Account("crm")


def test_a_key_goes_only_to_the_host_and_in_the_header_that_it_is_meant_for():
    async def own_header(ctx):
        await asyncio.sleep(0)
        return {"X-Key": ctx.credential}

    with Site() as api, Site() as cdn:
        registry = Registry()
        toolkit.http_send(registry, api.url, account=crm)
        toolkit.http_get(registry, [api.url, cdn.url], account=crm, credentials={api.url: own_header})
        with LocalPool(registry) as pool:
            pool.sync_client().set_credential("crm", "key-of-ann", user="ann")
            assert pool.call("http_send", {"url": api.url}, user="ann").output["body"] == {"token": "**********"}
            moved = pool.call(
                "http_get", {"url": f"{api.url}?status=302&header.Location={cdn.url}?status%3D401"}, user="ann"
            )
            assert moved.error.code == "http_401"
            # The first request may have done the write, so it is not sent again.
            moved = pool.call("http_send", {"url": f"{api.url}?status=307&header.Location=/?status%3D401"}, user="ann")
            assert moved.error.code == "http_401"
            assert waiting(pool.submit("http_send", {"url": f"{api.url}?status=401"}, user="ann")).account == "crm"
    assert [(seen.headers["authorization"], seen.headers["x-key"]) for seen in (*api.seen[:2], *cdn.seen)] == [
        ("Bearer key-of-ann", None),
        (None, "key-of-ann"),
        (None, None),
    ]


def test_a_slow_credentials_function_holds_up_no_other_call():
    entered, vault, registry = threading.Event(), threading.Event(), Registry()

    def slow(ctx):
        entered.set()
        return {"X-Key": str(vault.wait(60))}

    with Site() as api:
        toolkit.http_send(registry, api.url, name="slow", credentials={api.url: slow})
        toolkit.http_get(registry, api.url)
        with LocalPool(registry) as pool:
            handle = pool.submit("slow", {"url": api.url})
            assert entered.wait(60)
            assert pool.call("http_get", {"url": api.url}).ok
            handle.cancel()
            assert (handle.result(60).status, handle.result().in_doubt, len(api.seen)) == ("cancelled", False, 1)
            vault.set()


@pytest.mark.parametrize("hosts", [["a.example", "b.example"], "*.a.example"])
def test_a_model_cannot_choose_who_gets_the_credential(hosts):
    with pytest.raises(ConfigError, match="say which gets the user's credential"):
        toolkit.http_get(Registry(), hosts, account=crm)


@pytest.fixture(scope="module")
def notes(site):
    port = free_port()
    site.pool.start(sys.executable, "-m", "tests.accounts.notes_server", port, site.provider.url)
    wait_for(lambda: is_listening(port))
    return f"http://127.0.0.1:{port}"


def mounted(site, url, **options):
    registry = Registry()
    toolkit.mount_mcp(
        registry, "notes", url=url, account=Account("notes", redirect_url=site.provider.redirect_url), **options
    )
    return LocalPool(registry)


def granted(site, pool, handle, user):
    """What the server says of the token, once the user has followed the call's link."""
    pool.sync_client().connect(site.provider.consent(waiting(handle).connect_url, user), user=user)
    return json.loads(handle.result(60).unwrap())


@pytest.mark.parametrize(
    ("path", "headers"),
    [("/open/mcp", None), ("/mcp", {"Authorization": "Bearer the-operators-token", "X-Api-Key": "the-operators-key"})],
)
def test_an_mcp_server_names_its_provider_and_asks_for_a_further_scope(site, notes, path, headers):
    with mounted(site, notes + path, headers=headers) as pool:
        for user in ("ann", "bob"):
            said = granted(site, pool, pool.submit("notes_read", user=user), user)
            assert said == {"user": user, "scope": "notes", "audience": notes, "token": "**********", "key": None}
        write = pool.submit("notes_write", user="ann")
        assert (granted(site, pool, write, "ann")["scope"], write.result().attempts) == ("notes notes.write", 1)
        site.provider.control(forget="AccessToken", user="bob")
        assert json.loads(pool.call("notes_read", user="bob").unwrap())["user"] == "bob"


def test_a_server_that_lists_only_to_its_users_is_mounted_as_two_tools(site, notes):
    with mounted(site, f"{notes}/mcp") as pool:
        call = pool.submit("notes_call_tool", {"name": "read", "arguments": {}}, user="cy")
        assert granted(site, pool, call, "cy")["user"] == "cy"
        site.provider.control(forget="AccessToken", user="cy")
        assert [tool["name"] for tool in pool.call("notes_list_tools", user="cy").unwrap()] == ["read", "write"]
    with pytest.raises(ConfigError, match="a token of your own"):
        mounted(site, f"{notes}/mcp", overrides={"write": {"approval": True}})
    with pytest.raises(ConfigError, match="HTTP 401"):
        mounted(site, f"{notes}/mcp", headers={"Authorization": "Bearer a-mistyped-token"})


def test_a_worker_starts_before_a_server_with_an_account_has_ever_answered(site, pool):
    port = free_port()
    (pool.folder / "mounted.py").write_text(
        "from executor_pool import Account, Registry, toolkit\n"
        "registry = Registry()\n"
        "registry.add(lambda: 'up', name='own')\n"
        f"account = Account('notes', redirect_url={site.provider.redirect_url!r})\n"
        f"toolkit.mount_mcp(registry, 'notes', url='http://127.0.0.1:{port}/mcp', account=account)\n"
    )
    pool.env["EXECUTOR_POOL_SECRET_KEY"] = "ab" * 32
    worker = pool.worker("mounted.py", cwd=pool.folder)
    pool.start(sys.executable, "-m", "tests.accounts.notes_server", port, site.provider.url)
    worker.wait_for_log("Also serving: notes_list_tools")
    with pool.sync_client() as client:
        call = client.submit("notes_call_tool", {"name": "read", "arguments": {}}, user="di")
        client.connect(site.provider.consent(waiting(call).connect_url, "di"), user="di")
        assert json.loads(call.result(60).unwrap())["user"] == "di"
