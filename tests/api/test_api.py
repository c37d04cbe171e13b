"""The routes, as a planner and an approver use them."""

import asyncio
import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from ..support.processes import eventually
from ..toolkit.test_mcp_server import connect, facts
from .support import serve, token


def chat(*calls):
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    return {"role": "assistant", "tool_calls": [{"id": f"c{n}", "function": f} for n, f in enumerate(functions)]}


async def test_every_route_wants_a_token_of_its_own_kind(shared, http, as_):
    paths = (await http.get(f"{shared.api}/openapi.json")).json()["paths"]
    bodies = {"submit_call": {"tool": "search"}, "execute_turn": {"turn": 1, "message": []}, "open_run": {}}
    bodies |= {name: {"text": "Hello"} for name in ("send_message", "hear")} | {"set_budget": {}}
    bodies |= {name: {"user": "ann"} for name in ("approve_call", "deny_call", "disconnect_account")}
    bodies |= {"connect_account": {"user": "ann", "url": "x"}, "set_credential": {"user": "ann", "credential": "x"}}
    for path, methods in paths.items():
        for method, operation in methods.items():
            if operation.get("security") == []:
                await as_("support").send(method, path, 404, json={"output": 1})
                continue
            await as_("nobody").send(method, path, 401)
            bare = await http.request(method, shared.api + path, headers={"Authorization": token("support")})
            assert (bare.status_code, bare.headers["www-authenticate"]) == (401, "Bearer")
            wrong = "support" if "approvals" in path else "on-call"
            query = "?name=a" if operation["operationId"] == "upload_file" else ""
            await as_(wrong).send(method, path + query, 403, json=bodies.get(operation["operationId"]))
    await as_("nobody").get("/v2/anything", 401)


async def test_tools_come_in_each_format_and_within_the_policy(as_):
    reader = as_("reader")
    plain = {tool["name"]: tool for tool in (await reader.get("/v1/tools"))["tools"]}
    assert plain.keys() == {"search", "help.search", "slow"}
    assert (plain["search"]["effect"], plain["search"]["schema"]["required"]) == ("read", ["query"])
    for format, field in (
        ("openai-chat", "function"),
        ("openai-responses", "parameters"),
        ("anthropic", "input_schema"),
    ):
        offered = await reader.get("/v1/tools", format=format)
        assert offered == await reader.get("/v1/runs/plain/tools", format=format)
        assert field in offered["tools"][0] and "help.search" not in json.dumps(offered)


async def test_a_key_runs_a_call_once_and_is_the_one_that_python_uses(shared, as_):
    billing = as_("billing")
    first, *others = [await billing.call("charge", {"name": "once"}, key=key) for key in ("k", "k", '"k"')]
    assert first == {
        "id": first["id"],
        "status": "succeeded",
        "duplicate": False,
        "attempts": 1,
        "in_doubt": False,
        "output": {"planner": "billing", "tenant": None},
    }
    assert others == [{**first, "duplicate": True}] * 2 and len(shared.effects("once")) == 1
    assert await billing.get(f"/v1/calls/{first['id']}") == first
    assert (await billing.call("charge", {"name": "other"}, key="k"))["error"]["code"] == "key_conflict"
    async with shared.client("billing") as client:
        assert (await client.find("k")).id == first["id"]


