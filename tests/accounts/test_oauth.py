"""OAuth accounts, on two workers, against a real authorization server whose refresh tokens rotate."""

import json
import sqlite3
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from executor_pool import Registry, toolkit
from executor_pool.local.servers import free_port, is_listening
from executor_pool.testing import LocalPool
from planner_client import Call, ConfigError, Refused

from ..monitor.browser import open_browser, open_tab, press
from ..support.processes import CLI, wait_for
from .conftest import KEY
from .provider import diary_at
from .support import everything_in, waiting

TOOLS = "tests.accounts.tools"


@pytest.fixture(scope="module")
def workers(site):
    site.pool.env["EXECUTOR_POOL_DATABASE_URL"] = f"sqlite:///{site.pool.folder}/audit.db"
    return site.pool.workers(2, TOOLS, "--concurrency", "8", secret_key=KEY, lease_seconds=5)


@pytest.fixture
def provider(site, workers):
    yield site.provider
    site.provider.control(seconds=3600, down=False, slow_ms=0, refuses=False)


@pytest.fixture
def app(site, workers):
    return site.app


def connect(app, provider, user, **whose):
    handle = app.submit("add_event", user=user, **whose)
    app.connect(provider.consent(waiting(handle).connect_url, user), user=user, **whose)
    assert handle.result(60).output == user


def test_a_user_connects_in_a_browser_and_a_forwarded_link_connects_nothing(site, app, provider):
    handles = [app.submit(tool, {"url": f"{provider.url}/me"}, user="ann") for tool in ("whoami", "send")]
    (link,) = {waiting(handle).connect_url for handle in handles}
    assert parse_qs(urlsplit(link).query)["code_challenge_method"] == ["S256"]
    with open_browser() as browser:
        for site.logged_in, said in (("mallory", "made for another user"), ("ann", "Connected diary")):
            assert [handle.state().account for handle in handles] == ["diary"] * 2
            with open_tab(browser, (provider.url, site.url)) as (page, faults):
                page.goto(link)
                page.get_by_label("Name").fill(site.logged_in)
                press(page, "Allow")
                for _ in range(2):
                    expect(page.locator("p")).to_contain_text(said)
                    page.reload()
                assert faults == []
    results = [handle.result(60) for handle in handles]
    assert [(result.output["body"]["user"], result.attempts) for result in results] == [("ann", 1)] * 2
    assert not app.disconnect("diary", user="mallory")


def test_many_calls_at_once_spend_a_refresh_token_once(app, provider):
    connect(app, provider, "bob")
    for refreshes in (1, 2):
        provider.control(forget="AccessToken", user="bob", slow_ms=300)
        results = [result for _, result in app.call_many([Call("add_event", user="bob")] * 20)]
        assert {(result.output, result.attempts) for result in results} == {("bob", 1)}
        assert provider.control()["bob"] == {"refreshes": refreshes, "revoked": 0, "unanswered": 0}


def test_a_token_is_refreshed_as_it_runs_out_and_outlasts_the_providers_outage(app, provider):
    provider.control(seconds=2)
    connect(app, provider, "cy")
    provider.control(down=True)
    call = {"url": f"{provider.url}/me"}
    failed = wait_for(lambda: not (result := app.call("whoami", call, user="cy")).ok and result)
    assert (failed.status, "is unavailable" in failed.error.message) == ("failed", True)
    provider.control(down=False, seconds=3600)
    assert app.call("whoami", call, user="cy").output["body"]["user"] == "cy"
    assert provider.control()["cy"]["revoked"] == 0


def test_a_revoked_grant_asks_again(app, provider):
    connect(app, provider, "di")
    provider.control(forget="Grant", user="di")
    connect(app, provider, "di")


def test_a_second_refusal_asks_again_and_spoils_no_other_call(app, provider):
    connect(app, provider, "ed")
    provider.control(refuses=True)
    handle = app.submit("send", {"url": f"{provider.url}/me"}, user="ed")
    link = waiting(handle).connect_url
    assert provider.control(refuses=False)["ed"]["refreshes"] == 1
    assert app.call("add_event", user="ed").output == "ed"
    app.connect(provider.consent(link, "ed"), user="ed")
    assert handle.result(60).ok


def test_declining_rejects_the_calls_that_wait(app, provider):
    handle = app.submit("add_event", user="flo")
    with pytest.raises(Refused, match="declined"):
        app.connect(provider.consent(waiting(handle).connect_url, "flo", declines="yes"), user="flo")
    assert (handle.result(60).status, handle.result().error.code) == ("rejected", "not_connected")


@pytest.mark.parametrize(("part", "spoilt"), [("code=", "code=x"), ("iss=http%3A%2F%2F127", "iss=http%3A%2F%2Fa127")])
def test_a_failed_exchange_gives_the_call_a_new_link(app, provider, part, spoilt):
    user = f"gus {part}"
    handle = app.submit("add_event", user=user)
    back = provider.consent(link := waiting(handle).connect_url, user)
    with pytest.raises(Refused, match="not connected"):
        app.connect(back.replace(part, spoilt), user=user)
    with pytest.raises(Refused, match="has been used"):
        app.connect(back, user=user)
    app.connect(provider.consent(waiting(handle, but_not=link).connect_url, user), user=user)
    assert handle.result(60).output == user


