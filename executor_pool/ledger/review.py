"""Judging a stored call: on its tool's own values, after a deploy, or with an approver's arguments.

Whichever way a call comes, a `Judge` judges it, and `Judge.values` is what its tool will get.
"""

from typing import Any, Required, TypedDict

from planner_client.core import codec
from planner_client.core.calls import Arguments, Call
from planner_client.core.errors import ConfigError
from planner_client.core.masking import Secrets
from planner_client.core.wire import Checks, Fault, Input, Likeness, Use
from planner_client.files.file_store import MOST_STOWED
from planner_client.judging.catalog import Catalog, ToolSpec, read_spec
from planner_client.judging.checks import checks_of, left_to_worker
from planner_client.judging.defaults import (
    Defaults,
    as_accepted,
    at,
    defaults_of,
    filled,
    is_same_call,
    made_defaults,
    masked_defaults,
    pinned_for,
    without,
)
from planner_client.judging.expressions import Unworkable
from planner_client.judging.schemas import parse_arguments
from planner_client.judging.secrets import masked, shown_input
from planner_client.judging.submission import Submission, invalid_arguments, unworkable
from planner_client.judging.terms import Judge, context_of, provider_key
from planner_client.judging.values import ExactObject

from ..tools.reading import Reading
from ..tools.signals import ToolError
from ..tools.signature import InvalidArguments
from ..tools.tool import Tool
from .record import Record, run_specs, tool_of
from .record_parts import Seal
from .tool_values import Rival, compared_with, defaults_to_keep, merged, replaced, stated

_CHANGING = ("revision", "terms", "uses", "lane", "circuit", "cost", "subjects")
_CHANGE_CHARS = 500


class Others(TypedDict):
    """The versions of a tool that live releases have, where they have an approval rule and are not the catalog's."""

    terms: str
    specs: list[str]


class Review(TypedDict, total=False):
    tool: Required[str]
    round: int
    """How many verdicts the ledger had taken on the call when it handed it over."""
    error: Fault
    """The call ends, unless one of the next two has it judged again."""
    refused_by: str
    """The revision of the model that refused the arguments."""
    crashed: int
    """A validator has failed. Try again in this many milliseconds."""
    trying: bool
    """This is no verdict. The worker begins to judge the call, or has given up through no fault of the call's."""
    rival: str
    likeness: Likeness
    """Whether it is the same call as `rival`."""
    judged: Seal
    idempotency_key: str
    subjects: list[str]
    terms: str
    reviewed_for: str
    other_terms: str
    uses: dict[str, Use]
    lane: str
    circuit: str
    cost: int
    tool_keys: list[str]
    other_keys: list[str]
    """The tool's key as earlier schemas may have spelled it."""
    needs_approval: bool
    rules: Checks
    reads_more: bool
    """No earlier approval covers it: a new argument has a default that is not empty, or the rule reads it."""
    input: str
    """Only where the tool has new defaults."""
    shown_input: str


class Change(Review, total=False):
    """Other arguments, which an approver has given."""

    revision: str
    changed: str
    changed_to: str


class Whole(dict[str, Any]):
    """All of a call's arguments, as an approver wants them: a field that is not here is removed."""


def review(
    action: Record,
    given: Input,
    shown: Input | None,
    tool: Tool,
    catalog: Catalog,
    others: Others | None = None,
    rival: Rival | None = None,
) -> Review:
    """By the catalog's terms. The approval rules of `tool`, which is this worker's, and of `others` hold as well.

    Raises whatever the tool's validators and default factories raise, but for a refusal of the arguments.
    """
    own, verdict = tool.spec, _verdict_on(action)
    spec, arguments = catalog.tools.get(own.name, own), given["arguments"]
    pinned = kept = defaults_to_keep(action, given)
    reading, also_read = None, left_to_worker(catalog, own, action)
    try:
        if rival:
            verdict["likeness"], theirs = compared_with(rival, tool, arguments, pinned, catalog.salt)
            verdict["rival"], kept = rival.id, replaced(kept, theirs)
        if tool.reader and (own.by_worker or also_read):
            made, reading = tool.reader.settle(stated(tool, arguments, kept))
            kept = merged(kept, made)
    except (InvalidArguments, ToolError) as error:
        return invalid(action, tool, secrets_of(tool, given).mask(str(error)))

    def judge_by(terms: ToolSpec) -> Judge:
        accepted, secrets = as_accepted(terms, arguments, kept), given.get("secrets", ())
        judge = Judge(terms, accepted, context_of(action, given), catalog.salt, secrets=secrets)
        return judge.with_values(reading.values) if reading else judge

    judges = [judge_by(spec)] if spec.parsed.terms == own.parsed.terms else [judge_by(spec), judge_by(own)]
    kept = merged(merged(kept, judges[0].defaults), judges[-1].defaults)
    try:
        verdict |= _terms(action, judges[0])
    except Unworkable as error:
        return _ended(action, unworkable(own.name, error))
    verdict |= codec.present(
        reviewed_for=own.parsed.terms if len(judges) > 1 else None, other_terms=others and others["terms"]
    )
    if reading or "unjudged" in action:
        made = made_defaults(own, Input(arguments=arguments, defaults={own.name: kept}))
        fingerprint = _fingerprint(judges[-1], reading, made)
        verdict["judged"] = {"stated": fingerprint, **(tool.seal(reading, catalog.salt, also_read) if reading else {})}
        if spec.key and "unjudged" in action:
            verdict["idempotency_key"] = provider_key(verdict["tool_keys"][0], own.name, fingerprint)

    added, known = kept[len(pinned) :], {*arguments, *(path[0] for path, _ in pinned)}
    for judge in (each for each in judges if each.needs_approval()):
        verdict["needs_approval"] = True
        if any(value for _, value in added) or ((rule := judge.spec.parsed.approval) and rule.arguments - known):
            verdict["reads_more"] = True
    of_others = [judge_by(read_spec(other)) for other in others["specs"]] if others else []
    if any(judge.needs_approval() for judge in of_others):
        verdict["needs_approval"] = True
    verdict |= codec.present(rules=checks_of(catalog, action, [*judges, *of_others]))
    checked: Review = verdict | (_with_defaults(given, shown, own, kept) if kept != pinned else {})
    return checked


