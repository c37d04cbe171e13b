"""The catalog: what workers publish about their tools, and what planners read."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, Self

from ..core.codec import digest, loads, present
from ..ledger.operations import ask
from ..redis.store import Store
from .conditions import Condition
from .expressions import Expression, Template
from .program_secrets import ProgramSchema
from .rules import NO_RULES, Rulebook
from .schemas import Schema

Effect = Literal["read", "idempotent", "write"]

JUDGING = 2
"""The version of the way in which calls are judged. Calls that were judged in another way are judged again."""


@dataclass(frozen=True)
class ToolSpec:
    """A tool as planners see it."""

    name: str
    description: str
    schema: dict[str, Any]
    effect: Effect = "write"
    queue: str = "default"
    revision: str = ""
    """Changes whenever anything about the tool does."""
    key: str | None = None
    limits: list[dict[str, str]] = field(default_factory=list)
    """The limits that depend on the call, as {name, per, weight}."""
    cost: str | None = None
    approval: str | None = None
    notifier: str | None = None
    fallback: str | None = None
    expires_in: float | None = None
    hidden: bool = False
    """Only the pool calls it: a notifier, or a reconcile function."""
    breaker_per: str | None = None
    subject: list[str] | None = None
    cache_for: float | None = None
    approvers: str | None = None
    shared: bool | None = None
    """Its cached outputs go to all planners and users of a tenant."""
    account: str | None = None
    """The name of the account in which it acts for the call's user."""
    interpreted: list[str] | None = None
    """The arguments whose values only the tool's own code can tell, as where a validator lowers a text."""
    by_worker: bool | None = None
    """Its terms depend on such values, or it has defaults that the schema lacks. So a worker judges each call."""
    program: dict[str, Any] | None = None
    """It runs programs. Of the other tools, it has the schemas of what each `returns`, and the names of `secrets`."""
    reads_past: bool | None = None
    """Its `approval` asks about the run's past."""
    unknown_options: list[str] | None = field(default=None, repr=False)
    """Options of a later release. They are published only where a tool uses them."""

    @cached_property
    def parsed(self) -> "ParsedSpec":
        """The schema and the expressions, ready for the pool to judge calls with."""
        return ParsedSpec(self)


def read_spec(published: str) -> ToolSpec:
    """A tool from the text that a worker has published."""
    given, known = loads(published), {entry.name for entry in fields(ToolSpec)}
    own = {name: value for name, value in given.items() if name in known}
    return ToolSpec(**own, unknown_options=sorted(given.keys() - known) or None)


class ParsedSpec:
    """A tool's schema and expressions. Each is parsed when first needed, since a planner calls few of the tools."""

    def __init__(self, spec: ToolSpec) -> None:
        self._spec = spec

    @cached_property
    def terms(self) -> str | None:
        """Stands for all that a call is judged by; None if nothing depends on its arguments."""
        spec = self._spec
        options: list[Any] = [spec.key, spec.limits, spec.cost, spec.approval, spec.breaker_per, spec.by_worker]
        options += [spec.account] if spec.account and spec.key else []  # which makes the key each user's own
        return digest(JUDGING, spec.schema, options)[:8] if any(options) else None

    @cached_property
    def schema(self) -> Schema:
        schema, program = self._spec.schema, self._spec.program
        return ProgramSchema(schema, program.get("secrets", ())) if program else Schema(schema)

    @cached_property
    def key(self) -> Template | None:
        return Template(self._spec.key) if self._spec.key else None

    @cached_property
    def subjects(self) -> dict[str, Template]:
        return {text: Template(text) for text in self._spec.subject or ()}

    @cached_property
    def expressions(self) -> dict[str, Expression]:
        of_limits = (limit.get(part) for limit in self._spec.limits for part in ("per", "weight"))
        texts = [self._spec.cost, self._spec.breaker_per, *of_limits]
        return {text: Expression(text) for text in texts if text}

    @cached_property
    def approval(self) -> Condition | None:
        return Condition(self._spec.approval) if self._spec.approval else None

    @cached_property
    def readers(self) -> list[Expression | Template]:
        return [*self.expressions.values(), *filter(None, [self.approval, self.key]), *self.subjects.values()]


@dataclass(frozen=True)
class Catalog:
    version: str
    salt: str = field(repr=False)
    tools: dict[str, ToolSpec]
    rules: Rulebook = NO_RULES

    @classmethod
    async def load(cls, store: Store, known: Self | None = None) -> Self:
        """`known` itself, if it is still current."""
        request, published = present(known=known and known.version), dict[str, str]()
        reply = page = await ask(store, "catalog", request, {"version": "", "salt": ""})
        if known and known.version == reply["version"]:
            return known
        while page["version"] == reply["version"]:
            published |= page.get("tools") or {}
            if "cursor" not in page:
                break
            page = await ask(store, "catalog", {"cursor": page["cursor"]}, {"version": ""})
        else:  # a deploy came between two pages
            return await cls.load(store, known)
        tools = {name: read_spec(published[name]) for name in sorted(published)}
        approvals = [str(spec.approval) for spec in tools.values() if spec.reads_past]
        rules = Rulebook(loads(reply["rules"]) if "rules" in reply else None, approvals)
        return cls(reply["version"], reply["salt"], tools, rules)
