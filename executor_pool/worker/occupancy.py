"""Who holds a worker's slots."""

from collections import Counter
from collections.abc import Callable

from planner_client.core.batcher import MOST_ITEMS

MOST_WAITING = 256
"""Attempts of one tool that may wait for inner calls on one worker. They hold no slot, but memory or a thread."""

_SMALL_CLAIM = 16


class Occupancy:
    def __init__(self, slots: int, tools: int, on_room: Callable[[], object]) -> None:
        self.free = slots
        """Below 0 for a moment when attempts come back from waiting to slots that others have taken."""
        self.spare = 0 if slots < 4 or tools < 2 else min(4, max(1, slots // 16))
        """Slots that no tool's backlog may take, so that another tool's call need not wait behind it."""
        self.running = Counter[str]()
        self._waiting, self._on_room = Counter[str](), on_room

    def to_claim(self) -> int:
        """Calls that start together tend to end together, and their slots then lie empty while the whole batch is
        reported and replaced. So a worker whose slots are mostly taken claims a few at a time.
        """
        return max(0, min(self.free, _SMALL_CLAIM if self.running.total() > self.free else MOST_ITEMS))

    def take(self, tool: str) -> None:
        self.free -= 1
        self.running[tool] += 1

    def give_back(self, tool: str) -> None:
        self.free += 1
        self.running[tool] -= 1

    def step_aside(self, tool: str) -> None:
        self.give_back(tool)
        self._waiting[tool] += 1
        self._on_room()

    def step_back(self, tool: str) -> None:
        self.take(tool)
        self._waiting[tool] -= 1

    def saturated(self) -> dict[str, bool]:
        """The tools with so many attempts waiting for inner calls here that the worker takes no more of them."""
        return {tool: True for tool, count in self._waiting.items() if count >= MOST_WAITING}

    def is_crowded(self) -> bool:
        """Whether some tools can get no slot here, though some are free."""
        return self.free <= self.spare or bool(self.saturated())
