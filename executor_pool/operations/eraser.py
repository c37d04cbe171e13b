"""Erasing all that the pool holds of a subject, a user, a tenant or a run.

What leads to a thing is erased after that thing, so an erasure that was cut short finds the rest when
it is run again. The audit and Flower follow the journal's `erased` events.
"""

from dataclasses import replace
from typing import Any

from planner_client.core.errors import ConfigError
from planner_client.core.refs import Ref
from planner_client.core.sealing import UserAccount
from planner_client.judging.schedules import ref_of
from planner_client.ledger.operations import unschedule

from ..audit.filter import Filter, source_of
from ..audit.history import PRIVATE
from ..ledger.admin import AdminLedger
from ..ledger.credentials import erase_credentials
from ..ledger.records import ActionRecord, stored_state
from ..ledger.redis_files import rewrite_files
from ..ledger.removal import RemovalLedger
from ..ledger.sweeper import Sweeper
from ..ledger.vitals import note_command
from .erasure_search import ErasureSearch, State
from .removal import RemovalReport, note_answers
from .trail import NoAudit, Trail


class Eraser:
    """Carries out one erasure."""

    def __init__(
        self,
        ledger: AdminLedger,
        trail: Trail,
        which: Filter,
        signature: dict[str, str],
        dry_run: bool,
        without_tenant: bool = False,
    ) -> None:
        names: dict[str, Any] = dict.fromkeys(("subject", "user", "tenant", "run_id"))
        others = isinstance(which, Filter) and replace(which, planner=None, **names)
        if others != Filter() or not any(getattr(which, name) for name in names):
            raise ConfigError(
                "Say what to erase by a user, a subject, a tenant or a run. Only a planner can narrow that."
            )
        if without_tenant and which.tenant:
            raise ConfigError("Name a tenant, or ask for what has none, and not both.")
        self._without_tenant = without_tenant
        self._ledger, self._redis, self._trail = ledger, RemovalLedger(ledger), trail
        self._which, self._signature = which, signature
        self._report = RemovalReport(dry_run)

    async def erase(self) -> RemovalReport:
        has_audit = await self._catch_up()
        self._found = ErasureSearch(self._ledger, self._trail, self._which, self._without_tenant, has_audit)
        await self._found.find_runs()
        await self._drop_schedules()
        await self._erase_runs(self._found.runs)  # first, so that no loop makes further calls
        await self._found.find_actions()
        await self._cancel_waiting()
        await self._erase_credentials()
        is_for_user = bool(self._which.user and not self._which.subject)
        await self._erase_runs(await self._found.runs_that_saw(), subjects=is_for_user)
        await self._erase_actions()
        await self._erase_runs(self._found.runs, subjects=not self._report.left, records=not self._report.left)
        if not self._report.dry_run:
            if (tenant := self._which.tenant) and self._which == Filter(tenant=tenant):
                await self._redis.drop_early_completions(tenant)
            if not self._which.subject:  # for a subject, the actions were erased whole
                await self._redis.erase_joiners(self._found.joins, PRIVATE, self._signature)
            await self._erase_files()
            await self._redis.scrub_results()
            await self._redis.scrub_journal(PRIVATE)
            await note_command(self._ledger.store, "erase", f"{len(self._report.actions)} actions", self._signature)
            if has_audit:
                await self._trail.catch_up()
                await self._erase_from_usage()
                await self._trail.shred()
            self._report.left.update(await rewrite_files(self._ledger.store))
        return replace(self._report, audit=self._trail.location.shown if has_audit else None)

    async def _erase_from_usage(self) -> None:
        """Takes users' names out of the usage. The figures stay, since they are the tenant's bill."""
        if not ((which := self._which).subject or which.run_id):
            tenant = "" if self._without_tenant else which.tenant
            await self._trail.forget_users(tenant=tenant, user=which.user, planner=which.planner)

    async def _catch_up(self) -> bool:
        """Whether there is an audit. One that is down stops the erasure, which would miss what only the audit holds."""
        try:
            await self._trail.catch_up()
        except NoAudit:
            return False
        return True

    async def _erase_credentials(self) -> None:
        """Links go first, so that none of them brings a credential back."""
        store = self._ledger.store
        async for names in self._redis.names("links"):
            meant = [name for name in names if self._found.is_meant(UserAccount.read(f"{name}\t").fields, ())]
            if meant and not self._report.dry_run:
                await store.command("UNLINK", *(store.key(f"links:{name}") for name in meant))
        owners = await self._found.credentials()
        for whose in owners:
            self._report.credentials.append(
                f"{whose.account} of {whose.user}" + f" ({whose.tenant})" * bool(whose.tenant)
            )
        if not self._report.dry_run:
            await erase_credentials(store, list(map(str, owners)))

    async def _drop_schedules(self) -> None:
        async for stored, action in self._redis.schedules():
            if self._found.is_meant(action, ()):
                ref = ref_of(stored).name
                if stored.get("declared"):
                    self._report.left[ref] = "A registry declares this schedule. Take it out of the code."
                    continue
                self._report.schedules.append(ref)
                if not self._report.dry_run:
                    await unschedule(self._ledger.store, ref_of(stored), **self._signature)

    async def _cancel_waiting(self) -> None:
        """Cancels the calls that only wait. One that runs would be left in doubt, and undos and reconciles must run."""
        waiting = []
        for record in await self._ledger.read(list(self._found.actions), brief=True):
            self._found.actions[record.id] = stored_state(record)
            if record.status == "unknown":
                note_answers(self._report, [], [record.id], ["unknown"])
            elif record.status.ended:
                continue
            elif record.id in self._found.shared or not _only_waits(record):
                note_answers(self._report, [], [record.id], ["open"])
            else:
                waiting.append(record.id)
        if not self._report.dry_run:
            answers = await self._ledger.cancel(waiting, {**self._signature, "erases": "yes"})
            started = [action_id for action_id, answer in zip(waiting, answers, strict=True) if answer == "stopping"]
            note_answers(self._report, [], started, ["open"] * len(started))
        self._report.cancelled.extend(action_id for action_id in waiting if action_id not in self._report.left)

    async def _erase_runs(self, runs: set[str], *, subjects: bool = False, records: bool = False) -> None:
        refs, report = sorted(runs, key=lambda ref: (-len(self._found.chain(ref)), ref)), self._report
        if not report.dry_run:
            await self._redis.end_uploads_of(f"run {ref}" for ref in refs)
        answers = await self._redis.erase_runs(
            refs, self._signature, subjects=subjects, records=records, dry_run=report.dry_run
        )
        note_answers(report, report.runs, [Ref.read(ref).name for ref in refs], answers)
        report.runs.extend(Ref.read(ref).name for ref in refs if ref in self._found.spoken)
        report.runs[:] = dict.fromkeys(report.runs)

    async def _erase_actions(self) -> None:
        report = self._report
        for action_id in self._found.in_audit:
            if self._found.actions[action_id]["status"] == "unknown":
                note_answers(report, [], [action_id], ["unknown"])
        for left in list(report.left):
            state = self._found.actions.get(left, {})
            while (source := source_of(state)) in self._found.actions and source not in report.left:
                report.left[str(source)], state = (
                    f"It leads to {left}, which is left.",
                    self._found.actions[str(source)],
                )
        spared = report.left.keys() | await self._found.erased_already()
        whole = [state for action_id, state in self._found.actions.items() if action_id not in spared]
        ids = [state["id"] for state in sorted(whole, key=_place, reverse=True)]
        if not report.dry_run:
            await self._redis.end_uploads_of(f"action {state['id']}" for state in whole if "files" in state)
        answers = ["erased"] * len(ids) if report.dry_run else await self._redis.erase(ids, PRIVATE, self._signature)
        note_answers(report, report.actions, ids, answers)
        report.actions.reverse()

    async def _erase_files(self) -> None:
        which = self._which
        if which.tenant and which == Filter(tenant=which.tenant, planner=which.planner):
            await self._redis.end_tenants_uploads(which.tenant, which.planner)
        await self._redis.finish_releasing_files()
        self._report.left.update(await Sweeper(self._ledger.store).sweep_now())


def _place(state: State) -> tuple[int, int]:
    return state.get("submitted_at", 0), state.get("order", 0)


def _only_waits(record: ActionRecord) -> bool:
    return record.status != "running" and not stored_state(record).keys() & {"deferred", "undoes", "reconciles"}
