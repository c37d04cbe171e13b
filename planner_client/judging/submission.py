"""Turns a call into what the ledger takes: validated, and judged by its tool's terms."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

from ..core import codec
from ..core.calls import Call, start_of, subjects_in
from ..core.errors import ConfigError
from ..core.masking import Secrets
from ..core.wire import CallRequest, Fault, Input, Likeness, RunSpec
from .catalog import Catalog, ToolSpec
from .checks import checks_of, left_to_worker
from .defaults import (
    Defaults,
    as_accepted,
    at,
    carried,
    is_same_call,
    likeness,
    made_defaults,
    masked_defaults,
    may_be_same_call,
    pinned_for,
    without,
)
from .expressions import Unworkable
from .other_keys import other_fingerprints
from .schemas import mask_all, parse_arguments
from .secrets import masked, shown_input, unsealed
from .terms import Judge, context_of, provider_key

_MAX_METADATA_BYTES = 64 << 10
_MOST_SUGGESTED = 32


def new_id() -> str:
    """Unguessable, and in the order of submission to the millisecond, which suits an SQL index."""
    return f"{time.time_ns() // 1_000_000:011x}{os.urandom(8).hex()}"


def caller_key(planner: str, tenant: str | None, key: str, user: str | None = None) -> str:
    """The digest under which a caller's key is stored. None of the parts can hold a line break."""
    return codec.digest_text(f"caller\n{planner}\n{tenant or ''}\n{key}" + (f"\n{user}" if user else ""))


class Within(NamedTuple):
    """What the ledger is told of a call that a tool makes."""

    parent: str
    awaited: bool
    caller_key: str
    """The digest of its key, which belongs to the planner of the outer call's lineage."""
    has_derived_key: bool
    """The tool gave it no key."""
    repeats: str | None


