"""`runs`, `trace` and `interrupt`: planners' loops."""

from contextlib import aclosing
from typing import Annotated

import typer

from planner_client import Client, ConfigError, NotFound, RunState
from planner_client._stored_run import StoredRun
from planner_client.agent.states import list_runs, state_of
from planner_client.agent.trace import read_trace
from planner_client.core.refs import Ref
from planner_client.redis.address import Address
from planner_client.redis.store import Store

from ..operations.reports import exact
from ..operations.showing import public_fields, ref_of, standing
from .options import AsJson, Namespace, RedisUrl
from .output import console, print_json, say, table, to_json, when
from .session import on_store

commands = typer.Typer()

Planner = Annotated[str | None, typer.Option("--planner", help="Only this planner's runs.")]
Tenant = Annotated[str | None, typer.Option(help="Whose run it is, if several tenants have the id.")]

_STYLES = {"THOUGHT": "dim", "ACTION": "cyan", "NOTE": "yellow", "ANSWER": "green", "STOP": "bold"}


@commands.command(rich_help_panel="Call and look")
def runs(
    planner: Planner = None,
    ready: Annotated[bool, typer.Option("--ready", help="Only those that are ready to resume.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="The most to show.")] = 50,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
) -> None:
    """List the runs of planners' loops, with their turns, time, cost and stop reason."""
    address = Address.resolve(redis_url, namespace)
    states = on_store(lambda store: list_runs(store, planner, ready=ready, limit=limit), address)
    if as_json:
        print_json([_figures(run) for run in states])
    elif states:
        rows = [
            (
                run.id,
                run.planner,
                ref_of(run).tenant or "",
                _standing(run),
                run.turns,
                f"{run.seconds:.1f} s",
                run.tokens,
                exact(run.cost),
                when(run.updated_at),
            )
            for run in states
        ]
        console.print(table(("id", "planner", "tenant", "state", "turns", "time", "tokens", "cost", "updated"), rows))
    else:
        say("No run is ready to resume." if ready else "No runs. A planner starts one with run.send or run.start.")


@commands.command(rich_help_panel="Call and look")
def trace(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")],
    planner: Planner = None,
    tenant: Tenant = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run stops.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, uncut; with --follow, an object a line.")
    ] = False,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
) -> None:
    """Show a run's THOUGHT, ACTION and OBSERVATION lines."""

    async def show(store: Store) -> None:
        ref = Ref(planner or await _planner_of(store, run_id, tenant), run_id, tenant)
        stored = StoredRun(store, [ref.spec if tenant else {"planner": ref.planner, "id": run_id}])
        lines = []
        async with aclosing(read_trace(stored, follow)) as read:
            async for line in read:
                if not as_json:
                    say(line, _STYLES.get(line.kind, ""))
                elif follow:
                    print(to_json(line), flush=True)
                else:
                    lines.append(line)
        run = await state_of(stored)
        if not as_json:
            spent = f"{run.turns} turns, {run.seconds:.1f} s, {run.tokens:,} tokens, cost {exact(run.cost)}"
            say(f"\n{_standing(run)}: {spent}")
        elif follow:
            print(to_json({"run": _figures(run)}))
        else:
            print_json({"run": _figures(run), "lines": lines})

    on_store(show, Address.resolve(redis_url, namespace))


@commands.command(rich_help_panel="Call and look")
def interrupt(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")],
    planner: Planner = None,
    tenant: Tenant = None,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
) -> None:
    """End a run's turn and cancel its calls, as a chat's Stop button does. The next message goes on."""

    async def stop(store: Store) -> bool:
        owner = planner or await _planner_of(store, run_id, tenant)
        async with Client(redis_url, planner=owner, namespace=namespace) as client:
            return await client.run(run_id, tenant=tenant).interrupt()

    is_done = on_store(stop, Address.resolve(redis_url, namespace))
    say(f"The run {run_id} was interrupted." if is_done else f"The run {run_id} has no turn under way.")


async def _planner_of(store: Store, run_id: str, tenant: str | None) -> str:
    states = await list_runs(store, None, run_id=run_id, limit=None)
    planners = sorted({state.planner for state in states if tenant in (None, ref_of(state).tenant)})
    if not planners:
        raise NotFound(f"No loop was started in a run {run_id!r}, or it has left Redis. Then give --planner.")
    if len(planners) > 1:
        raise ConfigError(f"Several planners have a run {run_id!r}: {', '.join(planners)}. Choose with --planner.")
    return planners[0]


def _figures(run: RunState) -> dict[str, object]:
    """Without the model's words, which may hold a secret; the trace has them, masked."""
    return {name: value for name, value in public_fields(run).items() if name not in ("answer", "question")}


def _standing(run: RunState) -> str:
    state = standing(run)
    return f"{state}, ready" if run.ready else state
