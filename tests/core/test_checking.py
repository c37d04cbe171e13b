"""What checking a call says, and that its work is in proportion to the call."""

import random
import tracemalloc
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from pydantic import AfterValidator, BaseModel, SecretStr

from executor_pool.tools.policy import parse_policy
from executor_pool.tools.signature import InvalidArguments, Signature
from planner_client import ConfigError
from planner_client.core import codec
from planner_client.judging.expressions import Expression
from planner_client.judging.schema_parts import Parts
from planner_client.judging.schemas import Schema

visits = []


def positive(value):
    visits.append(value)
    assert value > 0
    return value


Counted = Annotated[int, AfterValidator(positive)]


class Eq(BaseModel):
    op: Literal["eq"]
    value: Counted


class And(BaseModel):
    args: list["And | Or | Eq"]
    op: Literal["and"] = "and"


class Or(BaseModel):
    args: list["And | Or | Eq"]
    op: Literal["or"]


class Left(BaseModel):
    args: list["Left | Right | Eq"]


class Right(BaseModel):
    args: list["Left | Right | Eq"]
    op: str


class Card(BaseModel):
    kind: Literal["card"]
    number: SecretStr
    save: bool = False


class Bank(BaseModel):
    kind: Literal["bank"]
    iban: str
    instant: bool = True


def search(query: And | Or | Eq): ...
def untagged(query: Left | Right | Eq): ...
def pay(method: Card | Bank | None = None): ...
def total(numbers: list[Counted]): ...


def nested(depth, value):
    query = {"op": "eq", "value": value}
    for _ in range(depth):
        query = {"args": [query], "op": "or"}
    return {"query": query}


def faults(schema, arguments):
    return Schema(Signature(schema).schema if callable(schema) else schema).check(arguments)[1]


def test_a_tagged_recursive_union_is_validated_once():
    visits.clear()
    assert isinstance(Signature(search).bind(None, nested(30, 1))["query"], Or)
    with pytest.raises(InvalidArguments, match=r"^'query.args\[0\].args"):
        Signature(search).bind(None, nested(30, -1))
    assert visits == [1, -1]


@pytest.mark.parametrize("value", [1, -1])
def test_an_untagged_one_works_until_it_would_take_too_long(value):
    assert isinstance(Signature(untagged).bind(None, nested(8, 1))["query"], Right)
    visits.clear()
    with pytest.raises(InvalidArguments, match="nested too deeply"):
        Signature(untagged).bind(None, nested(30, value))
    assert len(visits) < 3000


def test_a_long_list_of_faults_costs_as_little_as_one():
    arguments, schema = {"numbers": [None] * 50_000}, Schema(Signature(total).schema)
    tracemalloc.start()
    said, peak = schema.check(arguments)[1], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert said.count("must be integer, not null") == 5 and peak < 2_000_000
    visits.clear()
    with pytest.raises(InvalidArguments):
        Signature(total).bind(None, {"numbers": [-1] * 50_000})
    assert visits == [-1]


def random_schema(rng):
    """Unions of objects that hold each other, with and without tags."""

    def union():
        return {rng.choice(["anyOf", "oneOf"]): [{"$ref": f"#/$defs/{name}"} for name in rng.sample("abcz", 4)]}

    def branch(name):
        tag = {"tag": {"const": name}} if rng.random() < 0.5 else {}
        own = {"n": {"type": "integer", "default": 1}, "pin": {"type": "string", "writeOnly": True}}
        inner = rng.choice([union(), {"allOf": [union(), union()]}])
        properties = {"next": inner, "all": {"type": "array", "items": inner}, **own, **tag}
        return {"type": "object", "properties": properties, "required": rng.choice([[], ["tag"], ["n"]])}

    parts = {**{name: branch(name) for name in "abc"}, "z": {"type": "integer"}}
    return {"type": "object", "properties": {"next": union()}, "$defs": parts}


@pytest.mark.parametrize("seed", range(60))
def test_work_on_recursive_schemas_grows_with_the_arguments(seed, monkeypatch):
    rng, asked, passes = random.Random(seed), [], Parts.passes
    monkeypatch.setattr(Parts, "passes", lambda *given: asked.append(1) or passes(*given))
    root, value, depth = random_schema(rng), rng.choice([1, "1", "x", None]), rng.randint(1, 30)
    for _ in range(depth):
        inner = rng.choice([{"next": value}, {"all": [value]}])
        value = {**inner, "tag": rng.choice("abc"), "n": rng.choice([1, 1, 1, "2"]), "pin": "hunter2"}
    schema, arguments, judge = Schema(root), {"next": value}, jsonschema_rs.validator_for(root)
    mended, said = schema.check(arguments)
    assert (said is None) == judge.is_valid(mended) and "hunter2" not in str(said)
    assert mended == arguments or not judge.is_valid(arguments)
    assert "hunter2" not in codec.dumps(schema.mask(mended))
    assert all(default == 1 for _, default in schema.omitted(mended))
    assert len(asked) < 40 * (depth + 1)