@dataclass(slots=True)
class Submission:
    """A call on its way. It keeps its id when it has to be worked out again."""

    call: Call
    planner: str
    waiter: str | None = None
    runs: list[RunSpec] | None = None
    """The call's run and its ancestors, root first."""
    any_arguments: bool = False
    """The key was derived from the call itself, so it leads to its action whatever the catalog says now."""
    from_model: bool = False
    """A model has made the call outside any run, and may repeat it whatever it is told."""
    turn_keys: dict[str, str] | None = None
    """As `CallRequest` has them, but not yet digests."""
    trace: dict[str, str] | None = None
    replay: dict[str, Any] | None = None
    """{original, allow_unknown, by, reason}, where `original` is the record of the action to replay."""
    occurrence: dict[str, Any] | None = None
    within: Within | None = None
    replayed_input: Input | None = None
    kept_subjects: Sequence[str] = ()
    """Those of the action that it is made of. The ledger has them already, so they are not checked."""
    rival: str | None = None
    """The action that has this call's key, if only a worker can tell whether it is the same call."""
    secrets: list[str] = field(default_factory=list)
    """Values to mask wherever the arguments hold them. Those that are given as a `SecretStr` are added."""
    most_bytes: int = codec.MAX_BYTES
    is_too_large: bool = False
    fault: Fault | None = None
    holds_files: bool = False
    stowed: dict[str, Any] = field(default_factory=dict)
    """The references that stand in for large arguments in the ledger; and the same for their masked forms."""
    shown_stowed: dict[str, Any] = field(default_factory=dict)
    id: str = field(default_factory=new_id)
    _request: CallRequest | None = field(default=None, repr=False)
    _catalog: Catalog | None = field(default=None, repr=False)

    def prepare(self, catalog: Catalog) -> CallRequest:
        if self._request is None or self._catalog is not catalog:
            self._request, self._catalog = self._build(catalog), catalog
        return self._request

    def replace_arguments(self, arguments: Any) -> None:
        """Gives the call other arguments, so that it is judged anew before it is sent."""
        self.call, self._request = replace(self.call, arguments=arguments), None

    def answer(self, reply: Any) -> bool:
        """Takes in a question from the ledger, after which the call is sent again. False for any other reply."""
        assert self._request and self._catalog
        if "tenant" in reply:  # its run's, which is part of its keys
            self.call, self._request = replace(self.call, tenant=reply["tenant"]), None
        elif "sent" in reply:
            same = _has_fingerprint(self._request, self._catalog, reply)
            self._request.setdefault("compared", {})[reply["compare"]] = same
        elif "compare" in reply:
            self._compare(self._request, self._catalog.tools.get(self.call.tool), reply["compare"], reply["input"])
        else:
            return False
        return True

    def _compare(self, request: CallRequest, spec: ToolSpec | None, holder: str, held: Input) -> None:
        arguments = codec.loads(request["input"])["arguments"]
        if "seals" in held and self._catalog:
            held = unsealed(held, arguments, self._catalog.salt, holder)
        same = likeness(spec, arguments, held) if spec else arguments == held["arguments"]
        request.setdefault("compared", {})[holder] = same
        if spec is None or "rejection" in request:
            return
        if same is True and not self.replayed_input:
            if "masked" not in held and as_accepted(spec, arguments, pinned_for(held, spec.name)) != arguments:
                self.replayed_input, self._request = held, None  # it may run again, and then as that did
        elif not (same or self.rival) and may_be_same_call(spec, arguments, held):
            self.rival, self._request = holder, None

    def refuse(self, error: codec.NotJSON) -> Fault:
        self.is_too_large = isinstance(error, codec.TooLarge)
        remedy = "Send less." if self.is_too_large else "Send one complete JSON object."
        self.fault = Fault(code="invalid_arguments", message=f"The arguments {error}. {remedy}")
        return self.fault

    def _build(self, catalog: Catalog) -> CallRequest:
        call = self.call
        spec = catalog.tools.get(call.tool)
        if spec and spec.hidden:
            spec = None
        action = codec.present(
            id=self.id,
            tool=call.tool if spec else codec.clean(call.tool, 128).replace("|", "?"),
            planner=self.planner,
            waiter=self.waiter,
            tenant=call.tenant,
            user=call.user,
            priority=call.priority or None,
            key=call.key,
            caller_key=call.key and caller_key(self.planner, call.tenant, call.key, call.user),
            run_id=self.runs and self.runs[-1]["id"],
            subjects=subjects_in(call.subject) or list(self.kept_subjects) or None,
            files=self.holds_files or None,
            from_model=self.from_model or None,
        )
        request: CallRequest = {"action": action, "input": ""}
        if call.start_at is not None or call.delay is not None:
            request.update(start_of(call))  # type: ignore[typeddict-item]
        if self.occurrence:
            request["occurrence"] = self.occurrence
        if within := self.within:
            action |= codec.present(parent=within.parent, awaited=within.awaited or None, caller_key=within.caller_key)
            request["derived_key"] = within.has_derived_key
            if within.repeats:
                request["repeats"] = within.repeats
        if self.runs:
            request["runs"], request["any_arguments"] = self.runs, self.any_arguments
        if self.turn_keys:
            request["turn_keys"] = {
                name: caller_key(self.planner, call.tenant, key, call.user) for name, key in self.turn_keys.items()
            }
        arguments, rejection = self._validate(spec, catalog)
        is_uncorrected, made, older = False, Defaults(), Defaults()
        if spec and not rejection and self.replayed_input and is_same_call(spec, arguments, self.replayed_input):
            is_uncorrected, made = True, made_defaults(spec, self.replayed_input)
            arguments = without(as_accepted(spec, arguments, pinned_for(self.replayed_input, spec.name)), made)
            older = carried(arguments, pinned_for(self.replayed_input, spec.name))
        given: Input = {"arguments": arguments}
        if call.metadata:
            given["metadata"] = checked_metadata(call.metadata)
        if self.trace:
            given["trace"] = self.trace
        if self.replayed_input:
            self.secrets += (each for each in self.replayed_input.get("secrets", ()) if each not in self.secrets)
        if self.secrets and Secrets(self.secrets).mask_value(arguments) != arguments:
            given["secrets"] = self.secrets
        if spec and not rejection:
            context = context_of(action, given)
            judge = Judge(spec, arguments, context, catalog.salt, secrets=self.secrets)
            shown, rejection = judge.shown, self._apply_terms(request, judge, given, catalog)
            if older:
                action["sent_as"] = judge.fingerprint(spec.parsed.schema.values(without(arguments, older)))
            if spec.fallback and not rejection:
                _add_fallback(action, given, catalog.tools.get(spec.fallback), context, catalog.salt)
        else:
            shown = masked(spec, arguments, self.secrets) if spec else mask_all(arguments)
        if rejection:
            request["rejection"], action["fingerprint"] = rejection, codec.digest(catalog.salt, arguments)
            if spec and spec.subject and isinstance(arguments, dict):  # it is on record, so an erasure must find it
                with suppress(Unworkable, ConfigError):
                    judge = Judge(spec, arguments, context_of(action, given), catalog.salt, secrets=self.secrets)
                    _add_subjects(action, judge)
        if self.stowed:
            given["arguments"] = arguments = arguments | self.stowed
            shown = shown | self.shown_stowed
        parts: dict[str, Any] = {"arguments": shown} if shown is not arguments and shown != arguments else {}
        if spec and (kept := made + older):
            defaults = given["defaults"] = {**given.get("defaults", {}), spec.name: pinned_for(given, spec.name) + kept}
            if (hidden := masked_defaults(spec, arguments, defaults[spec.name])) != defaults[spec.name]:
                parts["defaults"] = {**defaults, spec.name: hidden}
        request["input"] = codec.dumps(given)
        if parts:
            request["shown_input"] = shown_input(given, parts, catalog.salt, self.id)
        if self.replay:
            _continue_lineage(request, self.replay, is_uncorrected)
        return request

    def _validate(self, spec: ToolSpec | None, catalog: Catalog) -> tuple[Any, Fault | None]:
        arguments, rejection = None, self.fault
        try:
            arguments = parse_arguments(self.call.arguments, self.most_bytes, self.secrets)
        except codec.NotJSON as error:
            rejection = self.refuse(error)
        if spec is None:
            return arguments, _unknown_tool(self.call.tool, catalog)
        if spec.unknown_options:
            return arguments, too_old(spec.name, spec.unknown_options[0])
        if spec.account and not self.call.user:
            message = f"The tool {spec.name} acts in a user's {spec.account} account, and this call has no user."
            return arguments, rejection or Fault(code="no_user", message=message)
        if spec.by_worker and self.replayed_input and isinstance(arguments, dict):  # it may state what was made for it
            made = made_defaults(spec, self.replayed_input)
            arguments = without(arguments, [(path, value) for path, value in made if at(arguments, path) == value])
        if rejection is None:
            arguments, faults = spec.parsed.schema.check(arguments)
            if faults:
                rejection = Fault(code="invalid_arguments", message=invalid_arguments(spec.name, faults))
        return arguments, rejection

    def _apply_terms(self, request: CallRequest, judge: Judge, given: Input, catalog: Catalog) -> Fault | None:
        action, spec = request["action"], judge.spec
        action["revision"], action["fingerprint"] = spec.revision, judge.fingerprint()
        if judge.defaults:
            given["defaults"] = {spec.name: judge.defaults}
        if expires_in := self.call.expires_in or spec.expires_in:
            request["expires_in"] = math.ceil(expires_in * 1000)
        is_fresh = self.replay or "start_at" in request or "delay" in request
        cached_ms = math.ceil(spec.cache_for * 1000) if spec.cache_for and not is_fresh else None
        try:
            if spec.by_worker or self.rival or left_to_worker(catalog, spec, action):
                self._leave_to_worker(action, judge, cached_ms)
                return None
            if spec.key:
                (action["tool_key"], *request["other_keys"]), request["exact_keys"] = judge.tool_keys()
            elif cached_ms:
                action["tool_key"], action["cached"] = judge.cache_key(), cached_ms
            if spec.cost:
                action["cost"] = judge.cost()
            if spec.parsed.terms or self.call.tenant:
                action.update(judge.place())
            if spec.subject:
                _add_subjects(action, judge)
            if spec.approval and judge.needs_approval():
                request["needs_approval"] = True
            if not catalog.rules.is_empty and (checks := checks_of(catalog, action, [judge])):
                request["rules"] = checks
        except Unworkable as error:
            return unworkable(spec.name, error)
        except ConfigError:  # the pool has checked its expressions, so this one is of a later release
            return too_old(spec.name, "an expression")
        if key := (spec.key and action["tool_key"]) or action.get("caller_key"):  # without a key, the id serves
            action["idempotency_key"] = provider_key(key, spec.name, action["fingerprint"])
        return None

    def _leave_to_worker(self, action: dict[str, Any], judge: Judge, cached_ms: int | None) -> None:
        """The call gets its tool's key, its cost and its approval when a worker has worked out its values."""
        if "caller_key" in action:
            action["idempotency_key"] = provider_key(action["caller_key"], judge.spec.name, action["fingerprint"])
        caller_key = action.pop("caller_key", None) if self.rival else None
        action["unjudged"] = codec.present(cached=cached_ms, caller_key=caller_key, rival=self.rival)
        action |= judge.place_until_judged()
        with suppress(Unworkable):
            _add_subjects(action, judge)


