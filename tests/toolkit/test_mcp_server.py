import asyncio
import json
import logging
import re
import subprocess
from contextlib import asynccontextmanager, suppress

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from typer.testing import CliRunner

from executor_pool.mcp_server import transports
from executor_pool.mcp_server.hosts import allowed_host, security
from planner_client import ConfigError, NotFound
from tests.support.command import app

from ..support.docs import examples
from ..support.processes import CLI, eventually

TOKENS = {planner: f"{planner}-{'0' * 24}" for planner in ("support", "billing", "reader")}
POLICY = '[planners.reader]\nread_only = true\n[planners."*"]\ntools = ["*"]\n'
PUBLIC = ("--allowed-host", "https://Pool.test/mcp")
NO_WAIT = {"executor-pool/wait": 0}
either_era = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture(scope="module")
def pool(module_pool):
    (module_pool.folder / "policy.toml").write_text(POLICY)
    (module_pool.folder / "tokens.toml").write_text("[tokens]\n" + "".join(f'{p} = "{t}"\n' for p, t in TOKENS.items()))
    module_pool.worker("tests.toolkit.tools", policy=module_pool.folder / "policy.toml")
    return module_pool


def serve(pool):
    server = pool.start(*CLI, "mcp", "--http", "--port", 0, "--tokens", pool.folder / "tokens.toml", *PUBLIC)
    return server, re.search(r"http://127.0.0.1:\d+/mcp", server.wait_for_log("/mcp").log)[0]


@pytest.fixture(scope="module")
def url(pool):
    return serve(pool)[1]


@asynccontextmanager
async def connect(url, planner="support", mode="auto", token=None):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token or TOKENS[planner]}"}, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client


async def facts(client, tool, arguments, meta=None):
    return (await client.call_tool(tool, arguments, meta=meta)).structured_content


async def status(pool, name):
    async with pool.client() as client:
        return (await client.handle(pool.effects(name)[0]["id"]).state()).status


async def test_no_token_no_access(url):
    async with httpx2.AsyncClient(timeout=60) as http:
        for headers in ({}, {"Authorization": "Bearer " + "x" * 30}, {"Authorization": TOKENS["support"]}):
            for method in ("GET", "POST", "DELETE"):
                assert (await http.request(method, url, headers=headers)).status_code == 401


@either_era
async def test_the_token_names_the_planner_and_so_its_policy(url, mode):
    async with connect(url, "reader", mode) as reader:
        tools = {tool.name: tool for tool in (await reader.list_tools()).tools}
        assert tools.keys() == {"search", "slow", "pool_result", "pool_cancel"}
        assert tools["search"].annotations.read_only_hint and tools["search"].input_schema["required"] == ["query"]
        found = await reader.call_tool("search", {"query": "parcel"})
        assert (found.is_error, found.content[0].text) == (False, '["parcel"]')
        assert (await facts(reader, "charge", {"name": "never"}))["error"]["code"] == "forbidden"
        for arguments, said in (({"query": ""}, "Nothing to look for"), ({}, "'query' is required")):
            failed = await reader.call_tool("search", arguments)
            assert failed.is_error and said in failed.content[0].text


async def test_keys_travel_in_meta(pool, url):
    meta = {"executor-pool/key": "k", "executor-pool/tenant": "acme"}
    async with connect(url, "billing") as client:
        first, again = [await facts(client, "charge", {"name": "once"}, meta) for _ in range(2)]
        for wrong in ({"executor-pool/kee": "k"}, {"key": "k"}, {"executor-pool/key": 7}, {"executor-pool/wait": "1"}):
            assert (await facts(client, "charge", {"name": "once"}, wrong))["error"]["code"] == "invalid_request"
    assert first["output"] == again["output"] == {"planner": "billing", "tenant": "acme"}
    assert (first["duplicate"], again["duplicate"], len(pool.effects("once"))) == (False, True, 1)


