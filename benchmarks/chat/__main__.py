"""python -m benchmarks.chat [rate] [latency] [kills] [capped] [requests] [growth]"""

import argparse
import asyncio
import itertools
import json
import random
import signal
import statistics
import sys
import time
from collections import Counter
from contextlib import aclosing
from typing import Any

import uvloop

from planner_client import Client, Run
from tests.support.pool import Pool
from tests.support.processes import Process

from ..stage import Finding, print_findings, stage
from .costs import growth, requests

Flags = argparse.Namespace


def planner(pool: Pool, flags: Flags, *, writes: bool = False, lease: float = 10, limit: str | None = None) -> Process:
    settings = json.dumps([flags.concurrency, flags.model_seconds, writes, lease, limit])
    process: Process = pool.start(sys.executable, "-m", "benchmarks.chat.planner", settings)
    return process


def planners(pool: Pool, flags: Flags, **options: Any) -> list[Process]:
    started = [planner(pool, flags, **options) for _ in range(flags.planners)]
    return [process.wait_for_log("Serving.") for process in started]


def texts_of(run: Run, flags: Flags) -> list[str]:
    return [f"{run.id}:{turn}" for turn in range(flags.turns)]


async def followed(run: Run, flags: Flags, delays: list[float]) -> list[str]:
    """Sends each message twice under one key, and returns the answers as a follower puts them together."""
    answers = []
    async with aclosing(run.events()) as events:
        for text in texts_of(run, flags):
            await asyncio.gather(run.send(text, key=text), run.send(text, key=text))
            pieces: list[str] = []
            while (event := await anext(events)).kind != "stop":
                if event.kind == "text" and not pieces:
                    delays.append(time.time() - float(event.text.partition(" ")[0]))
                if event.kind in ("text", "reset"):
                    pieces = [*pieces, event.text] if event.kind == "text" else []
            answers.append("".join(pieces).partition(" ")[2])
    return answers


async def rate(pool: Pool, client: Client, flags: Flags) -> list[Finding]:
    async def converse(run: Run) -> bool:
        for text in texts_of(run, flags):
            await run.send(text, key=text)
            if not ((await run.wait()).answer or "").endswith(f" {text}"):
                return False
        return True

    planners(pool, flags)
    began = time.monotonic()
    right = await asyncio.gather(*(converse(client.run(f"r{number}")) for number in range(flags.conversations)))
    reached = flags.conversations * flags.turns / (time.monotonic() - began)
    ideal = min(flags.conversations, flags.planners * flags.concurrency) / flags.model_seconds
    work = f"{flags.conversations:,} chats of {flags.turns} turns, {flags.planners} planners of {flags.concurrency}"
    measured = f"{reached:.0f} turns/s, {reached / ideal:.0%} of the ideal; {right.count(False)} wrong"
    return [Finding(work, measured, "85%", all(right) and reached >= 0.85 * ideal)]


async def latency(pool: Pool, client: Client, flags: Flags) -> list[Finding]:
    async def converse(run: Run) -> None:
        await asyncio.sleep(random.uniform(0, flags.model_seconds))
        await followed(run, flags, delays)

    planners(pool, flags)
    delays: list[float] = []
    await asyncio.gather(*(converse(client.run(f"r{number}")) for number in range(flags.followed)))
    median, slowest = statistics.median(delays), statistics.quantiles(delays, n=100)[-1]
    work = f"Text to its follower, {flags.followed} conversations at once"
    return [Finding(work, f"median {median * 1000:.1f} ms, p99 {slowest * 1000:.0f} ms", "20 ms", median <= 0.02)]


async def kills(pool: Pool, client: Client, flags: Flags) -> list[Finding]:
    alive, chance, killed = planners(pool, flags, writes=True, lease=3), random.Random(flags.seed), 0
    runs = [client.run(f"r{number}") for number in range(flags.conversations)]
    talking = asyncio.gather(*(followed(run, flags, []) for run in runs))
    while not (await asyncio.wait([talking], timeout=chance.uniform(0.5, 1.5) * flags.kill_every))[0]:
        alive.pop(chance.randrange(len(alive))).kill()
        alive.append(planner(pool, flags, writes=True, lease=3))
        killed += 1
    sent, wrong = Counter(text for run in runs for text in texts_of(run, flags)), 0
    for run, answers in zip(runs, talking.result(), strict=True):
        kept = [message.text.rpartition(" ")[2] for message in await run.messages() if message.role != "tool"]
        wrong += answers != texts_of(run, flags) or kept != [text for text in texts_of(run, flags) for _ in range(2)]
    written = Counter(effect["text"] for effect in pool.effects("notes"))
    work, faults = f"{sent.total():,} messages with a write each, {killed} kills", (written - sent, sent - written)
    measured = f"{wrong} conversations wrong; {faults[0].total()} writes repeated, {faults[1].total()} missing"
    return [Finding(work, measured, "none", killed > 0 and not wrong and written == sent)]


async def capped(pool: Pool, client: Client, flags: Flags) -> list[Finding]:
    async def answer_seconds() -> float:
        """Each of these is a new tenant, whose limit has room."""
        run, began = client.run("r", tenant=f"other {next(numbers)}"), time.monotonic()
        await run.send("Hello")
        await run.wait()
        return time.monotonic() - began

    async def usual_seconds() -> float:
        return statistics.median([await answer_seconds() for _ in range(7)])

    planners(pool, flags, limit="1/h")
    numbers = itertools.count()
    alone = await usual_seconds()
    await asyncio.gather(*(client.run(f"r{n}", tenant="capped").send("Hello") for n in range(flags.waiting + 1)))
    at_once, later = await answer_seconds(), await usual_seconds()
    async with pool.operator() as operator:
        waiting = sum(agent.for_model for agent in (await operator.status()).agents)
    work = f"An answer while {waiting:,} chats of another tenant wait on its model's limit"
    measured = f"{later:.3f} s, or {at_once:.3f} s as they arrive, against {alone:.3f} s: {later / alone:.2f} times"
    return [Finding(work, measured, "1.5 times", waiting == flags.waiting and later <= 1.5 * alone)]


SCENARIOS = {scenario.__name__: scenario for scenario in (rate, latency, kills, capped, requests, growth)}


async def measure(name: str, flags: Flags) -> list[Finding]:
    with stage() as (pool, _):
        pool.worker("benchmarks.chat.tools")
        async with pool.client("bench") as client:
            return await SCENARIOS[name](pool, client, flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), help=", ".join(SCENARIOS))
    for flag, default, text in (
        ("conversations", 5000, "in `rate` and `kills`"),
        ("followed", 300, "conversations in `latency`"),
        ("waiting", 1000, "conversations in `capped`"),
        ("messages", 500, "in `growth`"),
        ("turns", 3, "messages in each conversation"),
        ("planners", 3, "processes"),
        ("concurrency", 200, "of each process"),
        ("model-seconds", 1.0, "that each turn takes"),
        ("kill-every", 5.0, "seconds, on average"),
        ("seed", 1, "of the kills"),
    ):
        parser.add_argument(f"--{flag}", type=type(default), default=default, help=text)
    flags = parser.parse_args()
    if unknown := set(flags.scenarios) - set(SCENARIOS):
        parser.error(f"there is no scenario {unknown.pop()}")
    findings = [finding for name in flags.scenarios for finding in uvloop.run(measure(name, flags))]
    print_findings(findings)
    sys.exit(not all(finding.met for finding in findings))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    main()
