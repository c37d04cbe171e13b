"""What a mounted operation sends, and what its answer means for the call."""

import base64
from email import message_from_bytes
from types import SimpleNamespace

import pytest

from executor_pool import Account, Registry, toolkit
from executor_pool.testing import LocalPool

from ...support.processes import eventually
from ..helpers import outcome
from ..servers import Site
from .cases import CLAIM, SHOP, SHOP_CALLS, STYLES, VALUES, described, with_all_styles

SCHEMES = {
    "header": {"type": "apiKey", "in": "header", "name": "X-Key"},
    "query": {"type": "apiKey", "in": "query", "name": "key"},
    "cookie": {"type": "apiKey", "in": "cookie", "name": "key"},
    "basic": {"type": "http", "scheme": "basic"},
    "oauth": {"type": "oauth2"},
}
ANY = {"name": "asked", "in": "query", "schema": {"type": "object"}}  # which tells the site how to answer
BOT = "hunter2" * 4
OTHERS = [{"name": name, "in": "header"} for name in ("Host", "Authorization", "X-Key", "X-Version", "X-Note")]


@pytest.fixture(scope="module")
def api():
    registry, parameters = Registry(), [ANY, *OTHERS, {"name": "theme", "in": "cookie"}]
    own = {f"/{name}": {"get": {"operationId": name, "security": [{name: []}]}} for name in SCHEMES}
    own = {path: {**item, "parameters": parameters} for path, item in own.items()}
    plain = {"/it": {"parameters": [ANY], "get": {"operationId": "read"}, "post": {"operationId": "write"}}}
    with Site() as site:
        toolkit.mount_openapi(registry, with_all_styles(), base_url=site.url)
        toolkit.mount_openapi(registry, SHOP, base_url=f"{site.url}/v2/")
        toolkit.mount_openapi(registry, described(plain), base_url=f"{site.url}?token=of-the-app", max_attempts=2)
        toolkit.mount_openapi(registry, described(plain), base_url=f"{site.url}/{BOT}", prefix="bot_")
        crm = described(own, components={"securitySchemes": SCHEMES})
        toolkit.mount_openapi(registry, crm, base_url=site.url, account=Account("crm"), headers={"X-Version": "7"})
        with LocalPool(registry) as pool:
            yield SimpleNamespace(pool=pool, call=pool.call, seen=site.seen, tools=registry._tools)


@pytest.mark.parametrize("tool", STYLES)
def test_a_parameter_is_written_in_its_style(api, tool):
    place, _, _, kind, text = STYLES[tool]
    api.call(tool, {"v": VALUES[kind]}).unwrap()
    path, headers = api.seen[-1].path[len(tool) + 2 :], api.seen[-1].headers
    assert {"header": headers["v"], "cookie": headers["cookie"]}.get(place, path) == text


@pytest.mark.parametrize("tool", SHOP_CALLS)
def test_a_call_makes_the_request_that_is_described_under_the_given_base_url(api, tool):
    arguments, line, media_type, body = SHOP_CALLS[tool]
    assert api.call(tool, arguments).unwrap()["status"] == 200
    sent = api.seen[-1]
    assert f"{sent.method} {sent.path}" == line.replace(" /", " /v2/")
    assert (sent.headers["content-type"], sent.body) == (media_type, body)
    assert ("idempotency-key" in sent.headers) == (sent.method != "GET")


