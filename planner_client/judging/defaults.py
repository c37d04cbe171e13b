"""Defaults belong to a call: those that applied when it was accepted are kept with it, whatever a deploy changes."""

from collections.abc import Callable, Iterable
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
    schema = spec.parsed.schema
    return [list(pair) for pair in schema.omitted(arguments) if pair[1] != MASK] if schema.has_defaults else []


def filled(arguments: dict[str, Any], defaults: Iterable[Any]) -> dict[str, Any]:
    """A copy with the defaults stated."""
    return _edited(arguments, defaults, lambda box, name, value: box.setdefault(name, deepcopy(value)))


def without(arguments: dict[str, Any], defaults: Iterable[Any]) -> dict[str, Any]:
    """A copy with nothing stated where the defaults stand."""
    return _edited(arguments, defaults, lambda box, name, _: box.pop(name, None))


def _edited(arguments: dict[str, Any], defaults: Iterable[Any], edit: Callable[[Any, Any, Any], Any]) -> dict[str, Any]:
    """Only what is on the way to a default is copied."""
    result, copied = dict(arguments), set[int]()
    for (*way, name), value in defaults:
        box: Any = result
        try:
            for step in way:
                if id(box[step]) not in copied:
                    box[step] = box[step].copy()
                    copied.add(id(box[step]))
                box = box[step]
            edit(box, name, value)
        except (AttributeError, LookupError, TypeError):  # masked, or shaped otherwise than when it was pinned
            continue
    return result


def carried(arguments: dict[str, Any], pinned: Defaults) -> Defaults:
    """The pinned defaults that the arguments state. The caller left them out, and they are an earlier call's."""
    return [pair for pair in pinned if digest(at(arguments, pair[0], [pair])) == digest(pair[1])]


def made_defaults(spec: ToolSpec, given: Input) -> Defaults:
    """Those of a call's defaults that the schema does not have: a worker has run their factories."""
    pinned = pinned_for(given, spec.name)
    if not (spec.by_worker and pinned):
        return []
    published = {tuple(path) for path, _ in defaults_of(spec, given["arguments"])}
    published |= {tuple(path) for path, _ in carried(given["arguments"], pinned)}
    return [pair for pair in pinned if tuple(pair[0]) not in published]


def masked_defaults(spec: ToolSpec, arguments: dict[str, Any], defaults: Defaults) -> Defaults:
    """The defaults as they may be shown. One that a factory has made may be a secret."""
    if not spec.parsed.schema.has_secrets:
        return defaults
    shown = spec.parsed.schema.mask(filled(arguments, defaults))
    return [[path, at(shown, path, MASK)] for path, _ in defaults]


def at(value: Any, path: Iterable[Any], otherwise: Any = None) -> Any:
    """What stands at a path within a value."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return otherwise
    return value


def as_accepted(spec: ToolSpec, arguments: dict[str, Any], pinned: Defaults) -> dict[str, Any]:
    """The arguments, stating each pinned default that the tool's schema would not supply today."""
    if not pinned:
        return arguments
    today = {tuple(path): digest(value) for path, value in defaults_of(spec, arguments)}
    changed = [(path, value) for path, value in pinned if today.get(tuple(path)) != digest(value)]
    kept = [(path, value) for path, value in changed if path[0] in spec.parsed.schema.names]
    sure = [(path, value) for path, value in kept if len(path) == 1 or tuple(path) in today]
    # A nested field that has lost its default is now either required or gone.
    if len(sure) < len(kept) and spec.parsed.schema.check(result := filled(arguments, kept))[1] is None:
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
        """A number and its text are one value unless the tool takes both: a deploy may have changed the type."""
        values = canonical(spec.parsed.schema.values(some)).items()
        return digest(
            {
                name: str(value) if type(value) in (int, float) and not spec.parsed.schema.tells_apart(name) else value
                for name, value in values
            }
        )

    def whole(some: dict[str, Any]) -> str:
        return spelled(filled(some, defaults_of(spec, some)))

    pinned = pinned_for(held, spec.name)
    as_given = spelled(earlier), spelled(without(earlier, carried(earlier, pinned)))
    return spelled(arguments) in as_given or whole(arguments) == whole(as_accepted(spec, earlier, pinned))


def may_be_same_call(spec: ToolSpec, arguments: Any, held: Input) -> bool:
    """Whether the two calls differ only in arguments of which the tool's own code may make equal values."""
    names = [([name], None) for name in spec.interpreted or ()]
    return bool(names) and any(
        isinstance(earlier, dict)
        and is_same_call(spec, without(arguments, names), {"arguments": without(earlier, names)})
        for earlier in (held["arguments"], held.get("submitted"))
    )


def as_submitted(held: Input) -> Input:
    """The input of a call as it was before an approver changed it."""
    return Input(arguments=held.get("submitted"), defaults=held.get("submitted_defaults", {}))


def likeness(spec: ToolSpec, arguments: Any, held: Input) -> Likeness:
    if is_same_call(spec, arguments, held):
        return True
    return "submitted" if "submitted" in held and is_same_call(spec, arguments, as_submitted(held)) else False
