"""`executor-pool recorder` and `executor-pool audit`."""

import asyncio
import logging
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from planner_client.core.errors import ConfigError, NotFound, PoolError, RedisUnavailable
from planner_client.redis.address import Address
from planner_client.redis.store import Store

from ..audit.filter import Filter
from ..audit.history import Event, Gap
from ..audit.location import Location
from ..ledger.journal import recorder_is_alive
from ..ledger.records import ActionRecord
from ..operations.operator import Operator
from ..operations.reports import ExportFormat, exact
from ..operations.showing import counted
from .filters import moment
from .options import AsJson, By, Most, Namespace, Reason, RedisUrl
from .output import note, note_if_cut, print_json, print_rows, say, status_text, tally, to_json, when
from .session import DatabaseUrl, on_store, operating

commands = typer.Typer()
audit = typer.Typer()
commands.add_typer(audit, name="audit", rich_help_panel="Call and look")

_NOTICED_LAG_SECONDS = 5
_LISTED = 50


@commands.command(rich_help_panel="Run")
def recorder(
    once: Annotated[bool, typer.Option("--once", help="Record what the journal holds now, and end.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Only exit 0 if a recorder is at work, else 1.")] = False,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Move the journal into the audit's database, creating or upgrading its tables."""
    address = Address.resolve(redis_url, namespace)
    if not check:
        on_store(lambda store: _record(store, Location.resolve(database_url), once), address, patience=2)
    elif on_store(recorder_is_alive, address, patience=2):
        say("A recorder is at work.")
    else:
        raise PoolError(f"No recorder has lately reached both Redis and its database for {address.namespace}.")


async def _record(store: Store, location: Location, once: bool) -> None:
    from ..audit.database import Database
    from ..operations.recorder import Recorder
    from ..settings import Settings
    from ..worker import logs

    if location.file and not location.file.parent.is_dir():
        raise ConfigError(f"The audit's folder, {location.file.parent}, does not exist. Create it.")
    logs.configure(Settings.load().log_format)
    logging.getLogger("executor_pool").setLevel(logging.INFO)
    database = Database(location)
    try:
        recording = Recorder(store, database)
        if once:
            database.migrate()
        else:
            running = asyncio.create_task(recording.run())
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, running.cancel)
            with suppress(asyncio.CancelledError):
                await running
        # Redis may be stopped next and keep nothing, so the last events are taken along if they can be.
        with suppress(*() if once else (PoolError, TimeoutError)):
            await asyncio.wait_for(recording.catch_up(), None if once else 3)
    finally:
        database.close()


@audit.callback(invoke_without_command=True)
@operating
async def list_actions(
    operator: Operator, which: Filter, context: typer.Context, limit: Most = _LISTED, as_json: AsJson = False
) -> None:
    """List recorded actions, newest first; or sum up a run, export or prune."""
    if name := context.invoked_subcommand:
        if limit != _LISTED or any(value for option, value in context.params.items() if option != "limit"):
            raise ConfigError(f"Put the options after the word {name}.")
        return
    records = await operator.recorded(which, limit=limit + 1)
    if as_json:
        print_json(records[:limit])
    elif records:
        _print_actions(records[:limit])
    else:
        say("No recorded action matches.")
    note_if_cut(len(records), limit)
    await _warn_of_gaps(operator, which)


@audit.command()
@operating
async def history(
    operator: Operator, action_id: Annotated[str, typer.Argument(metavar="ID")], as_json: AsJson = False
) -> None:
    """Show an action's events and attempts, with what its tool logged."""
    found = await operator.history(action_id)
    if not found.events:
        raise NotFound(f"The audit has no action {action_id!r}. Check the id, and that a recorder runs.")
    if as_json:
        print_json(found)
    else:
        rows = (
            (when(event.at), event.type, status_text(event.status or ""), event.attempt or "", _story(event))
            for event in found.events
        )
        print_rows(("time", "event", "status", "attempt", ""), rows)
    await _warn_of_gaps(operator, Filter(since=found.events[0].at))


