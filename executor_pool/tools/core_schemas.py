"""Reads pydantic's core schema of a tool's arguments, to find what their JSON Schema does not tell."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic import SecretStr

from planner_client.core import codec
from planner_client.core.files import File

Core = dict[str, Any]

NOT_SCHEMAS = ("default", "metadata", "serialization", "expected", "members", "config", "custom_error_context")
"""The members of a node that hold no further nodes."""
OBJECTS = ("model-fields", "typed-dict", "dataclass-args")
EMPTY_FACTORIES = (list, dict, set, frozenset, tuple, str, int)
"""What these make is known beforehand, and is published like any other default."""

_WRAPPERS = ("model", "dataclass", "default", "model-field", "typed-dict-field", "dataclass-field")
_AS_SENT = ("none", "bool", "int", "float", "str", "literal", "enum", "date")
_RESPELLED = ("decimal", "uuid", "datetime", "time", "timedelta")
_CHANGING = (
    *("to_lower", "to_upper", "strip_whitespace", "str_to_lower", "str_to_upper", "str_strip_whitespace"),
    *("post_init", "custom_init", "on_error", "val_temporal_unit"),
)


class CoreSchema:
    """That of the model whose fields are a tool's arguments."""

    def __init__(self, root: Core) -> None:
        self.root = root
        self._definitions = {node["ref"]: node for node in root.get("definitions", ())}

    def inner(self, node: Core) -> Core:
        """Looks through what cannot change a value before it is checked."""
        while True:
            if node["type"] == "definition-ref":
                node = self._definitions[node["schema_ref"]]
            elif node["type"] in (*_WRAPPERS, "function-after", "definitions"):
                node = node["schema"]
            else:
                return node

    def tags(self, model: Core) -> dict[str, list[Any]]:
        """A model's literal fields, by the names that a caller gives them."""
        return {
            name_in_schema(name, field): inner["expected"]
            for name, field in fields_of(self.inner(model)).items()
            if (inner := self.inner(field))["type"] == "literal"
        }

    def interpreted(self) -> set[str]:
        """The arguments whose values only the tool's own code can tell, as where a validator lowers a text."""
        fields = fields_of(self.inner(self.root)).items()
        return {name_in_schema(name, field) for name, field in fields if not self._is_told(field, set())}

    def made(self) -> set[str]:
        """The names of the fields, at any depth, whose default a function makes."""
        return {
            name_in_schema(name, field)
            for node in nodes_in(self.root)
            for name, field in fields_of(node).items()
            if field.get("init", True) and field["schema"].get("default_factory", list) not in EMPTY_FACTORIES
        }

    def names(self) -> dict[type, dict[str, str]]:
        """By class, the name in the JSON Schema of each field. Those of all typed dicts are under `dict`."""
        names: dict[type, dict[str, str]] = {dict: {}}
        for node in nodes_in(self.root):
            if node["type"] in ("model", "dataclass", "typed-dict"):
                box = next((inner for inner in nodes_in(node) if inner["type"] in OBJECTS), node)
                known = names.setdefault(dict if node["type"] == "typed-dict" else node["cls"], {})
                known |= {name: name_in_schema(name, field) for name, field in fields_of(box).items()}
        return names

    def reshapes(self) -> bool:
        """Whether any of the tool's validators sees a value before pydantic does."""
        early = (node for node in nodes_in(self.root) if node["type"] in ("function-before", "function-wrap"))
        return not all(map(_only_checks, early))

    def _is_told(self, node: Core, seen: set[str]) -> bool:
        """Whether the JSON Schema alone tells what value the tool gets. Whatever is not known to be so is not."""
        if any(node.get(option) or node.get("config", {}).get(option) for option in _CHANGING) or _is_relabelled(node):
            return False
        parts: list[Core | None]
        match kind := node["type"]:
            case "definition-ref":
                is_new = node["schema_ref"] not in seen
                seen.add(node["schema_ref"])
                parts = [self._definitions[node["schema_ref"]]] if is_new else []
            case "default" if not _is_published(node):
                return False
            case "function-before" | "function-after" if _only_checks(node):
                parts = [] if node["schema"].get("cls") is File else [node["schema"]]
            case "lax-or-strict" | "json-or-python":
                parts = [node.get("lax_schema") or node["json_schema"]]
            case "list":
                parts = [node.get("items_schema")]
            case "tuple":
                parts = node["items_schema"]
            case "dict" if self.inner(node.get("keys_schema", {"type": "any"}))["type"] in ("any", "str", "literal"):
                parts = [node.get("keys_schema"), node.get("values_schema")]
            case "tagged-union" if not callable(node["discriminator"]):
                parts = list(node["choices"].values())
            case "union" if node.get("mode", "smart") == "smart" and self._are_told_apart(choices_of(node)):
                parts = [*choices_of(node)]
            case _ if kind in OBJECTS:
                parts = [*fields_of(node).values(), node.get("extras_schema")]
            case _ if kind in (*_WRAPPERS, "nullable"):
                parts = [node["schema"]]
            case _:
                return kind in ("any", *_AS_SENT, *_RESPELLED)
        return all(self._is_told(part, seen) for part in parts if part)

    def _are_told_apart(self, choices: list[Core]) -> bool:
        """Whether a value's type in JSON, or its tag, says which of a union's choices pydantic will take."""
        kinds = [self.inner(choice)["type"] for choice in choices]
        scalars = [kind for kind in kinds if kind in (*_AS_SENT, *_RESPELLED)]
        lists = [kind for kind in kinds if kind in ("list", "tuple")]
        objects = [choice for choice, kind in zip(choices, kinds, strict=True) if kind in (*OBJECTS, "dict")]
        tags = [self.tags(choice) for choice in objects]
        return (
            len(scalars) + len(lists) + len(objects) == len(choices)
            and (len(scalars) < 2 or set(scalars) <= set(_AS_SENT))
            and len(lists) < 2
            and (len(objects) < 2 or any(all(name in each for each in tags) for name in tags[0]))
        )


