"""`executor-pool limit`, `pause`, `resume`, `retire` and `forget-replicas`."""

from typing import Annotated

import typer

from planner_client.core.errors import ConfigError, NotFound, Refused, did_you_mean
from planner_client.redis.address import Address

from ..ledger import replication
from ..ledger.admin import signed
from ..ledger.snapshot import LimitStatus
from ..operations.operator import Operator
from .options import AsJson, By, Namespace, Reason, RedisUrl
from .output import console, print_json, say, table
from .session import on_store, operating
from .status import limit_notes

commands = typer.Typer()

_NONE = "none"

ToolName = Annotated[str, typer.Argument(metavar="TOOL", help="The tool's name.")]


@commands.command(rich_help_panel="Operate")
@operating
async def limit(
    operator: Operator,
    name: Annotated[str | None, typer.Argument(help="A named limit, or a tool for its own limit.")] = None,
    rate: Annotated[
        list[str] | None, typer.Option("--rate", help="Like 10/s. Repeat it for several windows; 'none' lifts them.")
    ] = None,
    concurrency: Annotated[
        str | None, typer.Option("--concurrency", metavar="N", help="Calls at once, pool-wide; 'none' lifts it.")
    ] = None,
    pace: Annotated[bool | None, typer.Option("--pace/--no-pace", help="Spread starts over the window.")] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the figures in the tools' code.")] = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Show limits, or change one on every worker at once. A change outlasts deploys, until --reset."""
    changes = bool(rate) or concurrency is not None or pace is not None
    if changes and reset:
        raise ConfigError("--reset takes no new figures. Give one or the other.")
    if changes or reset:
        if name is None:
            raise ConfigError("Name the limit to change, like: executor-pool limit search --rate 10/s")
        if reset:
            await operator.reset_limit(name, by=by, reason=reason)
        else:
            windows = [] if rate and [text.lower() for text in rate] == [_NONE] else rate or None
            await operator.set_limit(
                name, rate=windows, concurrency=_count(concurrency), pace=pace, by=by, reason=reason
            )
    status = await operator.status()
    tools = {tool.name: tool.limits for tool in status.tools}
    known = {*tools, *(each.name for each in status.limits)}
    if name is not None and name not in known and not (changes or reset):
        raise NotFound(f"There is no limit named {name!r}.{did_you_mean(name, known)}")
    limits = [each for each in status.limits if name in (None, each.name) or each.name in tools.get(name or "", ())]
    if as_json:
        print_json(limits)
    elif limits:
        rows = (_row(each, [tool for tool, own in tools.items() if each.name in own]) for each in limits)
        console.print(table(("limit", "rate", "concurrency", "tools", "notes"), rows))
    else:
        say(f"{name} has no limit." if name else "No tool has a limit.")


@commands.command(rich_help_panel="Operate")
@operating
async def pause(operator: Operator, tool: ToolName, by: By = None, reason: Reason = None) -> None:
    """Start no more calls of a tool. Running calls finish; new ones are accepted, and wait."""
    await operator.pause(tool, by=by, reason=reason)
    counts = await _counts(operator, tool)
    say(f"Paused {tool}, with {counts['running']:,} running and {counts['queued']:,} waiting.")
    say(f"To go on: executor-pool resume {tool}", "dim")


@commands.command(rich_help_panel="Operate")
@operating
async def resume(operator: Operator, tool: ToolName, by: By = None, reason: Reason = None) -> None:
    """Let a paused tool's calls start again."""
    await operator.resume(tool, by=by, reason=reason)
    say(f"Resumed {tool}.")


@commands.command(rich_help_panel="Operate")
@operating
async def retire(
    operator: Operator,
    tool: ToolName,
    reject_waiting: Annotated[bool, typer.Option("--reject-waiting", help="Also end the calls that wait.")] = False,
    by: By = None,
    reason: Reason = None,
) -> None:
    """Take a tool out of the catalog. A worker that starts with it brings it back."""
    counts = await _counts(operator, tool)
    waiting = counts["queued"] + counts["awaiting_approval"]
    if waiting and not reject_waiting:
        raise Refused(f"{tool} has {waiting:,} waiting. Let them finish, or end them with --reject-waiting.")
    await operator.retire(tool, by=by, reason=reason)
    say(f"Retired {tool}" + (f", and ended the {waiting:,} that waited." if waiting else "."))


@commands.command(rich_help_panel="Operate")
def forget_replicas(
    by: By = None, reason: Reason = None, redis_url: RedisUrl = None, namespace: Namespace = None
) -> None:
    """Let a Redis that has lost its replicas take writes again. First make sure that none of them has replaced it."""
    address = Address.resolve(redis_url, namespace)
    if not on_store(lambda store: replication.forget_replicas(store, signed(by, reason)), address):
        raise Refused("Writes do not wait for a replica that was lost. `executor-pool doctor` says what they wait for.")
    say("Writes go on without a replica. The pool waits for one again once one has caught up.")


async def _counts(operator: Operator, name: str) -> dict[str, int]:
    tools = {tool.name: tool.counts for tool in (await operator.status()).tools}
    if name not in tools:
        raise NotFound(f"There is no tool named {name!r}.{did_you_mean(name, tools)}")
    return tools[name]


def _count(text: str | None) -> int | None:
    """Reads --concurrency. 0 is refused: it reads as "stop", but would lift the limit."""
    if text is None:
        return None
    if text.lower() == _NONE:
        return 0
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text)):
        raise ConfigError(
            f"--concurrency takes a whole number from 1 up, or 'none', not {text!r}. To stop a tool, pause it."
        )
    return int(text)


def _row(limit: LimitStatus, tools: list[str]) -> tuple[str, ...]:
    def with_use(figure: object, used: int) -> str:
        return str(figure) if limit.keyed else f"{figure} ({used:,} used)"

    return (
        limit.name,
        ", ".join(with_use(window.rate, window.used) for window in limit.windows) or _NONE,
        with_use(limit.concurrency, limit.busy) if limit.concurrency else _NONE,
        ", ".join(tools),
        limit_notes(limit),
    )
