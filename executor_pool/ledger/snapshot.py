"""The state of the whole pool at one moment."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from planner_client.core.codec import loads
from planner_client.core.results import Status, describe_wait
from planner_client.judging.limits import format_window

from .records import Decision, decision_of

_LONG_HOLDS = {
    "later": "for a start time",
    "account": "for a user to connect an account",
    "ordered": "in line under an ordered limit",
    "deferred": "to be completed from outside",
    "poll": "for the next poll",
    "calls": "for a program's calls",
}


@dataclass(frozen=True)
class WindowUse:
    rate: str
    count: int
    seconds: float
    used: int


@dataclass(frozen=True)
class LimitStatus:
    """For a keyed limit, use is not summed over the keys."""

    name: str
    windows: list[WindowUse]
    concurrency: int | None
    busy: int
    keyed: bool
    pace: bool
    overridden: bool
    cooling_seconds: float


@dataclass(frozen=True)
class ToolStatus:
    name: str
    effect: str
    queue: str
    revision: str
    served: bool
    paused: bool
    breaker: str
    """closed, open or probing."""
    limits: list[str]
    startable: int
    """About how many queued actions could start now, given the slots."""
    waiting: str | None
    """Why its queued and deferred actions wait."""
    counts: dict[str, int]
    """Now: queued, running, awaiting_approval, parked_lanes, and hold_<reason> for those on hold.
    Ever: each end, attempts, retries,
    breaker_trips, wait_ms, run_ms, and ms_<n> for the attempts in the latency bucket that ends at n."""
    pause: Decision | None = None
    """Who paused it, and why."""

    @property
    def deferred(self) -> int:
        """How many of its running actions wait for the outside world, and hold no slot."""
        return self.counts.get("hold_deferred", 0) + self.counts.get("hold_poll", 0)


@dataclass(frozen=True)
class AgentStatus:
    """An agent of a planner, and how many of its runs are in each state. Those that have nothing to do do not count."""

    planner: str
    name: str
    served: bool
    """A process has lately called `serve` with it."""
    running: int
    ready: int
    """They wait for a place in `serve`."""
    for_model: int
    """They wait on its model's limits."""
    for_calls: int
    """They wait for a call to be decided, to end or to be settled."""
    backing_off: int


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    slots: int
    running: int
    pool: str
    queues: list[str]
    group: str
    format: int
    lost_slots: int = 0
    """Slots held by tools that were told to stop, and have not."""
    failing: bool = False
    """It has lost so many that it drains and exits, to be replaced."""


@dataclass(frozen=True)
class StuckLine:
    """A key of an ordered limit, which an `unknown` call holds up."""

    limit: str
    key: str | None
    action_id: str
    since: float
    behind: int
    """How many calls wait behind it."""


@dataclass(frozen=True)
class PoolStatus:
    at: float
    workers: list[WorkerStatus]
    tools: list[ToolStatus]
    limits: list[LimitStatus]
    totals: dict[str, int]
    """The tools' counts, summed; calls of unknown tools count only here."""
    policy: str | None
    """A digest of the policy in force."""
    replicas: int | None = None
    """How many of Redis's replicas are in step; None where it does not tell."""
    replicas_needed: int = 0
    """How many must hold a submit or a write's claim."""
    stuck_lines: int = 0
    """How many `unknown` calls hold up an ordered limit until they are settled."""
    stuck: Sequence[StuckLine] = ()
    """The lines of the ten that have done so for longest."""
    agents: Sequence[AgentStatus] = ()
    """Those that are served or have runs under way; at most the 100 that were last in use."""


def pool_status_of(reply: dict[str, Any]) -> PoolStatus:
    """From the reply to the ledger's `status` operation."""
    now, by_status = reply["now"], {status.value: 0 for status in Status}
    counts: dict[str, dict[str, int]] = defaultdict(by_status.copy)
    totals = by_status.copy()
    for field, amount in dict(reply["counts"]).items():
        tool, _, name = field.partition(" ")
        counts[tool][name] = int(amount)
        totals[name] = totals.get(name, 0) + int(amount)
    limits = [_limit(name, limit, now) for name, limit in sorted(dict(reply["limits"]).items())]
    limits = [limit for limit in limits if _worth_showing(limit)]
    return PoolStatus(
        now / 1000,
        [_worker(name, loads(info)) for name, info in sorted(dict(reply["workers"]).items())],
        [_tool(name, tool, counts[name], limits, now) for name, tool in sorted(dict(reply["tools"]).items())],
        limits,
        totals,
        reply.get("policy"),
        reply.get("replicas"),
        reply["replicas_needed"],
        reply["holding"],
        [StuckLine(**{"key": None, **line, "since": line["since"] / 1000}) for line in reply["stuck"]],
        sorted((AgentStatus(**agent) for agent in reply["agents"]), key=lambda agent: (agent.planner, agent.name)),
    )


def _worth_showing(limit: LimitStatus) -> bool:
    """Every tool has a limit of its own, and most are empty."""
    return bool(limit.windows or limit.concurrency or limit.cooling_seconds or limit.overridden)


def _worker(name: str, info: dict[str, Any]) -> WorkerStatus:
    return WorkerStatus(name, **{part.name: info[part.name] for part in fields(WorkerStatus) if part.name in info})


def _limit(name: str, limit: dict[str, Any], now: int) -> LimitStatus:
    windows = [
        WindowUse(format_window(w["count"], w["ms"]), w["count"], w["ms"] / 1000, w["used"]) for w in limit["windows"]
    ]
    return LimitStatus(
        name,
        windows,
        limit.get("concurrency") or None,
        limit["busy"],
        bool(limit.get("keyed")),
        bool(limit.get("pace")),
        limit["overridden"],
        max(0, (limit.get("cooling_till") or 0) - now) / 1000,
    )


def _tool(name: str, tool: dict[str, Any], counts: dict[str, int], limits: list[LimitStatus], now: int) -> ToolStatus:
    rules, health = tool["rules"], dict(tool["health"])
    own = [limit for limit in limits if limit.name in rules["limits"]]
    held = {reason: counts[f"hold_{reason}"] for reason in _LONG_HOLDS if counts.get(f"hold_{reason}")}
    others = counts["queued"] - sum(held.get(reason, 0) for reason in ("later", "ordered", "account"))
    waiting = describe_wait(tool["waiting"]) if others else None
    if waiting and tool["waiting"]["reason"] == "slot" and not tool["startable"]:
        keyed = ", ".join(limit.name for limit in own if limit.keyed) or "for calls that lost a worker"
        if counts.get("parked_lanes"):
            waiting = f"it waits on the limit {keyed}"
        elif not tool["ready"]:
            waiting = describe_wait({"reason": "backoff"})
    reasons = [f"{count:,} wait{'s' * (count == 1)} {_LONG_HOLDS[reason]}" for reason, count in held.items()]
    waiting = "; ".join(filter(None, [waiting, *reasons])) or None
    breaker = "closed" if "open_till" not in health else "open" if health["open_till"] > now else "probing"
    return ToolStatus(
        name,
        rules["effect"],
        rules["queue"],
        rules["revision"],
        tool["served"],
        "paused" in health,
        breaker,
        [limit.name for limit in own],
        tool["startable"],
        waiting,
        counts,
        decision_of(dict(health["paused"])) if "paused" in health else None,
    )