@pytest.mark.parametrize("url", ["", "https://app.example/connected?code=1", "http://[", None])
def test_connect_takes_only_a_providers_answer(app, url):
    with pytest.raises(ConfigError, match="whole URL"):
        app.connect(url, user="ann")


def test_a_wrong_client_secret_is_named(site, provider):
    registry, account = Registry(), diary_at(provider.url, provider.redirect_url, client_secret="wrong")
    toolkit.http_get(registry, provider.url, account=account)
    with LocalPool(registry) as pool:
        link = waiting(pool.submit("http_get", {"url": f"{provider.url}/me"}, user="hal")).connect_url
        with pytest.raises(Refused, match="invalid_client"):
            pool.sync_client().connect(provider.consent(link, "hal"), user="hal")


def test_over_http_a_user_connects_confirms_and_disconnects(site, provider):
    tokens, port = site.pool.folder / "tokens.toml", free_port()
    tokens.write_text(f'[tokens]\ntester = {{ token = "{"a" * 24}", tenants = ["acme"] }}\nother = "{"b" * 24}"\n')
    site.pool.start(*CLI, "api", "--tokens", tokens, "--port", port)
    wait_for(lambda: is_listening(port))
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}/v1", headers={"Authorization": f"Bearer {'a' * 24}"}, timeout=60
    ) as api:

        def submit(tool, **more):
            return api.post("/calls", json={"tool": tool, "user": "ivy", "wait": 0, **more}).json()["id"]

        def look(call_id, wait=0):
            return api.get(f"/calls/{call_id}", params={"wait": wait}).json()

        call_id = submit("add_event")
        back = provider.consent(wait_for(lambda: look(call_id).get("connect_url")), "ivy")
        assert api.post("/accounts/connect", json={"url": back, "user": "eve"}).status_code == 409
        assert api.post("/accounts/connect", json={"url": back, "user": "ivy"}).json() == {"account": "diary"}
        assert look(call_id, 25)["output"] == "ivy"
        assert api.post("/accounts/diary/disconnect", json={"user": "ivy"}).json() == {"was_connected": True}

        key = {"credential": "key-of-ivy", "user": "ivy"}
        assert api.put("/accounts/crm/credential", json=key | {"tenant": "globex"}).status_code == 403
        assert api.put("/accounts/crm/credential", json=key).json() == {"account": "crm"}
        assert look(submit("key_length"), 25)["output"] == len("key-of-ivy")

        for verdict, status in (("approve", "succeeded"), ("deny", "rejected")):
            asked = look(call_id := submit("refund", arguments={"order": "A1"}))
            assert (asked["role"], asked["summary"], asked["request"]) == ("user", 'refund(order="A1")', 1)
            route, other = f"/calls/{call_id}/{verdict}", {"Authorization": f"Bearer {'b' * 24}"}
            assert api.post(route, json={"user": "eve"}).status_code == 404
            assert api.post(route, json={"user": "ivy", "tenant": "acme"}, headers=other).status_code == 404
            assert api.post(route, json={"user": "ivy", "request": 2}).status_code == 409
            assert api.post(route, json={"user": "ivy", "request": 1}).json()["status"] == status


def test_no_token_is_stored_or_logged_and_erasing_takes_credentials_and_names(site, app, provider, workers):
    for tenant, user in (("initech", "josephine"), ("initech", "kit"), ("hooli", "kit")):
        connect(app, provider, user, tenant=tenant)
    whose = {"tenant": "initech", "user": "josephine"}
    app.approve((refund := app.submit("refund", {"order": "A"}, **whose)).id, **whose)
    refund.result(60)
    site.pool.cli("recorder", "--once")

    def kept():
        with sqlite3.connect(site.pool.folder / "audit.db") as audit:
            return everything_in(site.pool.url, site.pool.namespace) + "".join(audit.iterdump())

    everything = kept() + "".join(worker.log for worker in workers)
    assert not [token for token in (*provider.control(tokens=True), "the app's secret") if token in everything]
    assert '"by":"josephine"' in everything

    app.disconnect("diary", **whose)
    waiting(app.submit("add_event", **whose))
    app.set_credential("crm", "key-of-jo", **whose)
    report = json.loads(site.pool.cli("erase", "--user", "josephine", "--json").stdout)
    assert report["credentials"] == ["crm of josephine (initech)"]
    assert "josephine" not in kept()
    site.pool.cli("erase", "--tenant", "initech")
    assert [app.disconnect("diary", tenant=tenant, user="kit") for tenant in ("initech", "hooli")] == [False, True]


def test_a_worker_killed_in_a_refresh_has_its_user_asked_again(site, app, provider, workers):
    connect(app, provider, "lee")
    provider.control(forget="AccessToken", user="lee", slow_ms=60_000)
    handle = app.submit("whoami", {"url": f"{provider.url}/me"}, user="lee")
    wait_for(lambda: provider.control().get("lee", {}).get("refreshes"))
    for worker in workers:
        worker.kill()
    provider.control(slow_ms=0)

    site.pool.worker(TOOLS, secret_key=f"{KEY[::-1]},{KEY}", lease_seconds=5)  # which also brings a new key
    app.connect(provider.consent(waiting(handle).connect_url, "lee"), user="lee")
    assert handle.result(60).output["body"]["user"] == "lee"
