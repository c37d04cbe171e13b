"""How a tool's schema reads as a function's signature."""

import pytest

from planner_client import ToolSpec
from planner_client.judging.signatures import ShownSignature

RUNNER = ToolSpec("run_code", "", {}, program={})


@pytest.mark.parametrize(
    ("reference", "shown"),
    [
        ("#/$defs/Id", "int"),
        ("#/definitions/Name", "str"),
        ("#/$defs/a~1b", "bool"),
        ("#/$defs/Circle", "Any"),
        ("#/$defs/Missing", "Any"),
    ],
)
def test_a_parameter_has_the_type_that_its_reference_leads_to(reference, shown):
    schema = {
        "properties": {"value": {"$ref": reference}},
        "required": ["value"],
        "additionalProperties": False,
        "$defs": {"Id": {"type": "integer"}, "a/b": {"type": "boolean"}, "Circle": {"$ref": "#/$defs/Circle"}},
        "definitions": {"Name": {"type": "string"}},
    }
    assert str(ShownSignature(ToolSpec("look", "", schema), RUNNER)) == f"(*, value: {shown}) -> Any"