@pytest.mark.parametrize(
    ("method", "said"),
    [
        ({"kind": "bank"}, "'method.iban' is required"),
        ({"iban": "DE1"}, "'method.kind' is required"),
        ({"kind": "cash"}, """'method.kind' must be one of ["card","bank"]"""),
        (7, "'method' must be object or null, not integer"),
    ],
)
def test_a_fault_in_a_union_is_that_of_the_choice_that_was_meant(method, said):
    assert faults(pay, {"method": method}) == said


def test_a_schema_may_refer_to_itself_many_times():
    assert Schema({"anyOf": [{"$ref": "#"}] * 20, "properties": {"a": {}}}).names == {"a"}


def test_a_deep_fault_is_found():
    assert faults(search, nested(30, "x")).endswith(".value' must be integer, not string")


def test_only_the_defaults_of_the_choice_that_was_made_are_omitted():
    omitted = Schema(Signature(pay).schema).omitted({"method": {"kind": "bank", "iban": "DE1"}})
    assert list(omitted) == [(["method", "instant"], True)]


@pytest.mark.parametrize(
    "text", [{"$ref": "#/properties/other/anyOf/0"}, {"$ref": "#text"}, {"const": "10115"}, {"minLength": 5}, {}]
)
def test_a_valid_value_is_never_changed(text):
    other = {"anyOf": [{"type": "string", "$anchor": "text"}, {"type": "null"}]}
    fields = {"count": {"type": "integer"}, "zip": {"anyOf": [{"type": "integer"}, text]}, "other": other}
    mended = Schema({"properties": fields}).check({"count": "2", "zip": "10115", "other": None})
    assert mended == ({"count": 2, "zip": "10115", "other": None}, None)


@pytest.mark.parametrize(
    ("name", "good"),
    [
        ("date", "2031-05-06"),
        ("date-time", "2031-05-06 09:30"),
        ("time", "09:30"),
        ("duration", "PT5M"),
        ("uri", "https://example.test/ä b"),
        ("email", "Shop <shop@example.test>"),
    ],
)
def test_every_format_is_checked(name, good):
    schema = {"properties": {"a": {"type": "string", "format": name}}}
    assert faults(schema, {"a": good}) is None
    assert name in faults(schema, {"a": "next Tuesday"})


@pytest.mark.parametrize("pattern", [r"(?=.*x)y", r"^((?!.*x).)*$", r"^(?:(?!x)(a|aa))+$", r"^(a|aa)+\1b"])
def test_a_pattern_that_backtracks_rejects_a_long_text(pattern):
    schema = {"properties": {"a": {"pattern": pattern}}}
    assert faults(schema, {"a": "a" * 50_000 + "!"}).startswith("'a': ")


SECRET = {"type": "string", "format": "password"}


@pytest.mark.parametrize(
    ("node", "value"),
    [
        ({"type": "object", "patternProperties": {"^x": SECRET}, "additionalProperties": True}, {"x1": "hunter2"}),
        ({"type": "array", "items": [SECRET]}, ["hunter2"]),
        ({"properties": {"b": SECRET}}, {"b": "hunter2"}),
        ({"$ref": "#/properties/other/anyOf/0"}, "hunter2"),
        ({"type": "object", "writeOnly": True}, {"b": ["hunter2"]}),
    ],
)
def test_a_secret_is_found_however_the_schema_leads_to_it(node, value):
    draft, found = "http://json-schema.org/draft-07/schema#", []
    schema = Schema({"$schema": draft, "type": "object", "properties": {"a": node, "other": {"anyOf": [SECRET]}}})
    assert "hunter2" not in str(schema.mask({"a": value}, found)) and "hunter2" in found


@pytest.mark.parametrize(
    "text",
    ["a = " + "[" * 5000, "a = " + "{b = " * 5000, "a" + ".b" * 50_000 + " = 1", "a = " + "1" * 5000],
    ids=range(4),
)
def test_a_monstrous_policy_gets_a_short_message(text):
    with pytest.raises(ConfigError) as raised:
        parse_policy(text)
    assert len(str(raised.value)) < 200


@pytest.mark.parametrize("text", ["-" * 9000 + "a", "a" + "+a" * 9000, "a" + " or a" * 9000, "'\ud800'"], ids=range(4))
def test_a_monstrous_expression_gets_a_message(text):
    with pytest.raises(ConfigError):
        Expression(text)
