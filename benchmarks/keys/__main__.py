"""`python -m benchmarks.keys`. Prints a Markdown table, and exits with 1 if a target is missed."""

import argparse
import itertools
import signal
import statistics
import sys
import time
from collections.abc import Iterator

import uvloop
from redis import Redis

from planner_client import Client

from ..stage import Finding, print_findings, stage
from . import __doc__ as summary

_MOST_BYTES, _MOST_SLOWDOWN = 120, 1.1
_TO_A_HASH, _HASHES_AT_ONCE = 32, 2000  # the first is as in remembered.lua
_ROUNDS, _CALLS_IN_A_ROUND = 15, 200

# Fills hashes as linear hashing would have: one that has yet to be split has twice the keys. Each value is a real one.
_FILL = """
local prefix, value, hashes, mean = ARGV[1], ARGV[2], ARGV[3] + 0, ARGV[4] + 0
local _, bits = math.frexp(hashes)
local half, added = 2 ^ (bits - 1), 0
for number = ARGV[5] + 0, ARGV[6] - 1 do
  local share = (number >= half or number < hashes - half) and 0.5 or 1
  local expected, flat = mean * hashes / half * share, {}
  for i = 1, math.floor(expected + math.sqrt(12 * expected) * (math.random() - 0.5) + 0.5) do
    flat[2 * i - 1], flat[2 * i] = struct.pack('>I4I4I4', number, i, math.random(2 ^ 30)), value
  end
  added = added + redis.call('HSET', prefix .. number, unpack(flat))
end
return added
"""


def _fill(redis: Redis, prefix: str, keys: int) -> tuple[int, float]:
    """Replaces the remembered keys with about so many. Returns how many, and the bytes that each takes."""
    value = redis.execute_command("HVALS", f"{prefix}remembered:0", NEVER_DECODE=True)[0]
    redis.delete(*redis.keys(f"{prefix}remembered:*"))
    hashes, before, count = keys // _TO_A_HASH, redis.info("memory")["used_memory"], 0
    for first in range(0, hashes, _HASHES_AT_ONCE):
        last = min(hashes, first + _HASHES_AT_ONCE)
        count += redis.eval(_FILL, 0, f"{prefix}remembered:", value, hashes, _TO_A_HASH, first, last)
    redis.hset(f"{prefix}meta", "remembered", f"{hashes} {min(count, hashes * _TO_A_HASH)}")
    return count, (redis.info("memory")["used_memory"] - before) / count


async def _round(client: Client, redis: Redis, orders: Iterator[int]) -> tuple[float, float]:
    """The median seconds of a call, and Redis's microseconds for each."""
    times = []
    redis.config_resetstat()
    for order in itertools.islice(orders, _CALLS_IN_A_ROUND):
        began = time.perf_counter()
        (await client.call("refund", {"order": order}, key=str(order))).unwrap()
        times.append(time.perf_counter() - began)
    return statistics.median(times), redis.info("commandstats")["cmdstat_fcall"]["usec"] / len(times)


async def _measure(keys: int) -> list[Finding]:
    """Two pools take turns, so that both meet the same noise."""
    with stage() as (few, few_server), stage() as (many, many_server):
        for pool in (few, many):
            pool.worker("benchmarks.keys.tools")
        async with few.client() as first, many.client() as second:
            sides, orders = [(first, few_server.client()), (second, many_server.client())], itertools.count()
            for side in sides:
                await _round(*side, orders)
            count, size = _fill(sides[1][1], f"{many.namespace}:", keys)
            rounds = [[await _round(*side, orders) for side in sides] for _ in range(_ROUNDS)]
    (plain, plain_redis), (full, full_redis) = (
        [statistics.median(figures) for figures in zip(*side, strict=True)] for side in zip(*rounds, strict=True)
    )
    times = (
        f"{1000 * full:.2f} ms against {1000 * plain:.2f} ms; in Redis {full_redis:.0f} against {plain_redis:.0f} µs"
    )
    return [
        Finding(f"bytes of Redis for each of {count:,} keys", f"{size:.0f}", str(_MOST_BYTES), size <= _MOST_BYTES),
        Finding("a call beside them", times, f"{_MOST_SLOWDOWN} times", full <= plain * _MOST_SLOWDOWN),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.keys", description=summary)
    parser.add_argument("--keys", type=int, default=10_000_000, help="how many are remembered (default: 10000000)")
    keys = parser.parse_args().keys
    if keys < 10_000:
        parser.error("--keys must be at least 10000")
    findings = uvloop.run(_measure(keys))
    print_findings(findings)
    return 0 if all(each.met for each in findings) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    sys.exit(main())
