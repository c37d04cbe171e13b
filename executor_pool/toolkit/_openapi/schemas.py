"""OpenAPI's schemas as the JSON Schema of a tool's arguments.

The API has the last word on what is valid. So where a description is unclear, the schema lets more pass, never less.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import jsonschema_rs
from pydantic import TypeAdapter

from planner_client.core import codec
from planner_client.core.files import File

from .._mounts import MAX_SCHEMA_BYTES
from .document import Document, Odd, objects_in

Node = dict[str, Any]

FILE: Node = TypeAdapter(File).json_schema()

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = [f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")]
_KEPT: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_BOUNDS, (int, float)),
    **dict.fromkeys(_COUNTS, (int,)),
    **dict.fromkeys(("description", "format", "pattern", "contentEncoding"), (str,)),
    **dict.fromkeys(("uniqueItems", "writeOnly", "deprecated"), (bool,)),
    **dict.fromkeys(("enum", "required"), (list,)),
    "type": (str, list),
    "dependentRequired": (dict,),
    "const": (str, int, float, bool, list, dict, type(None)),
}
"""The keywords that are copied, if their value has one of these types."""
_WITH_SCHEMA = {"items", "additionalProperties", "unevaluatedProperties", "propertyNames", "contains", "not"}
_WITH_SCHEMA |= {"unevaluatedItems", "if", "then", "else"}
_WITH_LIST = {"allOf", "anyOf", "oneOf", "prefixItems"}
_WITH_NAMED = {"properties", "patternProperties", "dependentSchemas"}


class _Reference(NamedTuple):
    pointer: str
    has_files: bool


class _Definition(NamedTuple):
    schema: Any
    size: int
    references: list[_Reference]


class Schemas:
    """Converts each schema that is referred to just once, however many operations use it."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[_Reference, str] = {}
        self._definitions: dict[_Reference, _Definition] = {}
        self._met: list[_Reference] = []

    def begin(self) -> None:
        """Starts on another operation."""
        self._met = []

    def convert(self, schema: Any, *, has_files: bool = False) -> Node:
        """With `has_files`, what is binary is a file."""
        converted = self._convert(self._document.resolved(schema), has_files)
        return converted if isinstance(converted, dict) else {}

    def definitions(self) -> Node:
        """The `$defs` for all that was converted since `begin`."""
        ahead, found, size = self._met, {}, 0
        while ahead:
            if (name := self._names[reference := ahead.pop()]) in found:
                continue
            if reference not in self._definitions:
                self._met = []
                schema = self._convert(self._document.at(reference.pointer), reference.has_files)
                self._definitions[reference] = _Definition(schema, len(codec.dumps(schema)), self._met)
            found[name], more_size, more = self._definitions[reference]
            ahead, size = ahead + more, size + more_size
            if size > MAX_SCHEMA_BYTES:
                raise Odd(f"Its schema would take over {MAX_SCHEMA_BYTES:,} bytes, which is the limit.")
        return dict(sorted(found.items()))

    def _convert(self, given: Any, has_files: bool) -> Any:
        if not isinstance(given, Mapping):
            return given is not False
        if has_files and _is_binary(given):
            return {**FILE, **codec.present(description=given.get("description"))}
        schema: Node = {}
        for word, value in given.items():
            if type(value) in _KEPT.get(word, ()):
                schema[word] = value
            elif word == "$ref":
                schema[word] = f"#/$defs/{self._name(value, has_files)}"
            elif word in _WITH_SCHEMA:
                schema[word] = self._convert(value, has_files)
            elif word in _WITH_LIST and isinstance(value, list) and value:
                schema[word] = [self._convert(each, has_files) for each in value]
            elif word in _WITH_NAMED and isinstance(value, Mapping):
                schema[word] = {str(name): self._convert(each, has_files) for name, each in value.items()}
        if "properties" in schema or "required" in schema:
            self._drop_read_only(given, schema)
        return _mended(given, schema)

    def _name(self, pointer: Any, has_files: bool) -> str:
        self._document.at(pointer)
        self._met.append(reference := _Reference(pointer, has_files))
        if reference not in self._names:
            # It must not depend on other operations, or a change to those would change this one's schema.
            home, _, last = pointer.rpartition("/")
            name = re.sub(r"[^\w.-]", "_", last, flags=re.ASCII)
            is_plain = home == "#/components/schemas" and name == last and not has_files
            self._names[reference] = name if is_plain else f"{name}_{codec.digest(*reference)[:8]}"
        return self._names[reference]

    def _drop_read_only(self, given: Mapping[str, Any], schema: Node) -> None:
        """A request has no field that only answers have, even if the schema requires it."""
        dropped, ahead, seen = set[str](), [given], set[str]()
        while ahead:
            node = ahead.pop()
            if isinstance(reference := node.get("$ref"), str) and reference not in seen:
                seen.add(reference)
                ahead += objects_in([self._document.at(reference)])
            ahead += objects_in(node.get("allOf"))
            for fields in objects_in([node.get("properties")]):
                dropped.update(str(name) for name, field in fields.items() if self._is_read_only(field))
        for name in dropped:
            schema.get("properties", {}).pop(name, None)
        if "required" in schema:
            schema["required"] = [name for name in dict.fromkeys(map(str, schema["required"])) if name not in dropped]

    def _is_read_only(self, field: Any) -> bool:
        field = self._document.resolved(field)
        return isinstance(field, Mapping) and field.get("readOnly") is True


def _is_binary(given: Mapping[str, Any]) -> bool:
    is_raw = "contentMediaType" in given and not given.keys() & {"contentEncoding", "contentSchema"}
    return is_raw or given.get("format") == "binary" or given.get("type") == "file"


def _mended(given: Mapping[str, Any], schema: Node) -> Node:
    """Rewrites what 3.0 spells in its own way, and loosens what descriptions often get wrong."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if given.get(exclusive) is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if "oneOf" in schema:  # its choices often overlap, and a value that fits two would be refused
        choices = {"anyOf": schema.pop("oneOf")}
        schema |= {"allOf": [*schema.get("allOf", ()), choices]} if "anyOf" in schema else choices
    if "pattern" in schema and not _is_pattern(schema["pattern"]):
        del schema["pattern"]
    is_secret = schema.get("format") == "password" or schema.get("writeOnly")
    if given.get("default") is not None and not is_secret:
        # The API fills it in. As a keyword, a deploy could make the pool send it, and so overwrite a field in a PATCH.
        schema["description"] = f"{schema.get('description', '')} Default: {codec.dumps(given['default'])}.".lstrip()
    if given.get("nullable") is not True:
        return schema
    if schema.keys() & {"$ref", "allOf", "anyOf", "const"} or not isinstance(schema.get("type"), str):
        return {**codec.present(description=schema.pop("description", None)), "anyOf": [schema, {"type": "null"}]}
    if None not in schema.get("enum", [None]):
        schema["enum"] = [*schema["enum"], None]
    return {**schema, "type": list(dict.fromkeys([schema["type"], "null"]))}


@lru_cache(1024)
def _is_pattern(pattern: str) -> bool:
    """Descriptions have patterns in the dialects of Java, Ruby and others."""
    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True
