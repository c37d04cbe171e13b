"""The parts of a JSON Schema: which of them speak of a value, and whether the value passes one.

A part is named by its JSON pointer, such as "#/properties/amount". Only the validator's yes or no is asked of a
whole value. That takes linear time, whereas its list of errors doubles with each level of a recursive union.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, time, timedelta
from functools import cached_property
from typing import Any

import jsonschema_rs

from ..core import codec
from ..core.errors import ConfigError
from .schema_outline import Node, Outline, step_into
from .values import READERS, LongNumber, kind_of

TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    LongNumber: "number",
    str: "string",
    list: "array",
    dict: "object",
}

_LOOKAROUND = re.compile(r"\(\?<?[=!]")
_REPEATED_SEARCH = re.compile(r"\((?:\?:)?\(\?<?[=!][^)]*[*+]")  # as in ^((?!.*x).)*$
_LONGEST_SEARCHED = 2000
# The RFCs refuse much that people and tools take, such as a time without a zone.
_FORMATS: dict[str, Callable[[str], bool]] = {
    "date-time": READERS[datetime].isinstance_python,
    "time": READERS[time].isinstance_python,
    "duration": READERS[timedelta].isinstance_python,
    "uri": lambda text: bool(re.match(r"\s*[A-Za-z][A-Za-z0-9+.-]*:", text)),
    "email": lambda text: "@" in text[1:-1],
}


class _BoundedPattern:
    """`pattern`, in a schema with lookarounds. One that is tried from every character takes quadratic time."""

    def __init__(self, parent: Node, pattern: str, path: object) -> None:
        self._pattern, self._validator = pattern, jsonschema_rs.validator_for({"pattern": pattern})
        self._is_slow = (_REPEATED_SEARCH if pattern.startswith("^") else _LOOKAROUND).search(pattern)

    def validate(self, value: Any) -> None:
        if self._is_slow and isinstance(value, str) and len(value) > _LONGEST_SEARCHED:
            raise ValueError(f"it is too long for its pattern, which takes up to {_LONGEST_SEARCHED:,} characters")
        if not self._validator.is_valid(value):
            raise ValueError(f'it does not match "{self._pattern}"')


def types_of(nodes: Iterable[Node]) -> set[str]:
    types: set[str] = set()
    for node in nodes:
        named = node.get("type", ())
        types.update([named] if isinstance(named, str) else named)
        types.update(TYPE_NAMES[type(option)] for option in node.get("enum", ()))
    return types


class Parts(Outline):
    def __init__(self, root: Node) -> None:
        super().__init__(root)
        self._options: dict[str, Any] = {"validate_formats": True, "formats": _FORMATS, "mask": "it", "offline": True}
        try:
            self.whole = jsonschema_rs.validator_for(root, **self._options)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ConfigError(f"The schema is not a valid JSON Schema: {str(error).splitlines()[0]}") from None
        if _LOOKAROUND.search(codec.dumps(root)):
            self._options["keywords"] = {"pattern": _BoundedPattern}
            self.whole = jsonschema_rs.validator_for(root, **self._options)
        self._places: dict[tuple[str, ...], Place] = {}
        self._validators: dict[str, Any] = {}
        self._keywords: dict[str, Any] = {}

    @cached_property
    def _compiled(self) -> Any:
        return jsonschema_rs.validator_map_for(self._root, **self._options)

    def passes(self, pointer: str, value: Any) -> bool:
        if pointer not in self._validators:
            self._validators[pointer] = self._compiled.get(pointer)
        validator = self._validators[pointer]
        return bool(validator.is_valid(value)) if validator else self.nodes.get(pointer) is not False

    def of_keywords(self, keywords: Node) -> Any:
        """A validator for a few keywords on their own, in this schema's draft."""
        if (text := codec.dumps(keywords)) not in self._keywords:
            draft = codec.present(**{"$schema": self._root.get("$schema")})
            self._keywords[text] = jsonschema_rs.validator_for({**keywords, **draft}, **self._options)
        return self._keywords[text]

    def targets(self, pointer: str) -> list[str]:
        """The parts that this one refers to."""
        references = (self.nodes[pointer].get(word) for word in ("$ref", "$dynamicRef", "$recursiveRef"))
        return [target for each in references if isinstance(each, str) and (target := self.pointer_of(each))]

    def children(self, pointer: str, step: str | int) -> list[str]:
        """What one part says of a field or an item."""
        node = self.nodes[pointer]
        if isinstance(step, int):
            first, rest = (
                ("items", "additionalItems") if isinstance(node.get("items"), list) else ("prefixItems", "items")
            )
            found = [step_into(pointer, first, step)] if step < len(node.get(first, ())) else []
        else:
            rest = "additionalProperties"
            found = [step_into(pointer, "properties", step)] if step in node.get("properties", ()) else []
            for pattern in node.get("patternProperties", ()):
                if self.of_keywords({"pattern": pattern}).is_valid(step):
                    found.append(step_into(pointer, "patternProperties", pattern))
        return found or ([f"{pointer}/{rest}"] if rest in node else [])

    def place(self, *pointers: str) -> "Place":
        if pointers not in self._places:
            self._places[pointers] = Place(self, pointers)
        return self._places[pointers]


