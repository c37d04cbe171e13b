"""A pydantic validator whose work stays in proportion to the arguments.

pydantic tries every choice of a union to the end, so its work doubles with each level of a recursive one. Here a
union whose models have a literal tag goes straight to the tagged model, and any other has a budget for going over
the same value again. A list or dict stops at its first fault.
"""

from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, to_json

from planner_client.judging.schema_faults import field_name

from .core_schemas import NOT_SCHEMAS, OBJECTS, Core, CoreSchema, choices_of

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
    def __init__(self, core: CoreSchema) -> None:
        self._core = core
        # A validator that comes first may add fields of its own. The planner has held the call to the schema anyway.
        self._refuses_unknown = not core.reshapes()
        self._needs_budget = False
        self._labels = {_UNTAGGED}
        # Left to itself, pydantic would use each inner model's own validator in place of the rewritten schema.
        self._validator = SchemaValidator(self._rewritten(core.root), _use_prebuilt=False)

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

    def _rewritten(self, node: Any, config: Core | None = None) -> Any:
        """`config` is that of the model around the node."""
        if type(node) in (list, tuple):
            return type(node)(self._rewritten(item, config) for item in node)
        if not isinstance(node, dict):
            return node
        kind = node["type"] if isinstance(node.get("type"), str) else None
        config = node.get("config", config) if kind else config
        new = {
            name: item if kind and name in NOT_SCHEMAS else self._rewritten(item, config) for name, item in node.items()
        }
        extras = node.get("extra_behavior") or (config or {}).get("extra_fields_behavior")
        if kind in OBJECTS and self._refuses_unknown and extras != "allow":
            new["extra_behavior"] = "forbid"
        if kind in ("list", "set", "frozenset", "tuple", "dict"):
            new["fail_fast"] = True
        return self._union(new) if kind == "union" else new

    def _union(self, union: Core) -> Core:
        choices = choices_of(union)
        if sum(map(_has_reference, choices)) < 2:  # only through a reference can a type hold itself
            return union
        self._needs_budget = True
        named = {"ref": union.pop("ref")} if "ref" in union else {}
        metered = {"type": "function-before", "function": {"type": "no-info", "function": _charge}, "schema": union}
        models = {f"*{index}": one for index, one in enumerate(choices) if one["type"] not in _NEVER_A_DICT}
        tags = {label: self._core.tags(model) for label, model in models.items()}
        shared = [name for name in next(iter(tags.values()), ()) if all(name in each for each in tags.values())]
        if not shared:
            return {**metered, **named}
        self._labels.update(models)
        tagged = {"discriminator": partial(_choose, shared, tags), "choices": {**models, _UNTAGGED: metered}}
        tagged["discriminator"].__name__ = "tag"  # type: ignore[attr-defined]
        return {"type": "tagged-union", **tagged, **named}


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
