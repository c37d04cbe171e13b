"""Tools as users declare them, rightly and wrongly."""

import functools
import socket
from typing import Annotated, Literal

import pytest
from pydantic import Field

from executor_pool import Context, Limit, Registry
from planner_client import ConfigError


def search(ctx: Context, query: str, json: Literal["a", "b"] = "a", limit: Annotated[int, Field(ge=1)] = 5):
    """Search the help centre.

    Args:
        query: What to look for.
    """
    return query


def test_a_schema_comes_from_hints_and_docstring_and_the_function_stays_plain():
    registry = Registry()
    assert registry.tool(search) is search
    spec = registry._tools["search"].spec
    assert (spec.description, spec.effect) == ("Search the help centre.", "write")
    assert spec.schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["query"],
        "properties": {
            "query": {"type": "string", "description": "What to look for."},
            "json": {"type": "string", "enum": ["a", "b"], "default": "a"},
            "limit": {"type": "integer", "minimum": 1, "default": 5},
        },
    }


def test_field_defaults_partials_and_callable_objects():
    class Greeter:
        async def __call__(self, name: str = Field("you", description="Whom.")):
            return name

    registry = Registry()
    registry.add(Greeter(), name="greet")
    registry.add(functools.partial(search, limit=2), name="brief")
    assert registry._tools["greet"].is_async
    assert registry._tools["greet"].spec.schema["properties"]["name"]["default"] == "you"
    assert registry._tools["brief"].spec.description == "Search the help centre."


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"timout": 3}, "Did you mean 'timeout'?"),
        ({"rate_limit": "1/s"}, "Did you mean 'rate'?"),
        ({"rate": "10/sek"}, "Did you mean 'sec'?"),
        ({"rate": 10}, "like '10/s'"),
        ({"rate": "0.5/s"}, "'1/2s'"),
        ({"effect": "readonly"}, "'read', 'idempotent' or 'write'"),
        ({"timeout": 0}, "timeout=0"),
        ({"backoff": 2}, "(first, cap)"),
        ({"retry_on": "ValueError"}, "exception classes"),
        ({"name": "has space"}, "letters, digits"),
        ({"key": "{qeury}"}, "Did you mean 'query'?"),
        ({"key": "{tenant}"}, "'ctx.tenant'"),
        ({"key": "query"}, "in plain braces"),
        ({"key": lambda query: query}, "cannot be a function"),
        ({"approval": "limit >"}, "is not an expression"),
        ({"approval": "open('x')"}, "is not allowed"),
        ({"max_memory_mb": 10}, "needs isolation"),
        ({"limits": [Limit("search", rate="1/s")]}, "a name of its own"),
        ({"schema": {"type": "objekt"}}, 'of type "object"'),
        ({"schema": {"properties": {"a": {"type": "strng"}}}}, "not a valid JSON Schema"),
    ],
)
def test_a_wrong_option_names_the_tool_and_the_remedy(options, words):
    with pytest.raises(ConfigError, match=r"^Tool '") as raised:
        Registry().add(search, **options)
    assert words in str(raised.value)


def variadic(*words): ...
def streaming():
    yield 1


def connected(peer: socket.socket): ...
def unresolved(order: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "words"),
    [(variadic, "named one"), (streaming, "one value"), (connected, "ctx.state"), (unresolved, "Missing")],
)
def test_a_function_that_cannot_be_a_tool(function, words):
    with pytest.raises(ConfigError, match=words):
        Registry().add(function)


def test_what_only_the_whole_registry_shows():
    registry = Registry()
    registry.add(search, limits=[Limit("api", rate="1/s")], fallback="serch")
    with pytest.raises(ConfigError, match="Another tool has this name"):
        registry.add(search)
    with pytest.raises(ConfigError, match="other figures"):
        registry.add(search, name="other", limits=[Limit("api", rate="2/s")])
    with pytest.raises(ConfigError, match="fallback 'serch' is not in the registry"):
        registry._check()
