from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executor_pool import Registry, ToolError, toolkit
from executor_pool.local.servers import free_port
from executor_pool.testing import LocalPool
from executor_pool.toolkit._hosts import Hosts
from planner_client import ConfigError

from ..support.processes import wait_for
from .helpers import outcome
from .servers import Site

TOKEN = "tok-0123456789"


@pytest.fixture(scope="module")
def sites():
    with Site() as api, Site() as cdn, Site() as stranger:
        yield api, cdn, stranger


@pytest.fixture
def api(sites):
    for site in sites:
        site.seen.clear()
    return sites[0]


@pytest.fixture(scope="module")
def local(sites):
    api, cdn, _ = sites
    registry, keys = Registry(), {api.url: {"Authorization": f"Bearer {TOKEN}"}}
    toolkit.http_get(registry, [api.url, cdn.url], credentials=keys, max_bytes=101, max_attempts=3)
    toolkit.http_send(registry, [api.url, cdn.url], credentials=keys, max_attempts=3)
    toolkit.http_send(registry, api.url, name="put", effect="idempotent")
    toolkit.http_get(registry, api.url, name="send_sms", effect="write")
    toolkit.http_get(registry, api.url, name="mine", credentials={api.url: lambda ctx: {"X-Tenant": ctx.tenant}})
    toolkit.http_get(registry, api.url, name="plain", headers={**keys[api.url], "Accept": "application/json"})
    with LocalPool(registry) as pool:
        yield pool


def url(site, **query):
    return {"url": f"{site.url}/x?" + urlencode({name.replace("h_", "header."): v for name, v in query.items()})}


def test_credentials_are_added_on_the_worker_and_never_come_back(local, api):
    output = local.call("http_get", {**url(api, a=1), "params": {"q": ["x&y", 2]}}).unwrap()
    assert api.seen[0].path == "/x?a=1&q=x%26y&q=2"
    assert api.seen[0].headers["authorization"] == f"Bearer {TOKEN}"
    assert (output["status"], output["body"], output["truncated"]) == (200, {"token": "**********"}, False)
    assert TOKEN[:6] not in local.call("http_get", url(api, body="x" * 95 + TOKEN)).output["body"]
    assert TOKEN not in local.call("http_get", url(api, status=401)).error.message


def test_a_credential_among_the_headers_never_comes_back_either(local, api):
    output = local.call("plain", url(api)).unwrap()
    assert api.seen[0].headers["authorization"] == f"Bearer {TOKEN}"
    assert (output["body"], output["headers"]) == ({"token": "**********"}, {"content-type": "application/json"})


def test_credentials_may_depend_on_the_call(local, api):
    local.call("mine", url(api), tenant="acme").unwrap()
    assert api.seen[0].headers["x-tenant"] == "acme"


def test_a_redirect_takes_no_credentials_to_another_host(local, api, sites):
    assert local.call("http_get", url(api, status=302, h_Location=f"{sites[1].url}/y")).output["url"].endswith("/y")
    assert "authorization" not in sites[1].seen[0].headers


def test_no_request_reaches_a_host_that_is_not_listed(local, api, sites):
    stranger = sites[2]
    for tool, arguments in [
        ("http_get", url(stranger)),
        ("http_get", {"url": f"{api.url}@127.0.0.1:{stranger.server_port}/"}),
        ("http_get", url(api, status=302, h_Location=stranger.url)),
        ("http_get", url(api, status=301, h_Location=stranger.url.removeprefix("http:"))),
        ("http_send", url(api, status=307, h_Location=stranger.url)),
    ]:
        assert outcome(local.call(tool, arguments)) == "failed: host_not_allowed"
    assert stranger.seen == []


def test_a_redirect_loop_ends(local, api):
    assert outcome(local.call("http_get", url(api, status=302, h_Location="#again"))) == "failed: too_many_redirects"


def test_a_write_follows_only_redirects_that_say_it_was_not_done(local, api):
    assert local.call("http_send", url(api, status=303, h_Location="/y")).output["headers"]["location"] == "/y"
    local.call("http_send", {**url(api, status=308, h_Location="/y"), "json": {"a": 1}}).unwrap()
    assert [(seen.method, seen.body) for seen in api.seen if seen.path == "/y"] == [("POST", b'{"a":1}')]


def test_cookies_do_not_pass_from_one_call_to_the_next(local, api):
    local.call("http_get", url(api, **{"h_Set-Cookie": "session=1"}))
    local.call("http_get", url(api))
    assert "cookie" not in api.seen[1].headers


