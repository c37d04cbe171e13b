"""The pool beside its peers. Each round gives every system a fresh Redis and worker, in turn."""

import statistics
import sys
from pathlib import Path

from ..stage import Finding, print_table, stage
from .systems import SYSTEMS, Sample, measure, start

WORKS = {"async": ("noop", 256), "sync": ("sync_noop", 256), "single": ("noop", 1)}
COLUMNS = [
    ("async tool, calls/s", "async", "rate", ",.0f"),
    ("sync tool, calls/s", "sync", "rate", ",.0f"),
    ("one at a time, p50 ms", "single", "p50", ".2f"),
    ("one at a time, p99 ms", "single", "p99", ".2f"),
]
PEERS = [name for name in SYSTEMS if name != "pool"]

Samples = dict[tuple[str, str], list[Sample]]


def run(rounds: int, seconds: float) -> Samples:
    samples: Samples = {(system, work): [] for system in SYSTEMS for work in WORKS}
    for number in range(rounds):
        print(f"Round {number + 1} of {rounds}...", file=sys.stderr)
        for system in SYSTEMS:
            with stage() as (pool, server):
                start(pool, system)
                for work in reversed(WORKS):  # a load leaves calls in flight, which single ones would wait behind
                    samples[system, work].append(measure(pool, server, system, *WORKS[work], seconds))
    return samples


def _figures(samples: Samples, system: str, work: str, name: str) -> list[float]:
    return [getattr(sample, name) for sample in samples[system, work]]


def print_tables(samples: Samples) -> None:
    def spread(system: str, work: str, name: str, form: str) -> str:
        figures = _figures(samples, system, work, name)
        return f"**{statistics.median(figures):{form}}** ({min(figures):{form}} to {max(figures):{form}})"

    def cpu(system: str, work: str) -> str:
        parts = zip(*_figures(samples, system, work, "cpu"), strict=True)
        return " / ".join(f"{statistics.median(part):,.0f}" for part in parts)

    print_table(
        ["", *(column[0] for column in COLUMNS)],
        ([each.title, *(spread(name, *column[1:]) for column in COLUMNS)] for name, each in SYSTEMS.items()),
    )
    print_table(
        ["CPU for each call in µs: planner / Redis / worker", "async tool", "sync tool", "one at a time"],
        ([each.title, *(cpu(name, work) for work in WORKS)] for name, each in SYSTEMS.items()),
    )


def findings(samples: Samples) -> list[Finding]:
    def ratios(work: str, name: str) -> list[float]:
        """The pool's median over each peer's; Celery is first."""
        pool, *peers = (statistics.median(_figures(samples, system, work, name)) for system in ("pool", *PEERS))
        return [pool / peer for peer in peers]

    def throughput(title: str, work: str, over_celery: float, over_all: float, target: str) -> Finding:
        times = ratios(work, "rate")
        measured = f"{times[0]:.1f} times Celery, {min(times):.1f} times the fastest peer"
        return Finding(title, measured, target, times[0] >= over_celery and min(times) >= over_all)

    p50, p99 = (max(ratios("single", name)) for name in ("p50", "p99"))
    return [
        throughput("Async no-op, 256 in flight", "async", 8, 3, "8 times; 3 times"),
        throughput("Sync no-op, 256 in flight", "sync", 4, 1, "4 times; ahead"),
        Finding(
            "One call at a time",
            f"p50 {p50:.1f} times and p99 {p99:.1f} times the fastest peer's",
            "no slower",
            max(p50, p99) <= 1,
        ),
    ]


def draw(samples: Samples, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 2.6), layout="constrained")
    titles = [each.title for each in SYSTEMS.values()]
    for axes, (title, work, name, _) in zip(figure.subplots(1, len(COLUMNS), sharey=True), COLUMNS, strict=True):
        rounds = [_figures(samples, system, work, name) for system in SYSTEMS]
        axes.barh(titles, list(map(statistics.median, rounds)), color=["tab:blue", *["0.75"] * len(PEERS)])
        for row, figures in enumerate(rounds):
            axes.plot(figures, [row] * len(figures), "k.", markersize=4)
        axes.set_xlabel(f"{title}\n({'higher' if name == 'rate' else 'lower'} is better)")
        axes.set_ylim(len(titles) - 0.5, -0.5)
    figure.suptitle("Bars are medians, and dots are rounds")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
