"""Tools as the functions of a program: their names, and their signatures for a model and for the type checker."""

import keyword
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..core.codec import digest
from .catalog import ToolSpec
from .schema_outline import Outline

# Names that a program needs for itself. The list is fixed, so that planners and workers on any Python agree.
_TAKEN = """abs aiter all anext any ascii asyncio bin bool bytearray bytes callable chr classmethod compile complex
delattr dict dir divmod enumerate eval exec filter float format frozenset getattr globals hasattr hash hex id input
int isinstance issubclass iter len list locals map max memoryview min next object oct open ord pow print property
range repr reversed round set setattr slice sorted staticmethod str sum super tuple type vars zip"""
_RESERVED = frozenset([*_TAKEN.split(), *keyword.kwlist])
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_DEEPEST, _MOST_PARTS, _MOST_CHOICES = 4, 200, 12


def functions_of(tools: Sequence[ToolSpec]) -> dict[str, ToolSpec]:
    """The tools that a program can call, by the names of their functions."""
    named = [(_identifier(tool.name), tool) for tool in tools if tool.program is None]
    uses = Counter(name for name, _ in named)
    return {
        name if uses[name] == 1 or name == tool.name else f"{name}_{digest(tool.name)[:6]}": tool
        for name, tool in named
    }


def with_signatures(tools: list[ToolSpec]) -> list[ToolSpec]:
    """If one of the tools runs programs, each other's description ends with its signature."""
    if not (runner := next((tool for tool in tools if tool.program is not None), None)):
        return tools
    lines = {
        tool.name: f"\n\nIn a program: async def {name}{ShownSignature(tool, runner)}"
        for name, tool in functions_of(tools).items()
    }
    return [replace(tool, description=(tool.description + lines.get(tool.name, "")).lstrip()) for tool in tools]


def _identifier(tool: str) -> str:
    name = re.sub(r"\W", "_", tool)
    return f"tool_{name}" if name[0].isdigit() else f"{name}_" if name in _RESERVED else name


class ShownSignature:
    """A tool's parameters and result as a model reads them, with each object's fields in place."""

    def __init__(self, tool: ToolSpec, runner: ToolSpec) -> None:
        self._schema = tool.schema
        self._returns = (runner.program or {}).get("returns", {}).get(tool.name, {})
        self._schema_outline, self._returns_outline = Outline(self._schema), Outline(self._returns)
        self._parts_left = _MOST_PARTS

    def __str__(self) -> str:
        schema, parameters = self._schema, []
        properties = schema.get("properties", {})
        for name, part in properties.items():
            if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
                default = "" if name in schema.get("required", ()) else " = ..."
                parameters.append(f"{name}: {self._type(part, schema, 0)}{default}")
        is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
        takes_more = len(parameters) < len(properties) or not is_closed
        listed = ["*"] * bool(parameters) + parameters + ["**_more: Any"] * takes_more
        self._parts_left = _MOST_PARTS
        return f"({', '.join(listed)}) -> {self._type(self._returns, self._returns, 0)}"

    def _type(self, part: Any, root: dict[str, Any], depth: int) -> str:
        self._parts_left -= 1
        if not isinstance(part, dict) or depth > _DEEPEST or self._parts_left < 0:
            return "Any"
        if isinstance(reference := part.get("$ref"), str):
            outline = self._returns_outline if root is self._returns else self._schema_outline
            return self._type(outline.target_of(reference), root, depth)
        if choices := self._choices(part):
            return choices
        kinds = part.get("type")
        if isinstance(kinds, str):
            return self._of_kind(kinds, part, root, depth)
        members = [part | {"type": kind} for kind in kinds] if kinds else part.get("anyOf") or part.get("oneOf") or [{}]
        types = dict.fromkeys(self._type(member, root, depth) if member else "Any" for member in members)
        return "Any" if "Any" in types else " | ".join(types)

    def _of_kind(self, kind: str, part: dict[str, Any], root: dict[str, Any], depth: int) -> str:
        is_result = root is self._returns
        if kind == "array":
            items = {} if "prefixItems" in part else part.get("items")
            return self._list(self._type(items, root, depth + 1), is_result)
        if kind != "object":
            return _SCALARS.get(kind, "Any")
        if not part.get("properties") or (is_result and part.get("additionalProperties")):
            return self._object({}, is_result)
        fields = {name: self._type(field, root, depth + 1) for name, field in part["properties"].items()}
        return self._object(fields, is_result)

    def _choices(self, part: dict[str, Any]) -> str | None:
        values = [part["const"]] if "const" in part else part.get("enum", ())
        is_short = 0 < len(values) <= _MOST_CHOICES and all(isinstance(value, str | int | None) for value in values)
        return f"Literal[{', '.join(map(repr, values))}]" if is_short else None

    def _list(self, item: str, is_result: bool) -> str:
        return f"list[{item}]"

    def _object(self, fields: dict[str, str], is_result: bool) -> str:
        return "{" + ", ".join(f"{name!r}: {kind}" for name, kind in fields.items()) + "}" if fields else "dict"


class CheckedSignature(ShownSignature):
    """The same as valid Python. Its parameters take all that the tool may, since the pool checks each call too."""

    def __init__(self, tool: ToolSpec, runner: ToolSpec, definitions: list[str]) -> None:
        """The types that it names are added to `definitions`."""
        super().__init__(tool, runner)
        self._definitions = definitions

    def _choices(self, part: dict[str, Any]) -> str | None:
        return None

    def _list(self, item: str, is_result: bool) -> str:
        return f"list[{item}]" if is_result else f"Sequence[{item}]"

    def _object(self, fields: dict[str, str], is_result: bool) -> str:
        if not (fields and is_result):
            return "dict[str, Any]" if is_result else "Mapping[Any, Any]"
        name = f"Output{len(self._definitions) + 1}"
        self._definitions.append(f"{name} = TypedDict({name!r}, {super()._object(fields, is_result)})")
        return name
