"""Purging: freeing Redis of what has ended. Erasing gives the same kind of report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from planner_client.core.refs import Ref, only_tenant

from ..audit.filter import Filter
from ..audit.location import AuditUnavailable
from ..ledger.admin import AdminLedger
from ..ledger.removal import RemovalLedger
from .finder import Finder
from .tenancy import check_one_tenant, own_name
from .trail import Trail

_OBSTACLES = {
    "open": "It has not ended.",
    "unknown": "Its outcome is unknown. Resolve it first.",
    "unrecorded": "The audit has yet to read it. Start `executor-pool recorder`.",
    "live": "It is not closed, so its conversation and memory last. A recorder moves them to the audit.",
}


@dataclass(frozen=True)
class RemovalReport:
    """What was purged or erased; in a dry run, what would be. Runs and schedules are named "<planner>/<id>"."""

    dry_run: bool
    actions: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    """Those that lost their conversation and memory."""
    schedules: list[str] = field(default_factory=list)
    cancelled: list[str] = field(default_factory=list)
    """The actions that were still waiting."""
    left: dict[str, str] = field(default_factory=dict)
    """What matches and was left as it is, with the reason."""
    audit: str | None = None
    """The audit that was erased too, if there is one."""
    credentials: list[str] = field(default_factory=list)
    """Each as "<account> of <user> (<tenant>)"."""


def note_answers(report: RemovalReport, done: list[str], names: Iterable[str], answers: Sequence[str]) -> None:
    """By the ledger's answer for each name, adds it to `done` or to what the report has left."""
    for name, answer in zip(names, answers, strict=True):
        if answer in _OBSTACLES:
            report.left[name] = _OBSTACLES[answer]
        elif answer != "missing":
            done.append(name)


async def purge(
    ledger: AdminLedger,
    finder: Finder,
    trail: Trail,
    which: Filter | list[str],
    signature: dict[str, str],
    dry_run: bool,
) -> RemovalReport:
    report, keys = RemovalReport(dry_run), RemovalLedger(ledger)
    if not dry_run:
        try:  # the journal only points to large payloads, so the ledger keeps those that the audit lacks
            await trail.catch_up()
        except AuditUnavailable as error:
            trail.warn(error)
    if not isinstance(which, Filter):
        note_answers(report, report.actions, which, await ledger.purge(which, signature, dry_run=dry_run))
        return report
    await check_one_tenant(finder, which)
    refs = []
    if replace(which, planner=None, tenant=None, run_id=None, subject=None, since=None, until=None) == Filter():
        refs = sorted({run["ref"] async for run in keys.runs() if _is_meant(run, which)})
    if name := own_name(which):
        only_tenant({Ref.read(ref).tenant for ref in refs}, name)
    matches = {match async for ids in keys.names("action") for match in await finder.in_redis(ids, which)}
    ids = [match.id for match in sorted(matches)]
    note_answers(report, report.actions, ids, await ledger.purge(ids, signature, dry_run=dry_run))
    if refs:
        names = [Ref.read(ref).name for ref in refs]
        note_answers(report, report.runs, names, await ledger.purge_runs(refs, signature, dry_run=dry_run))
    return report


def _is_meant(run: dict[str, Any], which: Filter) -> bool:
    return (
        which.planner in (None, run["planner"])
        and which.tenant in (None, run.get("tenant"))
        and which.run_id in (None, run["id"])
        and which.subject in (None, *run.get("subjects", ()))
        and (which.since is None or run["opened_at"] >= 1000 * which.since)
        and (which.until is None or run["active_at"] < 1000 * which.until)
    )
