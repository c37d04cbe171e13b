"""Turns a call into what `submit.lua` takes: validated, with its keys, limits, cost and approval."""

import math
import os
import time
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from . import codec
from .calls import Call
from .catalog import Catalog, ToolSpec
from .errors import ConfigError
from .expressions import Scope, Unworkable, number
from .results import MILLIONTHS
from .schemas import mask_all, parse_arguments

POOL_PLANNER = "executor-pool"
_MAX_METADATA_BYTES = 64 << 10
_MOST_SUGGESTED = 32


def new_id() -> str:
    """Unguessable, and in the order of submission to the millisecond, which suits an SQL index."""
    return f"{time.time_ns() // 1_000_000:011x}{os.urandom(8).hex()}"


def caller_key(planner: str, tenant: str | None, key: str) -> str:
    """None of the parts can hold a line break."""
    return codec.digest_text(f"caller\n{planner}\n{tenant or ''}\n{key}")


class _Rejection(Exception):
    def __init__(self, code: str, message: str, near: list[str] | None = None) -> None:
        self.error = codec.present(code=code, message=message, near=near)


@dataclass(slots=True)
class Submission:
    """A call on its way. It keeps its id when a changed catalog has it worked out again."""

    call: Call
    planner: str
    waiter: str | None = None
    runs: list[dict[str, Any]] | None = None
    """The call's run and its ancestors, root first."""
    any_arguments: bool = False
    """The key was derived from the call itself, so it leads to its action whatever the catalog says now."""
    trace: dict[str, str] | None = None
    replay: dict[str, Any] | None = None
    """{original, allow_unknown, by, reason}, where `original` is the state of the action to replay."""
    id: str = field(default_factory=new_id)
    item: dict[str, Any] = field(default_factory=dict, repr=False)
    catalog: Catalog | None = field(default=None, repr=False)

    def prepare(self, catalog: Catalog) -> dict[str, Any]:
        if self.catalog is not catalog:
            self.item, self.catalog = self._build(catalog), catalog
        return self.item

    def _build(self, catalog: Catalog) -> dict[str, Any]:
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
            priority=call.priority or None,
            key=call.key,
            caller_key=call.key and caller_key(self.planner, call.tenant, call.key),
            run_id=self.runs and self.runs[-1]["id"],
        )
        item: dict[str, Any] = {"action": action}
        if self.runs:
            item.update(runs=self.runs, any_arguments=self.any_arguments)
        metadata = self._metadata()
        arguments, rejection = self._validate(spec, catalog)
        if spec and not rejection:
            try:
                self._apply_options(item, spec, catalog, arguments, metadata)
            except _Rejection as refused:
                rejection = refused
        if rejection:
            item["rejection"] = rejection.error
            action["fingerprint"] = codec.digest(catalog.salt, arguments)
        rest = codec.present(metadata=metadata, trace=self.trace) if metadata or self.trace else {}
        item["input"] = codec.dumps({"arguments": arguments, **rest})
        shown = spec._schema.mask(arguments) if spec else mask_all(arguments)
        if shown is not arguments and shown != arguments:
            item["shown_input"] = codec.dumps({"arguments": shown, **rest, "masked": True})
        if action.get("needs_approval") and spec and spec.notifier in catalog.tools:
            item["notice"] = self._notice(catalog.tools[spec.notifier], action, shown)
        if self.replay:
            _continue_lineage(item, self.replay)
        return item

    def _metadata(self) -> dict[str, Any] | None:
        if not self.call.metadata:
            return None
        try:
            metadata: dict[str, Any] = codec.loads(codec.encode(dict(self.call.metadata), most=_MAX_METADATA_BYTES))
        except codec.NotJSON as error:
            raise ConfigError(f"The metadata {error}.") from None
        return metadata

    def _validate(self, spec: ToolSpec | None, catalog: Catalog) -> tuple[Any, _Rejection | None]:
        arguments, rejection = None, None
        try:
            arguments = parse_arguments(self.call.arguments)
        except codec.NotJSON as error:
            remedy = "Send less." if isinstance(error, codec.TooLarge) else "Send one complete JSON object."
            rejection = _Rejection("invalid_arguments", f"The arguments {error}. {remedy}")
        if spec is None:
            return arguments, _unknown_tool(self.call.tool, catalog)
        if rejection is None:
            arguments, faults = spec._schema.check(arguments)
            if faults:
                rejection = _Rejection("invalid_arguments", invalid_arguments(spec.name, faults))
        return arguments, rejection

    def _apply_options(
        self, item: dict[str, Any], spec: ToolSpec, catalog: Catalog, arguments: dict[str, Any], metadata: Any
    ) -> None:
        action, call, schema = item["action"], self.call, spec._schema
        context = {"tenant": call.tenant, "planner": self.planner, "metadata": metadata}
        spelled = schema.canonical(arguments)
        scope = {**schema.defaults, **spelled, "ctx": context}
        # Stating a default makes no other call. The salt keeps a secret from being guessed from the digest.
        stated = {name: value for name, value in spelled.items() if not schema.is_default(name, value)}
        salt = catalog.salt if schema.has_secrets else None
        action["revision"], action["fingerprint"] = spec.revision, codec.digest(salt, stated)
        if expires_in := call.expires_in or spec.expires_in:
            action["expires_in"] = math.ceil(expires_in * 1000)
        try:
            if spec._key:
                action["tool_key"] = codec.digest("tool", salt, spec.name, call.tenant, spec._key(scope))
            if spec.cost:
                action["cost"] = _amount(spec, spec.cost, scope, MILLIONTHS)
            action.update(_limit_uses(spec, scope, salt))
        except Unworkable as error:
            faults = f"{error} cannot be worked out from them, and must be a number from 0 up where it is an amount"
            raise _Rejection("invalid_arguments", invalid_arguments(spec.name, faults)) from None
        if _needs_approval(spec, scope):
            action["needs_approval"] = True
        if spec.fallback and (fallback := _fallback(catalog.tools.get(spec.fallback), arguments, context, salt)):
            action["fallback"] = fallback
        scope_of_key = action.get("tool_key") or action.get("caller_key")
        if scope_of_key:  # without a key, the action's id serves
            action["idempotency_key"] = codec.digest_text(f"{scope_of_key} {spec.name} {action['fingerprint']}")

    def _notice(self, notifier: ToolSpec, action: dict[str, Any], shown: Any) -> dict[str, Any]:
        request = {
            "action_id": self.id,
            "tool": action["tool"],
            "planner": self.planner,
            "tenant": self.call.tenant,
            "run_id": action.get("run_id"),
            "arguments": shown,
        }
        notice = {"id": f"{self.id}-n", "tool": notifier.name, "planner": POOL_PLANNER, "internal": True}
        return {"action": {**notice, "revision": notifier.revision}, "input": codec.dumps({"arguments": request})}


