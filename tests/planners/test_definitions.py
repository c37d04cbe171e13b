"""Each provider gets tools that it takes, however they are declared and however many they are."""

import json
from typing import Annotated, Any, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from executor_pool import Registry
from executor_pool.testing import LocalPool
from planner_client import Agent, Stop, ToolSpec
from planner_client.models import Scripted
from planner_client.providers.definitions import definitions

from . import providers
from .turns import calling, last_reply, repeat_output, replies


class Card(BaseModel):
    kind: Literal["card"]
    number: Annotated[str, Field(pattern="^[0-9]+$", min_length=2)]


class Bank(BaseModel):
    kind: Literal["bank"]
    iban: str
    days: Annotated[int, Field(ge=1)] = 3


class Tree(BaseModel):
    children: list["Tree"] = []


class Rich(BaseModel):
    at: tuple[float, float]
    pair: tuple[str, int] = ("a", 1)
    method: Annotated[Card | Bank, Field(discriminator="kind")]
    backup: Bank = Field(Bank(kind="bank", iban="x"), description="A second way.")
    tags: dict[str, int] = {}


class Loose(BaseModel):
    anything: Any
    items: list


RICH = {"at": [1.5, 2], "pair": ["b", 2], "method": {"kind": "bank", "iban": "NO"}, "tags": {"a": 1}}
CARD, BANK = {"kind": "card", "number": "42"}, {"kind": "bank", "iban": "NO"}
REFERRED = {"$defs": {"Card": Card.model_json_schema(), "Bank": Bank.model_json_schema()}}
SCHEMAS = {
    "rich": (Rich.model_json_schema(), [RICH]),
    "tree": (Tree.model_json_schema(), [{"children": [{"children": []}]}]),
    "loose": (Loose.model_json_schema(), [{"anything": {"a": 1}, "items": [{}]}]),
    "union": ({"anyOf": [Card.model_json_schema(), Bank.model_json_schema()]}, [CARD, BANK]),
    "referred": ({**REFERRED, "oneOf": [{"$ref": "#/$defs/Card"}, {"$ref": "#/$defs/Bank"}]}, [CARD, BANK]),
    "both": ({"allOf": [{"properties": {"a": {"type": "integer"}}}, {"required": ["b"]}]}, [{"a": 1, "b": 2}]),
    "none": ({"type": "object", "properties": {}}, [{}]),
    "free": ({"type": "object"}, [{"a": 1}]),
    "odd_name": ({"properties": {"$top": {"type": "integer"}}, "additionalProperties": False}, [{"$top": 1}]),
    "old_tuple": ({"properties": {"a": {"type": "array", "items": [{"type": "string"}, True]}}}, [{"a": ["x", 1]}]),
    "inner": ({"anyOf": [{"properties": {"a": {}, "b": {"$ref": "#/anyOf/0/properties/a"}}}]}, [{"b": 1}]),
}


def sent(format, tools, strict):
    """Each tool's schema and whether it is strict, once the provider's checker has passed it."""
    found = {}
    for tool in definitions(format, tools, strict=strict):
        tool = tool.get("function", tool)
        found[tool["name"]] = tool.get("parameters") or tool["input_schema"], tool.get("strict", False)
        providers.check_tool(tool["name"], *found[tool["name"]], anthropic=format == "anthropic")
    return found


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic"])
def test_a_provider_takes_each_schema_and_it_still_allows_every_valid_call(format):
    tools = [ToolSpec(name, "", schema) for name, (schema, _) in SCHEMAS.items()]
    before = json.dumps([tool.schema for tool in tools])
    for name, (schema, strict) in sent(format, tools, False).items():
        assert not strict and all(jsonschema_rs.is_valid(schema, call) for call in SCHEMAS[name][1]), name
    held = {name for name, (_, strict) in sent(format, tools, True).items() if strict}
    assert held == ({"rich", "none"} if format == "anthropic" else {"rich", "none", "tree", "odd_name"})
    assert json.dumps([tool.schema for tool in tools]) == before


def test_a_call_in_strict_form_is_one_that_the_true_schema_takes():
    tool = ToolSpec("rich", "", Rich.model_json_schema())
    call = {**RICH, "backup": None, "tags": '{"a": 1}', "method": {**BANK, "days": None}}
    assert jsonschema_rs.is_valid(sent("openai-chat", [tool], True)["rich"][0], call)
    assert tool.parsed.schema.check(call) == (RICH, None)
    assert tool.parsed.schema.check({**RICH, "pair": [2, "b"]})[1], "the true schema still decides"


def test_anthropic_gets_no_more_strict_tools_than_it_compiles():
    tools = [ToolSpec(f"t{number}", "", Card.model_json_schema()) for number in range(30)]
    assert sum(strict for _, strict in sent("anthropic", tools, True).values()) == 20


def test_a_model_finds_and_calls_one_of_hundreds_of_tools():
    registry = Registry()
    schema = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    for thing in [f"thing{number}" for number in range(70)] + ["invoice", "payroll"]:
        for verb in ("get", "list", "cancel"):
            about = f"This will {verb} a record."
            registry.add(lambda ctx, arguments: ctx.tool, name=f"{verb}.{thing}", description=about, schema=schema)

    def call_the_best(prompt):
        providers.openai_chat({"tools": prompt.to_tools("openai-chat", strict=True), "messages": []})
        best = last_reply(prompt)["output"]["tools"][0]
        assert best["parameters"]["required"] == ["id"]
        return calling("pool_call_tool", name=best["name"], arguments='{"id": "7"}')

    with LocalPool(registry) as pool:
        client = pool.sync_client()
        agent = Agent(Scripted(calling("pool_find_tools", query="cancel my invoices"), call_the_best, repeat_output))
        state = client.run("all").start(agent, "Go")
        assert (state.stop, state.answer) == (Stop.FINAL_ANSWER, "cancel.invoice")

        run = client.run("some", allow=["*.thing*", "get.invoice"])
        assert [len(run.tools(format)) for format in ("openai-chat", "anthropic")] == [2, 211]
        (found,) = replies(run.execute(calling("pool_find_tools", query="payroll"), turn=1))
        (listed,) = replies(run.execute(calling("pool_find_tools", query="", offset=200), turn=2))
        assert (found["output"]["total"], len(listed["output"]["names"])) == (0, 11)
        calls = [{"name": "get.payroll", "arguments": {"id": "1"}}, {"name": "get.invoice"}, {"arguments": {}}]
        codes = [run.execute(calling("pool_call_tool", **call), turn=3).results[0].error.code for call in calls]
        assert codes == ["forbidden", "invalid_arguments", "invalid_arguments"]
