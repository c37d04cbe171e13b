"""Blocks from a mounted server to a planner, and on to a client of the pool's own MCP server."""

import json
import re

import pytest

from executor_pool.mcp_server import replies
from planner_client import FilesUnavailable, Result, Status
from tests.support.processes import CLI
from tests.toolkit.test_mcp_server import TOKENS, connect

from .blocks_server import IMAGE, RESULTS, encoded
from .tools import picture


@pytest.fixture(scope="module")
def pool(module_pool):
    module_pool.worker("tests.files.mounted_tools", files_url=module_pool.folder / "files")
    return module_pool


@pytest.fixture(scope="module")
def url(pool):
    (tokens := pool.folder / "tokens.toml").write_text(f'[tokens]\nsupport = "{TOKENS["support"]}"\n')
    server = pool.start(*CLI, "mcp", "--http", "--port", 0, "--tokens", tokens)
    return re.search(r"http://127.0.0.1:\d+/mcp", server.wait_for_log("/mcp").log)[0]


async def blocks(url, tool):
    async with connect(url) as client:
        result = await client.call_tool(tool, {})
    return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]


async def test_a_planner_gets_every_block(pool):
    async with pool.client() as client:
        both = (await client.call("both")).unwrap()
        said, image = both.pop("mcp_content")
        assert (both, said["text"]) == ({"width": 3}, "Mind the gap.")
        assert encoded(await client.read(image["file"])) == IMAGE["data"]
        assert (await client.call("repeated")).unwrap() == {"width": 3}
        cut, _ = (await client.call("long")).unwrap()
        assert (cut["truncated"], len(cut["text"]), len(await client.read(cut["file"]))) == (True, 50_000, 120_000)
        assert (await client.call("test_error_handling")).error.message == "It failed.\n[image block, left out]"


async def test_a_mounted_servers_blocks_reach_an_mcp_client_as_they_were(url):
    for tool in RESULTS.keys() - {"both", "repeated", "test_error_handling"}:
        assert await blocks(url, tool) == RESULTS[tool]["content"]
    assert await blocks(url, "both") == [{"type": "text", "text": '{"width":3}'}, *RESULTS["both"]["content"]]


async def test_a_tools_own_files_become_blocks(url):
    said, image = await blocks(url, "screenshot")
    assert ("Home" in said["text"], image) == (True, {**IMAGE, "data": encoded(picture())})
    _, audio, table, old, big = await blocks(url, "kinds")
    assert (audio["type"], table["resource"]["text"], old["resource"]["blob"]) == ("audio", "é,b", encoded(b"\xe9"))
    assert "is left out" in big["text"]


async def test_a_call_that_succeeded_is_no_error_though_its_files_cannot_be_read(monkeypatch):
    async def down(*_):
        raise FilesUnavailable("It is down.")

    monkeypatch.setattr("executor_pool.mcp_server.blocks.files_of", down)
    reply = await replies.ended("id7", Result("id7", "invoice", Status.SUCCEEDED, output="Sent."), None)
    said, note = reply.content
    assert (reply.is_error, said.text) == (False, "Sent.") and '{"id": "id7"}' in note.text


@pytest.mark.parametrize(
    "item",
    [{"type": "image", "mimeType": "image/png", "file": "a.png"}, {"type": "resource", "resource": {"uri": "a:b"}}],
)
async def test_an_output_that_only_looks_like_blocks_is_text(monkeypatch, item):
    async def no_files(*_):
        return None, {}

    monkeypatch.setattr("executor_pool.mcp_server.blocks.files_of", no_files)
    (said,) = (await replies.ended("id7", Result("id7", "upload", Status.SUCCEEDED, output=[item]), None)).content
    assert json.loads(said.text) == [item]