async def test_a_call_that_goes_wrong_is_an_answer_and_no_problem(as_):
    support = as_("support")
    for tool, arguments, code in [("serch", {}, "unknown_tool"), ("search", '{"query": "cut', "invalid_arguments")]:
        call = await support.call(tool, arguments, wait=0)
        assert (call["status"], call["error"]["code"]) == ("rejected", code)
    assert (await support.call("shaky", None))["in_doubt"]
    assert (await support.call("search", {"query": "é\0😀"}))["output"] == ["é\0😀"]


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ('{"tool": "charge", "key": "k"}', 422, "Idempotency-Key"),
        ('{"tool": "charge", "wait": 4000}', 422, "body.wait"),
        ('{"tool": "charge", "wait": NaN}', 422, "body.wait"),
        ('{"tool": "charge", "tenant": "a\\nb"}', 422, "printable"),
        ('{"tool": "charge", "metadata": {"a": "\\ud800"}}', 422, "metadata"),
        ('{"tool": "charge", "\\ud800": 1}', 422, "body"),
        ('{"tool": "charge",}', 400, "at character"),
        ("[" * 100_000, 400, "parsing"),
        (" " * (5 << 20), 413, "4,194,304"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_wrong_request_is_told_its_fault(as_, body, status, said):
    problem = await as_("support").send("POST", "/v1/calls", status, {"Content-Type": "application/json"}, content=body)
    assert said in problem["detail"] and not problem["in_doubt"]


async def test_no_option_is_passed_over(as_):
    support = as_("support")
    await support.send("POST", "/v1/calls", 415, data={"tool": "search"})
    await support.post("/v1/calls?tenant=acme", 422, tool="search")
    for key in ("", "é".encode(), "k" * 513):
        await support.send("POST", "/v1/calls", 422, {"Idempotency-Key": key}, json={"tool": "search"})
    await support.get("/v1/tools", 422, fromat="anthropic")
    await support.put("/v1/runs/typo", 422, budget={"call": 1})
    await support.put("/v1/runs/typo", 422, allow=["search, charge"])


async def test_a_call_is_followed_and_cancelled_only_by_its_planner(shared, as_):
    owner, stranger = as_("support"), as_("billing")
    path = f"/v1/calls/{(await owner.call('slow', {'name': 'mine'}, wait=0))['id']}"

    async def progress():
        return (await owner.get(path, wait=0.01)).get("progress")

    assert await eventually(progress) == {"message": "half", "done": 1, "total": 2}
    assert await stranger.get(path, 404) == await stranger.get(f"/v1/calls/{'0' * 27}", 404)
    await stranger.post(f"{path}/cancel", 404)
    assert (await owner.get(path))["waiting"] == "it is running"
    cancelled = await owner.post(f"{path}/cancel", reason="Not needed")
    assert cancelled["status"] == "cancelled" and "Not needed" in cancelled["error"]["message"]


async def test_who_joins_anothers_call_may_follow_it_but_not_stop_it(as_):
    owner, joiner = as_("support"), as_("billing")
    own = await owner.call("refund", {"order": "J1"}, wait=0)
    joined = await joiner.call("refund", {"order": "J1"}, wait=0)
    turn = await joiner.post("/v1/runs/join/turns", turn=1, message=chat(("refund", {"order": "J1"})), wait=0)
    assert turn["calls"][0]["id"] == joined["id"]
    await as_("reader").get(f"/v1/calls/{joined['id']}", 404)
    await joiner.post(f"/v1/calls/{joined['id']}/cancel")
    await as_("on-call").post(f"/v1/approvals/{own['id']}/approve")
    assert (await joiner.get(f"/v1/calls/{joined['id']}", wait=60))["output"] == "refunded J1"


async def test_a_bound_token_stays_within_its_tenants(as_):
    acme, globex, both, unbound = map(as_, ("acme", "globex", "both", "shop"))
    calls = [await caller.call("charge", {"name": "tenants"}, key="same") for caller in (acme, globex, unbound)]
    assert [call["output"]["tenant"] for call in calls] == ["acme", "globex", None]
    for caller, statuses in ((acme, (200, 404, 404)), (both, (200, 200, 404)), (unbound, (200, 200, 200))):
        for call, status in zip(calls, statuses, strict=True):
            await caller.get(f"/v1/calls/{call['id']}", status)
            await caller.post(f"/v1/calls/{call['id']}/cancel", status)
    await acme.call("charge", {"name": "never"}, 403, tenant="globex")
    await acme.get("/v1/runs/theirs", 403, tenant="globex")
    await both.call("charge", {"name": "never"}, 422)
    assert (await both.call("charge", {"name": "tenants"}, key="same", tenant="globex"))["id"] == calls[1]["id"]


async def test_mcp_on_the_same_port_has_the_same_tokens_tenants_and_ids(shared, http, as_):
    theirs = await as_("globex").call("charge", {"name": "mcp"})
    url = f"{shared.api}/mcp"
    async with connect(url, token=token("acme"), mode="legacy") as acme:
        own = await facts(acme, "charge", {"name": "mcp"})
        assert (await as_("acme").get(f"/v1/calls/{own['id']}"))["output"] == {"planner": "shop", "tenant": "acme"}
        assert (await facts(acme, "pool_result", {"id": theirs["id"]}))["error"]["code"] == "not_found"
        named = await facts(acme, "charge", {"name": "mcp"}, {"executor-pool/tenant": "globex"})
        assert named["error"]["code"] == "forbidden"

    async def send(name, method, **headers):
        params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "", "version": ""}}
        headers |= {"Authorization": f"Bearer {token(name)}", "Accept": "application/json, text/event-stream"}
        return await http.post(
            url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=headers
        )

    session = {"mcp-session-id": (await send("acme", "initialize")).headers["mcp-session-id"]}
    assert [(await send(name, "ping", **session)).status_code for name in ("acme", "globex", "on-call")] == [
        200,
        404,
        401,
    ]


