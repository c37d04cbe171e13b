import json
import logging
import sys
from functools import reduce
from pathlib import Path
from unittest.mock import patch

import pytest

from executor_pool import Registry, toolkit
from executor_pool.testing import LocalPool
from planner_client import ConfigError
from planner_client.core.codec import MASK

from .helpers import outcome


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


def taking(name, argument):
    return tool(name, inputSchema={"type": "object", "properties": {"a": argument}})


LEFT_OUT = {
    "not a valid JSON Schema": taking("bad_type", {"type": "str"}),
    "http://127.0.0.1:1/a.json": taking("remote", {"$ref": "http://127.0.0.1:1/a.json"}),
    "missing": taking("dangling", {"$ref": "#/$defs/missing"}),
    "bytes": taking("huge", {"enum": list(range(100_000))}),
    "nested": taking("deep", reduce(lambda inner, _: {"items": inner}, range(80), {})),
    "inputSchema.type": tool("array", inputSchema={"type": "array"}),
    "inputSchema is not": tool("bare", inputSchema=None),
    "description": tool("numbered", description=7),
    "task": tool("tasked", execution={"taskSupport": "required"}),
    "two different tools": tool("twice"),
    "is taken": tool("mine"),
}
KEPT = [
    tool("plain"),
    tool("untyped", inputSchema={}),
    tool("bad_output", outputSchema={"type": "nonsense"}, icons=7),
    tool("either", execution={"taskSupport": "optional"}),
    tool("wordy", description="x" * 500_000),
    taking("circular", {"$ref": "#/properties/a"}),
    *map(tool, ["a b", "a_b", "搜索", "删除", "n" * 200]),
]


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    first = {"tools": [*LEFT_OUT.values(), None, {}, tool("plain")], "nextCursor": "1"}
    last = {"tools": [*KEPT, tool("twice", description="Another.")], "nextCursor": "1"}
    (pages := tmp_path_factory.mktemp("odd") / "pages.json").write_text(json.dumps({"first": first, "1": last}))
    return [sys.executable, str(Path(__file__).with_name("odd_server.py")), str(pages)]


@pytest.fixture(scope="module")
def warnings():
    with patch.object(logging.getLogger("executor_pool.toolkit._mcp"), "handle") as handle:
        yield lambda: [call.args[0].getMessage() for call in handle.call_args_list]


@pytest.fixture(scope="module")
def local(command, warnings):
    registry = Registry()
    registry.add(lambda: "the pool's own", name="odd_mine")
    overrides = {"untyped": {"effect": "idempotent"}, "either": {"effect": "read"}, "tasked": {"approval": True}}
    toolkit.mount_mcp(registry, "odd", command=command, overrides=overrides, max_attempts=2)
    secrets = ["--api-key", "first-secret", "--token=second-secret", "postgresql://u:third%2Fsecret@h/d"]
    toolkit.mount_mcp(registry, "keyed", command=[*command, *secrets], only="plain")
    with LocalPool(registry) as pool:
        yield pool


@pytest.mark.parametrize("cause", LEFT_OUT)
def test_an_odd_tool_is_left_out_with_its_cause(local, warnings, cause):
    (warning,) = (said for said in warnings() if f"{LEFT_OUT[cause]['name']!r} is left out" in said)
    assert cause in warning and "MCP server odd" in warning


def test_every_other_tool_is_reached_under_a_name_of_its_own(local):
    specs = [spec for spec in local.sync_client().catalog() if spec.name.startswith("odd_")]
    reached = {spec.name: local.call(spec.name, {}).unwrap() for spec in specs}
    assert sorted(reached.values()) == sorted(["the pool's own", *(kept["name"] for kept in KEPT)])
    assert reached["odd_a_b"] == "a_b"
    assert max(len(spec.description) for spec in specs) < 21_000


@pytest.mark.parametrize(
    "reply",
    [
        {"error": {"code": -32602, "message": "Output validation error"}},
        {"result": {"content": [], "isError": True}},
    ],
)
def test_an_error_that_may_follow_the_effect_leaves_doubt(local, reply):
    write, idempotent, read = (local.call(f"odd_{name}", {"reply": reply}) for name in ("plain", "untyped", "either"))
    assert (write.status, write.attempts, idempotent.attempts, idempotent.in_doubt) == ("unknown", 1, 2, True)
    assert (outcome(read), read.attempts) == ("failed: mcp_error", 1)


def test_an_answer_that_is_no_result_leaves_doubt(local):
    result = local.call("odd_plain", {"reply": {"result": {"content": "done"}}})
    assert result.status == "unknown" and "no tool's result" in result.error.message


def test_secrets_in_a_servers_arguments_are_masked(local):
    assert local.call("keyed_plain", {}).output == f"plain --api-key {MASK} --token={MASK} postgresql://u:{MASK}@h/d"


def test_the_users_own_mistake_still_stops_the_import(command):
    with pytest.raises(ConfigError, match="no argument"):
        toolkit.mount_mcp(Registry(), "odd", command=command, overrides={"plain": {"key": "{order}"}})


@pytest.mark.parametrize(("more", "mounted"), [({"": {"tools": [tool("b"), tool("c")]}}, ["a", "c"]), ({}, ["a"])])
def test_an_empty_cursor_leads_to_the_next_page_if_there_is_one(command, tmp_path, more, mounted):
    (tmp_path / "pages").write_text(json.dumps({"first": {"tools": [tool("a")], "nextCursor": ""}, **more}))
    entry = {"command": command[0], "args": [command[1], str(tmp_path / "pages")], "excludeTools": ["B"]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"odd": entry}}))
    toolkit.mount_mcp_file(registry := Registry(), tmp_path / "mcp.json", prefix="")
    assert list(registry._tools) == mounted
