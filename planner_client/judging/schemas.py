"""A tool's JSON Schema at work: mending, checking, reading and masking arguments."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

from ..core import codec
from ..core.errors import did_you_mean
from ..core.files import ID_PATTERN, Reference, is_id
from .expressions import Path
from .schema_faults import Faults, field_name
from .schema_outline import Node
from .schema_parts import TYPE_NAMES, Parts, Place
from .values import ExactObject, LongNumber, canonical, kind_of, read_as, with_long_numbers

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def parse_arguments(arguments: object, most: int = codec.MAX_BYTES, secrets: list[str] | None = None) -> Any:
    """Arguments as JSON values, from Python values or from a model's text. Raises `codec.NotJSON`.

    Only what has exactly one reading is mended. Text that was cut off is never completed.
    Values such as a `SecretStr` are written out, and added to `secrets`.
    """
    if isinstance(arguments, str):
        text = arguments.strip()
        if fenced := _FENCE.fullmatch(text):
            text = fenced[1].strip()
        arguments = codec.decode(text, most=most) if text else None
        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
            arguments = codec.decode(text := arguments, most=most)
        arguments = with_long_numbers(text, arguments)
    encoded = codec.encode({} if arguments is None else arguments, most=most, reveal=[] if secrets is None else secrets)
    return ExactObject(arguments) if isinstance(arguments, ExactObject) else codec.loads(encoded)


def mask_all(value: Any) -> Any:
    """For arguments that no schema speaks for."""
    return dict.fromkeys(islice(value, 100), codec.MASK) if isinstance(value, dict) else codec.MASK


class Schema:
    """Checks, mends, reads and masks arguments by one tool's JSON Schema."""

    def __init__(self, root: Node) -> None:
        self._parts = Parts(root)
        self._top = self._parts.place("#")
        text = codec.dumps(root)
        self.has_secrets = '"format":"password"' in text or '"writeOnly":true' in text
        self.has_defaults = '"default":' in text
        self.has_secret_defaults = self.has_secrets and codec.MASK in text
        self._kinds = {kind_of(node) for node in self._parts.nodes.values() if isinstance(node, dict)} - {str}
        self.names = self._top.fields
        described = (node.get("properties", {}) for node in self._top.choices.values())
        self.defaults = {
            name: node["default"]
            for fields in described
            for name, node in fields.items()
            if isinstance(node, dict) and "default" in node
        }
        self._default_values = canonical(self.values(self.defaults))

    def check(self, arguments: Any) -> tuple[Any, str | None]:
        """The arguments, mended if need be, and what is still wrong with them."""
        if not isinstance(arguments, dict):
            return arguments, f"the arguments must be a JSON object, not {TYPE_NAMES[type(arguments)]}"
        checked = codec.loads(codec.dumps(arguments)) if isinstance(arguments, ExactObject) else arguments
        if not self._parts.whole.is_valid(checked):
            checked = _mend(checked, self._top, 0)
            if not self._parts.whole.is_valid(checked):
                return checked, Faults(self._parts).describe(checked) or "they do not fit the tool's schema"
        if checked is not arguments and Decimal in self._kinds:
            checked = _with_all_digits(checked, arguments, self._top)
        return checked, None

    def values(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the tool gets them, as far as the schema tells: see values.py."""
        return _read(arguments, self._top) if self._kinds else arguments

    def with_decimals(self, values: dict[str, Any]) -> dict[str, Any]:
        """Values that the tool's own code has made, with a plain number as a `Decimal` where the schema has one."""
        return _read(values, self._top, reads_text=False) if Decimal in self._kinds else values

    def takes_number_or_text(self, name: str) -> bool:
        return {"number", "string"} <= self._top.child(name).types

    def tells_apart(self, name: str) -> bool:
        """Whether the tool can get both a number and its text as this argument."""
        place = self._top.child(name)
        takes_both = not place.types or ("string" in place.types and not place.types.isdisjoint(("number", "integer")))
        return bool(place.pointers) and takes_both and place.kind is str

    def is_default(self, name: str, spelled: Any) -> bool:
        """Whether this canonical value is the argument's default. They are compared as JSON, where true is not 1."""
        default = self._default_values.get(name, ...)
        return default == spelled and codec.digest(default) == codec.digest(spelled)

    def omitted(self, arguments: Any) -> Iterator[tuple[list[Any], Any]]:
        """The path and default of each field that the arguments leave out, where the schema gives it just one.

        A secret default is given as the mask.
        """
        return _omitted(arguments, self._top, [])

    def mask(self, arguments: Any, found: list[str] | None = None) -> Any:
        """The arguments without their secrets, which are added to `found`."""
        if not self.has_secrets:
            return arguments
        return _mask(arguments, self._top, [] if found is None else found)

    def fault_in_path(self, path: Path) -> str | None:
        """Why no arguments can have a value at this path into one of them, if that is so."""
        place = self._top.child(path[0])
        for depth, step in enumerate(path[1:], 1):
            is_file = any(node.get("pattern") == ID_PATTERN for node in place.child("file_id").choices.values())
            fields = place.fields | (Reference.__annotations__.keys() if is_file else set())
            if not (step in fields or place.describes(step)):
                hint = fields and (did_you_mean(str(step), fields) or f" It has: {', '.join(sorted(fields))}.")
                return f"{field_name(list(path[:depth]))} has no {step!r}.{hint or ''}"
            place = place.child(step)
        return None


def _inner(value: Any, place: Place) -> Iterator[tuple[Any, Any, Place]]:
    """Each field or item of an object or a list: its name or index, its value and its place."""
    choices = place.choices_for(value)
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield step, item, place.child_within(choices, step) if step in place.fields else place.child(step)


def _omitted(value: Any, place: Place, path: list[Any]) -> Iterator[tuple[list[Any], Any]]:
    if isinstance(value, dict):
        offered: dict[str, list[Any]] = {}
        for choice in place.choices_for(value).values():
            for name, node in choice["properties"].items():
                if name not in value and isinstance(node, dict) and "default" in node:
                    offered.setdefault(name, []).append(node["default"])
        yield from (([*path, name], one) for name, (one, *more) in offered.items() if more.count(one) == len(more))
    for step, item, child in _inner(value, place):
        if isinstance(item, dict | list) and child.choices:
            yield from _omitted(item, child, [*path, step])


def _read(value: Any, place: Place, reads_text: bool = True) -> Any:
    if not (isinstance(value, dict | list) and place.choices):
        is_spelled = reads_text if isinstance(value, str) else place.kind is Decimal and type(value) in (int, float)
        return read_as(place.kind, value) if is_spelled and place.kind is not str else value
    inner = {step: _read(item, child, reads_text) for step, item, child in _inner(value, place)}
    return inner if isinstance(value, dict) else list(inner.values())


def _with_all_digits(value: Any, sent: Any, place: Place) -> Any:
    """A decimal that was sent as a number, and that a float cannot hold, goes on as text."""
    if isinstance(value, dict | list):
        if isinstance(sent, str):  # it was read out of text, or is a file's id
            sent = value if is_id(sent) else with_long_numbers(sent, value)
        inner = {step: _with_all_digits(item, sent[step], child) for step, item, child in _inner(value, place)}
        return inner if isinstance(value, dict) else list(inner.values())
    is_long = isinstance(sent, LongNumber) and place.kind is Decimal
    return sent.text if is_long and read_as(Decimal, sent.text) != read_as(Decimal, value) else value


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
        kind = TYPE_NAMES[type(canonical(read))]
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
