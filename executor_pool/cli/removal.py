"""`executor-pool purge` and `erase`."""

from typing import Annotated

import typer

from ..audit.filter import Filter
from ..operations.operator import Operator
from ..operations.removal import RemovalReport
from ..operations.showing import counted
from .decisions import DryRun, Everything, Ids, chosen_by
from .options import AsJson, By, Reason
from .output import note, print_json, say
from .session import operating

commands = typer.Typer()

_LISTED = 10


@commands.command(rich_help_panel="Operate")
@operating
async def purge(
    operator: Operator,
    which: Filter,
    ids: Ids = None,
    dry_run: DryRun = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
    everything: Everything = False,
) -> None:
    """Free Redis of ended actions and runs now. The audit keeps them, and their keys still guard."""
    report = await operator.purge(chosen_by(ids, which, everything), dry_run=dry_run, by=by, reason=reason)
    _tell(report, "purge", "Purged", as_json)
    raise typer.Exit(1 if ids and report.left else 0)


@commands.command(rich_help_panel="Operate")
@operating
async def erase(
    operator: Operator,
    subject: Annotated[str | None, typer.Option(help="All about this subject, such as customer:17.")] = None,
    tenant: Annotated[
        str | None, typer.Option(help="All of this tenant; or whose the subject, user or run is.")
    ] = None,
    without_tenant: Annotated[
        bool, typer.Option("--without-tenant", help="The subject, user or run that belongs to no tenant.")
    ] = False,
    user: Annotated[
        str | None, typer.Option(help="This user's calls, schedules, conversations and credentials.")
    ] = None,
    run_id: Annotated[str | None, typer.Option("--run", help="This run and its sub-runs.")] = None,
    planner: Annotated[str | None, typer.Option(help="Only what this planner made.")] = None,
    dry_run: DryRun = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Remove arguments, outputs, logs and conversations from every store, for good. Exits with 1 if any is left."""
    which = Filter(subject=subject, tenant=tenant, user=user, run_id=run_id, planner=planner)
    report = await operator.erase(which, without_tenant=without_tenant, dry_run=dry_run, by=by, reason=reason)
    _tell(report, "erase", "Erased", as_json)
    if report.audit is None:
        note("No audit was found. If you keep one, set EXECUTOR_POOL_DATABASE_URL and erase again.", "yellow")
    if report.left and not dry_run:
        note("Erase again once those are seen to.", "yellow")
        raise typer.Exit(1)


def _tell(report: RemovalReport, verb: str, past: str, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    if not (report.actions or report.runs or report.schedules or report.credentials):
        say(f"Nothing to {verb}.")
    for would, did, names, noun in (
        ("cancel", "Cancelled", report.cancelled, "waiting action"),
        (verb, past, report.actions, "action"),
        (verb, past, report.runs, "run"),
        ("drop", "Dropped", report.schedules, "schedule"),
        (verb, past, report.credentials, "credential"),
    ):
        if names:
            say(f"{f'Would {would}' if report.dry_run else did} {counted(len(names), noun)}: {_some(names)}")
    by_reason: dict[str, list[str]] = {}
    for name, why in report.left.items():
        by_reason.setdefault(why, []).append(name)
    for why, names in list(by_reason.items())[:_LISTED]:
        say(f"Left {_some(names)}: {why}", "yellow")
    if len(by_reason) > _LISTED:
        say(f"Left {len(report.left):,} in all; --json gives every reason.", "yellow")


def _some(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else "")