async def test_a_long_wait_gives_an_id_that_serves_only_its_planner(pool, url):
    async with connect(url) as owner, connect(url, "billing") as other, connect(url, "reader") as stranger:
        waiting = await owner.call_tool("refund", {"order": "A1"}, meta=NO_WAIT)
        own = waiting.structured_content["id"]
        assert waiting.structured_content["status"] == "awaiting_approval" and own in waiting.content[0].text
        joined = (await facts(other, "refund", {"order": "A1"}, NO_WAIT))["id"]

        for tool in ("pool_result", "pool_cancel"):
            for ticket in (own, joined, f"{own}.", f"{own}.é", "0" * 27, None):
                assert (await facts(stranger, tool, {"id": ticket}))["error"]["code"] == "not_found"
        assert (await facts(other, "pool_cancel", {"id": joined}))["status"] == "cancelled"  # it only stops waiting

        async with pool.operator() as operator:
            await operator.approve(own, by="on-call")
        assert (await facts(owner, "pool_result", {"id": own}))["output"] == "refunded A1"
        assert (await facts(other, "pool_result", {"id": joined}))["output"] == "refunded A1"

        second = (await facts(owner, "refund", {"order": "A2"}, NO_WAIT))["id"]
        assert (await facts(owner, "pool_cancel", {"id": second}))["status"] == "cancelled"


async def test_the_client_on_the_page_waits_for_an_approval(pool, tmp_path):
    (tmp_path / "tokens.toml").write_text(examples("docs/mcp.md", "toml")[0].replace("TOKEN", "t" * 24))
    server = pool.start(*CLI, "mcp", "--http", "--port", 0, "--tokens", tmp_path / "tokens.toml", "--wait", 0.05)
    url = re.search(r"http://127.0.0.1:\d+/mcp", server.wait_for_log("/mcp").log)[0]
    exec(examples("docs/mcp.md")[1], scope := {})
    refunded = asyncio.create_task(scope["refund"](url, "t" * 24, "B7"))
    async with pool.client("support") as planner, pool.operator() as operator:

        async def submitted():
            with suppress(NotFound):
                return await planner.find("refund-B7")

        await operator.approve((await eventually(submitted)).id, by="on-call")
    assert (await refunded)["output"] == "refunded B7"


async def check_progress_and_cancellation(pool, client, name):
    heard = []

    async def hear(*progress):
        heard.append(progress)

    call = asyncio.create_task(client.call_tool("slow", {"name": name}, progress_callback=hear))
    assert await eventually(lambda: heard) == [(1, 2, "half")]
    call.cancel()

    async def is_cancelled():
        return await status(pool, name) == "cancelled"

    await eventually(is_cancelled)


@either_era
async def test_progress_and_cancellation_pass_through(pool, url, mode):
    async with connect(url, mode=mode) as client:
        await check_progress_and_cancellation(pool, client, mode)


@asynccontextmanager
async def raw_call(url, tool, arguments, meta=None, planner="support"):
    """A request on a connection of its own, which is dropped when the block ends."""
    era = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": tool, "arguments": arguments, "_meta": {**era, **(meta or {})}}
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": tool}
    async with plain(planner) as http:
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        sent = asyncio.create_task(http.post(url, json=body, headers=headers))
        yield
        sent.cancel()
        await asyncio.gather(sent, return_exceptions=True)


def plain(planner="support"):
    headers = {"Authorization": f"Bearer {TOKENS[planner]}", "Accept": "application/json, text/event-stream"}
    return httpx2.AsyncClient(headers=headers, timeout=60)


async def open_session(http, url, padding=0, **headers):
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "x" * padding, "version": ""}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    return await http.post(url, json=body, headers=headers)


async def test_a_dropped_connection_ends_only_what_nobody_can_come_back_for(pool, url):
    keyed = [("pay", "mine", {"executor-pool/key": "drop"}), ("pay_once", "tools", None)]
    keyed.append(("slow", "keyed-read", {"executor-pool/key": "drop-read"}))
    for tool, name, meta in [*keyed, ("pay", "unkeyed", None), ("slow", "dropped-read", None)]:
        async with raw_call(url, tool, {"name": name}, meta):
            await eventually(lambda name=name: pool.effects(name))

    async def is_cancelled():
        return await status(pool, "dropped-read") == "cancelled"

    await eventually(is_cancelled)
    async with connect(url) as client:
        for tool, name, meta in keyed:
            pool.release(name)
            again = await facts(client, tool, {"name": name}, meta)
            assert (again["status"], again["duplicate"], len(pool.effects(name))) == ("succeeded", True, 1)
        pool.release("unkeyed")
        assert (await facts(client, "pool_result", {"id": pool.effects("unkeyed")[0]["id"]}))["output"] == "unkeyed"


