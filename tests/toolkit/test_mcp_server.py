import asyncio
import re
from contextlib import asynccontextmanager, suppress

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from typer.testing import CliRunner

from executor_pool.cli import app
from planner_client import NotFound

from ..support.docs import examples
from ..support.processes import CLI, eventually

TOKENS = {planner: f"{planner}-{'0' * 24}" for planner in ("support", "billing", "reader")}
POLICY = '[planners.reader]\nread_only = true\n[planners."*"]\ntools = ["*"]\n'
NO_WAIT = {"executor-pool/wait": 0}
either_era = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture(scope="module")
def pool(module_pool):
    (module_pool.folder / "policy.toml").write_text(POLICY)
    (module_pool.folder / "tokens.toml").write_text("[tokens]\n" + "".join(f'{p} = "{t}"\n' for p, t in TOKENS.items()))
    module_pool.worker("tests.toolkit.tools", policy=module_pool.folder / "policy.toml")
    return module_pool


def serve(pool):
    server = pool.start(*CLI, "mcp", "--http", "--port", 0, "--tokens", pool.folder / "tokens.toml")
    return server, re.search(r"http://127.0.0.1:\d+/mcp", server.wait_for_log("/mcp").log)[0]


@pytest.fixture(scope="module")
def url(pool):
    return serve(pool)[1]


@asynccontextmanager
async def connect(url, planner="support", mode="auto"):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKENS[planner]}"}, timeout=60) as http,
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
