"""The catalog: what workers publish about their tools, and what planners read."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, Self

from .codec import loads
from .expressions import Expression, Template
from .schemas import Schema
from .store import Store

Effect = Literal["read", "idempotent", "write"]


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

    @classmethod
    def _read(cls, published: bytes) -> Self:
        known = {entry.name for entry in fields(cls)}
        return cls(**{name: value for name, value in loads(published).items() if name in known})

    @cached_property
    def _schema(self) -> Schema:
        return Schema(self.schema)

    @cached_property
    def _key(self) -> Template | None:
        return Template(self.key) if self.key else None

    @cached_property
    def _expressions(self) -> dict[str, Expression]:
        texts = [self.cost, self.approval, *(limit.get(part) for limit in self.limits for part in ("per", "weight"))]
        return {text: Expression(text) for text in texts if text}


@dataclass(frozen=True)
class Catalog:
    version: str
    salt: str = field(repr=False)
    tools: dict[str, ToolSpec]

    @classmethod
    async def load(cls, store: Store) -> Self:
        # The version is read first: if the tools change meanwhile, the next submit finds it stale.
        version, salt = await store.command("HMGET", store.key("meta"), "catalog", "salt")
        published = await store.hash("tools")
        tools = {name: ToolSpec._read(published[name]) for name in sorted(published)}
        return cls((version or b"").decode(), (salt or b"").decode(), tools)
