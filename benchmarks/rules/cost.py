"""The time that a call takes under five rules and under none, and in a long run and a short one."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Awaitable, Callable

from planner_client import Client, Run

from ..stage import Finding

TOOLS = "benchmarks.rules.tools"
_RULES = (
    "amount <= 100 and matches(to, '*@home.example')",
    "called('get_order') > 0",
    "returned(order_id, 'get_order')",
    "not untrusted() and trusted(card)",
    "total('refund', 'amount') <= 1000000",
)
POLICY = "".join(f'[[rules]]\nname = "{n}"\ntools = ["refund"]\nrequire = "{rule}"\n' for n, rule in enumerate(_RULES))
_TARGET, _SAME, _AT_ONCE = 1.25, 1.05, 32

_numbers = itertools.count()
Work = Callable[[], Awaitable[float]]


async def _pair(run: Run) -> None:
    """A read whose values are all new to the run, and a refund that is put to all five rules."""
    order = (await run.call("get_order", {"number": next(_numbers)})).unwrap()
    (
        await run.call("refund", {"order_id": order["id"], "card": order["card"], "to": order["to"], "amount": 5})
    ).unwrap()


async def _timed(runs: list[Run], pairs: int) -> float:
    """Seconds for each call, while the runs make theirs at the same time."""

    async def chat(run: Run) -> None:
        for _ in range(pairs):
            await _pair(run)

    began = time.perf_counter()
    await asyncio.gather(*map(chat, runs))
    return (time.perf_counter() - began) / (2 * pairs * len(runs))


def _in_new_runs(client: Client, count: int) -> Work:
    return lambda: _timed([client.run(f"run-{next(_numbers)}") for _ in range(count)], 5)


async def _compare(work: str, rounds: int, most: float, first: Work, second: Work) -> Finding:
    """They take turns, so that a busy moment slows both alike. A first round warms up."""
    times = [(await first(), await second()) for _ in range(rounds + 1)][1:]
    ratio = statistics.median(one / other for one, other in times)
    one, other = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
    return Finding(work, f"{ratio:.2f} times ({one:,.0f} and {other:,.0f} µs a call)", f"{most} times", ratio <= most)


async def measure(ruled: Client, plain: Client, scale: float) -> list[Finding]:
    def five_and_none(work: str, rounds: int, runs: int) -> Awaitable[Finding]:
        rounds = max(3, round(rounds * scale))
        return _compare(work, rounds, _TARGET, _in_new_runs(ruled, runs), _in_new_runs(plain, runs))

    findings = [
        await five_and_none("five rules and none, one call at a time", 150, 1),
        await five_and_none(f"five rules and none, {_AT_ONCE} runs at once", 25, _AT_ONCE),
    ]
    long, calls = ruled.run("long"), max(2 * _AT_ONCE, round(10_000 * scale))
    await _timed([long] * _AT_ONCE, -(-calls // (2 * _AT_ONCE)))
    work, rounds = f"five rules, in a run of {calls:,} calls and in one of 10", max(3, round(150 * scale))
    return [*findings, await _compare(work, rounds, _SAME, lambda: _timed([long], 5), _in_new_runs(ruled, 1))]
