"""`executor-pool failures`, `replay`, `cancel`, `resolve`, `approve` and `deny`."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import typer
from rich.progress import MofNCompleteColumn, Progress

from planner_client.protocol import codec
from planner_client.protocol.errors import ConfigError, NotFound, Refused

from ..audit.filter import Filter
from ..ledger.records import ActionRecord
from ..operations.bulk import BulkReport, OnProgress
from ..operations.operator import Operator
from .audit import counted
from .options import AsJson, By, Reason
from .output import complain, console, errors, print_json, say, status_text, table, to_json, when
from .session import operating

commands = typer.Typer()

_LISTED = 10

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Actions' ids; or give a filter.")]
SomeIds = Annotated[list[str], typer.Argument(metavar="ID...", help="Actions that await approval.")]
Everything = Annotated[bool, typer.Option("--all", help="Take every action that applies.", rich_help_panel="Filter")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]


class Resolution(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"


@commands.command(rich_help_panel="Call and look")
@operating
async def failures(operator: Operator, which: Filter, as_json: AsJson = False) -> None:
    """Count the failed and unknown actions that were not replayed, by tool and error."""
    groups = await operator.failures(which)
    if as_json:
        print_json(groups)
    elif groups:
        rows = (
            (group.count, group.tool, status_text(group.status), group.code, when(group.last_at), group.message[:200])
            for group in groups
        )
        console.print(table(("count", "tool", "status", "error", "last", "last message"), rows))
        say("To replay a group: executor-pool replay --tool TOOL --error ERROR --dry-run", "dim")
    else:
        say("No failures.")


@commands.command(rich_help_panel="Operate")
@operating
async def replay(
    operator: Operator,
    which: Filter,
    ids: Ids = None,
    arguments: Annotated[str | None, typer.Option(help="For one id: all its arguments, corrected, as JSON.")] = None,
    allow_unknown: Annotated[bool, typer.Option("--allow-unknown", help="Also what may have taken effect.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the replays; exit 1 unless all succeed.")] = False,
    timeout: Annotated[float | None, typer.Option(min=0, help="With --wait: the seconds to wait for each.")] = None,
    dry_run: DryRun = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
    everything: Everything = False,
) -> None:
    """Run failed actions again, each at most once, under today's policy, approvals and limits."""
    chosen = _chosen(ids, which, everything)
    with _progress("Replaying") as on_progress:
        report = await operator.replay_many(
            chosen,
            arguments=arguments,
            allow_unknown=allow_unknown,
            dry_run=dry_run,
            by=by,
            reason=reason,
            on_progress=on_progress,
        )
    if not as_json:
        await _tell(operator, report, "replay", "Replayed")
    results: list[ActionRecord] = []
    if wait and not dry_run:
        with _progress("Waiting") as on_progress:
            for replay_id in report.replays.values():
                results.append(await operator.wait(replay_id, timeout=timeout))
                on_progress(len(results), len(report.replays))
    if as_json:
        print_json({**vars(report), "results": results} if wait else report)
    elif len(results) == 1:
        (result,) = results
        say(f"{result.status}: {result.error.message if result.error else to_json(result.output)}")
    elif results:
        say(f"The replays ended: {counted(Counter(result.status.value for result in results))}.")
    if any(result.status != "succeeded" for result in results) or (ids and report.skipped.keys() - report.replays):
        raise typer.Exit(1)


@commands.command(rich_help_panel="Operate")
@operating
async def cancel(
    operator: Operator,
    which: Filter,
    ids: Ids = None,
    dry_run: DryRun = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
    everything: Everything = False,
) -> None:
    """Cancel actions that have not ended. One that is running is asked to stop."""
    chosen = _chosen(ids, which, everything)
    with _progress("Cancelling") as on_progress:
        report = await operator.cancel_many(chosen, dry_run=dry_run, by=by, reason=reason, on_progress=on_progress)
    print_json(report) if as_json else await _tell(operator, report, "cancel", "Cancelled")
    raise typer.Exit(1 if ids and report.skipped else 0)


