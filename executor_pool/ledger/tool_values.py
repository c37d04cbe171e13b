"""The values that a tool's own code makes of a stored call, and whether they are those of another call."""

from typing import Any, NamedTuple

from planner_client.core import codec
from planner_client.core.wire import Input, Likeness
from planner_client.judging.defaults import (
    Defaults,
    as_accepted,
    as_submitted,
    at,
    carried,
    filled,
    is_same_call,
    made_defaults,
    pinned_for,
    without,
)
from planner_client.judging.secrets import unsealed
from planner_client.judging.values import canonical

from ..tools.reading import ArgumentReader
from ..tools.signature import InvalidArguments
from ..tools.tool import RECONCILE_SUFFIX, Tool, main_tool
from .record import Record


class Rival(NamedTuple):
    """A call that has the key of the one being judged, or whose work that may take up."""

    id: str
    input: Input


def defaults_to_keep(action: Record, given: Input) -> Defaults:
    """A fallback has defaults of its own, but what a person approved holds there too."""
    own = pinned_for(given, action.get("via") or action["tool"].removesuffix(RECONCILE_SUFFIX))
    if "via" not in action or "approval" not in action:
        return own
    return merged(pinned_for(given, action["tool"]), own)


def merged(first: Defaults, second: Defaults) -> Defaults:
    """Both, with the first's value where both have one."""
    taken = {tuple(path) for path, _ in first}
    return first + [pair for pair in second if tuple(pair[0]) not in taken]


def replaced(first: Defaults, second: Defaults) -> Defaults:
    """Both, in the first's order, with the second's value where both have one."""
    return list({tuple(pair[0]): pair for pair in first + second}.values())


def arguments_to_run(tool: Tool, action: Record, given: Input) -> Any:
    """A call runs with the defaults that it was accepted with, whatever this worker's are."""
    if "defaults" not in given:
        return given["arguments"]
    if "ended" in given:
        return filled(given["arguments"], pinned_for(given, given["ended"]["tool"]))
    if "undoes" in action or "callback_of" in action:
        return filled(given["arguments"], pinned_for(given, main_tool(tool.name)))
    if tool.revision == action.get("revision") and action.keys().isdisjoint(("via", "reconciles", "judged")):
        return given["arguments"]
    return stated(tool, given["arguments"], defaults_to_keep(action, given))


def stated(tool: Tool, arguments: dict[str, Any], defaults: Defaults) -> dict[str, Any]:
    """As `as_accepted`, and also with what was made for fields that the schema hides."""
    accepted = as_accepted(tool.spec, arguments, defaults)
    return filled(accepted, [pair for pair in defaults if tool.reader and pair[0][-1] in tool.reader.made])


def compared_with(
    rival: Rival, tool: Tool, arguments: dict[str, Any], pinned: Defaults, salt: str
) -> tuple[Likeness, Defaults]:
    """Whether these arguments are the rival's; and if so, the defaults that it has for what they leave out.

    `pinned` are the defaults that this call was accepted with.
    """
    held = unsealed(rival.input, arguments, salt, rival.id) if "seals" in rival.input else rival.input
    if _is_call_of(held, tool, arguments, pinned):
        theirs = [] if "masked" in held else pinned_for(held, tool.name)
        return True, [pair for pair in theirs if at(arguments, pair[0], ...) is ...]
    is_first = "submitted" in held and _is_call_of(as_submitted(held), tool, arguments, pinned)
    return "submitted" if is_first else False, []


def _is_call_of(held: Input, tool: Tool, arguments: dict[str, Any], pinned: Defaults) -> bool:
    """What the earlier caller stated is compared with this call's own default, whatever a deploy has made of that."""
    if not isinstance(earlier := held["arguments"], dict):
        return False
    sent = without(earlier, carried(earlier, pinned_for(held, tool.name)))
    own = as_accepted(tool.spec, arguments, [pair for pair in pinned if at(sent, pair[0], ...) is not ...])
    return is_same_call(tool.spec, own, held) or bool(tool.reader and _has_values_of(held, tool, tool.reader, own))


def _has_values_of(held: Input, tool: Tool, reader: ArgumentReader, arguments: dict[str, Any]) -> bool:
    """Both calls get the defaults that were made for the earlier one, or no two calls would ever be equal."""
    try:
        made, earlier = reader.settle(stated(tool, held["arguments"], pinned_for(held, tool.name)))
        later = reader.read(filled(arguments, made_defaults(tool.spec, held) + made))
    except InvalidArguments:
        return False
    return codec.digest(canonical(earlier.values)) == codec.digest(canonical(later.values))
