"""Finding one's way in a JSON Schema."""

from collections.abc import Iterator
from typing import Any

from ..core.codec import dumps
from .formats import Json

DEFINITIONS = ("$defs", "definitions")

_BY_NAME = ("properties", "patternProperties", "dependentSchemas", *DEFINITIONS)
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "if", "then", "else")


def nodes_of(node: Any) -> Iterator[Json]:
    """A schema and each schema within it. A node may be changed when it is yielded."""
    if isinstance(node, list):
        for item in node:
            yield from nodes_of(item)
    elif isinstance(node, dict):
        yield node
        yield from nodes_of([child for word in _BY_NAME for child in node.get(word, {}).values()])
        yield from nodes_of([node[word] for word in _NESTED if word in node])


def types_of(node: Json) -> list[str]:
    named = node.get("type", [])
    return [named] if isinstance(named, str) else list(named)


def noted(node: Json, words: str, facts: object = None) -> Json:
    """The node, with what a provider's schemas cannot say added to its description."""
    parts = node.get("description"), words, dumps(facts) if facts else ""
    return {**node, "description": " ".join(filter(None, parts))}
