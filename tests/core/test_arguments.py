"""Properties of the checks and expressions that run before a claim."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planner_client import Call
from planner_client.core import codec
from planner_client.judging.catalog import Catalog
from planner_client.judging.expressions import Expression, Template, Unworkable
from planner_client.judging.submission import Submission

from .tools import registry

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8)
names = st.sampled_from(["order_id", "amount", "line", "sku", "total", "on", "value", "id"])
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner), max_leaves=8)
CATALOG = Catalog("1", "salt", {name: tool.spec for name, tool in registry._tools.items()})


def prepared(tool, arguments):
    return Submission(Call(tool, arguments), "tester").prepare(CATALOG)


@quick
@given(st.sampled_from(["refund", "buy", "echo", "lookup", "nope"]), values)
def test_any_arguments_are_either_valid_or_rejected(tool, arguments):
    item = codec.loads(codec.dumps(prepared(tool, arguments)))
    kept = codec.loads(item["input"])["arguments"]
    assert "rejection" in item or CATALOG.tools[tool].parsed.schema.check(kept) == (kept, None)


@quick
@given(st.dictionaries(st.text(max_size=3), st.integers(), max_size=5))
def test_the_order_of_keys_makes_no_other_call(value):
    turned = dict(reversed(value.items()))
    first, second = (prepared("echo", {"value": each})["action"]["fingerprint"] for each in (value, turned))
    assert first == second != prepared("echo", {"value": [value]})["action"]["fingerprint"]


def test_true_is_not_the_same_call_as_one():
    assert len({prepared("echo", {"value": value})["action"]["fingerprint"] for value in (True, 1, "1", None)}) == 4


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("amount > 100", True),
        ("amount <= 100.5", True),
        ("100 < amount < 101 and ctx.tenant != 'acme'", False),
        ("order.lines[0].sku in ['pen', 'ink']", True),
        ("len(order.lines) * 2 + max(absent or 0, 3)", 5),
        ("chars(order.lines)", 15),
        ("not ctx.metadata.vip", True),
    ],
)
def test_expressions(text, expected):
    scope = {"amount": "100.50", "order": {"lines": [{"sku": "pen"}]}, "ctx": {"tenant": "acme", "metadata": None}}
    assert Expression(text)(scope) == expected


def test_an_expression_without_a_value_says_so():
    with pytest.raises(Unworkable):
        Expression("amount > 100")({"amount": "NaN"})


def test_a_templates_fields_do_not_run_together():
    template = Template("{a}-{b}")
    assert template({"a": "x-y", "b": "z"}) != template({"a": "x", "b": "y-z"})


def test_importing_the_client_loads_nothing_of_the_pool():
    code = (
        "import sys, planner_client; print(*{'celery', 'sqlalchemy', 'executor_pool', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
