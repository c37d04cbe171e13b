"""The full name of a run or a schedule. Each planner and each tenant has its own ids."""

import hashlib
from collections.abc import Collection
from typing import NamedTuple, Self

from .errors import Refused
from .wire import RunSpec


class Ref(NamedTuple):
    """As text it is "<planner>/<id>", followed by a tab and the tenant if there is one. lua/core/refs.lua agrees."""

    planner: str
    id: str
    tenant: str | None = None

    @classmethod
    def read(cls, text: str) -> Self:
        name, _, tenant = text.partition("\t")
        planner, _, its_id = name.partition("/")
        return cls(planner, its_id, tenant or None)

    def __str__(self) -> str:
        return self.name + (f"\t{self.tenant}" if self.tenant else "")

    @property
    def name(self) -> str:
        """Without the tenant."""
        return f"{self.planner}/{self.id}"

    @property
    def spec(self) -> RunSpec:
        """Names this very run to the ledger, which then looks for no other tenant's."""
        return RunSpec(planner=self.planner, id=self.id, tenant=self.tenant or "")


def joiner_id(action_id: str, joiner: dict[str, str]) -> str:
    """Under this id a caller is erased from the `joined` events of an action. scrub.lua agrees."""
    who = "\n".join(joiner.get(name, "") for name in ("planner", "tenant", "user"))
    return f"joiner {hashlib.sha1(who.encode(), usedforsecurity=False).hexdigest()} {action_id}"


def meant_tenant(tenants: Collection[str | None], what: str) -> str | None:
    """Of the tenants that use a name, the one it means alone: None if that is among them, or else the only one."""
    return None if None in tenants else only_tenant(tenants, what)


def only_tenant(tenants: Collection[str | None], what: str) -> str | None:
    """Raises `Refused` if there are several. `what` is like "a run '7'"."""
    if len(tenants) > 1:
        shown = ", ".join(sorted(tenant or "(no tenant)" for tenant in tenants)[:10])
        raise Refused(f"Several tenants have {what}: {shown}. Say which is meant, with tenant= or --tenant.")
    return next(iter(tenants), None)
