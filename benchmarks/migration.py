"""Times the migration of a ledger of an earlier format: `python -m benchmarks.migration`.

The ledger is the pinned data in tests/released, with copies of its ended actions. Redis serves nobody
else during a step, so the longest step is as important as the total.
"""

import argparse
import statistics
import time

from tests.released.load import RELEASES
from tests.support.processes import CLI

from .stage import print_table, stage

# A failure takes a second step, in which its defaults are stored with it for a replay.
_SHARES = {"digest-3": 0.6, "digest-7": 0.349, "failed": 0.05, "large-output": 0.001}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actions", type=int, default=1_000_000)
    parser.add_argument("--format", type=int, choices=(1, 2), default=2)
    options = parser.parse_args()
    count, release = options.actions, RELEASES[options.format - 1]
    with stage("--slowlog-log-slower-than", "1000", "--slowlog-max-len", "1000000") as (pool, server):
        redis = server.client()
        release.load(redis, namespace=pool.namespace, seconds_ago=10)
        for name, share in _SHARES.items():
            release.multiply(redis, pool.namespace, name, round(count * share))
        before = redis.info("memory")["used_memory"]
        redis.slowlog_reset()

        began = time.monotonic()
        migrator = pool.start(*CLI, "migrate")
        if migrator.popen.wait():
            raise SystemExit(migrator.log)
        seconds = time.monotonic() - began

        steps = [entry["duration"] / 1000 for entry in redis.slowlog_get(-1)]
        memory = redis.info("memory")
        if left := sum(1 for _ in redis.scan_iter(f"{pool.namespace}:action:*", 10_000, "hash")):
            raise SystemExit(f"{left} actions were not converted.")
        sizes = (f"{size / 2**20:,.0f}" for size in (before, memory["used_memory_peak"], memory["used_memory"]))
        row = (f"{count:,}", f"{seconds:.1f}", f"{statistics.median(steps):.0f}", f"{max(steps):.0f}", *sizes)
    header = ("actions", "seconds", "median step, ms", "longest step, ms", "MiB before", "MiB at most", "MiB after")
    print_table(header, [row])


if __name__ == "__main__":
    main()