def invalid_arguments(tool: str, faults: str) -> str:
    ending = "" if faults.endswith((".", "?")) else "."
    return f"Invalid arguments for {tool}: {faults}{ending} Correct them and call it again."


def _unknown_tool(name: str, catalog: Catalog) -> _Rejection:
    """The ledger ends the message, since only it knows which of the near names the caller may call."""
    message = f"There is no tool named {codec.clean(name, 128)!r}."
    if known := [spec.name for spec in catalog.tools.values() if not spec.hidden]:
        return _Rejection("unknown_tool", message, get_close_matches(name[:200], known, _MOST_SUGGESTED))
    hint = "No worker has published any tool yet: start one, and use wait_ready() to wait for it."
    return _Rejection("unknown_tool", f"{message} {hint}")


def _amount(spec: ToolSpec, text: str, scope: Scope, unit: int = 1) -> int:
    try:
        amount = number(spec._expressions[text](scope))
    except Unworkable:
        raise Unworkable(text) from None
    if not 0 <= amount < 10**13 // unit:
        raise Unworkable(text)
    return math.ceil(amount * unit)


def _limit_uses(spec: ToolSpec, scope: Scope, salt: str | None) -> dict[str, Any]:
    """The key and weight under each limit that has them, and the lane that those keys make."""
    if not spec.limits:
        return {}
    uses: dict[str, dict[str, Any]] = {}
    for limit in spec.limits:
        use = uses[limit["name"]] = {}
        if "per" in limit:
            per = spec._expressions[limit["per"]]
            value = per(scope)
            key = value if isinstance(value, str) and value else codec.dumps(value)
            may_be_secret = salt and per.arguments
            use["key"] = codec.digest(salt, key) if may_be_secret or len(key) > 128 or not key.isprintable() else key
        if "weight" in limit:
            use["weight"] = _amount(spec, limit["weight"], scope)
    keys = {name: use["key"] for name, use in uses.items() if "key" in use}
    return codec.present(uses=uses, lane=codec.digest(keys)[:16] if keys else None)


def _needs_approval(spec: ToolSpec, scope: Scope) -> bool:
    try:
        return bool(spec.approval and spec._expressions[spec.approval](scope))
    except Unworkable:  # in doubt, a person decides
        return True


def _fallback(spec: ToolSpec | None, arguments: dict[str, Any], context: Scope, salt: str | None) -> Any:
    """The fallback's share of the state; None unless it takes these very arguments without approval."""
    if spec is None or spec._schema.check(arguments) != (arguments, None):
        return None
    scope = {**spec._schema.defaults, **spec._schema.canonical(arguments), "ctx": context}
    try:
        uses = _limit_uses(spec, scope, salt)
    except Unworkable:
        return None
    return None if _needs_approval(spec, scope) else {"tool": spec.name, "revision": spec.revision, **uses}


def _continue_lineage(item: dict[str, Any], replay: dict[str, Any]) -> None:
    """A replay shows providers the original's key, unless its arguments were corrected."""
    action, original = item["action"], replay["original"]
    item["replay"] = replay
    action["replay_of"], action["replay"] = original["id"], codec.present(by=replay["by"], reason=replay.get("reason"))
    key = original.get("idempotency_key", original["id"])
    same = action["fingerprint"] == original.get("fingerprint")
    action["idempotency_key"] = key if same else codec.digest(key, action["fingerprint"])