@pytest.mark.parametrize(
    ("kind", "text", "encoding"),
    [
        ("text/html", '<meta charset="Shift_JIS">日本語のページ', "shift_jis"),
        ("application/xml", '<?xml version="1.0" encoding="koi8-r"?><a>Привет</a>', "koi8-r"),
        ("text/html; charset=iso-8859-1", "9 € “café”", "cp1252"),
        ("text/csv", "café;1", "utf-16"),
        ("text/plain; charset=nonsense", "café", "utf-8"),
    ],
)
def test_a_page_is_read_in_its_own_encoding(local, api, kind, text, encoding):
    assert local.call("http_get", url(api, type=kind, hex=text.encode(encoding).hex())).unwrap()["body"] == text


def test_a_page_that_is_cut_within_a_character_keeps_its_encoding(local, api):
    page = ("é" * 50 + "€" * 3000).encode()[:-1]
    assert local.call("http_get", url(api, type="text/plain", hex=page.hex())).unwrap()["body"] == "é" * 50


def test_json_keeps_its_digits_and_its_encoding(local, api):
    body = local.call("http_get", url(api, body='[0.1, 12345678901234567.89, "<meta charset=koi8-r>é"]')).output["body"]
    assert body == [0.1, "12345678901234567.89", "<meta charset=koi8-r>é"]


@pytest.mark.parametrize(
    "names",
    [
        "filename=\"???.pdf\"; filename*=UTF-8''%E8%AB%8B%E6%B1%82.pdf",
        "filename*=utf-8'ja'%E8%AB%8B%E6%B1%82.pdf; filename=a.pdf",
        'filename="請求.pdf"'.encode().decode("latin-1"),
    ],
)
def test_a_download_has_its_real_name(local, api, names):
    asked = url(api, type="application/pdf", body="%PDF-", **{"h_Content-Disposition": f"attachment; {names}"})
    assert local.call("http_get", asked).unwrap()["body"]["name"] == "請求.pdf"


def test_output_is_cut_between_characters(local, api):
    output = local.call("http_get", url(api, size=3_000_000)).unwrap()
    assert (output["body"], output["truncated"]) == ("é" * 50, True)


@pytest.mark.parametrize(
    ("tool", "query", "status", "requests"),
    [
        ("http_get", {"status": 404}, "failed", 1),
        ("http_get", {"status": 500}, "failed", 3),
        ("http_get", {"drop": 1, "times": 1}, "succeeded", 2),
        ("http_get", {"cut": 1, "times": 1}, "succeeded", 2),
        ("http_send", {"status": 422}, "failed", 1),
        ("http_send", {"status": 500}, "unknown", 1),
        ("http_send", {"status": 503}, "unknown", 1),
        ("http_send", {"status": 503, "h_Retry-After": 1, "times": 1}, "succeeded", 2),
        ("http_send", {"status": 429, "times": 2}, "succeeded", 3),
        ("http_send", {"drop": 1}, "unknown", 1),
        ("http_send", {"cut": 1}, "succeeded", 1),
        ("put", {"drop": 1, "times": 1}, "succeeded", 2),
        ("send_sms", {"status": 500}, "unknown", 1),
        ("send_sms", {"status": 302, "h_Location": "/y?status=404"}, "succeeded", 1),
        ("send_sms", {"cut": 1}, "succeeded", 1),
    ],
)
def test_only_what_is_safe_is_repeated(local, api, tool, query, status, requests):
    assert (local.call(tool, url(api, **query)).status, len(api.seen)) == (status, requests)
    if tool != "http_get":
        (key,) = {seen.headers["idempotency-key"] for seen in api.seen}
        assert key


@pytest.mark.parametrize(
    ("tool", "query", "ended", "requests"),
    [
        ("put", {"then": "drop 409 409 200"}, "succeeded", 4),
        ("put", {"then": "409"}, "failed: http_409", 1),
        ("http_send", {"then": "429 409"}, "failed: http_409", 2),
        ("http_send", {"then": "409 200", "body": "idempotency_key_in_use"}, "succeeded", 2),
        ("http_send", {"then": "409 200", "h_Retry-After": 1}, "succeeded", 2),
    ],
)
def test_409_is_waited_out_if_an_earlier_request_may_still_run(local, api, tool, query, ended, requests):
    assert (outcome(local.call(tool, url(api, **query))), len(api.seen)) == (ended, requests)


def test_409_is_waited_out_after_a_worker_handed_the_call_back(pool, api):
    (pool.folder / "put.py").write_text(
        "from executor_pool import Registry, toolkit\n"
        "registry = Registry()\n"
        f"toolkit.http_send(registry, {api.url!r}, effect='idempotent')\n"
    )
    worker = pool.worker("put.py", cwd=pool.folder, env={"EXECUTOR_POOL_GRACE_SECONDS": "0.1"})
    with pool.sync_client() as client:
        handle = client.submit("http_send", url(api, then="hold 409 200"))
        wait_for(lambda: api.seen)
        worker.stop()
        pool.worker("put.py", cwd=pool.folder)
        assert (handle.result(60).ok, len(api.seen)) == (True, 3)