async def test_a_runs_rights_and_budget_hold_and_only_narrow(as_):
    support, run = as_("support"), "/v1/runs/narrow"
    await support.put(run, allow=["se*", "charge"], read_only=True, budget={"calls": 1})
    await support.put(run, allow=["*"], budget={"calls": 100})
    assert [tool["name"] for tool in (await support.get(f"{run}/tools"))["tools"]] == ["search"]
    asked = [("charge", {"name": "never"}), ("search", {"query": "a"}), ("search", {"query": "b"})]
    calls = [await support.call(tool, arguments, run="narrow") for tool, arguments in asked]
    assert [call.get("error", {}).get("code") for call in calls] == ["forbidden", None, "over_budget"]
    assert (await support.post(f"{run}/close"))["spent"]["calls"] == 1
    assert (await as_("billing").get(run))["spent"]["calls"] == 0


async def test_cancelling_a_run_ends_its_calls_and_refuses_more(as_):
    support = as_("support")
    waiting = await support.call("refund", {"order": "R1"}, run="doomed", wait=0)
    await support.post("/v1/runs/doomed/cancel")
    assert (await support.get(f"/v1/calls/{waiting['id']}"))["status"] == "cancelled"
    assert "cancelled" in (await as_("on-call").post(f"/v1/approvals/{waiting['id']}/approve", 409))["detail"]
    assert (await support.call("search", {"query": "a"}, run="doomed"))["status"] == "rejected"


async def test_a_turn_is_answered_in_its_own_format_and_repeats_nothing(shared, as_):
    support, path = as_("support"), "/v1/runs/formats/turns"
    use = {"type": "tool_use", "id": "c0", "name": "charge", "input": {"name": "turn"}}
    item = {"type": "function_call", "call_id": "c0", "name": "charge", "arguments": '{"name": "turn"}'}
    for message, field in [
        ({"choices": [{"message": chat(("charge", {"name": "turn"}))}]}, "tool_call_id"),
        ({"output": [item]}, "call_id"),
        ({"role": "assistant", "content": [use]}, "content"),
    ]:
        turn = await support.post(path, turn=1, message=message)
        (reply,) = turn["messages"]
        assert "c0" in str(reply[field]) and "succeeded" in str(reply) and not turn["pending"]
    assert len(shared.effects("turn")) == 1
    said = await support.post(path, turn=2, message={"role": "assistant", "content": "Done."})
    assert said == {
        "messages": [],
        "history": [{"role": "assistant", "content": "Done."}],
        "calls": [],
        "stop_reason": None,
        "pending": False,
    }
    for wrong in ({}, {"choices": 7}, {"choices": {"a": 1}}, {"role": "user"}, chat(*[("search", {})] * 129)):
        await support.post(path, 422, turn=3, message=wrong)