async def test_a_cancel_in_so_many_words_stops_a_keyed_call_too(pool, url):
    async with connect(url, mode="legacy") as client:
        call = asyncio.create_task(client.call_tool("pay_once", {"name": "told"}))
        (effect,) = await eventually(lambda: pool.effects("told"))
        call.cancel()
        ended = await facts(client, "pool_result", {"id": effect["id"]})
    assert (ended["status"], ended["in_doubt"]) == ("unknown", True)


async def test_the_facts_alone_tell_a_model_not_to_repeat_a_call(url):
    async with connect(url) as client:
        assert "Do not repeat" in (await facts(client, "pay_approved", {"name": "x"}, NO_WAIT))["next"]
        shaky = await client.call_tool("shaky", {})
        assert shaky.structured_content["in_doubt"] and "Do not repeat" in shaky.structured_content["next"]
        assert "Do not repeat" in shaky.content[0].text
        assert (await facts(client, "search", {"query": ""}))["in_doubt"] is False


async def test_a_models_repeat_of_an_unknown_write_runs_nothing(pool, url):
    async with connect(url) as client:
        first, again = [await facts(client, "wire", {"name": "repeated"}) for _ in range(2)]
    assert (first["status"], again["status"], again["duplicate"]) == ("unknown", "unknown", True)
    assert len(pool.effects("repeated")) == 1


async def test_nothing_large_is_checked_or_stored_for_a_tool_that_is_not_the_planners(pool, url):
    async with connect(url, "reader") as reader, pool.operator() as operator:
        refused = await facts(reader, "charge", {"name": ["wrong"] * 100_000})
        assert refused["error"]["code"] == "forbidden"
        assert "wrong" not in repr(await operator.show(refused["id"]))
        assert (await facts(reader, "search", {"query": "q" * 100_000}))["output"] == ["q" * 100_000]


async def test_a_planners_large_requests_take_turns_and_hold_up_nobody_else(pool, url):
    large, begun, go_on = {"query": "q" * 50_000}, asyncio.Event(), asyncio.Event()

    async def stalled():
        yield b" " * 50_000
        begun.set()
        await go_on.wait()

    async with connect(url) as same, connect(url, "billing") as other, plain() as http:
        async with raw_call(url, "slow", {"name": "large"}, {"executor-pool/metadata": large}):
            await eventually(lambda: pool.effects("large"))
            assert (await facts(same, "search", large))["status"] == "succeeded"  # a wait holds no turn
        first = asyncio.create_task(http.post(url, content=stalled()))
        await begun.wait()
        assert (await facts(same, "search", {"query": "small"}))["status"] == "succeeded"
        second = asyncio.create_task(facts(same, "search", large))
        for _ in range(3):
            assert (await facts(other, "search", large))["status"] == "succeeded"
        assert not second.done()
        go_on.set()
        assert ((await first).status_code, (await second)["status"]) == (400, "succeeded")


async def test_a_planners_sessions_push_out_only_its_own(url):
    async with plain("reader") as greedy, plain("billing") as other:
        callers = [other, *[greedy] * 3]
        sessions = [(await open_session(http, url, 1_500_000)).headers["mcp-session-id"] for http in callers]
        ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
        pings = [
            http.post(url, json=ping, headers={"mcp-session-id": s}) for http, s in zip(callers, sessions, strict=True)
        ]
        assert [reply.status_code for reply in await asyncio.gather(*pings)] == [200, 404, 200, 200]