@commands.command(rich_help_panel="Operate")
@operating
async def resolve(
    operator: Operator,
    which: Filter,
    outcome: Annotated[Resolution, typer.Option("--as", help="What really happened.")],
    ids: Ids = None,
    output: Annotated[str | None, typer.Option(help="With --as succeeded: the output, as JSON.")] = None,
    dry_run: DryRun = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
    everything: Everything = False,
) -> None:
    """Record what really happened to unknown writes."""
    chosen = _chosen(ids, which, everything)
    if output is not None and outcome == "failed":
        raise ConfigError("A failed action has no output. Leave out --output, or give a --reason.")
    try:
        value = None if output is None else codec.decode(output)
    except codec.NotJSON as error:
        raise ConfigError(f"--output {error}. Text needs its quotes, as in --output '\"done\"'.") from None
    with _progress("Resolving") as on_progress:
        report = await operator.resolve_many(
            chosen, outcome.value, output=value, dry_run=dry_run, by=by, reason=reason, on_progress=on_progress
        )
    print_json(report) if as_json else await _tell(operator, report, "resolve", "Resolved")
    raise typer.Exit(1 if ids and report.skipped else 0)


@commands.command(rich_help_panel="Operate")
@operating
async def approve(
    operator: Operator, ids: SomeIds, by: By = None, reason: Reason = None, as_json: AsJson = False
) -> None:
    """Let actions that await approval run. The first decision stands."""
    await _decide(lambda action_id: operator.approve(action_id, by=by, reason=reason), ids, "Approved", as_json)


@commands.command(rich_help_panel="Operate")
@operating
async def deny(operator: Operator, ids: SomeIds, by: By = None, reason: Reason = None, as_json: AsJson = False) -> None:
    """Refuse actions that await approval. The reason goes to the model."""
    await _decide(lambda action_id: operator.deny(action_id, by=by, reason=reason), ids, "Denied", as_json)


async def _decide(decide: Callable[[str], Awaitable[ActionRecord]], ids: list[str], past: str, as_json: bool) -> None:
    report = BulkReport(dry_run=False)
    for action_id in dict.fromkeys(ids):
        try:
            record = await decide(action_id)
        except (NotFound, Refused) as error:
            report.skipped[action_id] = str(error)
            complain(f"{action_id}: {error}")
            continue
        report.done.append(action_id)
        if not as_json:
            say(f"{past} {action_id}: {record.tool} {codec.clean(to_json(record.arguments), 500)}")
    if as_json:
        print_json(report)
    raise typer.Exit(1 if report.skipped else 0)


def _chosen(ids: list[str] | None, which: Filter, everything: bool) -> list[str] | Filter:
    filtered = everything or which != Filter()
    if ids and filtered:
        raise ConfigError("Give ids or a filter, not both.")
    if not (ids or filtered):
        raise ConfigError("Say which actions: give ids, a filter such as --tool NAME, or --all.")
    return ids or which


@contextmanager
def _progress(title: str) -> Iterator[OnProgress]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task(title, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


async def _tell(operator: Operator, report: BulkReport, verb: str, past: str) -> None:
    count = len(report.done)
    if not (count or report.skipped):
        say(f"Nothing to {verb}: no action matches.")
    elif count:
        say(f"{f'Would {verb}' if report.dry_run else past} {count:,} action{'s' * (count != 1)}:")
    for action_id in report.done[:_LISTED]:
        record, made = await operator.show(action_id), report.replays.get(action_id)
        say(f"  {action_id}  {record.tool} {to_json(record.arguments)[:80]}" + (f"  as {made}" if made else ""))
    if count > _LISTED:
        say(f"  and {count - _LISTED:,} more; --json lists them all.")
    by_reason: dict[str, list[str]] = {}
    for action_id, why in report.skipped.items():
        by_reason.setdefault(why, []).append(action_id)
    for why, (first, *others) in sorted(by_reason.items(), key=lambda item: -len(item[1]))[:_LISTED]:
        see = f" See {report.replays[first]}." if first in report.replays and not others else ""
        say(f"Skipped {first}{f' and {len(others):,} more' if others else ''}: {why}{see}", "yellow")
    if len(by_reason) > _LISTED:
        say(f"Skipped {len(report.skipped):,} in all; --json gives every reason.", "yellow")
