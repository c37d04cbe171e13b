"""A pydantic validator whose work stays in proportion to the arguments.

pydantic tries every choice of a union to the end, so its work doubles with each level of a recursive one. Here a
union whose models have a literal tag goes straight to the tagged model, and any other has a budget for going over
the same value again. A list or dict stops at its first fault.
"""

from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator, ValidationError, to_json

from planner_client.judging.schema_faults import field_name

Core = dict[str, Any]

_NOT_SCHEMAS = ("default", "metadata", "serialization", "expected", "members", "config", "custom_error_context")
_WRAPPERS = ("model", "dataclass", "default", "model-field", "typed-dict-field", "dataclass-field")
_NEVER_A_DICT = ("none", "bool", "int", "float", "decimal", "str", "literal", "list")
_UNTAGGED = "*"
_FREE_BYTES, _TIMES_THE_SIZE, _BYTES_FOR_A_VISIT = 1_000_000, 32, 50
_FREE_REPEATS, _REPEATS_OF_EACH = 2000, 8


class InvalidArguments(ValueError):
    """The tool's own model refused arguments that its schema let through."""


class _Exhausted(Exception):
    """No ValueError, or pydantic would note it and try the next choice."""


class _Budget:
    def __init__(self, arguments: Any) -> None:
        self._left = _FREE_BYTES + _TIMES_THE_SIZE * len(to_json(arguments))
        self._repeats_left = _FREE_REPEATS
        self._seen: dict[int, Any] = {}

    def charge(self, value: Any) -> None:
        if id(value) in self._seen:
            self._left -= len(to_json(value, serialize_unknown=True))
            self._repeats_left -= 1
        else:  # or a copy, which a validator of the tool's has made
            self._left -= _BYTES_FOR_A_VISIT
            self._repeats_left += _REPEATS_OF_EACH
        self._seen[id(value)] = value
        if min(self._left, self._repeats_left) < 0:
            raise _Exhausted


_budget: ContextVar[_Budget] = ContextVar("validation_budget")


class Validator:
    def __init__(self, model: type[BaseModel]) -> None:
        schema: Any = model.__pydantic_core_schema__
        self._definitions = {node["ref"]: node for node in schema.get("definitions", ())}
        self._needs_budget = False
        self._labels = {_UNTAGGED}
        # Left to itself, pydantic would use each inner model's own validator in place of the rewritten schema.
        self._validator = SchemaValidator(self._rewritten(schema), _use_prebuilt=False)

    def __call__(self, arguments: dict[str, Any]) -> Any:
        token = _budget.set(_Budget(arguments)) if self._needs_budget else None
        try:
            return self._validator.validate_python(arguments, strict=False)
        except ValidationError as error:
            faults = error.errors(include_input=False, include_url=False, include_context=False)[:5]
            raise InvalidArguments("; ".join(f"{self._field(f['loc'])}: {f['msg']}" for f in faults)) from None
        except _Exhausted:
            raise InvalidArguments("they are nested too deeply for this tool's types to be told apart") from None
        finally:
            if token:
                _budget.reset(token)

    def _field(self, location: tuple[int | str, ...]) -> str:
        return field_name([step for step in location if step not in self._labels])

    def _rewritten(self, node: Any) -> Any:
        if type(node) in (list, tuple):
            return type(node)(map(self._rewritten, node))
        if not isinstance(node, dict):
            return node
        kind = node["type"] if isinstance(node.get("type"), str) else None
        new = {name: item if kind and name in _NOT_SCHEMAS else self._rewritten(item) for name, item in node.items()}
        if kind in ("list", "set", "frozenset", "tuple", "dict"):
            new["fail_fast"] = True
        return self._union(new) if kind == "union" else new

    def _union(self, union: Core) -> Core:
        choices = [choice[0] if isinstance(choice, tuple) else choice for choice in union["choices"]]
        if sum(map(_has_reference, choices)) < 2:  # only through a reference can a type hold itself
            return union
        self._needs_budget = True
        named = {"ref": union.pop("ref")} if "ref" in union else {}
        metered = {"type": "function-before", "function": {"type": "no-info", "function": _charge}, "schema": union}
        models = {f"*{index}": one for index, one in enumerate(choices) if one["type"] not in _NEVER_A_DICT}
        tags = {label: self._tags(model) for label, model in models.items()}
        shared = [name for name in next(iter(tags.values()), ()) if all(name in each for each in tags.values())]
        if not shared:
            return {**metered, **named}
        self._labels.update(models)
        tagged = {"discriminator": partial(_choose, shared, tags), "choices": {**models, _UNTAGGED: metered}}
        tagged["discriminator"].__name__ = "tag"  # type: ignore[attr-defined]
        return {"type": "tagged-union", **tagged, **named}

    def _tags(self, model: Core) -> dict[str, list[Any]]:
        """A model's literal fields, by the names that a caller gives them."""
        fields = self._inner(model).get("fields", {})
        fields = fields if isinstance(fields, dict) else {field["name"]: field for field in fields}
        return {
            alias: inner["expected"]
            for name, field in fields.items()
            if (inner := self._inner(field))["type"] == "literal"
            and isinstance(alias := field.get("validation_alias", name), str)
        }

    def _inner(self, node: Core) -> Core:
        """Looks through what cannot change a value before it is checked."""
        while True:
            if node["type"] == "definition-ref":
                node = self._definitions[node["schema_ref"]]
            elif node["type"] in (*_WRAPPERS, "function-after"):
                node = node["schema"]
            else:
                return node


def _has_reference(node: Any) -> bool:
    if isinstance(node, dict):
        return "schema_ref" in node or any(map(_has_reference, node.values()))
    return isinstance(node, list | tuple) and any(map(_has_reference, node))


def _choose(names: list[str], tags: dict[str, dict[str, list[Any]]], value: Any) -> str:
    """The one model that the value's tags allow."""
    if not isinstance(value, dict):
        return _UNTAGGED
    allowed = [label for label, tag in tags.items() if all(value[name] in tag[name] for name in names if name in value)]
    return allowed[0] if len(allowed) == 1 else _UNTAGGED


def _charge(value: Any) -> Any:
    if isinstance(value, dict | list) and (budget := _budget.get(None)):
        budget.charge(value)
    return value