def test_odd_json_in_a_turn_a_call_or_a_message_is_answered_and_never_fails_the_server(shared):
    """Each field of a sound request in turn gets a value that JSON allows and nobody expects."""
    odd = [None, True, -1, 1e999, 10**400, "", "\ud800", [], [None], [[1]], {}, {"\ud800": 1}, {"type": 1}]
    odd.append(json.loads("[" * 300 + "]" * 300))
    use = {"type": "tool_use", "id": "c", "name": "search", "input": {"query": "q"}}
    item = {"type": "function_call", "call_id": "c", "name": "read_output", "arguments": {"id": "x", "offset": 0}}
    said = {"type": "message", "content": [{"text": "t"}]}
    messages = [{"choices": [{"message": chat(("search", {}))}]}, {"content": [use], "usage": {"input_tokens": 1}}]
    bodies = [("runs/odd/turns", {"turn": 1, "message": message}) for message in (*messages, {"output": [item, said]})]
    bodies.append(("calls", {"tool": "search", "arguments": {"query": "q"}, "run": "odd", "metadata": {"a": 1}}))
    bodies.append(("runs/odd-chat/messages", {"text": "t", "agent": "a", "metadata": {"a": 1}}))

    def changed(value):
        yield from odd
        if isinstance(value, dict):
            yield from ({**value, name: new} for name, old in value.items() for new in changed(old))
        elif isinstance(value, list):
            yield from ([*value[:n], new, *value[n + 1 :]] for n, old in enumerate(value) for new in changed(old))

    cases = [(path, json.dumps(new)) for path, body in bodies for new in changed(body)]
    headers = {"Authorization": f"Bearer {token('fuzzer')}", "Content-Type": "application/json"}
    with closing(HTTPConnection(shared.api.removeprefix("http://"))) as connection:
        for path, text in cases:
            connection.request("POST", f"/v1/{path}", text.encode(), headers)
            with connection.getresponse() as answer:
                assert answer.read() and answer.status in (200, 422), text[:500]


async def test_a_turn_waits_for_an_approval_and_the_model_hears_a_denial(as_):
    support, message = as_("support"), chat(("refund", {"order": "T1"}), ("search", {"query": "q"}))
    first = await support.post("/v1/runs/deny/turns", turn=1, message=message, in_order=True, wait=0)
    assert first["pending"] and [call["status"] for call in first["calls"]] == ["awaiting_approval", "queued"]
    await as_("on-call").post(f"/v1/approvals/{first['calls'][0]['id']}/deny", reason="Too late")
    again = await support.post("/v1/runs/deny/turns", turn=1, message=message, in_order=True)
    assert [call["status"] for call in again["calls"]] == ["rejected", "succeeded"]
    assert "Too late" in again["messages"][0]["content"]


async def test_an_approver_sees_and_decides_only_within_its_tenants(as_):
    desk, arguments = as_("acme-desk"), {"user": "u", "password": "hunter2"}
    older, theirs, own = [(await as_(n).call("log_in", arguments, wait=0))["id"] for n in ("acme", "globex", "acme")]
    listed = await desk.get("/v1/approvals", tool="log_in")
    assert {each["id"] for each in listed["approvals"]} == {own, older} and not listed["more"]
    assert listed["approvals"][0]["arguments"] == {"user": "u", "password": "**********"}
    assert (await desk.get("/v1/approvals", tool="log_in", limit=1))["more"]
    await desk.get("/v1/approvals", 403, tenant="globex")
    await desk.post(f"/v1/approvals/{theirs}/approve", 404)
    await desk.get(f"/v1/approvals/{(await as_('acme').call('search', {'query': 'q'}))['id']}", 404)

    decision = (await desk.post(f"/v1/approvals/{own}/approve", reason="Known"))["decision"]
    assert (decision["approved"], decision["by"], decision["reason"]) == (True, "acme-desk", "Known")
    assert "approved by acme-desk" in (await as_("on-call").post(f"/v1/approvals/{own}/deny", 409))["detail"]
    assert (await as_("acme").get(f"/v1/calls/{own}", wait=60))["output"] == "u"


