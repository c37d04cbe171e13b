"""`python -m benchmarks.kills`. Prints a Markdown table."""

import argparse
import asyncio
import signal
import sys
from contextlib import ExitStack

from .. import servers
from ..stage import print_table, stage
from .trial import Counts, Trial

_SYSTEMS = {
    "pool": ("executor-pool", None),
    "celery": ("Celery", "`acks_late`, and the task refuses a redelivery"),
    "dramatiq": ("dramatiq", "`max_retries=0`"),
    "taskiq": ("taskiq", "`--ack-type when_received`"),
    "restate": ("Restate", "`max_attempts=1`, then kill"),
    "temporal": ("Temporal", "`maximum_attempts=1`"),
    "dbos": ("DBOS", "`max_recovery_attempts=0`"),
    "docket": ("docket", "the task refuses a redelivery"),
}
"""Each one's title, and its safest settings if they are not its default."""
_SERVERS = {"restate": servers.restate, "temporal": servers.temporal, "dbos": servers.postgres}
_HEADER = ("system", "settings", "succeeded", "repeated", "lost", "written, no answer", "reported (of them written)")


def _parse() -> argparse.Namespace:
    summary = "Kills each system's worker under a write that is not idempotent, and counts repeats and losses."
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills", description=summary)
    parser.add_argument("--systems", nargs="+", choices=_SYSTEMS, default=list(_SYSTEMS), help="default: all")
    parser.add_argument("--kills", type=int, default=3, help="of each system's worker; default: 3")
    options = parser.parse_args()
    if options.kills < 1:
        parser.error("--kills must be at least 1")
    if problem := servers.what_is_missing(set(options.systems) - {"pool"}):
        parser.error(f"{problem}; `make kills` installs what it can, and --systems leaves systems out")
    return options


async def _side_by_side(trials: list[Trial], kills: int) -> list[Counts]:
    turn = asyncio.Semaphore(5)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(trial.run(kills, turn)) for trial in trials]
    return [task.result() for task in tasks]


def _row(trial: Trial, counts: Counts) -> list[str]:
    title, safest = _SYSTEMS[trial.system]
    reported = f"{counts.reported_written + counts.reported_unwritten} ({counts.reported_written})"
    figures = (counts.succeeded, counts.repeated, counts.lost, counts.silent_written, reported)
    return [title, safest if trial.settings == "safest" else "default", *map(str, figures)]


def main() -> None:
    options, trials = _parse(), []
    with ExitStack() as stack:
        print("Starting the servers...", file=sys.stderr)
        for system in dict.fromkeys(options.systems):
            for settings in ("default", "safest") if _SYSTEMS[system][1] else ("default",):
                pool, _ = stack.enter_context(stage())
                url = stack.enter_context(_SERVERS[system](pool)).url if system in _SERVERS else pool.url
                trials.append(Trial(pool, url, system, settings))
        print("Killing workers, and then waiting for late answers...", file=sys.stderr)
        counts = asyncio.run(_side_by_side(trials, options.kills))
    print_table(_HEADER, map(_row, trials, counts))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    sys.exit(main())
