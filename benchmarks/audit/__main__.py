"""`python -m benchmarks.audit`. Prints a Markdown table, and exits with 1 if a target is missed."""

import argparse
import signal
import sys
from contextlib import ExitStack

import uvloop

from tests.support.postgres import PostgresServer

from ..stage import Finding, print_findings, stage
from . import __doc__ as summary
from . import history, measures, usage

_BATCHES = 50


async def _measure(actions: int, postgres: bool, only_usage: bool, only_recording: bool) -> list[Finding]:
    """One batch of real calls is copied to make the history, and a second is recorded on top of that."""
    batch, copies = actions // _BATCHES, 0 if only_usage else _BATCHES - 2
    with stage() as (pool, _), ExitStack() as servers:
        if postgres:
            pool.env["EXECUTOR_POOL_DATABASE_URL"] = servers.enter_context(PostgresServer()).url
        pool.worker("benchmarks.audit.tools", "--concurrency", "256")
        await history.make_calls(pool, range(batch))
        findings = [await measures.recording(pool, batch, held=0)]
        if only_recording:
            return findings
        print("Making the history...", file=sys.stderr)
        month = usage.add_a_month(pool, actions)
        if copies:
            history.multiply(pool.env["EXECUTOR_POOL_DATABASE_URL"], copies)
        await history.make_calls(pool, range(batch, 2 * batch))
        findings.append(await measures.recording(pool, batch, held=batch * (copies + 1)))
        findings += await usage.sums(pool, actions, *month)
        if copies:
            findings += await measures.queries(pool, copies)
            findings += await measures.searches(pool, copies)
            print("Exporting...", file=sys.stderr)
            findings.append(measures.exporting(pool, copies))
        where = "PostgreSQL" if postgres else f"{(pool.folder / 'audit.db').stat().st_size / 2**20:,.0f} MiB of SQLite"
    print(f"{'The usage of ' * only_usage}{batch * _BATCHES:,} actions in {where}.\n")
    return findings


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit", description=summary)
    parser.add_argument("--actions", type=int, default=1_000_000, help="the size of the audit (default: 1000000)")
    parser.add_argument("--postgres", action="store_true", help="start a PostgreSQL server, and use it for the audit")
    parser.add_argument("--usage", action="store_true", help="measure only recording and usage, and copy no calls")
    parser.add_argument("--recording", action="store_true", help="measure only recording into an empty audit")
    given = parser.parse_args()
    if not 1000 <= given.actions <= 2_000_000:  # a larger batch would outgrow the journal
        parser.error("--actions must be from 1000 to 2000000")
    findings = uvloop.run(_measure(given.actions, given.postgres, given.usage, given.recording))
    print_findings(findings)
    return 0 if all(each.met for each in findings) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    sys.exit(main())
