"""`python -m benchmarks.speed`. Prints Markdown tables."""

import argparse
import signal
import sys
from pathlib import Path

from .. import servers
from ..stage import print_findings
from . import __doc__ as summary
from . import engines, race, scenarios
from .systems import add_baseline, pools

_OTHERS = {
    name: getattr(scenarios, name)
    for name in ("waiting", "kept", "replica", "durable", "workers", "backlog", "idle", "importing")
}
_NAMES = ["race", *race.TITLES, "engines", *_OTHERS]
_PEERS = [*race.PEERS, *engines.ENGINES]


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=summary)
    add = parser.add_argument
    names = f"race, or of its parts {', '.join(race.TITLES)}; engines; {', '.join(_OTHERS)}; default: all"
    add("names", nargs="*", metavar="SCENARIO", help=names)
    add("--rounds", type=int, default=5, help="of the race and of engines; default: 5")
    add("--scale", type=float, default=1, help="the share of each scenario to run")
    add("--quick", action="store_true", help="the same as --rounds 1 --scale 0.02")
    add("--peers", nargs="*", choices=_PEERS, default=_PEERS, help="in the race and in engines; default: all")
    add("--baseline", type=Path, metavar="PATH", help="another checkout of the pool, for race, waiting and kept")
    add("--plot", type=Path, metavar="PNG", help="draw the race")
    options = parser.parse_args()
    if unknown := set(options.names) - set(_NAMES):
        parser.error(f"there is no scenario {min(unknown)!r}; choose from {', '.join(_NAMES)}")
    if not (0 < options.scale <= 1 and options.rounds > 0):
        parser.error("--scale must be above 0 and at most 1, and --rounds at least 1")
    if options.baseline and not all((options.baseline / name).is_dir() for name in ("executor_pool", "planner_client")):
        parser.error(f"{options.baseline} is not a checkout of the pool: it lacks executor_pool or planner_client")
    if "engines" in (options.names or _NAMES):
        if problem := servers.what_is_missing(options.peers):
            parser.error(f"{problem}; `make bench` installs what it can, and --peers leaves engines out")
        if not engines.temporary_folder_is_on_disk():
            parser.error("the temporary folder is in memory, and engines needs a disk: set TMPDIR to a folder on one")
    if options.quick:
        options.rounds, options.scale = 1, 0.02
    return options


def main() -> None:
    options, findings = _parse(), []
    names = options.names or _NAMES
    if options.baseline:
        add_baseline(options.baseline)
    if works := [work for work in race.WORKS if work in names or "race" in names]:
        print("Running the race...", file=sys.stderr)
        systems = [*pools(), *(peer for peer in race.PEERS if peer in options.peers)]
        samples = race.run(systems, works, options.rounds, max(1, 3 * options.scale))
        race.print_tables(samples)
        findings += race.findings(samples)
        if options.plot:
            race.draw(samples, options.plot)
    if "engines" in names:
        print("Running engines...", file=sys.stderr)
        chosen = [engine for engine in engines.ENGINES if engine in options.peers]
        samples = engines.run(chosen, options.rounds, max(1, 3 * options.scale))
        engines.print_rows(samples)
        findings += engines.findings(samples)
    for name in filter(_OTHERS.__contains__, names):
        print(f"Running {name}...", file=sys.stderr)
        findings += _OTHERS[name](options.scale)
    if findings:
        print_findings(findings)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    sys.exit(main())
