"""Schemas in the subset that providers hold a model to while it writes."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ..judging.schema_outline import Outline
from .formats import Json
from .nodes import DEFINITIONS, nodes_of, noted, types_of

_KEPT = ("type", "enum", "const", "title", "description")
_KEPT_BY_OPENAI = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems")
_STRUCTURE = ("properties", "required", "additionalProperties", "items", "anyOf", "oneOf", "$ref", *DEFINITIONS)
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_OPENAI_PER_TOOL = Counter(properties=5000, choices=1000)
_OPENAI_DEPTH = 10
_ANTHROPIC_PER_REQUEST = Counter(tools=20, optional=24, unions=16)


class _TooLoose(Exception):
    """The schema allows something that no strict one can."""


class Strictness:
    """Narrows the schemas of one request, since Anthropic limits what they may hold together."""

    def __init__(self, *, anthropic: bool) -> None:
        self._anthropic, self._used = anthropic, Counter[str]()
        self._outline = Outline({})
        self._counts = Counter[str]()

    def narrow(self, schema: Json) -> Json | None:
        """None if the model would lose a way to call the tool, or the provider would refuse the schema."""
        self._outline, self._counts = Outline(schema), Counter(tools=1)
        try:
            if _is_open(schema):
                return None
            narrowed = self._node(schema, 0)
            for word in filter(schema.get, DEFINITIONS):
                narrowed[word] = {name: self._node(node, 1) for name, node in schema[word].items()}
            if self._anthropic:
                _refuse_recursion(narrowed)
        except (_TooLoose, CycleError):
            return None
        used = self._used + self._counts if self._anthropic else self._counts
        limits = _ANTHROPIC_PER_REQUEST if self._anthropic else _OPENAI_PER_TOOL
        if any(used[name] > most for name, most in limits.items()):
            return None
        self._used = used
        return narrowed

    def _node(self, node: Any, depth: int) -> Json:
        if not isinstance(node, dict) or "allOf" in node or depth > _OPENAI_DEPTH:
            raise _TooLoose
        kept = {word: value for word, value in node.items() if self._keeps(word, value)}
        if facts := {word: value for word, value in node.items() if word not in kept and word not in _STRUCTURE}:
            kept = noted(kept, "", facts)
        types, choices = types_of(node), node.get("anyOf") or node.get("oneOf")
        self._counts.update(choices=len(node.get("enum", ())), unions=bool(choices or len(types) > 1))
        if "$ref" in node or choices:
            if "properties" in node:
                raise _TooLoose
            about = {word: kept[word] for word in ("title", "description") if word in kept}
            if choices:
                return {**about, "anyOf": [self._node(choice, depth) for choice in choices]}
            reference = self._reference(node["$ref"])
            return {**about, "anyOf": [reference]} if about and not self._anthropic else {**about, **reference}
        if not types:
            raise _TooLoose
        if "array" in types:
            kept["items"] = self._node(node["items"], depth + 1)
        if "object" not in types:
            return kept
        if not _is_open(node):
            return kept | self._object(node, depth)
        if "string" in types:
            raise _TooLoose
        # The pool reads JSON that comes as text where the true schema takes no text.
        kept["type"] = [name if name != "object" else "string" for name in types] if types[1:] else "string"
        shape = {word: node[word] for word in ("properties", "additionalProperties") if node.get(word)}
        return noted(kept, "A JSON object, written as text.", shape)

    def _object(self, node: Json, depth: int) -> Json:
        properties = {name: self._node(child, depth + 1) for name, child in node.get("properties", {}).items()}
        required = node.get("required", [])
        optional = properties.keys() - set(required)
        self._counts.update(properties=len(properties), optional=len(optional))
        if not self._anthropic:  # OpenAI requires every argument, and the pool reads null as one that was left out
            properties |= {name: _or_null(properties[name]) for name in optional}
            required = list(properties)
        return {"properties": properties, "required": required, "additionalProperties": False}

    def _reference(self, reference: str) -> Json:
        steps = reference.split("/")
        is_definition = len(steps) == 3 and steps[1] in DEFINITIONS and self._outline.pointer_of(reference)
        if not (is_definition or (reference == "#" and not self._anthropic)):
            raise _TooLoose
        return {"$ref": reference}

    def _keeps(self, word: str, value: Any) -> bool:
        return (
            word in _KEPT
            or (word == "format" and value in _FORMATS)
            or (word in _KEPT_BY_OPENAI and not self._anthropic)
        )


def _is_open(node: Json) -> bool:
    """It takes names that it does not list."""
    named, others = node.get("properties", {}), node.get("additionalProperties")
    if node.get("patternProperties") or not named.keys() >= set(node.get("required", ())):
        return True
    return others is not False and not (others is None and named)


def _or_null(node: Json) -> Json:
    null = {"type": "null"}
    if "anyOf" in node:
        return node if null in node["anyOf"] else {**node, "anyOf": [*node["anyOf"], null]}
    return {"anyOf": [node, null]}


def _refuse_recursion(schema: Json) -> None:
    uses = {
        f"#/{word}/{name}": [inner["$ref"] for inner in nodes_of(node) if "$ref" in inner]
        for word in DEFINITIONS
        for name, node in schema.get(word, {}).items()
    }
    TopologicalSorter(uses).prepare()
