"""Calls that wait: for their time, for a webhook or for a person; and calls that belong together."""

import gzip
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from ..support.processes import eventually
from ..toolkit.test_mcp_server import connect, facts
from .support import token
from .test_api import chat


async def deferred(shared, caller, name):
    """The call's path, and its completion token."""
    path = f"/v1/calls/{(await caller.call('render', {'name': name}, wait=0))['id']}"

    async def waits():
        return "from outside" in (await caller.get(path))["waiting"]

    await eventually(waits)
    return path, shared.effects(name)[0]["token"]


async def test_only_its_own_token_completes_a_call_and_the_first_completion_wins(shared, http, as_):
    acme, nobody = as_("acme"), as_("nobody")
    path, own = await deferred(shared, acme, "scene")
    for wrong in ("job-scene", own[:-1], f"{own}0", f"{own[:-1]}é", "ep1-", f"ep1-other.{own.partition('.')[2]}"):
        for caller in (nobody, acme):
            await caller.post(f"/v1/completions/{wrong}", 404, output="forged")
    await nobody.send("POST", f"/v1/completions/{own}/%2E%2E/%2E%2E/calls", 404, json={"tool": "search"})
    for body in ({}, {"url": "u"}, {"output": 1, "error": "e"}, {"output": "x" * (1 << 20)}):
        await nobody.send("POST", f"/v1/completions/{own}", 422, json=body)
    await nobody.post(f"/v1/completions/{own}?error=e", 422, output=1)
    assert (await acme.get(path))["status"] == "running"

    url = f"{shared.api}/v1/completions/{own}"
    assert [(await http.post(url, json={"output": n})).json()["accepted"] for n in (1, 2)] == [True, False]
    assert (await acme.get(path))["output"] == 1 and own not in shared.server.log


async def test_a_providers_own_json_is_the_output_and_an_error_fails_the_call(shared, as_):
    support, provider, sent = as_("support"), as_("nobody"), {"error": None, "job": {"url": "u"}}
    path, own = await deferred(shared, support, "hook")
    await provider.post(f"/v1/completions/{own}/webhook?attempt=1", **sent)
    assert (await support.get(path))["output"] == sent
    path, own = await deferred(shared, support, "broken")
    await provider.post(f"/v1/completions/{own}", error="No such scene.")
    failed = await support.get(path)
    assert (failed["status"], failed["error"]["message"], failed["in_doubt"]) == ("failed", "No such scene.", False)


FORM = "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("headers", "body", "output"),
    [
        ({"content-type": "text/plain; charset=UTF-8"}, '{"a": "é"}'.encode(), {"a": "é"}),
        ({}, b"\xef\xbb\xbf[12345678901234567.89]", ["12345678901234567.89"]),
        ({"content-type": FORM}, b'{"a": "b=c"}', {"a": "b=c"}),
        ({"content-type": FORM}, b"to=%2B47+1&tag=a&tag=%C3%A9&note=", {"to": "+47 1", "tag": ["a", "é"], "note": ""}),
        ({"content-type": "text/xml; charset=iso-8859-1"}, b"<a>\xe9</a>", "<a>é</a>"),
        ({"content-type": "text/plain"}, b"1.10", "1.10"),
        ({"content-type": "application/json", "content-encoding": "gzip"}, gzip.compress(b"true", mtime=0), True),
        ({}, b"", None),
    ],
    ids=["text", "no type", "json as form", "form", "xml", "plain", "gzip", "empty"],
)
async def test_a_webhook_takes_any_body_with_one_meaning(shared, as_, request, headers, body, output):
    path, own = await deferred(shared, as_("support"), request.node.callspec.id.replace(" ", "-"))
    await as_("nobody").send("POST", f"/v1/completions/{own}/webhook", headers=headers, content=body)
    assert (await as_("support").get(path))["output"] == output


async def test_a_webhook_that_is_no_result_leaves_the_call_waiting_and_one_with_a_file_keeps_it(shared, as_):
    path, own = await deferred(shared, as_("support"), "upload")
    send = partial(as_("nobody").send, "POST", f"/v1/completions/{own}/webhook")
    await send(400, {"content-type": "application/json"}, content=b'{"cut": ')
    await send(413, {"content-encoding": "gzip"}, content=gzip.compress(bytes(5 << 20)))
    await send(422, {"x-amz-sns-message-type": "SubscriptionConfirmation"}, json={})
    await send(data={"state": "done"}, files={"fax": ("fax.pdf", b"%PDF-")})
    output = (await as_("support").get(path))["output"]
    assert (output["state"], output["fax"]["name"], output["fax"]["size"]) == ("done", "fax.pdf", 5)


async def test_null_stands_for_an_options_default(as_):
    support = as_("support")
    assert (await support.call("search", {"query": "a"}, wait=None, priority=None))["output"] == ["a"]
    await support.post("/v1/calls", 422, tool=None)
    await support.call("search", {"query": "a"}, 422, prority=None)
    fields = (await support.get("/openapi.json"))["components"]["schemas"]["NewCall"]["properties"]
    assert fields["wait"]["anyOf"][1:] == [{"type": "null"}]


