"""`python -m benchmarks.speed`. Prints Markdown tables."""

import argparse
import signal
import sys
from pathlib import Path

from ..stage import print_findings
from . import __doc__ as summary
from . import race, scenarios

_OTHERS = {name: getattr(scenarios, name) for name in ("waiting", "durable", "workers", "backlog", "idle", "importing")}
_NAMES = ["race", *_OTHERS]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=summary)
    add = parser.add_argument
    add("names", nargs="*", metavar="SCENARIO", help=f"{', '.join(_NAMES)}; default: all, in about 12 minutes")
    add("--rounds", type=int, default=5, help="of the race; default: 5")
    add("--scale", type=float, default=1, help="the share of each scenario to run, for a quick look")
    add("--plot", type=Path, metavar="PNG", help="draw the race")
    options = parser.parse_args()
    if unknown := set(options.names) - set(_NAMES):
        parser.error(f"there is no scenario {min(unknown)!r}; choose from {', '.join(_NAMES)}")
    if not (0 < options.scale <= 1 and options.rounds > 0):
        parser.error("--scale must be above 0 and at most 1, and --rounds at least 1")
    findings = []
    for name in options.names or _NAMES:
        print(f"Running {name}...", file=sys.stderr)
        if name != "race":
            findings += _OTHERS[name](options.scale)
            continue
        samples = race.run(options.rounds, max(1, 3 * options.scale))
        race.print_tables(samples)
        findings += race.findings(samples)
        if options.plot:
            race.draw(samples, options.plot)
    print_findings(findings)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    sys.exit(main())