async def test_a_server_that_leaves_answers_its_waits_and_another_takes_over(shared, http, as_):
    server, url = serve(shared)
    leaving, staying, message = as_("support", url), as_("support"), chat(("pay", {"name": "left"}))
    stream = await http.send(
        http.build_request(
            "GET", f"{url}/v1/runs/left/events", headers={"Authorization": f"Bearer {token('support')}"}
        ),
        stream=True,
    )
    waits = asyncio.gather(
        leaving.call("pay", {"name": "left"}, wait=600),
        leaving.post("/v1/runs/left/turns", turn=1, message=message, wait=600),
    )
    await eventually(lambda: len(shared.effects("left")) == 2)
    server.popen.terminate()
    call, turn = await waits
    assert await stream.aread() == b"retry: 1000\n\n"
    assert (call["status"], turn["pending"]) == ("running", True)
    shared.release("left")
    assert (await staying.get(f"/v1/calls/{call['id']}", wait=60))["output"] == "left"
    assert (await staying.post("/v1/runs/left/turns", turn=1, message=message))["calls"][0]["output"] == "left"
    assert len(shared.effects("left")) == 2 and "Traceback" not in server.log


async def test_a_run_is_closed_to_its_planners_other_tenants(as_):
    acme, run = as_("acme"), "/v1/runs/acmes"
    waiting = await acme.call("refund", {"order": "X1"}, run="acmes", wait=0)
    await as_("shop").call("search", {"query": "q"}, run="nobodys")
    assert (await as_("shop").call("charge", {"name": "run"}, run="acmes"))["output"]["tenant"] == "acme"
    assert (await as_("shop").call("charge", {"name": "run"}, run="nobodys"))["output"]["tenant"] is None
    turn = await as_("globex").post(f"{run}/turns", turn=1, message=chat(("read_output", {"id": waiting["id"]})))
    assert turn["calls"][0]["status"] == "rejected"
    for path in (run, "/v1/runs/nobodys"):
        assert (await as_("globex").get(path))["spent"]["calls"] == 0
        await as_("globex").put(path, read_only=True)
        await as_("globex").post(f"{path}/cancel")
    assert (await acme.get(f"/v1/calls/{waiting['id']}"))["status"] == "awaiting_approval"
    assert (await acme.call("charge", {"name": "still"}, run="acmes"))["status"] == "succeeded"
    assert (await as_("shop").call("charge", {"name": "still"}, run="nobodys"))["output"]["tenant"] is None
    assert "Several tenants" in (await as_("shop").get(run, 409))["detail"]


async def test_a_user_follows_and_cancels_only_their_own_calls(shared, as_):
    acme, arguments = as_("acme"), {"user": "u", "password": "p"}
    anns, bobs = [await acme.call("log_in", arguments, key="same", user=user, wait=0) for user in ("ann", "bob")]
    assert anns["id"] != bobs["id"]
    await acme.get(f"/v1/calls/{anns['id']}", 404, user="bob")
    await acme.post(f"/v1/calls/{anns['id']}/cancel", 404, user="bob")
    async with connect(f"{shared.api}/mcp", token=token("acme"), mode="legacy") as mcp:
        asked = await facts(mcp, "pool_cancel", {"id": anns["id"]}, {"executor-pool/user": "bob"})
        assert asked["error"]["code"] == "not_found"
    for call, user in ((anns, "ann"), (bobs, "bob")):
        assert (await acme.post(f"/v1/calls/{call['id']}/cancel", user=user))["status"] == "cancelled"

    made = await acme.call("refund", {"order": "U1"}, user="ann", wait=0)
    joined = await acme.call("refund", {"order": "U1"}, user="bob", wait=0)
    assert joined["duplicate"]
    await acme.post(f"/v1/calls/{joined['id']}/cancel", user="bob", wait=0)
    assert (await acme.get(f"/v1/calls/{made['id']}"))["status"] == "awaiting_approval"
    await acme.post(f"/v1/calls/{made['id']}/cancel", reason="Ann is ill")
    assert "ill" not in (await acme.get(f"/v1/calls/{joined['id']}", user="bob"))["error"]["message"]