def secrets_of(tool: Tool, given: Input) -> Secrets:
    """For masking what the tool's validators say."""
    return Secrets([*tool.secrets(given["arguments"]), *given.get("secrets", ())])


def invalid(action: Record, tool: Tool, faults: str) -> Review:
    """The verdict on arguments that the tool's own model refuses."""
    fault = Fault(code="invalid_arguments", message=codec.clean(invalid_arguments(tool.name, faults), 4000))
    return _ended(action, fault) | {"refused_by": tool.revision}


def crashed(action: Record, error: BaseException, pause_ms: int) -> Review:
    """The verdict where a validator has failed, which it may not do the next time."""
    message = f"The tool's check of its arguments failed with an unexpected {type(error).__name__}."
    return _ended(action, Fault(code="retries_exhausted", message=message)) | {"crashed": pause_ms}


def trying(action: Record, is_trying: bool) -> Review:
    notice: Review = _verdict_on(action) | {"trying": is_trying}
    return notice


def _verdict_on(action: Record) -> Any:
    return {"tool": tool_of(action), "round": action.get("reviews", {}).get("round", 0)}


def _ended(action: Record, error: Fault) -> Review:
    verdict: Review = _verdict_on(action) | {"error": error}
    return verdict


def _terms(action: Record, judge: Judge) -> dict[str, Any]:
    """The call's key, cost, limits and subjects. Raises `Unworkable`."""
    keys, exact = judge.tool_keys()
    if not keys and "cached" in action.get("unjudged", ()):
        keys = [judge.cache_key()]
    # After a deploy any spelling of the key still guards. A key that came from a worker's values has only one.
    guarding = keys[: exact + 1] if "judged" in action else keys
    terms = codec.present(cost=judge.cost(), subjects=judge.subjects() or None) | judge.place()
    if keys and action.get("tool_key") not in guarding:
        terms["tool_keys"] = keys[: exact + 1]
        if "unjudged" in action:
            terms["other_keys"] = keys[exact + 1 :]
        elif "changed" in action and "terms" not in action:  # an approver's arguments, which are judged only now
            terms |= {"other_keys": keys[exact + 1 :], "changed": action["changed"], "revision": action["revision"]}
    return terms


def _fingerprint(judge: Judge, reading: Reading | None, made: Defaults) -> str:
    """It leaves out what factories have made, which differs between any two calls."""
    if reading is None:
        return judge.fingerprint()
    return judge.fingerprint(without(reading.values, [*made, *((way, None) for way in reading.made)]))


def _with_defaults(given: Input, shown: Input | None, spec: ToolSpec, defaults: Defaults) -> dict[str, str]:
    """The texts of the input, with these as the tool's defaults."""

    def text(some: Input, own: Defaults, **more: Any) -> str:
        return codec.dumps({**some, "defaults": {**some.get("defaults", {}), spec.name: own}, **more})

    texts, hidden = {"input": text(given, defaults)}, masked_defaults(spec, given["arguments"], defaults)
    if shown or hidden != defaults:
        texts["shown_input"] = text(shown or given, hidden, masked=True)
    return texts