def _has_fingerprint(request: CallRequest, catalog: Catalog, purged: dict[str, Any]) -> Likeness:
    """Whether the call is a purged one of another revision, of whose arguments only digests are left."""
    if "rejection" in request:
        return False
    schema, arguments = (
        catalog.tools[request["action"]["tool"]].parsed.schema,
        codec.loads(request["input"])["arguments"],
    )
    starts = {each[: len(purged["sent"])] for each in other_fingerprints(schema, arguments, catalog.salt)}
    if purged.get("taken") in starts:
        return True
    return "submitted" if purged["sent"] in starts else False


def _add_subjects(action: dict[str, Any], judge: Judge) -> None:
    if subjects := [*action.get("subjects", ()), *judge.subjects()]:
        action["subjects"] = list(dict.fromkeys(subjects))


def checked_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """As plain JSON."""
    try:
        return dict(codec.loads(codec.encode(dict(metadata), most=_MAX_METADATA_BYTES)))
    except codec.NotJSON as error:
        raise ConfigError(f"The metadata {error}.") from None


def invalid_arguments(tool: str, faults: str) -> str:
    ending = "" if faults.endswith((".", "?")) else "."
    return f"Invalid arguments for {tool}: {faults}{ending} Correct them and call it again."


def unworkable(tool: str, error: Unworkable) -> Fault:
    faults = f"{error} cannot be worked out from them, and must be a number from 0 up where it is an amount"
    return Fault(code="invalid_arguments", message=invalid_arguments(tool, faults))


