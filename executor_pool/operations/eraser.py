"""Erasing all that the pool holds of a subject, a user, a tenant or a run.

What leads to a thing is erased after that thing, so an erasure that was cut short finds the rest when
it is run again. The audit and Flower follow the journal's `erased` events.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from planner_client.core.codec import present
from planner_client.core.errors import ConfigError
from planner_client.core.refs import Ref, only_tenant
from planner_client.core.sealing import UserAccount
from planner_client.judging.catalog import ToolSpec
from planner_client.judging.schedules import ref_of
from planner_client.ledger.operations import unschedule

from ..audit.filter import Filter, runs_of, source_of
from ..audit.history import PRIVATE
from ..ledger.admin import AdminLedger
from ..ledger.credentials import all_credentials, erase_credentials
from ..ledger.records import ActionRecord
from ..ledger.redis_files import rewrite_files
from ..ledger.removal import RemovalLedger
from ..ledger.sweeper import Sweeper
from ..ledger.vitals import note_command
from .removal import RemovalReport
from .tenancy import is_notice, own_name
from .trail import NoAudit, Trail

if TYPE_CHECKING:
    from ..audit.reader import Reader

State = dict[str, Any]


class Eraser:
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
        self._parents: dict[str, str | None] = {}
        """Of every run that Redis keeps, or whose conversation is on record."""
        self._spoken: set[str] = set()
        """The runs whose conversations the journal or the audit holds."""
        self._heard: set[str] = set()
        """Those of them in which the user who is erased has spoken."""
        self._noted: list[tuple[str, State]] = []
        """The calls that are meant and that runs have noted, each after its run's ref."""
        self._joins: list[tuple[str, State]] = []
        """The calls of the subject or user that joined an action, each after that action's id."""
        self._runs: set[str] = set()
        """Those that are erased with all their calls."""
        self._actions: dict[str, State] = {}
        self._in_audit: dict[str, State] = {}
        """Those of them that the audit has, as it has them."""
        self._shared: set[str] = set()
        """The actions that those runs only joined."""

    async def erase(self) -> RemovalReport:
        has_audit = await self._catch_up()
        runs = await self._all_runs(has_audit)
        await self._find_joins(has_audit)
        await self._check_one_tenant(runs, has_audit)
        await self._drop_schedules()
        self._find_runs(runs)
        await self._erase_runs(self._runs)  # first, so that no loop makes further calls
        await self._find_actions(has_audit)
        await self._cancel_waiting()
        await self._erase_credentials()
        is_for_user = bool(self._which.user and not self._which.subject)
        await self._erase_runs(await self._runs_that_saw(has_audit), subjects=is_for_user)
        await self._erase_actions()
        await self._erase_runs(self._runs, subjects=not self._report.left, records=not self._report.left)
        if not self._report.dry_run:
            if (tenant := self._which.tenant) and self._which == Filter(tenant=tenant):
                await self._redis.drop_early_completions(tenant)
            if not self._which.subject:  # for a subject, the actions were erased whole
                await self._redis.erase_joiners(self._joins, PRIVATE, self._signature)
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
        """The figures stay, since they are the tenant's bill. Only users' names go."""
        if not ((which := self._which).subject or which.run_id):
            tenant = "" if self._without_tenant else which.tenant
            await self._trail.forget_users(tenant=tenant, user=which.user, planner=which.planner)

    async def _catch_up(self) -> bool:
        """An audit that is down stops the erasure, which could not find what only the audit holds."""
        try:
            await self._trail.catch_up()
        except NoAudit:
            return False
        return True

    async def _check_one_tenant(self, runs: dict[str, State], has_audit: bool) -> None:
        """Raises `Refused`, before anything is erased, if several tenants use the name and none is given."""
        if self._without_tenant or not (name := own_name(self._which)):
            return
        found = [(run, self._chain(ref)) for ref, run in runs.items()]
        found += [(action, []) async for _, action in self._redis.schedules()]
        found += [(call, self._chain(ref)) for ref, call in self._noted]
        found += [(whose.fields, []) for whose in await self._credentials()]
        found += [(call, self._chain(call.get("run"))) for _, call in self._joins]
        tenants = {tenant for state, refs in found for tenant in self._owners(state, refs)}
        tenants |= {Ref.read(ref).tenant for ref in await self._runs_of_user()}
        async for state in self._redis.states():
            tenants |= self._owners(state, runs_of(state))
        if has_audit and self._which.run_id and not (self._which.subject or self._which.user):
            tenants |= await self._trail.ask(methodcaller("tenants_of_run", self._which.run_id, self._which.planner))
        elif has_audit:
            for view in await self._trail.ask(methodcaller("briefly", self._which)):
                tenants |= self._owners(view["action"], runs_of(view["action"]))
            if not self._which.subject and not self._which.run_id:  # it outlasts the calls
                used = await self._trail.ask(lambda audit: audit.usage.sums(["tenant"], self._which))
                tenants |= {each.tenant for each in used}
        only_tenant(tenants, name)

    def _owners(self, state: State, runs: list[str]) -> set[str | None]:
        """The tenants whose name the filter would mean by matching this action or run."""
        if is_notice(state) or "reconciles" in state or not self._is_meant(state, runs):
            return set()
        return {ref.tenant for ref in self._named(runs)} if self._which.run_id else {state.get("tenant")}

    def _named(self, runs: Iterable[str]) -> list[Ref]:
        which = self._which
        return [ref for ref in map(Ref.read, runs) if ref.id == which.run_id and which.planner in (None, ref.planner)]

    def _is_meant(self, state: State, runs: Iterable[str]) -> bool:
        """For an action or a run. `runs` are the refs of the runs that it is, or is within."""
        which = self._which
        if which.run_id:
            is_named = any(not (self._without_tenant and ref.tenant) for ref in self._named(runs))
        else:
            has_tenant = "tenant" in state or is_notice(state)
            is_named = which.planner in (None, state.get("planner")) and not (self._without_tenant and has_tenant)
        return (
            is_named
            and which.tenant in (None, state.get("tenant"))
            and which.user in (None, state.get("user"))
            and which.subject in (None, *state.get("subjects", ()))
        )

    def _chain(self, ref: str | None) -> list[str]:
        chain: list[str] = []
        while ref and ref not in chain:
            chain.append(ref)
            ref = self._parents.get(ref)
        return chain

    async def _credentials(self) -> list[UserAccount]:
        """They are a user's and a tenant's, and belong to no planner, run or subject."""
        if self._which.planner or self._which.run_id or self._which.subject:
            return []
        owners = {UserAccount.read(name) async for page in all_credentials(self._ledger.store) for name in page}
        return sorted((whose for whose in owners if self._is_meant(whose.fields, ())), key=str)

    async def _erase_credentials(self) -> None:
        """Links go first, so that none of them brings a credential back."""
        store = self._ledger.store
        async for names in self._redis.names("links"):
            meant = [name for name in names if self._is_meant(UserAccount.read(f"{name}\t").fields, ())]
            if meant and not self._report.dry_run:
                await store.command("UNLINK", *(store.key(f"links:{name}") for name in meant))
        owners = await self._credentials()
        for whose in owners:
            self._report.credentials.append(
                f"{whose.account} of {whose.user}" + f" ({whose.tenant})" * bool(whose.tenant)
            )
        if not self._report.dry_run:
            await erase_credentials(store, list(map(str, owners)))

    async def _drop_schedules(self) -> None:
        async for stored, action in self._redis.schedules():
            if self._is_meant(action, ()):
                ref = ref_of(stored).name
                if stored.get("declared"):
                    self._report.left[ref] = "A registry declares this schedule. Take it out of the code."
                    continue
                self._report.schedules.append(ref)
                if not self._report.dry_run:
                    await unschedule(self._ledger.store, ref_of(stored), **self._signature)

    async def _all_runs(self, has_audit: bool) -> dict[str, State]:
        """By ref, those that Redis keeps or whose conversation is on record."""
        recorded = await self._trail.ask(methodcaller("speakers")) if has_audit else []
        runs = {runs_of(run)[0]: run for run in recorded if "run_id" in run}
        runs |= {runs_of(run)[0]: run async for run in self._redis.speakers() if "run_id" in run}
        self._spoken = set(runs)
        self._heard = {ref for ref, run in runs.items() if self._which.user in run.get("users", ())}
        self._parents = {ref: parent for run in runs.values() for ref, parent in pairwise(runs_of(run))}
        archived = await self._trail.ask(methodcaller("archived_runs")) if has_audit else []
        self._spoken |= {run["ref"] for run in archived if "users" in run}
        self._heard |= {run["ref"] for run in archived if self._which.user in run.get("users", ())}
        for run in [*archived, *[run async for run in self._redis.runs()]]:
            subjects = {*run.get("subjects", ()), *runs.get(run["ref"], {}).get("subjects", ())}
            runs[run["ref"]], self._parents[run["ref"]] = run | {"subjects": subjects}, run.get("parent")
        noted = [(run["ref"], call) for run in archived for call in run.get("about", ())]
        noted += [each async for each in self._redis.calls_noted_in_runs()]
        self._noted = [(ref, call) for ref, call in noted if self._is_meant(call, self._chain(ref))]
        return runs

    async def _runs_of_user(self) -> set[str]:
        """The runs that may hold the user's words, also where those led to no call."""
        if not (user := self._which.user) or self._which.subject:
            return set()

        def is_meant(text: str) -> bool:
            ref = Ref.read(text)
            return self._is_meant(present(planner=ref.planner, tenant=ref.tenant, user=user), self._chain(text))

        return set(filter(is_meant, self._heard | await self._redis.runs_of_user(user)))

    async def _find_joins(self, has_audit: bool) -> None:
        if name := self._which.subject or self._which.user:
            joins = await self._trail.ask(methodcaller("joins_naming", name)) if has_audit else []
            joins += [join async for join in self._redis.joins() if join[1].keys() & {"user", "subjects"}]
            self._joins = [join for join in joins if self._is_meant(join[1], self._chain(join[1].get("run")))]

    def _find_runs(self, runs: dict[str, State]) -> None:
        meant = {ref for ref, run in runs.items() if self._is_meant(run, self._chain(ref))}
        self._runs = {ref for ref in runs if meant.intersection(self._chain(ref))}

    async def _find_actions(self, has_audit: bool) -> None:
        """Those that match, and all that was made of one: inner calls, notices, reconciles, undos and replays."""
        derived: dict[str, dict[str, State]] = defaultdict(dict)
        joined = self._joined_for_subject()
        async for state in self._redis.states():
            if self._is_own(state) or state["id"] in joined:
                self._actions[state["id"]] = state
            elif source := source_of(state):
                derived[source][state["id"]] = state
        if has_audit:
            self._in_audit = {state["id"]: state for state in await self._trail.ask(self._recorded)}
            self._actions |= self._in_audit
        kept = {action_id for ref in self._runs for action_id in await self._redis.actions_of(ref)}
        self._actions |= {
            r.id: r._state for r in await self._ledger.read(list(kept - self._actions.keys()), brief=True)
        }
        self._shared = {action_id for action_id, state in self._actions.items() if not self._is_own(state)}
        sources = list(self._actions)
        while sources:
            found = {action_id: state for source in sources for action_id, state in derived.pop(source, {}).items()}
            if has_audit:
                views = await self._trail.ask(methodcaller("made_of", sources))
                recorded = {view["action"]["id"]: view["action"] for view in views}
                self._in_audit |= recorded
                found |= recorded
            self._shared -= found.keys()
            sources = list(found.keys() - self._actions.keys())
            self._actions = found | self._actions

    def _joined_for_subject(self) -> set[str]:
        """A call that joins an action has the same arguments, so that action is about the subject too."""
        return {action_id for action_id, _ in self._joins if self._which.subject}

    def _is_own(self, state: State) -> bool:
        runs = runs_of(state)
        return not self._runs.isdisjoint(runs) or self._is_meant(state, runs)

    def _recorded(self, audit: "Reader") -> list[State]:
        states = self._recorded_by_filter(audit)
        if self._which.subject:  # a run's call lacks a subject that the run got later
            views = [
                view
                for ref in map(Ref.read, self._runs)
                for view in audit.run(ref.id, ref.planner, ref.tenant or "").views
            ]
            views += audit.read(list(self._joined_for_subject()), brief=True)
            states += [view["action"] for view in views]
        return states

    def _recorded_by_filter(self, audit: "Reader") -> list[State]:
        which = self._which
        if which.run_id is None:
            return [view["action"] for view in audit.briefly(which) if self._is_own(view["action"])]
        tenants = (
            [which.tenant]
            if which.tenant or self._without_tenant
            else audit.tenants_of_run(which.run_id, which.planner)
        )
        runs = (audit.run(which.run_id, which.planner, tenant or "") for tenant in tenants)
        is_whole = not (which.subject or which.user)
        return [
            view["action"]
            for run in runs
            for view in run.views
            if self._is_own(view["action"]) or (is_whole and view["action"]["id"] in run.joined)
        ]

    async def _cancel_waiting(self) -> None:
        """Stopping a call that runs would put it in doubt, and an undo or a reconcile must still be made."""
        waiting = []
        for record in await self._ledger.read(list(self._actions), brief=True):
            self._actions[record.id] = record._state
            if record.status == "unknown":
                self._report._note([], [record.id], ["unknown"])
            elif record.status.ended:
                continue
            elif record.id in self._shared or not _only_waits(record):
                self._report._note([], [record.id], ["open"])
            else:
                waiting.append(record.id)
        if not self._report.dry_run:
            answers = await self._ledger.cancel(waiting, {**self._signature, "erases": "yes"})
            started = [action_id for action_id, answer in zip(waiting, answers, strict=True) if answer == "stopping"]
            self._report._note([], started, ["open"] * len(started))
        self._report.cancelled.extend(action_id for action_id in waiting if action_id not in self._report.left)

    async def _runs_that_saw(self, has_audit: bool) -> set[str]:
        """A conversation holds its calls' arguments and outputs, and passes them up to its parent's."""
        which, noted = self._which, {ref for ref, _ in self._noted}
        if which.subject is None:  # a run that only joined their call is not the user's or the run's to erase
            own = (state for state in self._actions.values() if self._is_own(state))
            refs = {ref for state in own for ref in runs_of(state)[:1]} | noted | await self._runs_of_user()
            if not which.user:  # a run without a tenant may have made calls for this one
                refs = {ref for ref in refs if which.tenant and not which.run_id and not Ref.read(ref).tenant}
            return {ref for seen in refs for ref in self._chain(seen)}
        joined = self._joined_for_subject()
        tools = (await self._ledger.submitter.catalog(fresh=True)).tools
        about = {
            action_id: state
            for action_id, state in self._actions.items()
            if (self._is_own(state) and not self._is_common_read(state, tools.get(state["tool"])))
            or (action_id in joined and "cached" not in state)
        }
        refs = {ref for state in about.values() for ref in runs_of(state)} | noted
        refs |= {call["run"] for _, call in self._joins if "run" in call}
        for action_id in (action_id for action_id, state in about.items() if state.get("joined")):
            refs.update(await self._redis.joiners_of(action_id))
        # A conversation stays on record after Redis has forgotten who joined.
        if has_audit:
            refs |= await self._trail.ask(methodcaller("joiners", list(about)))
        else:
            refs |= await self._redis.joiners_in_journal(about.keys())
        return {ref for seen in refs | self._runs for ref in self._chain(seen)} - self._runs

    def _is_common_read(self, state: State, spec: ToolSpec | None) -> bool:
        """A cached read that has the subject only from its run. Others who got its answer learned nothing of that."""
        return "cached" in state and not (spec and spec.subject) and not self._runs.isdisjoint(runs_of(state))

    async def _erase_runs(self, runs: set[str], *, subjects: bool = False, records: bool = False) -> None:
        refs, report = sorted(runs, key=lambda ref: (-len(self._chain(ref)), ref)), self._report
        if not report.dry_run:
            await self._redis.end_uploads_of(f"run {ref}" for ref in refs)
        answers = await self._redis.erase_runs(
            refs, self._signature, subjects=subjects, records=records, dry_run=report.dry_run
        )
        report._note(report.runs, [Ref.read(ref).name for ref in refs], answers)
        report.runs.extend(Ref.read(ref).name for ref in refs if ref in self._spoken)
        report.runs[:] = dict.fromkeys(report.runs)

    async def _erase_actions(self) -> None:
        report = self._report
        for action_id in self._in_audit:
            if self._actions[action_id]["status"] == "unknown":
                report._note([], [action_id], ["unknown"])
        for left in list(report.left):
            state = self._actions.get(left, {})
            while (source := source_of(state)) in self._actions and source not in report.left:
                report.left[str(source)], state = f"It leads to {left}, which is left.", self._actions[str(source)]
        whole = [
            state
            for action_id, state in self._actions.items()
            if action_id not in report.left
            and not ("erasure" in state and "erasure" in self._in_audit.get(action_id, state))
        ]
        ids = [state["id"] for state in sorted(whole, key=_place, reverse=True)]
        if not report.dry_run:
            await self._redis.end_uploads_of(f"action {state['id']}" for state in whole if "files" in state)
        answers = ["erased"] * len(ids) if report.dry_run else await self._redis.erase(ids, PRIVATE, self._signature)
        report._note(report.actions, ids, answers)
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
    return record.status != "running" and not record._state.keys() & {"deferred", "undoes", "reconciles"}