@pytest.mark.parametrize("fields", [CLAIM, {"reason": "Broken"}], ids=["files", "no file"])
def test_a_multipart_form_has_a_part_for_each_file_and_field(api, fields):
    api.call("claim", {"body": fields}).unwrap()
    form = message_from_bytes(f"Content-Type: {api.seen[-1].headers['content-type']}\n\n".encode() + api.seen[-1].body)
    parts = [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part["content-type"],
            part.get_payload(),
        )
        for part in form.get_payload()
    ]
    more = [
        ("receipt", "receipt.pdf", "application/pdf", "%PDF-"),
        ("photos", "1.png", "image/png", "one"),
        ("photos", "2.png", "image/png", "two"),
        ("address", None, "application/json", '{"city":"Oslo"}'),
    ]
    assert parts == [("reason", None, None, "Broken"), *(more if fields is CLAIM else [])]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        *(
            ("delete_orders_order-id", {"order_id": text})
            for text in ("", " ", ".", "..", "../refunds", "a\\..", "..;")
        ),
        ("path_label_text", {"v": "."}),
        ("header_simple_text", {"v": "a\r\nHost: elsewhere"}),
        ("read", {"asked": {"token": "another"}}),
        ("getOrder", {"order_id": "1", "page_size": 0}),
        ("getOrder", {"order_id": "1", "contry": "NO"}),
        ("categories_add", {"body": {"name": "a", "children": [{"children": []}]}}),
        ("setLogo", {"body": "/etc/hostname"}),
    ],
)
def test_a_value_that_is_invalid_or_would_make_another_request_sends_nothing(api, tool, arguments):
    before = len(api.seen)
    assert api.call(tool, arguments).error.code == "invalid_arguments" and len(api.seen) == before


@pytest.mark.parametrize(
    ("asked", "of_read", "of_write"),
    [
        ({"then": "500 200"}, "succeeded", "unknown: tool_exception"),
        ({"then": "drop 200"}, "succeeded", "unknown: tool_exception"),
        ({"then": "429 200", "header.Retry-After": "30"}, "succeeded", "succeeded"),
        ({"status": 404}, "failed: http_404", "failed: http_404"),
        ({"status": 307, "header.Location": "http://127.0.0.1:9/"}, *["failed: host_not_allowed"] * 2),
    ],
)
def test_a_get_is_a_read_and_all_else_a_write_under_the_http_tools_rules(api, asked, of_read, of_write):
    results = [api.call(tool, {"asked": {**asked, "for": tool}}) for tool in ("read", "write")]
    assert list(map(outcome, results)) == [of_read, of_write]
    assert all(each.ended_at - each.started_at >= 30 for each in results) == ("header.Retry-After" in asked)


def test_a_key_in_the_base_url_is_sent_and_masked(api, caplog):
    caplog.set_level("INFO", "httpx")
    output = api.call("read", {"asked": {"body": '"of-the-app"'}}).unwrap()
    assert api.seen[-1].path.startswith("/it?token=of-the-app&") and "of-the-app" not in str(output)
    output = api.call("bot_read").unwrap()
    assert api.seen[-1].path == f"/{BOT}/it" and BOT not in str(output)
    assert "?token=" in caplog.text and "of-the-app" not in caplog.text and BOT not in caplog.text


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_users_key_goes_where_the_description_says_and_reaches_no_output(api, scheme):
    key = f"ann:{scheme}+secret"
    api.pool.sync_client().set_credential("crm", key, user="ann")
    output = api.call(scheme, {"theme": "dark", "X_Note": "hi"}, user="ann").unwrap()
    sent, encoded = api.seen[-1], base64.b64encode(key.encode()).decode()
    found = [sent.headers["x-key"], sent.path.partition("?")[2], sent.headers["cookie"], sent.headers["authorization"]]
    assert found == [
        key if scheme == "header" else None,
        "key=ann%3Aquery%2Bsecret" * (scheme == "query"),
        f"key={key}; " * (scheme == "cookie") + "theme=dark",
        {"basic": f"Basic {encoded}", "oauth": f"Bearer {key}"}.get(scheme),
    ]
    assert "secret" not in str(output) and encoded not in str(output) and sent.headers["x-version"] == "7"
    assert list(api.tools[scheme].spec.schema["properties"]) == ["asked", "X_Note", "theme"]


async def test_a_refused_key_makes_the_call_wait_for_another(api):
    async with api.pool.client() as client:
        await client.set_credential("crm", "the-old-key", user="bob")
        call = await client.submit("header", {"asked": {"then": "401 200"}}, user="bob")

        async def asks():
            return (await call.state()).account == "crm"

        await eventually(asks)
        await client.set_credential("crm", "the-new-key", user="bob")
        assert (await call.result(30)).ok and api.seen[-1].headers["x-key"] == "the-new-key"
