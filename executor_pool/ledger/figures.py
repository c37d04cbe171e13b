"""A limit's figures, as the tools' code gives them and as operators have changed them."""

from dataclasses import dataclass, field
from typing import Any, Self

from planner_client.core import codec
from planner_client.core.errors import NotFound, did_you_mean
from planner_client.judging.limits import format_window
from planner_client.redis.store import Store


@dataclass(frozen=True)
class Figures:
    windows: list[dict[str, int]] = field(default_factory=list)
    """Each is {count, ms}, and the shortest comes first."""
    concurrency: int | None = None
    pace: bool = False
    ordered: bool = False

    @classmethod
    def read(cls, stored: dict[str, Any]) -> Self:
        windows, concurrency = list(stored.get("windows", ())), stored.get("concurrency") or None
        return cls(windows, concurrency, bool(stored.get("pace")), bool(stored.get("ordered")))

    @property
    def rates(self) -> list[str]:
        return [format_window(**window) for window in self.windows]

    @property
    def heaviest(self) -> int | None:
        """The most that a call can weigh, and still start."""
        return min((window["count"] for window in self.windows), default=None)


async def read_figures(store: Store, name: str) -> tuple[Figures, Figures]:
    """Those in force, and those in the code."""
    published = await store.command("HGET", store.key("limits"), name)
    if published is None:
        known = [found.decode() for found in await store.command("HKEYS", store.key("limits"))]
        raise NotFound(f"There is no limit named {name!r}.{did_you_mean(name, known)}")
    in_code, override = dict(codec.loads(published)), await store.command("HGET", store.key("overrides"), name)
    return Figures.read(in_code | dict(codec.loads(override or "{}"))), Figures.read(in_code)
