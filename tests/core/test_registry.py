"""Tools as users declare them, rightly and wrongly."""

import functools
import json
import math
import socket
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr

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
        ({"approval": "ctx.role == 'boss'"}, "ctx has only"),
        ({"approval": "matches(query)"}, "takes 2 arguments"),
        ({"approval": "any(a for a, b in query)"}, "write a comprehension"),
        ({"key": "{query"}, "is not a template"),
        ({"effect": "read", "cache_for": 60, "approval": True}, "would pass them by"),
        ({"effect": "read", "reconcile": search}, "simply retried"),
        ({"effect": "read", "undo": search}, "nothing to undo"),
        ({"reconcile_after": 5}, "reconcile"),
        ({"breaker_per": "query", "breaker": None}, "breaker=None"),
        ({"fallback": "search"}, "its own fallback"),
        ({"concurrency": 0}, "concurrency"),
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


def twins(a: Annotated[int, Field(alias="b")], b: int): ...


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda registry: registry.tool("search"), "name='search'"),
        (lambda registry: registry.add(twins), "Two parameters are called 'b'"),
        (lambda registry: registry.add(functools.partial(connected, 1, 2)), "binds too much"),
        (lambda registry: registry.add(search, reconcile=lambda order: None), "the same arguments"),
        (lambda registry: registry.middleware(search), "async def wrapper"),
        (lambda registry: registry.around_sync(search), "yields once"),
        (lambda registry: registry.on_end(tools=[search]), "names of tools"),
        (lambda _: Limit("10/s"), "is its name"),
        (lambda _: Limit("api", concurrency=True), "whole number"),
        (lambda _: Limit("api", concurrency=2, weight="limit"), "needs a rate"),
        (lambda _: Limit("api", rate="1/s", per="{query}"), "without braces"),
    ],
)
def test_a_wrong_declaration_names_the_remedy(declare, words):
    with pytest.raises(ConfigError, match=words):
        declare(Registry())


def test_what_only_the_whole_registry_shows():
    registry = Registry()
    registry.add(search, limits=[Limit("api", rate="1/s")], fallback="serch")
    with pytest.raises(ConfigError, match="Another tool has this name"):
        registry.add(search)
    with pytest.raises(ConfigError, match="other figures"):
        registry.add(search, name="other", limits=[Limit("api", rate="2/s")])
    with pytest.raises(ConfigError, match="fallback 'serch' is not in the registry"):
        registry._check()


def only_tool(function, **options):
    registry = Registry()
    registry.add(function, **options)
    return next(iter(registry._tools.values()))


def transfer(session: "Unimported", api_key: str, account: str, amount: int) -> "Unimported":  # noqa: F821
    """Move money.

    Args:
        api_key: The key of the bank.
        amount: In cents.
    """
    return session, api_key, account, amount


def decorated(function):
    return functools.wraps(function)(lambda **arguments: function(**arguments))


BOUND = functools.partial(transfer, "session", api_key="hunter2")


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(BOUND, account="a"),
        functools.partial(transfer, "session", "hunter2", "a"),
        functools.partial(decorated(BOUND), account="a"),
        functools.update_wrapper(functools.partial(BOUND, account="a"), transfer),
    ],
)
def test_bound_arguments_are_neither_shown_nor_accepted(function):
    tool = only_tool(function, reconcile=function)
    assert (tool.name, tool.spec.description) == ("transfer", "Move money.")
    assert tool.spec.schema["properties"] == {"amount": {"type": "integer", "description": "In cents."}}
    assert tool.bind(None, {"amount": 1})() == ("session", "hunter2", "a", 1)
    with pytest.raises(ValueError, match="account"):
        tool.bind(None, {"amount": 1, "account": "b"})


class Login(BaseModel):
    user: str = "shop"
    password: SecretStr = "hunter2"


def test_no_secret_default_reaches_a_schema():
    def sign_in(
        pin: SecretStr | None = "hunter2",
        token: Annotated[str, Field(json_schema_extra={"writeOnly": True}, examples=["hunter2"])] = "hunter2",
        logins: list[Login] = [{"user": "kept", "password": "hunter2"}],  # noqa: B006
    ):
        return token

    tool, given = only_tool(sign_in), {"properties": {"pin": {"format": "password", "default": "hunter2"}}}
    assert "hunter2" not in str([tool.spec, only_tool(lambda ctx, arguments: 1, name="a", schema=given).spec])
    assert "kept" in str(tool.spec.schema) and tool.bind(None, {})() == "hunter2"


@pytest.mark.parametrize(
    "notes",
    [
        "Args:\n    path (str): What to\n        delete.",
        "Parameters\n----------\npath : str\n    What to\n    delete.",
        ":param path: What to\n    delete.\n:type path: str",
    ],
)
@pytest.mark.parametrize("after", ["Ask the user first.", "Note: it is final.", "Warning:\n    It is final."])
def test_all_of_a_docstring_reaches_the_model(notes, after):
    def delete(path: str): ...

    delete.__doc__ = f"Delete a file.\n\n{notes}\n\n{after}\n"
    spec = only_tool(delete).spec
    assert spec.description == f"Delete a file.\n\n{after}"
    assert spec.schema["properties"]["path"]["description"].split() == ["What", "to", "delete."]


def test_aliases_notes_and_infinite_defaults_make_valid_json():
    def mail(sender: Annotated[str, "An address.", Field(alias="from")], most: float = math.inf):
        return sender, most

    tool = only_tool(mail)
    assert json.loads(json.dumps(tool.spec.schema, allow_nan=False))["properties"] == {
        "from": {"type": "string", "description": "An address."},
        "most": {"type": "number"},
    }
    assert tool.bind(None, {"from": "a"})() == tool.bind(None, {"sender": "a"})() == ("a", math.inf)


@pytest.mark.parametrize("breaker", [None, (3, 7)])
def test_reconcile_and_undo_functions_have_their_tools_breaker_setting(breaker):
    def pay(amount: int): ...

    registry = Registry()
    registry.tool(pay, breaker=breaker, reconcile=pay, undo=lambda ctx, arguments, output: None)
    assert [tool.options.breaker for tool in registry._tools.values()] == [breaker] * 3
