"""Tools as each provider takes them. The pool still checks every call against the tool's true schema."""

import re
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from ..judging.catalog import ToolSpec
from ..judging.schema_outline import Outline
from .formats import Format, Json, check_format
from .nodes import nodes_of, noted, types_of
from .strict import Strictness

_UNIONS = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = ("$ref", "$schema", "allOf", *_UNIONS, "enum", "const", "not", "if", "then", "else")
_ANTHROPIC_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def definitions(format: Format, tools: Sequence[ToolSpec], *, strict: bool = False) -> list[Any]:
    """With `strict`, each tool whose schema can be said in the provider's strict subset is marked strict."""
    check_format(format)
    strictness = Strictness(anthropic=format == "anthropic")
    made = []
    for tool in tools:
        schema = portable(tool.schema, anthropic=format == "anthropic")
        # An empty list of arguments is how many tools say that they take none.
        closed = {"additionalProperties": False, **schema} if "properties" in tool.schema else schema
        # In strict form each choice of a union would have to send the others' arguments too.
        narrowed = strictness.narrow(closed) if strict and not any(word in tool.schema for word in _UNIONS) else None
        named = {"name": tool.name, "description": tool.description, **({"strict": True} if narrowed else {})}
        if format == "anthropic":
            made.append({**named, "input_schema": narrowed or schema})
        elif format == "openai-chat":
            made.append({"type": "function", "function": {**named, "parameters": narrowed or schema}})
        else:  # strict is the default here
            made.append({"type": "function", "strict": False, **named, "parameters": narrowed or schema})
    return made


def portable(true: Json, *, anthropic: bool = True) -> Json:
    """A schema that allows all that `true` does, with one plain object at its top and `items` in each array."""
    root = deepcopy(true)
    schema = {word: value for word, value in root.items() if word not in _NOT_AT_THE_TOP}
    properties, required = _merged(root, outline := Outline(root), set())
    schema |= {"type": "object", "properties": properties, **({"required": required} if required else {})}
    if choices := [_merged(choice, outline, set())[1] for word in _UNIONS for choice in root.get(word, ())]:
        needs = "; or ".join(", ".join(names) or "none" for names in choices)
        schema = noted(schema, f"Give the arguments of one form. The forms require: {needs}.")
    odd = [name for name in properties if anthropic and not _ANTHROPIC_ARGUMENT.fullmatch(name)]
    if odd:  # Anthropic refuses such a name in a schema, but not in a call
        more = {name: properties.pop(name) for name in odd}
        schema = noted(schema, "It also takes these.", {"properties": more, "required": required})
        schema |= {"required": [name for name in required if name in properties], "additionalProperties": True}
    for node in nodes_of(schema):
        _give_items(node)
    outline = Outline(schema)
    for node in nodes_of(schema):
        if str(node.get("$ref")).startswith("#/") and not outline.pointer_of(node["$ref"]):
            del node["$ref"]  # it led into a part that was merged
    return schema


def _merged(node: Any, outline: Outline, followed: set[str]) -> tuple[Json, list[str]]:
    """Every argument that any form of `node` takes, and those that all forms require."""
    if not isinstance(node, dict):
        return {}, []
    parts = list(node.get("allOf", ()))
    if (reference := node.get("$ref")) and reference not in followed:
        parts.append(outline.target_of(reference))
        followed.add(reference)
    every = [(node.get("properties", {}), node.get("required", []))]
    every += [_merged(part, outline, followed) for part in parts]
    some = [_merged(choice, outline, followed) for word in _UNIONS for choice in node.get(word, ())]
    required = [name for _, names in every for name in names]
    required += [name for _, names in some[:1] for name in names if all(name in others for _, others in some)]
    offered: dict[str, list[Any]] = {}
    for properties, _ in every + some:
        for name, child in properties.items():
            offered.setdefault(name, []).append(child if isinstance(child, dict) else {})
    return {name: _any_of(children) for name, children in offered.items()}, list(dict.fromkeys(required))


def _give_items(node: Json) -> None:
    rest = node.get("items")
    places = node.pop("prefixItems", None)
    if isinstance(rest, list):  # how older drafts spell a tuple
        places, rest = rest, node.pop("additionalItems", None)
    if places:
        is_closed = rest is False or node.get("maxItems") == len(places)
        node["items"] = _any_of([*places, *([] if is_closed else [rest])])
        if "anyOf" in node["items"] or not is_closed:
            node |= noted(node, "Its first items are, in order:", places)
    elif "array" in types_of(node) and not isinstance(rest, dict):
        node["items"] = {}


def _any_of(choices: Sequence[Any]) -> Json:
    distinct = list({repr(choice): choice if isinstance(choice, dict) else {} for choice in choices}.values())
    return {} if {} in distinct else distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
