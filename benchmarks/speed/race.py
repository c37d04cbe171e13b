"""The pool beside its peers. Each round gives every system a fresh Redis and worker, in turn."""

import statistics
import sys
from pathlib import Path

from ..stage import Finding, print_table, stage
from .systems import SYSTEMS, Load, Sample, measure, start

# The lightest first: a load leaves calls in flight, which lighter ones would wait behind.
WORKS = {
    "single": Load("noop", 1),
    "many": Load("noop", 1, planners=64),
    "sync": Load("sync_noop", 256),
    "async": Load("noop", 256),
}
TITLES = {"many": "64 planners", "async": "async tool", "sync": "sync tool", "single": "one at a time"}
COLUMNS = [
    *((f"{TITLES[work]}, calls/s", work, "rate", ",.0f") for work in ("many", "async", "sync")),
    *((f"one at a time, {name} ms", "single", name, ".2f") for name in ("p50", "p99")),
]

PEERS = ("celery", "dramatiq", "taskiq")

Samples = dict[tuple[str, str], list[Sample]]


def run(systems: list[str], works: list[str], rounds: int, seconds: float) -> Samples:
    samples: Samples = {(system, work): [] for system in systems for work in works}
    for number in range(rounds):
        print(f"Round {number + 1} of {rounds}...", file=sys.stderr)
        for system in systems:
            with stage() as (pool, server):
                start(pool, system)
                for work in filter(works.__contains__, WORKS):
                    samples[system, work].append(measure(pool, server, system, WORKS[work], seconds))
    return samples


def _systems(samples: Samples) -> list[str]:
    return list(dict.fromkeys(system for system, _ in samples))


def _works(samples: Samples) -> list[str]:
    return [work for work in TITLES if ("pool", work) in samples]


def _columns(samples: Samples) -> list[tuple[str, str, str, str]]:
    return [column for column in COLUMNS if column[1] in _works(samples)]


def _figures(samples: Samples, system: str, work: str, name: str) -> list[float]:
    return [getattr(sample, name) for sample in samples[system, work]]


def spread(figures: list[float], form: str) -> str:
    return f"**{statistics.median(figures):{form}}** ({min(figures):{form}} to {max(figures):{form}})"


def print_tables(samples: Samples) -> None:
    def cell(system: str, work: str, name: str, form: str) -> str:
        return spread(_figures(samples, system, work, name), form)

    def cpu(system: str, work: str) -> str:
        parts = zip(*_figures(samples, system, work, "cpu"), strict=True)
        return " / ".join(f"{statistics.median(part):,.0f}" for part in parts)

    systems, works, columns = _systems(samples), _works(samples), _columns(samples)
    print_table(
        ["", *(column[0] for column in columns)],
        ([SYSTEMS[name].title, *(cell(name, *column[1:]) for column in columns)] for name in systems),
    )
    print_table(
        ["CPU for each call in µs: planner / Redis / worker", *(TITLES[work] for work in works)],
        ([SYSTEMS[name].title, *(cpu(name, work) for work in works)] for name in systems),
    )


def findings(samples: Samples) -> list[Finding]:
    """Those for which the needed systems and works were measured."""

    def median(system: str, work: str, name: str) -> float:
        return statistics.median(_figures(samples, system, work, name))

    def times(work: str, name: str, *others: str) -> float:
        return median("pool", work, name) / max(median(other, work, name) for other in others)

    def redis_cpu(system: str, work: str) -> float:
        return statistics.median(sample.cpu[1] for sample in samples[system, work])

    systems, works, found = _systems(samples), _works(samples), []
    peers = [system for system in systems if system not in ("pool", "baseline")]
    for work, title, over_celery, over_all, target in (
        ("many", "64 planners, one call in flight each", 0, 1.5, "1.5 times the fastest peer"),
        ("async", "Async no-op, 256 in flight", 8, 3, "8 times; 3 times"),
        ("sync", "Sync no-op, 256 in flight", 4, 1, "4 times; ahead"),
    ):
        if work in works and len(peers) == len(PEERS):
            celery, fastest = times(work, "rate", "celery"), times(work, "rate", *peers)
            measured = f"{celery:.1f} times Celery, {fastest:.1f} times the fastest peer"
            found.append(Finding(title, measured, target, celery >= over_celery and fastest >= over_all))
    if "single" in works and "celery" in peers:
        p50, p99 = (times("single", name, "celery") for name in ("p50", "p99"))
        measured = f"p50 {p50:.1f} times and p99 {p99:.1f} times Celery's"
        found.append(Finding("One call at a time", measured, "p50 no slower", p50 <= 1))
    for work in ("many", "single"):
        if work in works and "baseline" in systems:
            now, before = redis_cpu("pool", work), redis_cpu("baseline", work)
            measured = f"{now:,.0f} µs, {now / before:.0%} of the baseline's {before:,.0f}"
            found.append(Finding(f"Redis CPU for each call, {TITLES[work]}", measured, "50%", now <= before / 2))
    return found


def draw(samples: Samples, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 2.6), layout="constrained")
    systems, columns = _systems(samples), _columns(samples)
    titles = [SYSTEMS[system].title for system in systems]
    (panels,) = figure.subplots(1, len(columns), sharey=True, squeeze=False)
    for axes, (title, work, name, _) in zip(panels, columns, strict=True):
        rounds = [_figures(samples, system, work, name) for system in systems]
        axes.barh(titles, list(map(statistics.median, rounds)), color=["tab:blue", *["0.75"] * (len(systems) - 1)])
        for row, figures in enumerate(rounds):
            axes.plot(figures, [row] * len(figures), "k.", markersize=4)
        axes.set_xlabel(f"{title}\n({'higher' if name == 'rate' else 'lower'} is better)")
        axes.set_ylim(len(titles) - 0.5, -0.5)
    figure.suptitle("Bars are medians, and dots are rounds")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
