"""Defaults belong to a call: those that applied when it was accepted are kept with it, whatever a deploy changes."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from ..core.codec import MASK, digest
from ..core.wire import Input, Likeness
from .catalog import ToolSpec
from .values import canonical

Defaults = list[Any]
"""Each is a path into the arguments, and the value that stands there by default."""


def defaults_of(spec: ToolSpec, arguments: dict[str, Any]) -> Defaults:
    """Those that the schema gives for what the arguments leave out, but for secrets."""
    schema = spec._schema
    return [list(pair) for pair in schema.omitted(arguments) if pair[1] != MASK] if schema.has_defaults else []


def filled(arguments: dict[str, Any], defaults: Iterable[Any]) -> dict[str, Any]:
    """A copy with the defaults stated. Only what is on the way to one is copied."""
    result, copied = dict(arguments), set[int]()
    for (*way, name), value in defaults:
        box: Any = result
        try:
            for step in way:
                if id(box[step]) not in copied:
                    box[step] = box[step].copy()
                    copied.add(id(box[step]))
                box = box[step]
            box.setdefault(name, deepcopy(value))
        except (AttributeError, LookupError, TypeError):  # masked, or shaped otherwise than when it was pinned
            continue
    return result


def as_accepted(spec: ToolSpec, arguments: dict[str, Any], pinned: Defaults) -> dict[str, Any]:
    """The arguments, stating each pinned default that the tool's schema would not supply today."""
    if not pinned:
        return arguments
    today = {tuple(path): digest(value) for path, value in defaults_of(spec, arguments)}
    changed = [(path, value) for path, value in pinned if today.get(tuple(path)) != digest(value)]
    kept = [(path, value) for path, value in changed if path[0] in spec._schema.names]
    sure = [(path, value) for path, value in kept if len(path) == 1 or tuple(path) in today]
    # A nested field that has lost its default is now either required or gone.
    if len(sure) < len(kept) and spec._schema.check(result := filled(arguments, kept))[1] is None:
        return result
    return filled(arguments, sure)


def pinned_for(given: Input, tool: str) -> Defaults:
    return given.get("defaults", {}).get(tool, [])


def is_same_call(spec: ToolSpec, arguments: Any, held: Input) -> bool:
    """Whether these arguments are those of an earlier call: as it gave them, or as it ran with them."""
    earlier = held["arguments"]
    if not (isinstance(arguments, dict) and isinstance(earlier, dict)):
        return bool(arguments == earlier)

    def spelled(some: dict[str, Any]) -> str:
        """A number and its text are one value, since a deploy may have changed an argument's type."""
        values = canonical(spec._schema.values(some)).items()
        return digest({name: str(value) if type(value) in (int, float) else value for name, value in values})

    def whole(some: dict[str, Any]) -> str:
        return spelled(filled(some, defaults_of(spec, some)))

    ran_with = as_accepted(spec, earlier, pinned_for(held, spec.name))
    return spelled(arguments) == spelled(earlier) or whole(arguments) == whole(ran_with)


def likeness(spec: ToolSpec, arguments: Any, held: Input) -> Likeness:
    if is_same_call(spec, arguments, held):
        return True
    first = Input(arguments=held.get("submitted"), defaults=held.get("submitted_defaults", {}))
    return "submitted" if "submitted" in held and is_same_call(spec, arguments, first) else False
