"""`python -m benchmarks.programs`. Exits with 1 unless every target is met."""

import argparse
import asyncio
import json
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import psutil
import uvloop

from executor_pool import Operator
from planner_client import Call, Client, Reply, ToolCall

from ..stage import Finding, print_findings, stage
from . import __doc__ as summary

_GATHER = """orders = await asyncio.gather(*[get_order(order_id=each) for each in range(500)])
[order["id"] for order in orders if order["days_late"] > 5]"""
_MOST_BYTES_EACH = 1000  # a waiting program that left a task or a handle behind would take several times this


@dataclass
class Bench:
    client: Client
    operator: Operator
    worker: psutil.Process
    scale: float

    async def run(self, code: str) -> object:
        return (await self.client.call("run_code", {"code": code})).unwrap()


async def _medians(rounds: int, *works: Callable[[int], Awaitable[object]]) -> list[float]:
    """Seconds for each work. They take turns, so that a busy moment slows all alike, and a first round warms up."""
    seconds = [list[float]() for _ in works]
    for number in range(rounds + 1):
        for work, taken in zip(works, seconds, strict=True):
            began = time.perf_counter()
            await work(number)
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken[1:]) for taken in seconds]


async def single(bench: Bench) -> list[Finding]:
    alone, within = await _medians(
        max(10, round(100 * bench.scale)),
        lambda number: bench.client.call("get_order", {"order_id": number}),
        lambda number: bench.run(f"await get_order(order_id={number})"),
    )
    measured = f"{(within - alone) * 1000:.1f} ms more ({within * 1000:.1f} ms, and {alone * 1000:.1f} ms alone)"
    return [Finding("a program with one call", measured, "20 ms more", within - alone <= 0.02)]


async def gathered(bench: Bench) -> list[Finding]:
    calls = [Call("get_order", {"order_id": each}) for each in range(500)]

    async def call_many(_: int) -> object:
        return [ended async for ended in bench.client.call_many(calls)]

    direct, within = await _medians(9, call_many, lambda _: bench.run(_GATHER))
    measured = f"{direct / within:.2f} times ({500 / within:,.0f} a second, and {500 / direct:,.0f})"

    run, bare = bench.client.run("with"), bench.client.run("without", allow=["get_order", "refund"])
    turn = await run.execute(Reply(calls=[ToolCall("run_code", {"code": _GATHER}, "call")]), turn=1)
    turn.results[0].unwrap()
    added = len(json.dumps([await run.tools("anthropic"), turn.to_history("anthropic")]))
    added -= len(json.dumps(await bare.tools("anthropic")))
    return [
        Finding("500 gathered calls, against `call_many`", measured, "half the rate", within <= 2 * direct),
        Finding("what they add to the prompt, with the tool itself", f"{added:,} characters", "5,000", added < 5000),
    ]


async def _approved_one_by_one(bench: Bench, count: int) -> None:
    """Each call is approved only once the program has given up its worker to wait for it."""
    code = f"for each in range({count}):\n    await refund(order_id=each)"
    program = await bench.client.submit("run_code", {"code": code})
    while not (state := await program.state()).status.ended:
        if "to approve" in str(state.waiting):
            await bench.operator.approve(str(state.waiting).split()[-1])
        await asyncio.sleep(0.001)
    (await program.result()).unwrap()


async def in_a_row(bench: Bench) -> list[Finding]:
    async def at_once(count: int) -> object:
        return await bench.run(f"for each in range({count}):\n    await get_order(order_id=each)")

    quick = await _medians(3, lambda _: at_once(100), lambda _: at_once(1000))
    (few,), began = await _medians(3, lambda _: _approved_one_by_one(bench, 100)), time.perf_counter()
    await _approved_one_by_one(bench, 1000)
    rows = {"1,000 calls in a row, against 100": quick, "the same, each approved": (few, time.perf_counter() - began)}
    return [
        Finding(work, f"{long / short:.1f} times ({long:.2f} s, and {short:.2f} s)", "12 times", long <= 12 * short)
        for work, (short, long) in rows.items()
    ]


async def waiting(bench: Bench) -> list[Finding]:
    """The first fifth brings the worker's interpreters and buffers to their working size."""

    async def fill_to(count: int, first: int) -> int:
        for number in range(first, count):
            await bench.client.submit("run_code", {"code": f"await refund(order_id={number})"})
        while (await bench.operator.status()).totals.get("hold_calls", 0) < count:
            await asyncio.sleep(0.2)
        return bench.worker.memory_info().rss

    count = round(10_000 * bench.scale)
    warm = await fill_to(count // 5, 0)
    grown = await fill_to(count, count // 5) - warm
    running = (await bench.operator.status()).totals["running"]
    measured = f"{grown / 1e6:+.1f} MB after the first {count // 5:,}, and {running} running"
    is_met = grown <= _MOST_BYTES_EACH * (count - count // 5) and not running
    return [Finding(f"a worker's memory with {count:,} waiting programs", measured, "none", is_met)]


_SCENARIOS = {scenario.__name__: scenario for scenario in (single, gathered, in_a_row, waiting)}


async def main() -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.programs", description=summary)
    parser.add_argument("--only", nargs="+", choices=_SCENARIOS, default=list(_SCENARIOS))
    parser.add_argument("--scale", type=float, default=1, help="a share of the single and the waiting programs")
    options, findings = parser.parse_args(), list[Finding]()
    with stage() as (pool, _):
        worker = psutil.Process(pool.worker("benchmarks.programs.tools").pid)
        async with pool.client() as client, pool.operator() as operator:
            for name, scenario in _SCENARIOS.items():
                if name in options.only:
                    findings += await scenario(Bench(client, operator, worker, options.scale))
    print_findings(findings)
    return all(finding.met for finding in findings)


if __name__ == "__main__":
    sys.exit(not uvloop.run(main()))