async def test_only_allowed_hosts_and_origins_are_served(url):
    async with plain() as http:
        for headers, code in [
            ({"Host": "pool.test"}, 200),
            ({"Host": "pool.test:8443", "Origin": "https://pool.test"}, 200),
            ({"Host": "other.test"}, 421),
            ({"Origin": "https://pool.test.other.test"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            assert (await open_session(http, url, **headers)).status_code == code, headers


def test_a_server_that_is_open_to_a_network_checks_origins_too():
    unnamed, named = security("0.0.0.0", []), security("::", [allowed_host("pool:8765")])
    assert (unnamed.validate_origin, unnamed.validate_host, named.validate_host) == (True, False, True)
    assert set(named.allowed_origins) - set(unnamed.allowed_origins) == {"http://pool:8765", "https://pool:8765"}
    with pytest.raises(ConfigError, match="one name"):
        allowed_host("a.test,b.test")


async def test_a_server_that_leaves_hands_out_ids_that_another_honours(pool, url):
    server, leaving = serve(pool)
    async with connect(leaving) as new, connect(leaving, mode="legacy") as old:
        await asyncio.gather(new.list_tools(), old.list_tools())
        calls = asyncio.gather(*(facts(client, "slow", {"name": "kept"}) for client in (new, old)))
        await eventually(lambda: len(pool.effects("kept")) == 2)
        server.popen.terminate()
        answers = await calls
    assert [answer["status"] for answer in answers] == ["running"] * 2
    pool.release("kept")
    async with connect(url) as client:
        for answer in answers:
            assert (await facts(client, "pool_result", {"id": answer["id"]}))["output"] == "kept"


LONG = "1.123456789012345678"
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def typed_by_hand(name):
    """The messages of a session, as text, since the SDK's client would round the number."""
    call = {"name": "charge", "arguments": {"name": name, "amount": "LONG"}}
    messages = [
        {"id": 1, "method": "initialize", "params": HELLO},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": call},
    ]
    return [json.dumps({"jsonrpc": "2.0", **each}).replace('"LONG"', LONG) for each in messages]


async def test_a_decimal_keeps_its_digits(pool, url):
    headers = {"Authorization": f"Bearer {TOKENS['support']}", "Content-Type": "application/json"}
    async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
        for message in typed_by_hand("posted"):
            http.headers["mcp-session-id"] = (await http.post(url, content=message)).headers["mcp-session-id"]
    piped = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([*CLI, "mcp", "--planner", "desk"], env=pool.env, **piped) as server:
        print(*typed_by_hand("typed"), sep="\n", file=server.stdin, flush=True)
        await eventually(lambda: pool.effects("typed"))
    assert [pool.effects(name)[0]["amount"] for name in ("posted", "typed")] == [LONG, LONG]


async def test_over_stdio(pool):
    server = StdioServerParameters(command=CLI[0], args=[*CLI[1:], "mcp", "--planner", "desk"], env=pool.env)
    async with Client(server) as client:
        assert (await facts(client, "charge", {"name": "stdio"}))["output"]["planner"] == "desk"
        await check_progress_and_cancellation(pool, client, "piped")
        left = asyncio.create_task(client.call_tool("slow", {"name": "left"}))
        await eventually(lambda: pool.effects("left"))
    await asyncio.gather(left, return_exceptions=True)
    pool.release("left")
    async with pool.client() as planner:
        assert (await planner.handle(pool.effects("left")[0]["id"]).result(60)).ok


@pytest.mark.parametrize("flags", [["--http"], ["--port", "1"], ["--http", "--tokens", "missing.toml"]])
def test_http_never_starts_without_tokens(flags):
    assert "token" in str(CliRunner().invoke(app, ["mcp", *flags]).exception)


def test_the_log_is_json_if_the_settings_say_so(monkeypatch):
    async def complain(*_):
        logging.getLogger("executor_pool.mcp_server").error("Something is amiss.")

    with monkeypatch.context() as patch:
        patch.setattr(transports, "serve_stdio", complain)
        patch.setattr(logging.root, "handlers", [])
        patch.setattr(logging, "captureWarnings", lambda _: None)
        done = CliRunner().invoke(app, ["mcp"], env={"EXECUTOR_POOL_LOG_FORMAT": "json"})
    assert (done.exit_code, done.stdout, json.loads(done.stderr)["message"]) == (0, "", "Something is amiss.")
