"""What one message costs. These are counts, so they need no quiet machine. The planner is served in this process."""

import asyncio
import statistics
from argparse import Namespace
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from redis import Redis

from planner_client import Agent, Client, Prompt, Reply, ToolCall
from tests.support.pool import Pool

from ..stage import Finding

_SAMPLED = 9  # messages, of which the median counts, since any one may meet a heartbeat
_ANSWER = "x" * 1800


@asynccontextmanager
async def _serving(pool: Pool, agent: Agent) -> AsyncIterator[Client]:
    async with pool.client("bench") as planner:
        serving = asyncio.create_task(planner.serve([agent]))
        try:
            yield planner
        finally:
            serving.cancel()
            await asyncio.wait([serving])


def _count_commands(client: Client, counts: Counter[str]) -> None:
    execute = client._store._execute

    async def counting(*words: Any) -> Any:
        counts["reads" if words[0] == "XREAD" else "requests"] += 1
        return await execute(*words)

    client._store._execute = counting  # type: ignore[method-assign]


async def requests(pool: Pool, client: Client, flags: Namespace) -> list[Finding]:
    async def model(prompt: Prompt) -> Reply | str:
        last = prompt.messages[-1]
        await asyncio.sleep(0.02)
        return Reply(calls=[ToolCall("note", {"text": last.text})]) if last.role == "user" else "Done."

    run, counts, samples = client.run("counted"), Counter[str](), []
    await client.wait_ready(60, tools=["note"])
    async with _serving(pool, Agent(model)) as planner:
        for each in (client, planner):
            _count_commands(each, counts)
        for number in range(_SAMPLED):
            counts.clear()
            await run.send(f"message {number}")
            await run.wait()
            samples.append(counts.copy())
    made, reads = (statistics.median(sample[kind] for sample in samples) for kind in ("requests", "reads"))
    measured = f"{made:g} requests, and {reads:g} blocking reads of their streams"
    return [Finding("A message with one call, from its sender and its planner", measured, "10", made <= 10)]


async def growth(pool: Pool, client: Client, flags: Namespace) -> list[Finding]:
    async def model(prompt: Prompt) -> str:
        return _ANSWER

    def totals() -> tuple[int, int]:
        stats: Any = redis.info("stats")
        return stats["total_net_input_bytes"] + stats["total_net_output_bytes"], stats["total_commands_processed"]

    def since(before: tuple[int, int]) -> list[int]:
        return [now - then for now, then in zip(totals(), before, strict=True)]

    def around(number: int, part: int) -> float:
        sampled = costs[number - _SAMPLED // 2 - 1 :][:_SAMPLED]
        return statistics.median(cost[part] for cost in sampled) - of_looking[part]

    run, costs = client.run("long"), list[list[int]]()
    with Redis.from_url(pool.url) as redis:
        of_looking = min(since(totals()) for _ in range(_SAMPLED))
        async with _serving(pool, Agent(model, summarise=True)):
            for number in range(flags.messages + _SAMPLED // 2):
                before = totals()
                await run.send(f"message {number}")
                await run.wait()
                costs.append(since(before))
    (early_bytes, late_bytes), (early, late) = ((around(10, part), around(flags.messages, part)) for part in (0, 1))
    measured = f"{late_bytes:,.0f} bytes and {late:g} commands, against {early_bytes:,.0f} and {early:g}"
    work = f"Message {flags.messages} of a summarised chat, against message 10"
    return [Finding(work, measured, "twice", late_bytes <= 2 * early_bytes and late <= 2 * early)]
