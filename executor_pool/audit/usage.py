"""What an operator asks about usage, and what the answer is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from planner_client.core.errors import ConfigError, did_you_mean

Grouping = Literal["tenant", "user", "planner", "tool", "day"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What one group has used. A name is None if the usage is not split by it, or the group has none."""

    tenant: str | None = None
    user: str | None = None
    planner: str | None = None
    tool: str | None = None
    """An agent's model counts as the tool `model/<agent>`."""
    day: str | None = None
    """In UTC, like `2030-01-31`."""
    calls: int = 0
    """The calls whose tool has run, each once however many attempts and callers it had."""
    tokens: int = 0
    cost: float = 0
    """Of tools and models together."""
    model_cost: float = 0
    """The models' part of that."""


def groupings(by: str | Sequence[str]) -> list[Grouping]:
    """Checks the names. A user is one within a tenant, so a split by user is by tenant too."""
    given = [by] if isinstance(by, str) else list(by)
    for name in given:
        if name not in GROUPINGS:
            hint = did_you_mean(str(name), GROUPINGS) or f" Choose from {', '.join(GROUPINGS)}."
            raise ConfigError(f"Usage cannot be split by {name!r}.{hint}")
    return [name for name in GROUPINGS if name in given or (name == "tenant" and "user" in given)]


def total_of(groups: Sequence[Usage]) -> Usage:
    return Usage(
        calls=sum(each.calls for each in groups),
        tokens=sum(each.tokens for each in groups),
        cost=round(sum(each.cost for each in groups), 6),
        model_cost=round(sum(each.model_cost for each in groups), 6),
    )
