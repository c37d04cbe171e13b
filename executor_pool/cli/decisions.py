"""`executor-pool failures`, `replay`, `dismiss`, `cancel`, `resolve`, `approve` and `deny`."""

import math
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from planner_client.core import codec
from planner_client.core.errors import ConfigError, NotFound, Refused, WaitTimeout

from ..audit.filter import Filter
from ..ledger.records import ActionRecord
from ..operations.bulk import BulkReport
from ..operations.operator import Operator
from ..operations.showing import counted, sampled
from .options import AsJson, By, Reason
from .output import complain, print_json, print_rows, progress_bar, say, status_text, tally, to_json, when
from .session import operating

commands = typer.Typer()

_LISTED = 10

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Actions' ids; or give a filter.")]
SomeIds = Annotated[list[str], typer.Argument(metavar="ID...", help="Actions that await approval.")]
Everything = Annotated[bool, typer.Option("--all", help="Take every action that applies.", rich_help_panel="Filter")]
Group = Annotated[str | None, typer.Option(help="A group that `failures` lists.", rich_help_panel="Filter")]
RequestNumber = Annotated[int, typer.Option(min=1, help="Which of the call's requests for approval; `show` gives it.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]


class Resolution(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"


@commands.command(rich_help_panel="Call and look")
@operating
async def failures(operator: Operator, which: Filter, as_json: AsJson = False) -> None:
    """Count the failed and unknown actions that were not replayed or dismissed, by tool and cause."""
    groups = await operator.failures(which)
    if as_json:
        print_json(groups)
    elif groups:
        rows = (
            (g.group, g.count, g.tool, status_text(g.status), g.code, when(g.last_at), " | ".join(sampled(g.messages)))
            for g in groups
        )
        print_rows(("group", "count", "tool", "status", "error", "last", "messages"), rows)
        say("To replay a group: executor-pool replay --group GROUP --dry-run", "dim")
    else:
        say("No failures.")


@commands.command(rich_help_panel="Operate")
@operating
async def replay(
    operator: Operator,
    which: Filter,
    ids: Ids = None,
    arguments: Annotated[str | None, typer.Option(help="For one id: all arguments, as JSON; - for stdin.")] = None,
    allow_unknown: Annotated[bool, typer.Option("--allow-unknown", help="Also what may have taken effect.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the replays; exit 1 unless all succeed.")] = False,
    timeout: Annotated[float | None, typer.Option(min=0, help="With --wait: the most seconds to wait.")] = None,
    dry_run: DryRun = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
    everything: Everything = False,
    group: Group = None,
) -> None:
    """Run failed actions again, each at most once, under today's policy, approvals and limits."""
    chosen = await _in_group(operator, group, chosen_by(ids, which, everything or group is not None))
    with progress_bar("Replaying") as on_progress:
        report = await operator.replay_many(
            chosen,
            arguments=_given(arguments),
            allow_unknown=allow_unknown,
            skip_repeats=not ids,
            dry_run=dry_run,
            by=by,
            reason=reason,
            on_progress=on_progress,
        )
    if not as_json:
        await _tell(operator, report, "replay", "Replayed")
    results: list[ActionRecord] = []
    if wait and not dry_run:
        results = await _awaited(operator, list(dict.fromkeys(report.replays.values())), timeout)
    if as_json:
        print_json({**vars(report), "results": results} if wait else report)
    elif len(results) == 1:
        (result,) = results
        say(f"{result.status}: {result.waiting or (result.error.message if result.error else to_json(result.output))}")
    elif results:
        say(f"The replays: {tally(Counter(result.status.value for result in results))}.")
    missed = report.skipped if arguments else report.skipped.keys() - report.replays
    if any(result.status != "succeeded" for result in results) or (ids and missed):
        raise typer.Exit(1)


@commands.command(rich_help_panel="Operate")
@operating
async def dismiss(
    operator: Operator,
    which: Filter,
    ids: Ids = None,
    dry_run: DryRun = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
    everything: Everything = False,
    group: Group = None,
) -> None:
    """Take failed actions off the list of failures. Each can still be replayed by its id."""
    chosen = await _in_group(operator, group, chosen_by(ids, which, everything or group is not None))
    with progress_bar("Dismissing") as on_progress:
        report = await operator.dismiss_many(chosen, dry_run=dry_run, by=by, reason=reason, on_progress=on_progress)
    await _conclude(operator, report, "dismiss", "Dismissed", as_json=as_json, by_id=bool(ids))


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
    chosen = chosen_by(ids, which, everything)
    with progress_bar("Cancelling") as on_progress:
        report = await operator.cancel_many(chosen, dry_run=dry_run, by=by, reason=reason, on_progress=on_progress)
    await _conclude(operator, report, "cancel", "Cancelled", as_json=as_json, by_id=bool(ids))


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
    group: Group = None,
) -> None:
    """Record what really happened to unknown writes."""
    chosen = await _in_group(operator, group, chosen_by(ids, which, everything or group is not None))
    if output is not None and outcome == "failed":
        raise ConfigError("A failed action has no output. Leave out --output, or give a --reason.")
    try:
        value = None if output is None else codec.decode(output)
    except codec.NotJSON as error:
        raise ConfigError(f"--output {error}. Text needs its quotes, as in --output '\"done\"'.") from None
    with progress_bar("Resolving") as on_progress:
        report = await operator.resolve_many(
            chosen, outcome.value, output=value, dry_run=dry_run, by=by, reason=reason, on_progress=on_progress
        )
    await _conclude(operator, report, "resolve", "Resolved", as_json=as_json, by_id=bool(ids))


@commands.command(rich_help_panel="Operate")
@operating
async def approve(
    operator: Operator,
    ids: SomeIds,
    request: RequestNumber = 1,
    arguments: Annotated[str | None, typer.Option(help="For one id: those to change, as JSON; - for stdin.")] = None,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Let actions that await approval run. The first decision stands."""
    if arguments is not None and len(set(ids)) > 1:
        raise ConfigError("Changed arguments are for a single action. Give just its id.")
    changed = _given(arguments)
    decide = partial(operator.approve, request=request, arguments=changed, by=by, reason=reason)
    await _decide(decide, ids, "Approved", as_json)


@commands.command(rich_help_panel="Operate")
@operating
async def deny(
    operator: Operator,
    ids: SomeIds,
    request: RequestNumber = 1,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Refuse actions that await approval. The reason goes to the model."""
    await _decide(partial(operator.deny, request=request, by=by, reason=reason), ids, "Denied", as_json)


async def _decide(decide: Callable[[str], Awaitable[ActionRecord]], ids: list[str], past: str, as_json: bool) -> None:
    """Decides each action in turn, and shows what was decided."""
    report, decided = BulkReport(dry_run=False), []
    for action_id in dict.fromkeys(ids):
        try:
            record = await decide(action_id)
        except (NotFound, Refused) as error:
            report.skipped[action_id] = str(error)
            complain(f"{action_id}: {error}")
            continue
        report.done.append(action_id)
        decided.append(record)
        if not as_json:
            say(f"{past} {action_id}: {record.tool} {codec.clean(to_json(record.arguments), 500)}")
            if record.summary or record.request != 1:
                say(f"  request {record.request}: {record.summary or 'the call as a whole'}")
    if as_json:
        print_json({**vars(report), "decided": decided})
    raise typer.Exit(1 if report.skipped else 0)


async def _awaited(operator: Operator, ids: list[str], timeout: float | None) -> list[ActionRecord]:
    """The actions once they have ended, or as they stand when the time is up."""
    records, deadline = [], time.monotonic() + (math.inf if timeout is None else timeout)
    with progress_bar("Waiting") as on_progress:
        for action_id in ids:
            try:
                records.append(await operator.wait(action_id, timeout=deadline - time.monotonic()))
            except WaitTimeout:
                records.append(await operator.show(action_id))
            on_progress(len(records), len(ids))
    return records


def _given(arguments: str | None) -> str | None:
    """The text of --arguments. An empty one, as from a pipe that failed, would pass for no change or no arguments."""
    try:
        text = sys.stdin.buffer.read(codec.MAX_BYTES + 4).decode("utf-8-sig") if arguments == "-" else arguments
    except UnicodeDecodeError:
        raise ConfigError("The arguments on standard input must be UTF-8 text, within 1 MiB.") from None
    if text is not None and not text.strip():
        raise ConfigError("--arguments is empty. Give a JSON object, or leave it out.")
    return text


def chosen_by(ids: list[str] | None, which: Filter, everything: bool) -> list[str] | Filter:
    filtered = everything or which != Filter()
    if ids and filtered:
        raise ConfigError("Give ids or a filter, not both.")
    if not (ids or filtered):
        raise ConfigError("Say which actions: give ids, a filter such as --tool NAME, or --all.")
    return ids or which


async def _in_group(operator: Operator, group: str | None, chosen: list[str] | Filter) -> list[str] | Filter:
    if group is None or not isinstance(chosen, Filter):
        return chosen
    for failure in await operator.failures(chosen):
        if failure.group == group.strip():
            return failure.ids
    raise NotFound(f"No failure is in a group {group!r}. `executor-pool failures` lists the groups.")


async def _conclude(
    operator: Operator, report: BulkReport, verb: str, past: str, *, as_json: bool, by_id: bool
) -> None:
    """Prints the report. The command fails if it skipped an action that was chosen `by_id`."""
    if as_json:
        print_json(report)
    else:
        await _tell(operator, report, verb, past)
    raise typer.Exit(1 if by_id and report.skipped else 0)


async def _tell(operator: Operator, report: BulkReport, verb: str, past: str) -> None:
    count = len(report.done)
    if not (count or report.skipped):
        say(f"Nothing to {verb}: no action matches.")
    elif count:
        say(f"{f'Would {verb}' if report.dry_run else past} {counted(count, 'action')}:")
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
