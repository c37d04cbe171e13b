"""`python -m benchmarks.archive`. Prints a Markdown table, and exits with 1 if a target is missed."""

import argparse
import asyncio
import signal
import statistics
import sys
import time
import uuid

import uvloop
from redis import Redis

from planner_client import Agent, Budget, Client, Prompt, Reply, Run, ToolCall
from tests.support.pool import Pool
from tests.support.postgres import PostgresServer
from tests.support.processes import CLI, eventually

from ..stage import Finding, print_findings, stage
from . import __doc__ as summary

_MESSAGES = 200
_MOST_BYTES, _MOST_MS = 500, 200
_AT_ONCE = 50


async def _model(prompt: Prompt) -> Reply | str:
    """It looks up an order for every fifth message."""
    last = prompt.messages[-1]
    if last.role == "user" and last.text.startswith("Where"):
        return Reply(calls=[ToolCall("get_order", {"order_id": "A17"})])
    return "Your order has shipped, and should be with you by Thursday. " * 5


async def _chat(client: Client, messages: int) -> Run:
    """The user writes half of the messages, and the agent the others."""
    run = client.run(str(uuid.uuid4()), tenant="acme", user="ann", budget=Budget(calls=1000))
    for number in range(messages // 2):
        text = "Where is my order A17?" if number % 5 == 0 else "Thank you. Could you tell me a little more? " * 3
        await run.send(text, key=uuid.uuid4().hex)
        await run.wait(60)
    await run.remember(order="A17")
    return run


async def _until_all_have_moved(pool: Pool, redis: Redis) -> None:
    def is_in_redis(kind: str) -> bool:
        return next(redis.scan_iter(f"{pool.namespace}:{kind}:*", count=10_000), None) is not None

    await eventually(lambda: not any(map(is_in_redis, ("run-data", "run-actions"))))


def _bytes_of_runs(pool: Pool, redis: Redis) -> int:
    """How much less Redis uses without the keys that name runs, and without any list or timer of those."""
    names = ("run*", "loops*", "due", "blobs-of:run *")
    keys = [key for name in names for key in redis.scan_iter(f"{pool.namespace}:{name}", count=10_000)]
    before = redis.info("memory")["used_memory"]
    for key in keys:
        redis.delete(key)
    return int(before - redis.info("memory")["used_memory"])


async def _measure(name: str, url: str | None, short_chats: int, long_chats: int) -> list[Finding]:
    with stage() as (pool, server), server.client() as redis:
        if url:
            pool.env["EXECUTOR_POOL_DATABASE_URL"] = url
        worker = pool.worker("benchmarks.archive.tools", keep_idle_run_seconds=1)
        recorder = pool.start(*CLI, "recorder").wait_for_log("Recorder ready")
        async with pool.client() as client:
            serving = asyncio.create_task(client.serve([Agent(_model)]))
            runs = await asyncio.gather(*(_chat(client, _MESSAGES) for _ in range(long_chats)))
            for start in range(0, short_chats, _AT_ONCE):
                await asyncio.gather(*(_chat(client, 4) for _ in range(min(_AT_ONCE, short_chats - start))))
            serving.cancel()
            await asyncio.wait([serving])
            await _until_all_have_moved(pool, redis)
            times = []
            for run in runs:
                began = time.perf_counter()
                messages = await run.messages()
                times.append(1000 * (time.perf_counter() - began))
                assert sum(message.role != "tool" for message in messages) == _MESSAGES
            await _until_all_have_moved(pool, redis)
        measured = f"median {statistics.median(times):.0f} ms, at most {max(times):.0f} ms, of {len(times)}"
        work = f"Reading a chat of {_MESSAGES} messages that is in {name}"
        findings = [Finding(work, measured, f"{_MOST_MS} ms", max(times) <= _MOST_MS)]
        if short_chats:
            for process in (worker, recorder):  # their connections would change what Redis uses
                process.kill()
            await eventually(lambda: redis.info("clients")["connected_clients"] == 1)
            each = _bytes_of_runs(pool, redis) / (short_chats + long_chats)
            work = f"Redis's memory for each of {short_chats + long_chats:,} idle chats"
            findings.append(Finding(work, f"{each:.0f} bytes", f"{_MOST_BYTES} bytes", each <= _MOST_BYTES))
        return findings


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.archive", description=summary)
    parser.add_argument("--chats", type=int, default=300, help="short chats, to measure memory by (default: 300)")
    parser.add_argument("--long", type=int, default=5, help="long chats, to time in each database (default: 5)")
    given = parser.parse_args()
    if min(given.chats, given.long) < 1:
        parser.error("--chats and --long must be at least 1")
    with PostgresServer() as postgres:
        findings = uvloop.run(_measure("PostgreSQL", postgres.url, 0, given.long))
    findings += uvloop.run(_measure("SQLite", None, given.chats, given.long))
    print_findings(findings)
    return 0 if all(each.met for each in findings) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    sys.exit(main())
