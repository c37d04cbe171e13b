"""Whom a request speaks for."""

from dataclasses import dataclass
from typing import Literal

from planner_client.core.codec import clean
from planner_client.core.errors import ConfigError, PoolError

Role = Literal["planner", "approver", "operator"]


class Forbidden(PoolError):
    """The token is known, and does not allow this."""


@dataclass(frozen=True)
class Identity:
    role: Role
    name: str
    tenants: tuple[str, ...] | None = None
    """None if the token is not bound. A bound token has no part in what belongs to no tenant."""

    def covers(self, tenant: str | None) -> bool:
        return self.tenants is None or tenant in self.tenants

    def tenant(self, named: str | None) -> str | None:
        """The tenant that a request acts for. A token that is bound to a single one need not name it."""
        if named is None and self.tenants:
            if len(self.tenants) > 1:
                raise ConfigError("This token is bound to several tenants, so the request must name its tenant.")
            return self.tenants[0]
        if not self.covers(named):
            raise Forbidden(f"This token may not act for the tenant {clean(str(named), 100)!r}.")
        return named
