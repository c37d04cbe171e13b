"""What a tool's own model makes of a call's arguments, in the form in which its terms judge them."""

import os
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from pydantic import RootModel
from pydantic_core import to_jsonable_python

from planner_client.core import codec
from planner_client.judging.defaults import Defaults, at, filled
from planner_client.judging.schemas import Schema
from planner_client.judging.values import READERS, canonical

from .core_schemas import CoreSchema
from .validation import InvalidArguments, Validator

Way = tuple[str | int, ...]
"""The names and indexes that lead to a value within the arguments."""


@dataclass
class Reading:
    values: dict[str, Any] = field(default_factory=dict)
    """By the names in the schema, and in the types of planner_client/judging/values.py. Secrets are in the clear."""
    made: list[Way] = field(default_factory=list)
    """Where a default factory has supplied a value."""
    secret_defaults: list[Way] = field(default_factory=list)
    """Where a secret stands by default."""

    def agrees_with(self, other: "Reading", way: Way) -> bool:
        return codec.digest(canonical(at(self.values, way))) == codec.digest(canonical(at(other.values, way)))


class ArgumentReader:
    """Runs a tool's validators and default factories. Its methods raise `InvalidArguments`, or what those raise."""

    def __init__(self, core: CoreSchema, validate: Validator, schema: Schema) -> None:
        self._validate, self._schema = validate, schema
        self._names, self.made = core.names(), core.made()
        """The names of the fields whose default a factory makes."""

    def read(self, arguments: dict[str, Any]) -> Reading:
        reading = Reading()
        # A validator may change in place what it is given.
        validated = self._validate(codec.loads(codec.dumps(arguments)))
        reading.values = self._schema.with_decimals(self._value(validated, arguments, (), reading.made))
        if self._schema.has_secret_defaults:
            omitted = self._schema.omitted(arguments)
            reading.secret_defaults = [tuple(way) for way, default in omitted if codec.MASK in codec.dumps(default)]
        return reading

    def settle(self, arguments: dict[str, Any]) -> tuple[Defaults, Reading]:
        """Runs the default factories once. Gives the defaults to keep with the call, and its values with those.

        Two kinds are left to the factory if it gives the same each time: a secret, which is better not stored, and
        a value that a validator would change if it were sent.
        """
        first = self.read(arguments)
        if not first.made:
            return [], first
        kept = {way: to_jsonable_python(at(first.values, way), inf_nan_mode="strings") for way in first.made}
        shown = self._schema.mask(filled(arguments, kept.items()))
        stated = self._with(arguments, kept)
        doubtful = [
            way for way in kept if not (stated and stated.agrees_with(first, way)) or at(shown, way) != kept[way]
        ]
        if doubtful:
            second = self.read(arguments)
            for way in doubtful:
                if second.agrees_with(first, way):
                    del kept[way]
            stated = self._with(arguments, kept)
        return ([[list(way), value] for way, value in kept.items()], stated) if stated else ([], first)

    def _with(self, arguments: dict[str, Any], defaults: dict[Way, Any]) -> Reading | None:
        try:
            return self.read(filled(arguments, defaults.items()))
        except InvalidArguments:
            return None

    def _value(self, value: Any, sent: Any, way: Way, made: list[Way]) -> Any:
        """`sent` is what stood in the value's place. Serializers are not asked, since they may hide things."""
        if isinstance(value, Enum | RootModel) or hasattr(type(value), "get_secret_value"):
            return self._value(_unwrapped(value), sent, way, made)
        if value is None or isinstance(value, (str, int, float, *READERS)):
            return value
        if isinstance(value, set | frozenset):
            items = (self._value(item, None, way, made) for item in value)
            return sorted(items, key=lambda item: codec.dumps(canonical(item)))
        if isinstance(value, list | tuple | deque):
            given = sent if isinstance(sent, list) and len(sent) == len(value) else [None] * len(value)
            return [self._value(item, given[index], (*way, index), made) for index, item in enumerate(value)]
        if (fields := self._fields(value, sent)) is None:
            return _leaf(value, sent)
        if isinstance(sent, dict):
            made += [(*way, name) for name in fields if name in self.made and name not in sent]
        given_fields = sent if isinstance(sent, dict) else {}
        return {name: self._value(item, given_fields.get(name), (*way, name), made) for name, item in fields.items()}

    def _fields(self, value: Any, sent: Any) -> dict[str, Any] | None:
        """Those of a mapping, a model or a dataclass, by their names in the schema."""
        if isinstance(value, Mapping):
            aliases, own = self._names[dict], sent if isinstance(sent, dict) else {}
            named = {self._name(key): item for key, item in value.items()}
            return {name if name in own else aliases.get(name, name): item for name, item in named.items()}
        if names := next((self._names[kind] for kind in type(value).__mro__ if kind in self._names), None):
            extras = getattr(value, "__pydantic_extra__", None) or {}
            return {**extras, **{alias: getattr(value, name) for name, alias in names.items() if hasattr(value, name)}}
        return None

    def _name(self, key: Any) -> str:
        spelled = canonical(self._value(key, None, (), []))
        return spelled if isinstance(spelled, str) else codec.dumps(spelled)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    return value.root if isinstance(value, RootModel) else value.get_secret_value()


def _leaf(value: Any, sent: Any) -> Any:
    """An object that has no JSON form, such as a file or a row that a validator has found, counts as what was sent."""
    try:
        return os.fspath(value) if isinstance(value, os.PathLike) else to_jsonable_python(value)
    except ValueError:
        return sent