def test_a_409_that_never_clears_leaves_the_doubt(local, api):
    result = local.call("put", url(api, then="drop" + " 409" * 4))
    assert (result.in_doubt, result.attempts) == (True, 5)


@pytest.mark.parametrize(("location", "requests"), [("/page?status=405", 2), ("#again", 1)])
def test_a_307_that_looks_like_the_answer_to_a_write_leaves_doubt(local, api, location, requests):
    result = local.call("http_send", url(api, status=307, h_Location=location))
    assert (result.status, len(api.seen)) == ("unknown", requests)


def test_an_escaped_credential_is_masked_too(api):
    registry, key = Registry(), "abcd+efgh/ijkl="
    toolkit.http_get(registry, api.url, credentials={api.url: {"Cookie": f"session={key}; theme=dark"}})
    with LocalPool(registry) as local:
        output = local.call("http_get", url(api, body=r'["abcd\u002Befgh/ijkl="]', next=key)).unwrap()
    assert output["body"] == ["**********"] and output["url"].endswith("next=**********")


def test_one_callers_bad_calls_open_no_breaker(api):
    registry, closed = Registry(), f"http://127.0.0.1:{free_port()}"
    keys = {api.url: lambda ctx: {"X-Key": {None: "k"}[ctx.tenant]}}
    toolkit.http_get(registry, api.url, name="one", credentials=keys, breaker=(1, 600), max_attempts=1)
    toolkit.http_get(registry, [api.url, closed], name="two", breaker=(1, 600), max_attempts=1)
    toolkit.http_send(registry, [api.url, closed], name="send", max_attempts=1)
    with LocalPool(registry, skip_waits=False) as local:
        for tool, arguments, tenant in [
            ("one", url(api, status=500), None),
            ("one", url(api), "has-no-key"),
            ("one", {**url(api), "params": {"q": "x" * 70_000}}, None),
            ("two", {"url": closed}, None),
            ("two", url(api, status=502), None),
            ("two", url(api, status=429, **{"h_Retry-After": 600}), None),
            ("send", url(api, status=500), None),
        ]:
            assert not local.submit(tool, arguments, tenant=tenant).result(30).ok
        assert registry._tools["send"].options.breaker is None
        assert all(local.submit(tool, url(api)).result(30).ok for tool in ("one", "two", "send"))

        local.call("one", url(api, status=502))
        held = local.submit("one", url(api))
        wait_for(lambda: "breaker" in held.state().waiting)


def test_a_write_that_never_left_is_retried():
    registry, closed = Registry(), f"http://127.0.0.1:{free_port()}"
    toolkit.http_send(registry, closed, max_attempts=3)
    with LocalPool(registry) as local:
        result = local.call("http_send", {"url": closed})
    assert (result.status, result.attempts) == ("failed", 3)
    assert "Could not connect" in result.error.message


def test_429_holds_back_other_calls_too(api):
    registry = Registry()
    toolkit.http_get(registry, api.url)
    with LocalPool(registry, skip_waits=False) as local:
        first = local.submit("http_get", url(api, status=429, times=1, **{"h_Retry-After": 600}))
        wait_for(lambda: api.seen and first.state().status == "queued")
        second = local.submit("http_get", url(api))
        wait_for(lambda: "cool down" in second.state().waiting)
        assert len(api.seen) == 1
        local.advance(601)
        assert first.result(30).ok and second.result(30).ok


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.sampled_from(["a.test", "b.test", "x", ".", "@", ":", "/", "\\", "#", "?", "%2e", "443", " ", "。"]))
)
def test_whatever_is_admitted_is_a_listed_host(parts):
    """Only the check runs: nothing is sent."""
    try:
        admitted = Hosts(["*.a.test", "a.test"], None).admit("https://" + "".join(parts))
    except ToolError:
        return
    assert admitted.raw_host.split(b".")[-2:] == [b"a", b"test"]
    assert admitted.port is None and not admitted.userinfo


@pytest.mark.parametrize(
    ("hosts", "options", "said"),
    [
        ([], {}, "at least one"),
        ("a.test/v1", {}, "without a path"),
        ("*", {}, "not a host"),
        ("user:hunter2@a.test", {}, "credentials="),
        ("a.test", {"credentials": {"Authorization": "hunter2"}}, "maps entries of hosts"),
        ("a.test", {"credentials": {"a.test": {"X-Key": "hunter2\nx"}}}, "one line"),
        (["a.test", "b.test"], {"headers": {"Authorization": "hunter2"}}, "go to every host"),
        ("a.test", {"max_bytes": 0}, "above 0"),
        ("a.test", {"rat": "1/s"}, "Did you mean 'rate'"),
    ],
)
def test_a_wrong_set_up_names_its_remedy(hosts, options, said):
    with pytest.raises(ConfigError, match=said) as caught:
        toolkit.http_get(Registry(), hosts, **options)
    assert "hunter2" not in str(caught.value)
