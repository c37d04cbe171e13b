"""Doing one thing to many actions, a page at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field

from planner_client.core.errors import NotFound, Refused

from ..ledger.admin import AdminLedger
from ..ledger.records import ActionRecord
from .finder import OPEN, Finder
from .replayer import Replayer
from .trail import Trail

OnProgress = Callable[[int, int], object]
"""Told how many actions were handled, and of how many."""

_PAGE = 128
_GONE = "Redis does not have it: the id is wrong, or the action is no longer kept."


@dataclass(frozen=True)
class BulkReport:
    """What was done to each action; in a dry run, what would be."""

    dry_run: bool
    done: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """By id, with the reason."""
    replays: dict[str, str] = field(default_factory=dict)
    """After a replay: by the original's id, that of its replay, whoever made it."""


Step = Callable[[Sequence[str], BulkReport], Awaitable[None]]


async def in_pages(ids: Sequence[str], step: Step, dry_run: bool, on_progress: OnProgress | None) -> BulkReport:
    report = BulkReport(dry_run)
    for start in range(0, len(ids), _PAGE):
        await step(ids[start : start + _PAGE], report)
        if on_progress:
            on_progress(min(start + _PAGE, len(ids)), len(ids))
    return report


def replaying(replayer: Replayer) -> Step:
    async def step(ids: Sequence[str], report: BulkReport) -> None:
        for action_id, replay in zip(ids, await replayer.replay(ids), strict=True):
            if isinstance(replay, Exception):
                report.skipped[action_id] = str(replay)
            elif replay.is_new and replay.rejection:
                report.skipped[action_id] = (
                    f"The replay {'would be' if report.dry_run else 'was'} rejected. {replay.rejection}"
                )
            else:
                if replay.id:
                    report.replays[action_id] = replay.id
                if replay.is_new:
                    report.done.append(action_id)
                else:
                    report.skipped[action_id] = "It was already replayed, or its key leads to a later call."

    return step


def cancelling(ledger: AdminLedger, signature: dict[str, str]) -> Step:
    async def step(ids: Sequence[str], report: BulkReport) -> None:
        chosen = _those_in(OPEN, await ledger.read(ids, brief=True), ids, report)
        answers = ["cancelled"] * len(chosen) if report.dry_run else await ledger.cancel(chosen, signature)
        for action_id, answer in zip(chosen, answers, strict=True):
            if answer in ("cancelled", "stopping"):
                report.done.append(action_id)
            else:
                report.skipped[action_id] = "It ended first."

    return step


def dismissing(ledger: AdminLedger, finder: Finder, trail: Trail, signature: dict[str, str]) -> Step:
    async def step(ids: Sequence[str], report: BulkReport) -> None:
        chosen = _those_in(("failed",), (await finder.read(ids, brief=True)).values(), ids, report)
        answers = [True] * len(chosen) if report.dry_run else await ledger.dismiss(chosen, signature)
        for action_id, is_done in zip(chosen, answers, strict=True):
            if is_done or (
                not await ledger.read([action_id], brief=True) and await trail.dismiss(action_id, signature)
            ):
                report.done.append(action_id)
            else:
                report.skipped[action_id] = "It is no longer a failure."

    return step


def resolving(finder: Finder, resolve: Callable[[str], Awaitable[None]]) -> Step:
    async def one(action_id: str, report: BulkReport) -> None:
        try:
            if not report.dry_run:
                await resolve(action_id)
            report.done.append(action_id)
        except (NotFound, Refused) as error:
            report.skipped[action_id] = str(error)

    async def step(ids: Sequence[str], report: BulkReport) -> None:
        chosen = _those_in(("unknown",), (await finder.read(ids, brief=True)).values(), ids, report)
        await asyncio.gather(*(one(action_id, report) for action_id in chosen))

    return step


def _those_in(
    statuses: Sequence[str], records: Iterable[ActionRecord], ids: Sequence[str], report: BulkReport
) -> list[str]:
    found = {record.id: record.status for record in records}
    for action_id in ids:
        if action_id not in found:
            report.skipped[action_id] = _GONE
        elif found[action_id] not in statuses:
            report.skipped[action_id] = f"Its status is {found[action_id]}."
    return [action_id for action_id in ids if action_id not in report.skipped]
