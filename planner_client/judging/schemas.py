"""A tool's JSON Schema at work: mending, checking and masking arguments."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..core import codec
from ..core.files import is_id
from .expressions import Unworkable, number
from .schema_faults import Faults
from .schema_parts import TYPE_NAMES, Node, Parts, Place, types_of

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def parse_arguments(arguments: object, most: int = codec.MAX_BYTES) -> Any:
    """Arguments as JSON values, from Python values or from a model's text. Raises `codec.NotJSON`.

    Only what has exactly one reading is mended. Text that was cut off is never completed.
    """
    if isinstance(arguments, str):
        text = arguments.strip()
        if fenced := _FENCE.fullmatch(text):
            text = fenced[1].strip()
        arguments = codec.decode(text, most=most) if text else None
        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
            arguments = codec.decode(arguments, most=most)
    return {} if arguments is None else codec.loads(codec.encode(arguments, most=most, reveal=True))


def mask_all(value: Any) -> Any:
    """For arguments that no schema speaks for."""
    return dict.fromkeys(islice(value, 100), codec.MASK) if isinstance(value, dict) else codec.MASK


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _canonical(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Schema:
    def __init__(self, root: Node) -> None:
        self._root, self._parts = root, Parts(root)
        self._keyed: dict[tuple[int, int], list[Node]] = {}
        text = codec.dumps(root)
        self.has_secrets = '"format":"password"' in text or '"writeOnly":true' in text
        top = self._keyed_choices(root)
        properties = {name: node for choice in top for name, node in choice.get("properties", {}).items()}
        self.names = set(properties)
        self._decimals = [name for name, node in properties.items() if self._is_decimal(node)]
        self.defaults = self.canonical(
            {name: node["default"] for name, node in properties.items() if isinstance(node, dict) and "default" in node}
        )

    def check(self, arguments: Any) -> tuple[Any, str | None]:
        """The arguments, mended if need be, and what is still wrong with them."""
        if not isinstance(arguments, dict):
            return arguments, f"the arguments must be a JSON object, not {TYPE_NAMES[type(arguments)]}"
        if self._parts.whole.is_valid(arguments):
            return arguments, None
        arguments = _mend(arguments, self._parts.place("#"), 0)
        if self._parts.whole.is_valid(arguments):
            return arguments, None
        return arguments, Faults(self._parts, self.names).describe(arguments) or "they do not fit the tool's schema"

    def canonical(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """One spelling for each value, so that "9.50" and 9.5 make the same key."""
        spelled: dict[str, Any] = _canonical(arguments)
        for name in self._decimals:
            if spelled.get(name) is not None:
                try:
                    spelled[name] = str(number(spelled[name]).normalize())
                except (Unworkable, ArithmeticError):
                    continue
        return spelled

    def is_default(self, name: str, value: Any) -> bool:
        """Compared as JSON, in which true is not 1."""
        return self.defaults.get(name, ...) == value and codec.digest(self.defaults[name]) == codec.digest(value)

    def omitted(self, value: Any) -> Iterator[tuple[list[Any], Any]]:
        """The path and default of each field that the arguments leave out, where the schema gives it just one."""
        return self._omitted(value, self._parts.place("#"), [])

    def mask(self, arguments: Any, found: list[str] | None = None) -> Any:
        """The arguments without their secrets, which are added to `found`."""
        if not self.has_secrets:
            return arguments
        return _mask(arguments, self._parts.place("#"), [] if found is None else found)

    def _omitted(self, value: Any, place: Place, path: list[Any]) -> Iterator[tuple[list[Any], Any]]:
        choices = place.choices
        if isinstance(value, dict):
            choices = {pointer: node for pointer, node in choices.items() if "properties" in node}
            if len(choices) > 1:  # of a union, only those that the value is
                choices = {pointer: node for pointer, node in choices.items() if self._parts.passes(pointer, value)}
            offered: dict[str, list[Any]] = {}
            for choice in choices.values():
                for name, node in choice["properties"].items():
                    if name not in value and isinstance(node, dict) and node.get("default", codec.MASK) != codec.MASK:
                        offered.setdefault(name, []).append(node["default"])
            yield from (([*path, name], one) for name, (one, *more) in offered.items() if more.count(one) == len(more))
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list):
                child = place.child_within(choices, step) if step in place.fields else place.child(step)
                if child.choices:
                    yield from self._omitted(item, child, [*path, step])

    def _is_decimal(self, node: Any) -> bool:
        return {"number", "string"} <= types_of(self._keyed_choices(node))

    def _keyed_choices(self, node: Any, depth: int = 0) -> list[Node]:
        """The node and its alternatives, as far as keys see them. Were it to see further, stored keys would be lost."""
        if not isinstance(node, dict) or depth > 8:
            return []
        if known := self._keyed.get((id(node), depth)):
            return known
        others = [other for word in ("anyOf", "oneOf", "allOf") for other in node.get(word, ())]
        if str(node.get("$ref")).startswith("#"):
            target: Any = self._root
            for step in node["$ref"].split("/")[1:]:
                target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
            others.append(target)
        found = [node, *(choice for other in others for choice in self._keyed_choices(other, depth + 1))]
        self._keyed[id(node), depth] = once = list({id(choice): choice for choice in reversed(found)}.values())[::-1]
        return once


def without_secret_values(root: Node) -> Node:
    """The schema, with every secret in its defaults and examples masked."""
    if not Schema(root).has_secrets:
        return root
    copy: Node = codec.loads(codec.dumps(root))
    parts = Parts(copy)
    seen, ahead = set(), [parts.place("#")]
    while ahead:
        place = ahead.pop()
        if place in seen:
            continue
        seen.add(place)
        for node in place.choices.values():
            if "default" in node:
                node["default"] = _mask(node["default"], place, [], strays=False)
            if isinstance(node.get("examples"), list):
                node["examples"] = [_mask(example, place, [], strays=False) for example in node["examples"]]
        ahead += place.children()
    return copy


def _mend(value: Any, place: Place, depth: int) -> Any:
    """Reads numbers and JSON out of text, and drops a null that stands for "not given". What is valid stays."""
    if not place.choices:
        return value
    if "file_id" in place.required and is_id(value) and not place.takes(value):
        return {"file_id": value}
    if isinstance(value, str) and place.types and "string" not in place.types and not place.takes(value):
        try:
            read = codec.decode(value, depth=codec.MAX_DEPTH - depth)
        except codec.NotJSON:
            return value
        kind = TYPE_NAMES[type(_canonical(read))]
        if kind != "null" and (kind in place.types or (kind == "integer" and "number" in place.types)):
            value = read
    if not isinstance(value, list | dict) or (len(place.pointers) == 1 and place.takes(value)):
        return value
    if isinstance(value, list):
        return [_mend(item, place.child(index), depth + 1) for index, item in enumerate(value)]
    mended = {}
    for name, item in value.items():
        child = place.child(name)
        if item is not None or name in place.required or not child.types or child.takes(None):
            mended[name] = _mend(item, child, depth + 1)
    return mended


def _mask(value: Any, place: Place, found: list[str], strays: bool = True) -> Any:
    # A value where the schema expects none, or expects more structure, may be a misplaced secret.
    types = place.types
    stray = not place.pointers or (isinstance(value, str) and types & {"object", "array"} and "string" not in types)
    if value is not None and (place.is_secret or (stray and strays)):
        found += [codec.dumps(value), *_texts(value)] if not isinstance(value, str) else [value]
        return codec.MASK
    if isinstance(value, dict) and (types or place.fields or len(place.choices) > 1):
        return {name: _mask(item, place.child(name), found, strays) for name, item in value.items()}
    if isinstance(value, list) and (types or place.child(0).pointers):
        return [_mask(item, place.child(index), found, strays) for index, item in enumerate(value)]
    return value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