@audit.command()
@operating
async def run(
    operator: Operator,
    run_id: Annotated[str, typer.Argument(metavar="RUN")],
    planner: Annotated[str | None, typer.Option(help="Whose, if several planners have a run of this id.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Whose, if several tenants have one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Sum up a run with its sub-runs: time, cost, retries and human steps."""
    summary = await operator.run_summary(run_id, planner=planner, tenant=tenant)
    if as_json:
        print_json(summary)
    else:
        say(f"Run {run_id} of {', '.join(summary.planners)}: {tally(summary.statuses)}", "bold")
        say(
            f"{summary.seconds:g} s from {when(summary.started_at)}; "
            f"{summary.tool_seconds:g} s in tools, {summary.approval_seconds:g} s awaiting approval"
        )
        say(f"cost {exact(summary.cost)}, retries {summary.retries}, human steps {summary.human_steps}\n")
        _print_actions(summary.actions)
    await _warn_of_gaps(operator, Filter(since=summary.started_at))


@audit.command("commands")
@operating
async def list_commands(operator: Operator, limit: Most = _LISTED, as_json: AsJson = False) -> None:
    """List operators' commands on tools, limits, the policy and the audit, newest first."""
    events = await operator.commands(limit=limit)
    if as_json:
        print_json(events)
    elif events:
        rows = ((when(e.at), e.data["command"], e.by, e.reason, to_json(e.data.get("details"))) for e in events)
        print_rows(("time", "command", "by", "reason", "details"), rows)
    else:
        say("No commands.")


@audit.command()
@operating
async def status(operator: Operator, as_json: AsJson = False) -> None:
    """Say whether a recorder is at work, how far it has come, the audit's gaps, and what the last restore did."""
    found = await operator.audit_status()
    if as_json:
        print_json(found)
        return
    say(f"{found.database}: " + ("a recorder is at work." if found.recorder_alive else "no recorder is at work."))
    if found.recorded_until:
        say(f"Recorded until {when(found.recorded_until)}, {found.behind_seconds:.1f} s behind.")
    for line in [_gap(gap) for gap in found.gaps] or ["No gaps."]:
        say(line)
    if found.restore:
        say("\n".join(["", *found.restore.lines()]))


@audit.command()
@operating
async def detach(operator: Operator, by: By = None, reason: Reason = None) -> None:
    """Have the pool go on without its audit, to give that up or to start another. Stop the recorder first."""
    was_attached = await operator.detach_audit(by=by, reason=reason)
    say("The pool now has no audit, and waits for no recorder." if was_attached else "The pool has no audit.")


@audit.command()
@operating
async def export(
    operator: Operator,
    which: Filter,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A new file. Default: standard output.")] = None,
    format: Annotated[str | None, typer.Option(help="jsonl or csv. Default: csv for a .csv file, else jsonl.")] = None,
) -> None:
    """Write recorded actions, oldest first, as JSON lines or as CSV that is safe in a spreadsheet."""
    if format not in (None, "jsonl", "csv"):
        raise ConfigError(f"--format takes jsonl or csv, not {format!r}.")
    is_csv = format == "csv" or (format is None and output is not None and output.suffix.lower() == ".csv")
    kind: ExportFormat = "csv" if is_csv else "jsonl"
    await _warn_of_gaps(operator, which)  # first, so that no file is made if there is no audit
    if output is None:
        await operator.export(sys.stdout, which, format=kind)
        return
    try:  # Excel reads a CSV file as UTF-8 only if it starts with a byte order mark
        file = output.open("x", encoding="utf-8-sig" if is_csv else "utf-8", newline="")
        with ExitStack() as unless_complete:
            unless_complete.callback(output.unlink)  # half an export would pass for a whole one
            with file:
                count = await operator.export(file, which, format=kind)
            unless_complete.pop_all()
    except OSError as error:
        raise ConfigError(f"Cannot write {output}: {error.strerror}. Give another --output.") from None
    say(f"Wrote {counted(count, 'action')} to {output}.")


@audit.command()
@operating
async def prune(
    operator: Operator,
    older_than: Annotated[str, typer.Option(help="An age such as 90d, or a date and time.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Delete old actions, with their events, from this namespace's audit."""
    before = moment("--older-than", older_than)
    count = await operator.prune(before=before, dry_run=dry_run, by=by, reason=reason)
    if as_json:
        print_json({"actions": count, "before": before, "dry_run": dry_run})
    else:
        done = "Would delete" if dry_run else "Deleted"
        say(f"{done} {counted(count, 'action')} last changed before {when(before)}.")


def _print_actions(records: list[ActionRecord]) -> None:
    rows = ((r.id, when(r.submitted_at), r.tool, r.planner, r.run_id, status_text(r.status), _code(r)) for r in records)
    print_rows(("id", "submitted", "tool", "planner", "run", "status", "error"), rows)


def _code(record: ActionRecord) -> str | None:
    return record.error.code if record.error and record.status.ended else None


def _story(event: Event) -> str:
    lines = [
        event.type == "started" and f"on {event.worker}",
        event.by and f"by {event.by}" + (f": {event.reason}" if event.reason else ""),
        event.error and (f"{event.error.code}: " if event.type in ("ended", "amended") else "") + event.error.message,
        ", ".join(f"{name} {_told(name, value)}" for name, value in event.data.items() if value is not None),
        *(f"{line['level']} {line['text']}" for line in event.logs),
        event.detail,
    ]
    return "\n".join(str(line) for line in lines if line)


def _told(name: str, value: Any) -> str:
    return when(value) if name == "start_at" else value if isinstance(value, str) else to_json(value)


def _gap(gap: Gap) -> str:
    span = f"from {when(gap.since)} to" if gap.since else "before"
    return f"Gap: events {span} {when(gap.until)} may be missing, as {gap.cause}."


async def _warn_of_gaps(operator: Operator, which: Filter) -> None:
    try:
        found = await operator.audit_status()
    except RedisUnavailable:  # the audit can be read without Redis
        gaps = await operator.gaps()
    else:
        gaps = found.gaps
        if found.behind_seconds > _NOTICED_LAG_SECONDS or (found.behind_seconds and not found.recorder_alive):
            remedy = "" if found.recorder_alive else " Start `executor-pool recorder`."
            note(f"The last {found.behind_seconds:,.1f} s are not recorded yet.{remedy}", "yellow")
    if gaps := [gap for gap in gaps if gap.until >= (which.since or 0)]:
        more = " `executor-pool audit status` lists the others." if len(gaps) > 1 else ""
        note(_gap(gaps[-1]) + more, "yellow")