class Place:
    """All that the schema may say of one spot in the arguments: some parts, and the alternatives within them."""

    def __init__(self, parts: Parts, pointers: tuple[str, ...]) -> None:
        self._parts = parts
        self.pointers = [pointer for pointer in pointers if parts.nodes[pointer] is not False]
        self.choices: dict[str, Node] = {}
        ahead = self.pointers[::-1]
        while ahead:
            pointer = ahead.pop()
            if pointer not in self.choices and isinstance(node := parts.nodes.get(pointer), dict):
                self.choices[pointer] = node
                ahead += reversed([*_alternatives(pointer, node), *parts.targets(pointer)])
        nodes = self.choices.values()
        self.types = types_of(nodes)
        self.is_secret = any(node.get("format") == "password" or node.get("writeOnly") for node in nodes)
        kinds = {kind_of(node) for node in nodes if "string" in types_of([node])}
        self.kind = kinds.pop() if len(kinds) == 1 else str
        """The type that the tool gets for text here."""
        self.required = {name for node in nodes for name in node.get("required", ())}
        self.fields = {name for node in nodes for name in node.get("properties", ())}
        tuples = (node.get(word) for node in nodes for word in ("prefixItems", "items"))
        self._tuple_length = max((len(items) for items in tuples if isinstance(items, list)), default=0)
        self._has_patterns = any("patternProperties" in node for node in nodes)
        self._children: dict[str | int | None, Place] = {}

    def takes(self, value: Any) -> bool:
        return any(self._parts.passes(pointer, value) for pointer in self.pointers)

    def describes(self, step: Any) -> bool:
        """Whether a value here can have this field or item. Fields beyond those listed must be allowed outright."""
        if isinstance(step, int):
            return not self.types or bool(self.types & {"array", "string"})
        if self.fields:
            return bool(self.child(step).pointers)
        return not self.types or "object" in self.types

    def choices_for(self, value: Any) -> dict[str, Node]:
        """The choices. For an object in a union, only those that it is."""
        if not isinstance(value, dict):
            return self.choices
        choices = {pointer: node for pointer, node in self.choices.items() if "properties" in node}
        if len(choices) < 2:
            return choices
        return {pointer: node for pointer, node in choices.items() if self._parts.passes(pointer, value)}

    def child(self, step: str | int) -> "Place":
        kind = min(step, self._tuple_length) if isinstance(step, int) else step if step in self.fields else None
        if kind not in self._children or (kind is None and self._has_patterns):
            self._children[kind] = self.child_within(self.choices, step)
        return self._children[kind]

    def children(self) -> Iterator["Place"]:
        """The place of each field and item that any choice describes."""
        for pointer, node in self.choices.items():
            words = (
                "properties",
                "patternProperties",
                "prefixItems",
                "items",
                "additionalItems",
                "additionalProperties",
            )
            for word in filter(node.__contains__, words):
                inner = node[word]
                steps = range(len(inner)) if isinstance(inner, list) else inner if word in words[:2] else None
                ends = [()] if steps is None else [(step,) for step in steps]
                found = [step_into(pointer, word, *end) for end in ends]
                yield from (self._parts.place(child) for child in found if child in self._parts.nodes)

    def child_within(self, choices: Iterable[str], step: str | int) -> "Place":
        return self._parts.place(*(child for choice in choices for child in self._parts.children(choice, step)))


def _alternatives(pointer: str, node: Node) -> Iterator[str]:
    for word in ("anyOf", "oneOf", "allOf"):
        yield from (step_into(pointer, word, index) for index in range(len(node.get(word, ()))))
    yield from (f"{pointer}/{word}" for word in ("then", "else") if word in node)
    for word in ("dependentSchemas", "dependencies"):
        yield from (step_into(pointer, word, name) for name in node.get(word, ()))