def too_old(tool: str, option: str) -> Fault:
    message = f"The tool {tool} uses {option}, which this release of planner_client cannot honour. Upgrade it."
    return Fault(code="planner_too_old", message=message)


def _unknown_tool(name: str, catalog: Catalog) -> Fault:
    """The ledger ends the message, since only it knows which of the near names the caller may call."""
    message = f"There is no tool named {codec.clean(name, 128)!r}."
    if known := [spec.name for spec in catalog.tools.values() if not spec.hidden]:
        return Fault(code="unknown_tool", message=message, near=get_close_matches(name[:200], known, _MOST_SUGGESTED))
    hint = "No worker has published any tool yet: start one, and use wait_ready() to wait for it."
    return Fault(code="unknown_tool", message=f"{message} {hint}")


def _add_fallback(action: dict[str, Any], given: Input, spec: ToolSpec | None, context: Any, salt: str) -> None:
    """Only if the fallback takes these very arguments without approval."""
    arguments = given["arguments"]
    if spec is None or spec.unknown_options or spec.parsed.schema.check(arguments) != (arguments, None):
        return
    if spec.account and not context["user"]:
        return
    judge = Judge(spec, arguments, context, salt, secrets=given.get("secrets", ()))
    try:  # without `terms`, a worker judges it before it starts
        place = judge.place_until_judged() if spec.by_worker else judge.place()
        if not spec.by_worker:
            place |= codec.present(tool_keys=judge.tool_keys()[0] or None, cost=judge.cost())
    except Unworkable:
        return
    if spec.by_worker or not judge.needs_approval():
        action["fallback"] = {"tool": spec.name, "revision": spec.revision, **place}
        if judge.defaults:
            given.setdefault("defaults", {})[spec.name] = judge.defaults


def _continue_lineage(request: CallRequest, replay: dict[str, Any], is_uncorrected: bool) -> None:
    """A replay shows providers the original's key, unless its arguments were corrected."""
    action, original = request["action"], replay["original"]
    request["replay"] = replay
    action["replay_of"], action["replay"] = original["id"], codec.present(by=replay["by"], reason=replay.get("reason"))
    action |= codec.present(from_model=original.get("from_model"))
    for keyed in (action, action.get("unjudged", {})):
        if "caller_key" in keyed and "caller_key" in original:  # an inner call's is not made as a planner's is
            keyed["caller_key"] = original["caller_key"]
    key = original.get("idempotency_key", original["id"])
    can_compare = action.get("revision") == original.get("revision") and "changed" not in original
    same = is_uncorrected or (can_compare and action["fingerprint"] == original.get("fingerprint"))
    action["idempotency_key"] = key if same else codec.digest(key, action["fingerprint"])
