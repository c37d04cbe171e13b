"""Prometheus metrics. Labels name tools, queues, limits and at most 100 agents, so no caller can flood them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from planner_client.core.results import Status

from ..ledger.snapshot import AgentStatus, LimitStatus, ToolStatus
from .trends import LATENCY_BUCKETS_MS
from .watch import PoolReading, Watch

_PREFIX = "executor_pool_"

Sample = tuple[Iterable[str], float]


class Metrics(Collector):
    """`reading` is None while Redis is out of reach."""

    def __init__(self, watch: Watch, reading: PoolReading | None) -> None:
        self._watch, self._reading = watch, reading

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield _single("redis_up", "Whether the ledger answers.", self._reading is not None)
        if self._reading is not None:
            yield from _pool(self._reading)
            yield from _tools(self._reading.status.tools)
            yield from _agents(self._reading.status.agents)
            yield from _limits(self._reading.status.limits)
            yield from _upkeep(self._watch)


def _pool(reading: PoolReading) -> Iterator[Metric]:
    status, vitals, demand = reading.status, reading.vitals, reading.demand()
    yield _single("workers", "Live worker nodes.", len(status.workers))
    yield _single(
        "lost_slots", "Slots held by tools that do not stop.", sum(node.lost_slots for node in status.workers)
    )
    yield _single(
        "failing_workers", "Nodes that have lost half their slots.", sum(node.failing for node in status.workers)
    )
    yield _single("redis_replicas", "Replicas that are in step with Redis.", status.replicas)
    yield _single("redis_replicas_needed", "Replicas that submits and writes wait for.", status.replicas_needed)
    slots = [([queue], sum(node.slots for node in status.workers if queue in node.queues)) for queue in demand]
    yield _gauge("slots", "Slots of the live workers that serve a queue.", ["queue"], slots)
    startable = [([queue], count) for queue, (_, count) in demand.items()]
    yield _gauge("startable_actions", "Actions that could start now if there were slots.", ["queue"], startable)
    wanted = [([queue], sum(counts)) for queue, counts in demand.items()]
    yield _gauge("demand_slots", "Running and startable actions: the figure to scale on.", ["queue"], wanted)
    yield _single("open_actions", "Actions that have not ended.", vitals.open)
    yield _single("open_actions_limit", "The open actions at which submits are refused.", vitals.max_open)
    unsettled = [(["failed"], vitals.failed), (["unknown"], vitals.unknown)]
    yield _gauge("unsettled_actions", "Kept actions that were neither replayed nor resolved.", ["status"], unsettled)
    yield _single("oldest_approval_seconds", "How long the oldest approval has waited.", vitals.approval_seconds)
    yield _single("redis_memory_bytes", "Memory that Redis uses.", vitals.memory_used)
    yield _single("redis_memory_limit_bytes", "Redis's maxmemory.", vitals.memory_limit)
    strays = status.totals["rejected"] - sum(tool.counts["rejected"] for tool in status.tools)
    yield _counter("unknown_tool_calls", "Rejected calls of tools that are not in the catalog.", [], [([], strays)])


def _tools(tools: list[ToolStatus]) -> Iterator[Metric]:
    def by_status(ended: bool) -> list[Sample]:
        statuses = [status.value for status in Status if status.ended == ended]
        return [([tool.name, status], tool.counts[status]) for tool in tools for status in statuses]

    yield _gauge("actions", "Actions that have not ended.", ["tool", "status"], by_status(False))
    yield _counter("actions_ended", "Ends. A resolved unknown counts twice.", ["tool", "status"], by_status(True))
    for name, text in (("retries", "Attempts that led to another."), ("breaker_trips", "Openings of the breaker.")):
        yield _counter(name, text, ["tool"], [([tool.name], tool.counts.get(name, 0)) for tool in tools])
    for name, text, flags in (
        ("tool_served", "Whether a live worker serves the tool.", [tool.served for tool in tools]),
        ("tool_paused", "Whether an operator has paused the tool.", [tool.paused for tool in tools]),
        ("breaker_open", "Whether the breaker is open or probing.", [tool.breaker != "closed" for tool in tools]),
    ):
        yield _gauge(name, text, ["tool"], [([tool.name], flag) for tool, flag in zip(tools, flags, strict=True)])
    latency = HistogramMetricFamily(f"{_PREFIX}attempt_seconds", "From an attempt's claim to its end.", labels=["tool"])
    for tool in tools:
        within = accumulate(tool.counts.get(f"ms_{edge}", 0) for edge in LATENCY_BUCKETS_MS)
        buckets = [(str(edge / 1000), count) for edge, count in zip(LATENCY_BUCKETS_MS, within, strict=True)]
        buckets.append(("+Inf", tool.counts.get("attempts", 0)))
        latency.add_metric([tool.name], buckets, tool.counts.get("run_ms", 0) / 1000)
    yield latency


def _agents(agents: Sequence[AgentStatus]) -> Iterator[Metric]:
    labels = ["planner", "agent"]
    ready = [([agent.planner, agent.name], agent.ready) for agent in agents]
    yield _gauge("ready_runs", "Runs that wait for a planner: the figure to scale those on.", labels, ready)
    states = ("running", "ready", "for_model", "for_calls", "backing_off")
    runs = [([agent.planner, agent.name, state], getattr(agent, state)) for agent in agents for state in states]
    yield _gauge("runs", "Runs that are under way or wait.", [*labels, "state"], runs)
    served = [([agent.planner, agent.name], agent.served) for agent in agents]
    yield _gauge("agent_served", "Whether a live process serves the agent.", labels, served)


def _limits(limits: list[LimitStatus]) -> Iterator[Metric]:
    used: list[Sample] = []
    for limit in limits:
        if not limit.keyed:
            used += [([limit.name, window.rate], window.used / window.count) for window in limit.windows]
            used += [([limit.name, "concurrency"], limit.busy / limit.concurrency)] if limit.concurrency else []
    yield _gauge("limit_used_ratio", "The share in use of each part of a limit without keys.", ["limit", "part"], used)
    cooling = [([limit.name], limit.cooling_seconds) for limit in limits]
    yield _gauge("limit_cooldown_seconds", "What is left of a pause that the provider asked for.", ["limit"], cooling)


def _upkeep(watch: Watch) -> Iterator[Metric]:
    problems = [([finding.check], finding.level == "problem") for finding in watch.findings]
    yield _gauge("redis_problem", "Whether a check of `executor-pool doctor` on Redis fails.", ["check"], problems)
    audit = watch.audit
    yield _single("audit_up", "Whether the audit answers and a recorder runs.", bool(audit and audit.recorder_alive))
    if audit:
        yield _single("audit_behind_seconds", "How far the audit is behind the journal.", audit.behind_seconds)
        yield _single("audit_gaps", "Stretches of the journal that the audit missed.", len(audit.gaps))


def _single(name: str, text: str, value: float | None) -> Metric:
    return _gauge(name, text, [], [] if value is None else [([], value)])


def _gauge(name: str, text: str, labels: list[str], samples: Iterable[Sample]) -> Metric:
    return _filled(GaugeMetricFamily(_PREFIX + name, text, labels=labels), samples)


def _counter(name: str, text: str, labels: list[str], samples: Iterable[Sample]) -> Metric:
    return _filled(CounterMetricFamily(_PREFIX + name, text, labels=labels), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Iterable[Sample]) -> Metric:
    for labels, value in samples:
        family.add_metric(list(labels), value)
    return family
