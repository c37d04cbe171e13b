"""A worker played by the test, on the ledger's real scripts and a clock that the test moves.

Like a real one, it claims only when a wake-up lies in its queue, and fires timers only when they fall due.
"""

from collections import Counter
from dataclasses import dataclass

from executor_pool import Registry
from executor_pool.ledger.policy import set_policy
from executor_pool.ledger.snapshot import pool_status_of
from executor_pool.ledger.work import reopen_gates
from executor_pool.tools.policy import parse_policy
from planner_client.core.calls import Call
from planner_client.core.results import describe_wait
from planner_client.judging.limits import parse_rate
from planner_client.judging.submission import Submission

from ..ledger.rig import LEASE, Rig, complete

MARGIN = 20
"""The milliseconds in which the rig's claims promise to start."""

_INFO = {"slots": 64, "running": 0, "pool": "threads", "queues": ["default"]}


def registry_of(**tools):
    """Tools that take `size` and `account`, with these options. They are reads unless they say otherwise."""

    def tool(size: int = 1, account: str = "") -> None: ...

    registry = Registry()
    for name, options in tools.items():
        registry.add(tool, **{"name": name, "effect": "read", **options})
    return registry


@dataclass
class Start:
    at: int
    """Milliseconds since the simulation began."""
    id: str
    tool: str
    planner: str
    tenant: str | None
    action: dict
    lease: str


class Simulation(Rig):
    def __init__(self, redis, **tools):
        super().__init__(redis, registry_of(**tools))
        self.began, self.starts, self.running, self.claims = self.now, [], [], 0
        self.slots = 64
        self.takes = lambda start: 0
        self.outcome = lambda start: {"kind": "returned"}

    @property
    def elapsed(self):
        return self.now - self.began

    def add_many(self, count, tool, arguments=None, *, planner="agent", **options):
        return self.add_calls([Call(tool, arguments, **options)] * count, planner)

    def add_calls(self, calls, planner="agent"):
        submissions = [Submission(call, planner) for call in calls]
        for first in range(0, len(calls), 64):
            items = [each.prepare(self.catalog) for each in submissions[first : first + 64]]
            replies = self.store.send("submit", {"catalog": self.catalog.version, "calls": items})
            assert replies == ["queued"] * len(items)
        return [each.id for each in submissions]

    def run(self, ms=0):
        """Works for this long. Returns the starts of that time."""
        until, before = self.now + ms, len(self.starts)
        while True:
            self._end_attempts()
            complete(self._work.upkeep(list({start.lease for _, start in self.running}), _INFO))
            self._claim_if_woken()
            timers = self.redis.zrange(self.prefix + "due", 0, 0, withscores=True)
            soonest = min([self.now + LEASE // 3, *(at for at, _ in self.running), *(int(at) for _, at in timers)])
            if soonest > self.now:
                if self.now == until:
                    return self.starts[before:]
                self.advance(min(soonest, until) - self.now)

    def _end_attempts(self):
        ended = [start for at, start in self.running if at <= self.now]
        self.running = [(at, start) for at, start in self.running if at > self.now]
        if ended:
            reports = [self.report(start.id, start.lease, **self.outcome(start)) for start in ended]
            self.finish_together(reports)

    def _claim_if_woken(self):
        while len(self.running) < self.slots and self.redis.rpop(f"{self.prefix}wake:{self.group}"):
            self.claims += 1
            lease, actions = self.claim(min(64, self.slots - len(self.running)))
            for action in actions:
                tool = action.get("via", action["tool"])
                start = Start(self.elapsed, action["id"], tool, action["planner"], action.get("tenant"), action, lease)
                self.starts.append(start)
                self.running.append((self.now + self.takes(start), start))

    def weigh(self, **weights):
        text = "".join(f'[planners.{name}]\ntools = ["*"]\nweight = {weight}\n' for name, weight in weights.items())
        complete(set_policy(self.store, parse_policy(text), {"by": "on-call"}))

    def steer(self, command, name, **details):
        assert self.store.send("steer", {"command": command, "name": name, "by": "on-call", **details})["done"]

    def set_limit(self, name, *, rate=None, **override):
        self.steer("limit", name, override=override if rate is None else {**override, "windows": parse_rate(rate)})
        complete(reopen_gates(self.store, name))

    def why(self, action_id):
        return describe_wait(self.store.send("read", {"ids": [action_id], "brief": True})[0].get("waiting"))

    def snapshot(self):
        return pool_status_of(self.store.send("status", {}))

    def tool_status(self, name):
        return next(tool for tool in self.snapshot().tools if tool.name == name)


def times(starts):
    return [start.at for start in starts]


def count_by(field, starts):
    return Counter(getattr(start, field) for start in starts)


def busiest(uses, ms):
    """The most weight in any window of this length, for (time, weight) pairs."""
    uses, most, total, oldest = sorted(uses), 0, 0, 0
    for at, weight in uses:
        total += weight
        while uses[oldest][0] <= at - ms:
            total -= uses[oldest][1]
            oldest += 1
        most = max(most, total)
    return most