def change(action: Record, given: Input, arguments: Arguments, catalog: Catalog) -> Change | None:
    """Checks an approver's arguments like a new call's. What they leave masked stays as it was.

    So does what they leave out, unless they are `Whole`. None if they change nothing. Raises `ConfigError`.
    """
    spec = catalog.tools.get(tool_of(action))
    secrets = list(given.get("secrets", ()))
    try:
        typed = parse_arguments(arguments, MOST_STOWED, secrets)
    except codec.NotJSON as error:
        raise ConfigError(f"The arguments {error}. Give one complete JSON object.") from None
    if spec is None or not isinstance(typed, dict):
        raise ConfigError("The arguments must be one JSON object, for a tool that is still in the catalog.")
    by_factories = made_defaults(spec, given)
    before = filled(as_accepted(spec, given["arguments"], pinned_for(given, spec.name)), by_factories)
    seen = filled(masked(spec, before, secrets), defaults_of(spec, before))
    removed = [name for name in before if name not in typed] if isinstance(arguments, Whole) else []
    new_values = {
        name: value for name, value in typed.items() if codec.dumps(seen.get(name, [seen])) != codec.dumps(value)
    }
    if codec.MASK in codec.dumps(new_values):
        raise ConfigError(f"A changed argument still holds the mask {codec.MASK}. Put the real value in its place.")
    wanted = {name: value for name, value in before.items() if name not in removed} | new_values
    unchanged = [(path, value) for path, value in by_factories if at(wanted, path, ...) == value]
    wanted, before = without(wanted, unchanged), without(before, unchanged)
    whose: Any = {"tenant": action.get("tenant"), "user": action.get("user"), "metadata": given.get("metadata")}
    call, subjects = Call(spec.name, ExactObject(wanted), **whose), action.get("subjects", ())
    submission = Submission(
        call, action["planner"], runs=run_specs(action), secrets=secrets, kept_subjects=subjects, most_bytes=MOST_STOWED
    )
    request = submission.prepare(catalog)
    if "rejection" in request:
        raise ConfigError(request["rejection"]["message"].removesuffix(" Correct them and call it again."))
    if is_same_call(spec, codec.loads(request["input"])["arguments"], {"arguments": before}):
        return None
    if "via" in action and "tool_key" in action and action["tool"] in catalog.tools:
        _check_first_key(catalog.tools[action["tool"]], before, wanted)
    new = request["action"]
    made: Any = {name: new[name] for name in _CHANGING if name in new}
    made |= codec.present(needs_approval=request.get("needs_approval"), rules=request.get("rules"))
    if "unjudged" in new and "via" not in action:  # it keeps its share of the budgets until a worker has priced it
        made |= codec.present(cost=action.get("cost"))
    if "tool_key" in new and "cached" not in new:
        made["tool_keys"] = [new["tool_key"], *request["other_keys"][: request["exact_keys"]]]
        made["other_keys"] = request["other_keys"][request["exact_keys"] :]
    made["changed_to"] = new["fingerprint"]
    made["idempotency_key"] = codec.digest(action.get("idempotency_key", action["id"]), new["fingerprint"])
    # The caller may send its own arguments again, and must then get this action.
    original = given.get("submitted", given["arguments"])
    kept = {**given, "submitted_defaults": given.get("submitted_defaults", given.get("defaults", {}))}
    kept.pop("defaults", None)
    new_input: Any = {**kept, **codec.loads(request["input"]), "submitted": original}
    if unchanged:
        defaults = new_input["defaults"] = codec.loads(request["input"]).get("defaults", {})
        defaults[spec.name] = [*defaults.get(spec.name, ()), *map(list, unchanged)]
    made["input"] = codec.dumps(new_input)
    shown = masked(spec, new_input["arguments"], secrets)
    parts = {"arguments": shown, "submitted": masked(spec, original, secrets)}
    for name, some in (("defaults", new_input["arguments"]), ("submitted_defaults", original)):
        if spec.name in new_input.get(name, ()):  # a factory may have made a secret
            parts[name] = {**new_input[name], spec.name: masked_defaults(spec, some, new_input[name][spec.name])}
    if any(part != new_input[name] for name, part in parts.items()):
        made["shown_input"] = shown_input(new_input, parts, catalog.salt, action["id"])
    changed = codec.loads(action.get("changed", "{}")) | {name: shown.get(name) for name in (*new_values, *removed)}
    made["changed"] = codec.dumps({name: _brief(value) for name, value in changed.items()})
    result: Change = made
    return result


def _check_first_key(first: ToolSpec, before: dict[str, Any], wanted: dict[str, Any]) -> None:
    """A call that has fallen back keeps the key of its first tool, which must go on standing for what it does."""
    names = sorted(first.parsed.key.arguments) if first.parsed.key else []
    old, new = ({name: some[name] for name in names if name in some} for some in (before, wanted))
    if not is_same_call(first, new, {"arguments": old}):
        raise ConfigError(
            f"The call has fallen back from {first.name} and keeps that tool's key, so {', '.join(names)} cannot be "
            "changed. Approve or deny it as it is."
        )


def _brief(value: Any) -> Any:
    return value if len(text := codec.dumps(value)) <= _CHANGE_CHARS else codec.clean(text, _CHANGE_CHARS)
