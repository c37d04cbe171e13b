"""Judging a waiting call again: after a deploy has changed its tool's terms, or an approver its arguments."""

from dataclasses import replace
from typing import Any, Required, TypedDict

from planner_client.core import codec
from planner_client.core.calls import Arguments, Call
from planner_client.core.errors import ConfigError
from planner_client.core.wire import Fault, Input, Use
from planner_client.files.file_store import MOST_STOWED
from planner_client.judging.catalog import Catalog, ToolSpec
from planner_client.judging.defaults import Defaults, as_accepted, defaults_of, filled, is_same_call, pinned_for
from planner_client.judging.expressions import Unworkable
from planner_client.judging.schemas import parse_arguments
from planner_client.judging.secrets import masked, shown_input
from planner_client.judging.submission import Submission, unworkable
from planner_client.judging.terms import Judge, context_of

from ..tools.tool import RECONCILE_SUFFIX
from .record import Record, tool_of

_CHANGING = ("revision", "terms", "uses", "lane", "circuit", "cost", "subjects")
_CHANGE_CHARS = 500


class Others(TypedDict):
    """The versions of a tool that live releases have, where they have an approval rule and are not the catalog's."""

    terms: str
    specs: list[str]


class Review(TypedDict, total=False):
    tool: Required[str]
    error: Fault
    """The call cannot be judged by the new terms, and ends."""
    terms: str
    reviewed_for: str
    other_terms: str
    uses: dict[str, Use]
    lane: str
    circuit: str
    cost: int
    tool_keys: list[str]
    needs_approval: bool
    reads_more: bool
    """No earlier approval covers it: a new argument has a default that is not empty, or the rule reads it."""
    input: str
    """Only where the tool has new defaults."""
    shown_input: str


class Change(Review, total=False):
    """Other arguments, which an approver has given."""

    revision: str
    idempotency_key: str
    subjects: list[str]
    changed: str
    other_keys: list[str]
    """The tool's key as earlier schemas may have spelled it."""


class Whole(dict[str, Any]):
    """All of a call's arguments, as an approver wants them: a field that is not here is removed."""


def defaults_to_keep(action: Record, given: Input) -> Defaults:
    """A fallback has defaults of its own, but what a person approved holds there too."""
    own = pinned_for(given, action.get("via") or action["tool"].removesuffix(RECONCILE_SUFFIX))
    if "via" not in action or "approval" not in action:
        return own
    approved = pinned_for(given, action["tool"])
    return approved + [pair for pair in own if pair[0] not in [path for path, _ in approved]]


def review(
    action: Record, given: Input, shown: Input | None, own: ToolSpec, catalog: Catalog, others: Others | None = None
) -> Review:
    """By the catalog's terms. The approval rules of `own`, which is this worker's tool, and `others` hold as well."""
    spec = catalog.tools.get(own.name, own)
    context = context_of(action, given)
    arguments, pinned = given["arguments"], defaults_to_keep(action, given)
    secrets = given.get("secrets", ())
    judges = [
        Judge(each, as_accepted(each, arguments, pinned), context, catalog.salt, secrets=secrets)
        for each in (spec, own)
    ]
    judge, known = judges[0], {*arguments, *(path[0] for path, _ in pinned)}
    try:
        keys, exact = judge.tool_keys()
        moved = keys[: exact + 1] if action.get("tool_key") not in keys else None  # any spelling of it still guards
        verdict: Any = codec.present(tool=own.name, cost=judge.cost(), tool_keys=moved or None)
        verdict |= judge.place() | codec.present(reviewed_for=own._terms if own._terms != spec._terms else None)
    except Unworkable as error:
        return Review(tool=own.name, error=unworkable(own.name, error))
    paths = {tuple(path) for path, _ in pinned}
    added = {tuple(path): value for each in judges[::-1] for path, value in each.defaults if tuple(path) not in paths}
    for each in judges:
        if each.spec.approval and each.needs_approval():
            verdict["needs_approval"] = True
            if any(added.values()) or each.spec._expressions[each.spec.approval].arguments - known:
                verdict["reads_more"] = True
    if others:
        verdict["other_terms"] = others["terms"]
        for other in map(ToolSpec._read, others["specs"]):
            if Judge(other, as_accepted(other, arguments, pinned), context, catalog.salt).needs_approval():
                verdict["needs_approval"] = True
    if added:
        defaults = {**given.get("defaults", {}), own.name: [*pinned, *added.items()]}
        inputs = codec.present(input=given, shown_input=shown).items()
        verdict |= {name: codec.dumps({**each, "defaults": defaults}) for name, each in inputs}
    checked: Review = verdict
    return checked


