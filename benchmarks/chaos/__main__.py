"""`python -m benchmarks.chaos`. Exits with 1 unless all the counts of the pool are 0."""

import argparse
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import uvloop

from . import __doc__ as summary
from .checker import COUNTS
from .guards import GUARDS
from .systems import SYSTEMS
from .trial import Report, Setup, Trial

_SHOWN_CASES = 5


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    guards = "\n".join(f"  {name:12} {guard.what} ({guard.count})" for name, guard in GUARDS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.chaos",
        description=summary,
        epilog=f"guards, and the count that rises without each:\n{guards}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--actions", type=int, default=20_000, help="default: 20000")
    add("--seconds", type=float, default=45, help="the calls and faults are spread over this time; default: 45")
    add("--faults", type=int, default=40, help="default: 40")
    add("--deploys", type=int, default=2, help="they change schemas, defaults and approval rules; default: 2")
    add("--failovers", type=int, default=2, help="to a replica that lags; default: 2")
    add("--moves", type=int, default=5, help="of the slot, in the cluster's run; default: 5, one of each kind")
    add("--no-restore", action="store_true", help="do not end by going back to a copy of Redis from the middle")
    add("--seed", type=int, default=1, help="chooses the calls and the faults; default: 1")
    add("--patience", type=float, default=15, help="seconds of silence after which a run is over; default: 15")
    add("--systems", nargs="+", choices=SYSTEMS, help="default: pool cluster celery-acks-late")
    add("--without", nargs="+", choices=GUARDS, default=[], metavar="GUARD", help="run a pool that lacks this guard")
    add("--keep", action="store_true", help="keep the logs even if the pool passes")
    options = parser.parse_args(arguments)
    if (
        min(options.actions, options.seconds, options.patience) <= 0
        or min(options.faults, options.deploys, options.failovers, options.moves) < 0
    ):
        parser.error("--actions, --seconds and --patience must be above 0, and the other numbers at least 0")
    return options


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())) or "none"


def table(reports: dict[str, Report]) -> str:
    rows = [["", *COUNTS, "ended `unknown`", "seconds"], ["---"] + ["---:"] * (len(COUNTS) + 2)]
    for title, report in reports.items():
        figures = [*map(len, report.cases.values()), report.statuses["unknown"], round(report.seconds)]
        rows.append([title, *(f"{figure:,}" for figure in figures)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(arguments: list[str] | None = None) -> int:
    options = _parse(arguments)
    systems = options.systems or ([] if options.without else ["pool", "cluster", "celery-acks-late"])
    runs = [(system, None) for system in systems] + [(GUARDS[guard].system, guard) for guard in options.without]
    folder, reports, failed = Path(tempfile.mkdtemp(prefix="chaos-")), {}, False
    for system, guard in dict.fromkeys(runs):
        title = SYSTEMS[system].title + (f" without `{guard}`" if guard else "")
        print(f"{title}: {options.actions:,} actions in {options.seconds:g} s, seed {options.seed}", flush=True)
        setup = Setup(
            system,
            options.seed,
            options.actions,
            options.seconds,
            options.faults,
            options.patience,
            guard,
            options.deploys,
            options.failovers,
            not options.no_restore,
            options.moves,
        )
        report = reports[title] = uvloop.run(Trial(setup, folder / (guard or system)).run())
        print(f"  {report.faults.total()} faults: {_listed(report.faults)}; {report.replies_lost} replies lost")
        print(f"  results: {_listed(report.statuses)}; loops: {_listed(report.loops)}")
        if report.crashes:
            print(f"  processes that died by themselves, and were started again: {report.crashes}")
        for count, cases in report.cases.items():
            for case in cases[: _SHOWN_CASES if SYSTEMS[system].is_pool else 1]:
                print(f"  {count}: {case}")
        failed |= SYSTEMS[system].is_pool and bool(report.crashes or any(report.cases.values()))
    print(f"\n{table(reports)}")
    if failed or options.keep:
        print(f"\nThe logs are in {folder}")
    else:
        shutil.rmtree(folder)
    return int(failed)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the processes of a run are stopped
    sys.exit(main())