async def test_a_decision_counts_only_for_the_request_that_was_seen_and_only_with_the_role(as_):
    acme, desk, finance = as_("acme"), as_("acme-desk"), as_("on-call")
    small = (await acme.call("transfer", {"amount": 1}, wait=0))["id"]
    large = [(await acme.call("transfer", {"amount": 5000}, wait=0))["id"] for _ in range(3)]
    for each in large:
        await desk.post(f"/v1/approvals/{each}/approve")

    async def asked_again():
        return [(await acme.get(f"/v1/calls/{each}")).get("summary") for each in large] == ["Send 5000"] * 3

    await eventually(asked_again)
    listed = await desk.get("/v1/approvals", tool="transfer", limit=1)
    assert ([each["id"] for each in listed["approvals"]], listed["more"]) == ([small], False)
    path = f"/v1/approvals/{large[0]}"
    await desk.get(path, 403)
    await desk.post(f"{path}/approve", 403, request=2)
    seen = (await finance.get("/v1/approvals", tool="transfer"))["approvals"][2]
    assert (seen["id"], seen["request"], seen["summary"], seen["role"]) == (large[0], 2, "Send 5000", "finance")
    for verdict, body in (("approve", {}), ("deny", {}), ("approve", {"request": 1, "arguments": {"amount": 2}})):
        assert "Look at it again" in (await finance.post(f"{path}/{verdict}", 409, **body))["detail"]
    await finance.post(f"{path}/approve", request=2)
    assert (await acme.get(f"/v1/calls/{large[0]}", wait=60))["output"] == 5000


async def test_changed_arguments_are_checked_and_whoever_waits_is_told(shared, as_):
    support, desk, message = as_("support"), as_("on-call"), chat(("transfer", {"amount": 900}))
    (call,) = (await support.post("/v1/runs/changed/turns", turn=1, message=message, wait=0))["calls"]
    path = f"/v1/approvals/{call['id']}"
    assert "amount" in (await desk.post(f"{path}/approve", 422, arguments={"amount": "much"}))["detail"]
    await desk.post(f"{path}/deny", 422, arguments={"amount": 90})
    assert (await desk.post(f"{path}/approve", arguments={"amount": 90}))["arguments"] == {"amount": 90}
    turn = await support.post("/v1/runs/changed/turns", turn=1, message=message)
    assert (turn["calls"][0]["output"], turn["calls"][0]["changed_arguments"]) == (90, {"amount": 90})
    assert "changed_by_approver" in turn["messages"][0]["content"]
    async with connect(f"{shared.api}/mcp", token=token("support")) as mcp:
        reply = await mcp.call_tool("pool_result", {"id": call["id"]})
    assert reply.structured_content["changed_arguments"] == {"amount": 90} and "An approver" in reply.content[-1].text


async def test_a_call_starts_later_and_has_its_subjects_over_http_and_mcp(shared, as_):
    support, later, query = as_("support"), datetime.now(UTC).replace(microsecond=0) + timedelta(days=1), {"query": "q"}
    await support.put("/v1/runs/about", subject="customer:7")
    async with connect(f"{shared.api}/mcp", token=token("support")) as mcp, shared.operator() as operator:

        async def over_mcp(**options):
            return await facts(mcp, "search", query, {f"executor-pool/{name}": it for name, it in options.items()})

        for when in ({"start_at": later.isoformat()}, {"delay": 86400}):
            options = {"wait": 0, "subject": "order:A1", **when}
            calls = [await support.call("search", query, run="about", **options), await over_mcp(**options)]
            assert all("its start time" in call["waiting"] for call in calls)
            records = [await operator.show(call["id"]) for call in calls]
            assert [sorted(record.subjects) for record in records] == [["customer:7", "order:A1"], ["order:A1"]]
            assert all(0 <= record.start_at - later.timestamp() < 120 for record in records)
        for wrong in (
            *({"start_at": text} for text in ("2030-01-02T09:00:00", "2030-01-02", "soon", 1900000000)),
            {"delay": -1},
            {"delay": 1e12},
            {"delay": 1, "start_at": later.isoformat()},
        ):
            await support.call("search", query, 422, **wrong)
            assert (await over_mcp(**wrong))["error"]["code"] == "invalid_request"
    assert (await support.call("search", query, start_at="2001-01-01t00:00:00z"))["status"] == "succeeded"


async def test_a_turn_stops_at_a_failure_and_its_writes_are_undone_once(shared, as_):
    acme, run = as_("acme"), "/v1/runs/trip"
    message = chat(("book", {"name": "inn"}), ("charge", {"name": "trip"}), ("shaky", {}), ("book", {"name": "car"}))
    calls = (await acme.post(f"{run}/turns", turn=1, message=message, stop_on_failure=True))["calls"]
    assert [call["status"] for call in calls] == ["succeeded", "succeeded", "failed", "cancelled"]
    assert calls[2]["in_doubt"] and calls[3]["error"]["code"] == "skipped"

    for other in ("globex", "billing"):  # each has a run of that id to itself
        assert await as_(other).post(f"{run}/undo") == {"undos": [], "pending": False}
    assert (await acme.post(f"{run}/undo", wait=0))["pending"]
    shared.release("uninn")
    undone = await acme.post(f"{run}/undo")
    undos = {each["write"]: each["undo"] for each in undone["undos"]}
    assert undos[calls[1]["id"]]["error"]["code"] == "no_undo" and not undone["pending"]
    undo = undos[calls[0]["id"]]
    assert undo["output"] == "cancelled inn" and await acme.get(f"/v1/calls/{undo['id']}") == undo
    assert len(shared.effects("uninn")) == 1
