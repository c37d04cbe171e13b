"""`executor-pool status` and `health`."""

import asyncio
import socket
from collections.abc import Iterator
from typing import Annotated

import typer
from rich.console import Group, RenderableType

from planner_client.core.errors import PoolError, RedisUnavailable
from planner_client.redis.address import Address

from ..ledger.admin import AdminLedger
from ..ledger.snapshot import AgentStatus, LimitStatus, PoolStatus, ToolStatus, WorkerStatus
from ..operations.finder import OPEN
from ..operations.operator import Operator
from ..operations.showing import counted
from .options import AsJson, Namespace, RedisUrl
from .output import console, note, print_json, say, table, tally, text, to_json, when
from .session import on_store, operating

commands = typer.Typer()

_COUNTS = ("queued", "running", "succeeded", "failed", "unknown")


@commands.command(rich_help_panel="Call and look")
@operating
async def status(
    operator: Operator,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")] = False,
    interval: Annotated[float, typer.Option(min=0.1, max=3600, help="With --watch: seconds between looks.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Show the workers, each tool's backlog and what it waits on, and the use of each limit."""
    first = await operator.status()
    if watch:
        await _watch(operator, first, interval, as_json)
    elif as_json:
        print_json(first)
    else:
        console.print(Group(*_view(first)))


@commands.command(rich_help_panel="Operate")
def health(
    allow_outage: Annotated[
        bool, typer.Option("--allow-outage", help="Also exit 0 while Redis does not answer. For liveness probes.")
    ] = False,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
) -> None:
    """Exit 0 if a worker on this host has a heartbeat in Redis and most of its slots, else 1. For a health check."""
    host = socket.gethostname()
    try:
        now = on_store(lambda store: AdminLedger(store).status(), Address.resolve(redis_url, namespace), patience=0)
    except RedisUnavailable as error:
        if not allow_outage:
            raise
        say(str(error))
        return
    nodes = [worker.name.partition("#")[0] for worker in now.workers]
    if not (here := [node for node in nodes if node.endswith(f"@{host}")]):
        raise PoolError(f"No worker on {host} has a heartbeat in Redis.")
    for worker in now.workers:
        if worker.failing and worker.name.partition("#")[0] in here:
            raise PoolError(_lost_slots(worker))
    say(f"At work: {', '.join(here)}")


async def _watch(operator: Operator, now: PoolStatus, interval: float, as_json: bool) -> None:
    """Redraws a terminal in place. Anything else gets one view, or one line of JSON, after another."""
    from rich.live import Live

    live, before = Live(console=console, auto_refresh=False, screen=True), None
    in_place = console.is_terminal and not as_json
    if in_place:
        live.start()
    try:
        while True:
            if as_json:
                print(to_json(now), flush=True)
            elif in_place:
                live.update(Group(*_view(now, before)), refresh=True)
            else:
                console.print(Group(*_view(now, before), ""))
            await asyncio.sleep(interval)
            before, look = now, asyncio.ensure_future(_patiently(operator))
            if not (await asyncio.wait([look], timeout=2))[0]:  # stale figures must not pass for live ones
                trouble = f"Redis has not answered since {when(now.at)}. Still trying."
                live.update(text(trouble, "red"), refresh=True) if in_place else note(trouble, "red")
            now = await look
    finally:
        live.stop()


async def _patiently(operator: Operator) -> PoolStatus:
    while True:
        try:
            return await operator.status()
        except RedisUnavailable:
            await asyncio.sleep(1)


def _view(now: PoolStatus, before: PoolStatus | None = None) -> Iterator[RenderableType]:
    yield text(_headline(now, before), "bold")
    if not now.workers:
        yield text("No worker is up: start one with `executor-pool worker TOOLS`.", "yellow")
    if now.tools:
        rows = ((tool.name, *(f"{tool.counts[name]:,}" for name in _COUNTS)) for tool in now.tools)
        yield from ("", table(("tool", *_COUNTS), rows))
    if remarks := [f"{tool.name}: {remark}" for tool in now.tools for remark in _remarks(tool, bool(now.workers))]:
        yield from ("", text("\n".join(remarks), "yellow"))
    for line in now.stuck:
        name = f"{line.limit} ({line.key})" if line.key else line.limit
        yield text(f"The line {name} is stuck, with {line.behind:,} waiting. Settle the call {line.action_id}.", "red")
    if now.agents:
        columns = ("agent", "planner", "running", "ready", "for model", "for calls", "backing off", "")
        yield from ("", table(columns, map(_agent, now.agents)))
    if now.limits:
        yield from ("", table(("limit", "use", ""), map(_limit, now.limits)))
    if now.workers:
        workers = ((w.name, f"{w.running} of {w.slots}", w.pool, ", ".join(w.queues)) for w in now.workers)
        yield from ("", table(("worker", "busy slots", "pool", "queues"), workers))
    for worker in now.workers:
        if worker.lost_slots:
            yield text(_lost_slots(worker), "red" if worker.failing else "yellow")


def _lost_slots(worker: WorkerStatus) -> str:
    lost = f"{worker.name} has lost {worker.lost_slots} of {worker.slots} slots to calls that do not stop."
    return f"{lost} Unless they end, it exits to be replaced." if worker.failing else lost


def _headline(now: PoolStatus, before: PoolStatus | None) -> str:
    still_open = tally({name.replace("_", " "): now.totals[name] for name in OPEN if now.totals[name]})
    parts = [when(now.at), counted(len(now.workers), "worker"), still_open or "nothing open"]
    if before and now.at > before.at:
        ended = sum(now.totals[name] - before.totals[name] for name in ("succeeded", "failed", "unknown"))
        parts.append(f"{max(0, ended) / (now.at - before.at):,.1f} calls/s")
    return "   ".join(parts)


def _remarks(tool: ToolStatus, has_workers: bool) -> Iterator[str]:
    if tool.waiting:
        yield f"{tool.counts['queued']:,} queued; {tool.waiting}" if tool.counts["queued"] else tool.waiting
    elif tool.paused:
        yield "paused"
    elif tool.breaker != "closed":
        yield f"its circuit breaker is {tool.breaker}"
    elif has_workers and not tool.served:
        yield f"no live worker serves it (queue {tool.queue})"
    if asked := tool.counts["awaiting_approval"]:
        yield f"{asked:,} awaiting approval"


def _agent(agent: AgentStatus) -> tuple[str, ...]:
    counts = agent.running, agent.ready, agent.for_model, agent.for_calls, agent.backing_off
    return agent.name, agent.planner, *(f"{count:,}" for count in counts), "" if agent.served else "not served"


def _limit(limit: LimitStatus) -> tuple[str, str, str]:
    shares = [(window.used, window.rate) for window in limit.windows]
    shares += [(limit.busy, f"{limit.concurrency} at once")] if limit.concurrency else []
    use = ", ".join(most if limit.keyed else f"{used:,} of {most}" for used, most in shares)
    return limit.name, use, limit_notes(limit)


def limit_notes(limit: LimitStatus) -> str:
    notes = {
        "for each key": limit.keyed,
        "paced": limit.pace,
        "overridden": limit.overridden,
        f"cools down for {limit.cooling_seconds:.1f} s": limit.cooling_seconds,
    }
    return ", ".join(remark for remark, applies in notes.items() if applies)
