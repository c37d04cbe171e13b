"""`python -m benchmarks.limits`. Prints Markdown tables, and exits with 1 if a target is missed."""

import argparse
import signal
import sys
from pathlib import Path

import uvloop

from ..stage import Finding, print_findings, print_table
from . import __doc__ as summary
from . import plot, replay, scenarios, trace

_OTHERS = {each.__name__: each for each in (scenarios.rate, scenarios.fairness, scenarios.backlog, scenarios.wake)}
_NAMES = ["trace", *_OTHERS]
_PLOT = Path(__file__).parents[2] / "docs" / "images" / "limits.png"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=summary)
    add = parser.add_argument
    add("names", nargs="*", metavar="SCENARIO", help=f"{', '.join(_NAMES)}; default: all")
    add("--trace", type=Path, metavar="CSV", help=f"with the columns {','.join(trace.COLUMNS)}; default: synthetic")
    add("--seed", type=int, default=1, help="of the synthetic trace")
    add("--speed", type=float, default=60, help="how many times faster the trace and the limits run (default: 60)")
    add("--scale", type=float, default=1, help="the share of each scenario to run, for a quick look")
    add("--no-peers", action="store_true", help="send the trace through the pool only")
    add("--plot", type=Path, default=_PLOT, metavar="PNG", help="default: docs/images/limits.png")
    return parser


def _run_row(run: replay.Run) -> tuple[str, ...]:
    waits = (run.waits[round(share * (len(run.waits) - 1))] * run.plan.speed for share in (0.5, 0.99, 1))
    return (
        run.system,
        f"{len(run.accepted):,}",
        f"{run.refused:,} ({run.refused_share:.2%})",
        f"{run.used:.1%}",
        " / ".join(f"{seconds:.0f} s" for seconds in waits),
    )


def _trace(options: argparse.Namespace) -> Finding:
    requests = trace.read(options.trace) if options.trace else trace.synthetic(options.seed)
    plan = replay.Plan(requests[: max(2, round(len(requests) * options.scale))], options.speed)
    runs = uvloop.run(replay.replay(plan, with_peers=not options.no_peers))
    source = options.trace.name if options.trace else f"Synthetic trace, seed {options.seed}"
    title = f"{source}: {plan.requests:,} requests and {plan.tokens:,} tokens a minute, at {plan.speed:g} times speed"
    print(f"{title}. Waits are in the trace's time.\n")
    header = ("system", "answered", "429s", "binding limit used while calls wait", "wait: median / p99 / longest")
    print_table(header, map(_run_row, runs))
    plot.draw(runs, title, options.plot)
    return replay.finding(runs[0])


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(_NAMES):
        parser.error(f"there is no scenario {min(unknown)!r}; choose from {', '.join(_NAMES)}")
    if not (0 < options.scale <= 1 and 1 <= options.speed <= 600):
        parser.error("--scale must be above 0 and at most 1, and --speed from 1 to 600")
    findings = []
    for name in options.names or _NAMES:
        print(f"Running {name}...", file=sys.stderr)
        try:
            findings += [_trace(options)] if name == "trace" else uvloop.run(_OTHERS[name](options.scale))
        except trace.BadTrace as error:
            parser.error(str(error))
    print_findings(findings)
    return 0 if all(each.met for each in findings) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    sys.exit(main())