def change(action: Record, given: Input, arguments: Arguments, catalog: Catalog) -> Change | None:
    """Checks an approver's arguments like a new call's. What they leave masked stays as it was.

    So does what they leave out, unless they are `Whole`. None if they change nothing. Raises `ConfigError`.
    """
    spec = catalog.tools.get(tool_of(action))
    secrets = list(given.get("secrets", ()))
    try:
        stated = parse_arguments(arguments, MOST_STOWED, secrets)
    except codec.NotJSON as error:
        raise ConfigError(f"The arguments {error}. Give one complete JSON object.") from None
    if spec is None or not isinstance(stated, dict):
        raise ConfigError("The arguments must be one JSON object, for a tool that is still in the catalog.")
    before = as_accepted(spec, given["arguments"], pinned_for(given, spec.name))
    seen = filled(masked(spec, before, secrets), defaults_of(spec, before))
    removed = [name for name in before if name not in stated] if isinstance(arguments, Whole) else []
    stated = {
        name: value for name, value in stated.items() if codec.dumps(seen.get(name, [seen])) != codec.dumps(value)
    }
    if codec.MASK in codec.dumps(stated):
        raise ConfigError(f"A changed argument still holds the mask {codec.MASK}. Put the real value in its place.")
    wanted = {name: value for name, value in before.items() if name not in removed} | stated
    call = Call(spec.name, wanted, tenant=action.get("tenant"), metadata=given.get("metadata"))
    call = replace(call, user=action.get("user"), subject=action.get("subjects"))
    request = Submission(call, action["planner"], secrets=secrets, most_bytes=MOST_STOWED).prepare(catalog)
    if "rejection" in request:
        raise ConfigError(request["rejection"]["message"].removesuffix(" Correct them and call it again."))
    if is_same_call(spec, codec.loads(request["input"])["arguments"], {"arguments": before}):
        return None
    new = request["action"]
    made: Any = {name: new[name] for name in _CHANGING if name in new}
    made |= codec.present(needs_approval=request.get("needs_approval"))
    if "tool_key" in new and "cached" not in new:
        made["tool_keys"] = [new["tool_key"], *request["other_keys"][: request["exact_keys"]]]
        made["other_keys"] = request["other_keys"][request["exact_keys"] :]
    made["idempotency_key"] = codec.digest(action.get("idempotency_key", action["id"]), new["fingerprint"])
    # The caller may send its own arguments again, and must then get this action.
    original = given.get("submitted", given["arguments"])
    kept = {**given, "submitted_defaults": given.get("submitted_defaults", given.get("defaults", {}))}
    new_input: Any = {**kept, **codec.loads(request["input"]), "submitted": original}
    made["input"] = codec.dumps(new_input)
    shown = masked(spec, new_input["arguments"], secrets)
    parts = {"arguments": shown, "submitted": masked(spec, original, secrets)}
    if any(part != new_input[name] for name, part in parts.items()):
        made["shown_input"] = shown_input(new_input, parts, catalog.salt, action["id"])
    changed = codec.loads(action.get("changed", "{}")) | {name: shown.get(name) for name in (*stated, *removed)}
    made["changed"] = codec.dumps({name: _brief(value) for name, value in changed.items()})
    result: Change = made
    return result


def _brief(value: Any) -> Any:
    return value if len(text := codec.dumps(value)) <= _CHANGE_CHARS else codec.clean(text, _CHANGE_CHARS)