def nodes_in(node: Any) -> Iterator[Core]:
    """A node and all those within it, outer ones first. References are not followed."""
    if isinstance(node, dict):
        is_node = isinstance(node.get("type"), str)
        if is_node:
            yield node
        node = [item for name, item in node.items() if not (is_node and name in NOT_SCHEMAS)]
    for item in node if isinstance(node, list | tuple) else ():
        yield from nodes_in(item)


def fields_of(node: Core) -> dict[str, Core]:
    fields = node["fields"] if node["type"] in OBJECTS else {}
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def choices_of(union: Core) -> list[Core]:
    return [choice[0] if isinstance(choice, tuple) else choice for choice in union["choices"]]


def name_in_schema(name: str, field: Core) -> str:
    """A field's first alias that is a plain name, or else its own."""
    alias = field.get("validation_alias", name)
    paths = [[alias]] if isinstance(alias, str) else alias
    return next((path[0] for path in paths if isinstance(path, list) and len(path) == 1), name)


def _only_checks(node: Core) -> bool:
    """Whether a validator leaves the value what it was: it checks a bound, wraps a secret or finds a file."""
    function = node["function"]["function"]
    if isinstance(function, partial):
        return bool(function.func.__module__ == "pydantic._internal._validators")
    return function is SecretStr or node["schema"].get("cls") is File


def _is_relabelled(node: Core) -> bool:
    """Whether the JSON Schema was changed by hand in a way that could give a value another meaning."""
    metadata = node.get("metadata", {})
    extra = metadata.get("pydantic_js_extra", {})
    if callable(extra) or metadata.get("pydantic_js_annotation_functions"):
        return True
    return "default" in extra or extra.get("format", "password") != "password"


def _is_published(default: Core) -> bool:
    if "default_factory" in default:
        return default["default_factory"] in EMPTY_FACTORIES
    try:
        return codec.MASK not in codec.encode(default.get("default"))
    except codec.NotJSON:
        return False
