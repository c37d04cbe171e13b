"""The last two minutes of each tool and limit, and their charts."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..ledger.snapshot import LimitStatus, PoolStatus

LATENCY_BUCKETS_MS = (5, 25, 100, 250, 1000, 2500, 10000, 60000)  # as outcomes.lua counts them

_POINTS = 60
_RECENT_POINTS = 5


class _Step(NamedTuple):
    """What one tool did between two samples."""

    seconds: float
    queued: int
    attempts: int
    errors: int
    run_ms: int


@dataclass(frozen=True)
class Chart:
    now: float | None
    """The figure of the last few seconds."""
    values: Sequence[float | None]
    """One for each sample; None where there was nothing to measure."""
    top: float = 0
    """The value at the upper edge, if none is higher."""

    @property
    def line(self) -> str:
        """SVG points in a box of 100 by 30."""
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in self._points)

    @property
    def area(self) -> str:
        points = self._points
        return f"{points[0][0]:.1f},30 {self.line} {points[-1][0]:.1f},30" if points else ""

    @cached_property
    def _points(self) -> list[tuple[float, float]]:
        known = {place: value for place, value in enumerate(self.values) if value is not None}
        top, step = max(self.top, *known.values(), 1e-9), 100 / max(1, len(self.values) - 1)
        return [(place * step, 29 - 27 * value / top) for place, value in known.items()]


class ToolCharts(NamedTuple):
    queued: Chart
    attempts: Chart
    errors: Chart
    latency: Chart


class Trends:
    def __init__(self) -> None:
        self._last: PoolStatus | None = None
        self._tools: dict[str, deque[_Step]] = {}
        self._limits: dict[str, deque[float]] = {}

    def add(self, status: PoolStatus) -> None:
        last, self._last = self._last, status
        if last is None or status.at <= last.at:
            return
        before = {tool.name: tool.counts for tool in last.tools}
        self._tools = {tool.name: self._tools.get(tool.name, deque(maxlen=_POINTS)) for tool in status.tools}
        for tool in status.tools:
            now, then = tool.counts, before.get(tool.name, tool.counts)
            # Counts fall when Redis loses data.
            grown = {name: max(0, count - then.get(name, 0)) for name, count in now.items()}
            errors = grown["failed"] + grown["unknown"] + grown.get("retries", 0)
            step = _Step(status.at - last.at, now["queued"], grown.get("attempts", 0), errors, grown.get("run_ms", 0))
            self._tools[tool.name].append(step)
        self._limits = {limit.name: self._limits.get(limit.name, deque(maxlen=_POINTS)) for limit in status.limits}
        for limit in status.limits:
            self._limits[limit.name].append(fullness(limit))

    def of_tool(self, name: str) -> ToolCharts:
        steps = list(self._tools.get(name, ()))
        recent = steps[-_RECENT_POINTS:]
        seconds, attempts = sum(step.seconds for step in recent), sum(step.attempts for step in recent)
        return ToolCharts(
            Chart(None, [step.queued for step in steps]),
            Chart(attempts / seconds if recent else None, [step.attempts / step.seconds for step in steps]),
            Chart(
                sum(step.errors for step in recent) / seconds if recent else None,
                [step.errors / step.seconds for step in steps],
            ),
            Chart(
                sum(step.run_ms for step in recent) / attempts / 1000 if attempts else None,
                [step.run_ms / step.attempts if step.attempts else None for step in steps],
            ),
        )

    def of_limit(self, limit: LimitStatus) -> Chart:
        return Chart(fullness(limit), list(self._limits.get(limit.name, ())), top=1)


def fullness(limit: LimitStatus) -> float:
    """The share in use of the limit's tightest part."""
    shares = [window.used / window.count for window in limit.windows]
    return max([*shares, limit.busy / limit.concurrency if limit.concurrency else 0])
