"""The tools of the model test, and what a deploy may change about them."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated

from pydantic import AfterValidator, Field

from executor_pool import Limit, Registry

from .rig import worker_of

MAX_ATTEMPTS, TIMEOUT = 2, 25_000
STARTS_OF_SEARCH, WINDOW_OF_SEARCH, PUTS_AT_ONCE = 2, 5000, 2
CACHED_FOR, RECONCILE_AFTER, APPROVAL_LAPSE = 2000, 5000, 20_000
ASKER = "refund.reconcile"

TOOLS = {
    "read": {"effect": "read"},
    "flaky": {"effect": "read", "breaker": (1, 5), "fallback": "read"},
    "search": {"effect": "read", "rate": f"{STARTS_OF_SEARCH}/{WINDOW_OF_SEARCH}ms"},
    "put": {"effect": "idempotent", "concurrency": PUTS_AT_ONCE},
    "save": {"effect": "idempotent", "key": "{order}", "fallback": "read"},
    "send": {"effect": "write"},
    "refund": {"effect": "write", "key": "{order}"},
    "wire": {"effect": "write", "key": "{order}", "approval": True},
    "pay": {"effect": "write", "fallback": "credit"},
    "credit": {"effect": "write", "key": "{order}"},
    "quote": {"effect": "read", "cache_for": CACHED_FOR / 1000, "shared": True},
    "step": {"effect": "write", "limits": [Limit("line", ordered=True)]},
    "book": {"effect": "write", "key": "{order}"},
    "hold": {"effect": "idempotent", "key": "{order}"},
}
BY_WORKER = ("book", "hold")  # `order` has a validator, so only a worker can work out their keys
GUARDED = ("refund", "save")
UNDOABLE = ("refund", "save", "send", "credit", "step", "book")


@dataclass(frozen=True)
class Release:
    default: int = 1
    """Of `amount`."""
    secret: bool = False
    """Whether `order` is."""
    text: bool = False
    """`order` is text, and not a number."""
    guarded: bool = False
    """The `GUARDED` tools need an approval for an amount above 1."""
    careful: bool = False
    """`save` is a write."""
    keys_lapse: bool = False
    """Tools' keys are kept for a second, and not for good."""

    @property
    def spelling(self):
        return self.secret, self.text

    def of(self, tool):
        """What the release means for one tool. Those that a worker judges keep the type of `order`."""
        return replace(self, secret=False, text=False) if tool in BY_WORKER else self

    def effect(self, tool):
        if tool == ASKER:
            return "read"
        if tool.endswith(".undo"):
            return "write"
        return "write" if tool == "save" and self.careful else TOOLS[tool]["effect"]

    def terms(self, tool):
        return self.default, self.of(tool).spelling, self.guarded and tool in GUARDED

    def needs_approval(self, tool, amount):
        return tool == "wire" or (self.guarded and tool in GUARDED and amount > 1)

    def arguments(self, order, amount):
        spelled = None if order == "invalid" else str(order) if self.text else order
        return {"order": spelled} | ({} if amount is None else {"amount": amount})


@cache
def registry_of(release):
    order_type = Annotated[str if release.text else int, Field(json_schema_extra={"writeOnly": release.secret})]

    def tool(order: order_type, amount: int = release.default): ...

    def validated(order: Annotated[int, AfterValidator(abs)], amount: int = release.default): ...

    def undo(ctx, arguments, output): ...

    registry = Registry()
    for name, own in TOOLS.items():
        options = {"max_attempts": MAX_ATTEMPTS, "timeout": TIMEOUT / 1000, "cost": 1, "breaker": None, **own}
        if release.guarded and name in GUARDED:
            options["approval"] = "amount > 1"
        if name == "refund":
            options |= {"reconcile": tool, "reconcile_after": RECONCILE_AFTER / 1000}
        if release.keys_lapse and "key" in own:
            options["key_for"] = 1
        if name in UNDOABLE:
            options["undo"] = undo
        registry.add(
            validated if name in BY_WORKER else tool, **{**options, "name": name, "effect": release.effect(name)}
        )
    return registry


@cache
def worker_with(release):
    return worker_of(registry_of(release), approval_lapse_seconds=APPROVAL_LAPSE / 1000)
