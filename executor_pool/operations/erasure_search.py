"""Finding all that an erasure means, in Redis, the journal and the audit. Nothing here changes anything."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from planner_client.core.codec import present
from planner_client.core.refs import Ref, only_tenant
from planner_client.core.sealing import UserAccount
from planner_client.judging.catalog import ToolSpec

from ..audit.filter import Filter, runs_of, source_of
from ..ledger.admin import AdminLedger
from ..ledger.credentials import all_credentials
from ..ledger.records import stored_state
from ..ledger.removal import RemovalLedger
from .tenancy import is_notice, own_name
from .trail import Trail

if TYPE_CHECKING:
    from ..audit.reader import Reader

State = dict[str, Any]

_OF_A_JOINER = {"user", "subjects", "key"}
_DELEGATES_ID = re.compile(r".*/t\d+\.\d+", re.DOTALL)
"""As `sub_run_id` makes it. Of some delegates only the recorded conversation is left, and no record that says so."""


class ErasureSearch:
    """Its public fields are filled by `find_runs`, and then by `find_actions`."""

    def __init__(self, ledger: AdminLedger, trail: Trail, which: Filter, without_tenant: bool, has_audit: bool) -> None:
        self._ledger, self._redis, self._trail = ledger, RemovalLedger(ledger), trail
        self._which, self._without_tenant, self._has_audit = which, without_tenant, has_audit
        self._parents: dict[str, str | None] = {}
        """Of every run that Redis keeps, or whose conversation is on record."""
        self.spoken: set[str] = set()
        """The runs whose conversations the journal or the audit holds."""
        self._heard: set[str] = set()
        """Those of them in which the user who is erased has spoken."""
        self._noted: list[tuple[str, State]] = []
        """The calls that are meant and that runs have noted, each after its run's ref."""
        self.joins: list[tuple[str, State]] = []
        """The calls of the subject, user or planner that joined an action, each after that action's id."""
        self.runs: set[str] = set()
        """Those that are erased with all their calls."""
        self.actions: dict[str, State] = {}
        self.in_audit: dict[str, State] = {}
        """Those of them that the audit has, as it has them."""
        self.shared: set[str] = set()
        """The actions that those runs only joined."""

    async def find_runs(self) -> None:
        """Raises `Refused` if several tenants use the name and none is given."""
        runs = await self._all_runs()
        await self._find_joins()
        await self._check_one_tenant(runs)
        meant = {ref for ref, run in runs.items() if self.is_meant(run, self.chain(ref))}
        self.runs = {ref for ref in runs if meant.intersection(self.chain(ref))}

    async def _check_one_tenant(self, runs: dict[str, State]) -> None:
        if self._without_tenant or not (name := own_name(self._which)):
            return
        found = [(run, self.chain(ref)) for ref, run in runs.items()]
        found += [(action, []) async for _, action in self._redis.schedules()]
        found += [(call, self.chain(ref)) for ref, call in self._noted]
        found += [(whose.fields, []) for whose in await self.credentials()]
        found += [(call, self.chain(call.get("run"))) for _, call in self.joins]
        tenants = {tenant for state, refs in found for tenant in self._owners(state, refs)}
        tenants |= {Ref.read(ref).tenant for ref in await self._runs_of_user()}
        async for state in self._redis.states():
            tenants |= self._owners(state, runs_of(state))
        if self._has_audit and self._which.run_id and not (self._which.subject or self._which.user):
            tenants |= await self._trail.ask(methodcaller("tenants_of_run", self._which.run_id, self._which.planner))
        elif self._has_audit:
            for view in await self._trail.ask(methodcaller("briefly", self._which)):
                tenants |= self._owners(view["action"], runs_of(view["action"]))
            if not self._which.subject and not self._which.run_id:  # it outlasts the calls
                used = await self._trail.ask(lambda audit: audit.usage.sums(["tenant"], self._which))
                tenants |= {each.tenant for each in used}
        only_tenant(tenants, name)

    def _owners(self, state: State, runs: list[str]) -> set[str | None]:
        """The tenants whose name the filter would mean by matching this action or run."""
        if is_notice(state) or "reconciles" in state or not self.is_meant(state, runs):
            return set()
        return {ref.tenant for ref in self._named(runs)} if self._which.run_id else {state.get("tenant")}

    def _named(self, runs: Iterable[str]) -> list[Ref]:
        which = self._which
        return [ref for ref in map(Ref.read, runs) if ref.id == which.run_id and which.planner in (None, ref.planner)]

    def is_meant(self, state: State, runs: Iterable[str]) -> bool:
        """Whether the filter means this action or run. `runs` are the refs of the runs that it is, or is within."""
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

    def chain(self, ref: str | None) -> list[str]:
        """The ref, and those of the run's ancestors."""
        chain: list[str] = []
        while ref and ref not in chain:
            chain.append(ref)
            ref = self._parents.get(ref)
        return chain

    async def credentials(self) -> list[UserAccount]:
        """The credentials that are meant. They belong to a user and a tenant, and to no planner, run or subject."""
        if self._which.planner or self._which.run_id or self._which.subject:
            return []
        owners = {UserAccount.read(name) async for page in all_credentials(self._ledger.store) for name in page}
        return sorted((whose for whose in owners if self.is_meant(whose.fields, ())), key=str)

    async def _all_runs(self) -> dict[str, State]:
        """By ref, those that Redis keeps or whose conversation is on record."""
        recorded = await self._trail.ask(methodcaller("speakers")) if self._has_audit else []
        runs = {runs_of(run)[0]: run for run in recorded if "run_id" in run}
        runs |= {runs_of(run)[0]: run async for run in self._redis.speakers() if "run_id" in run}
        self.spoken = set(runs)
        self._heard = {ref for ref, run in runs.items() if self._which.user in run.get("users", ())}
        self._parents = {ref: parent for run in runs.values() for ref, parent in pairwise(runs_of(run))}
        archived = await self._trail.ask(methodcaller("archived_runs")) if self._has_audit else []
        self.spoken |= {run["ref"] for run in archived if "users" in run}
        self._heard |= {run["ref"] for run in archived if self._which.user in run.get("users", ())}
        for run in [*archived, *[run async for run in self._redis.runs()]]:
            subjects = {*run.get("subjects", ()), *runs.get(run["ref"], {}).get("subjects", ())}
            runs[run["ref"]], self._parents[run["ref"]] = run | {"subjects": subjects}, run.get("parent")
        noted = [(run["ref"], call) for run in archived for call in run.get("about", ())]
        noted += [each async for each in self._redis.calls_noted_in_runs()]
        self._noted = [(ref, call) for ref, call in noted if self.is_meant(call, self.chain(ref))]
        return runs

    async def _runs_of_user(self) -> set[str]:
        """The runs that may hold the user's words, also where those led to no call."""
        if not (user := self._which.user) or self._which.subject:
            return set()

        def is_meant(text: str) -> bool:
            ref = Ref.read(text)
            return self.is_meant(present(planner=ref.planner, tenant=ref.tenant, user=user), self.chain(text))

        return set(filter(is_meant, self._heard | await self._redis.runs_of_user(user)))

    async def _find_joins(self) -> None:
        which = self._which  # a planner that is erased within a tenant may have joined the calls of another planner
        if name := which.subject or which.user or (which.planner and not which.run_id and which.tenant):
            joins = await self._trail.ask(methodcaller("joins_naming", name)) if self._has_audit else []
            joins += [join async for join in self._redis.joins()]
            joins = [join for join in joins if join[1].keys() & _OF_A_JOINER]
            self.joins = [join for join in joins if self.is_meant(join[1], self.chain(join[1].get("run")))]

    async def find_actions(self) -> None:
        """Finds those that match, and all that was made of one: inner calls, notices, reconciles, undos and replays."""
        derived: dict[str, dict[str, State]] = defaultdict(dict)
        joined = self._joined_for_subject()
        async for state in self._redis.states():
            if self._is_own(state) or state["id"] in joined:
                self.actions[state["id"]] = state
            elif source := source_of(state):
                derived[source][state["id"]] = state
        if self._has_audit:
            self.in_audit = {state["id"]: state for state in await self._trail.ask(self._recorded)}
            self.actions |= self.in_audit
        kept = {action_id for ref in self.runs for action_id in await self._redis.actions_of(ref)}
        self.actions |= {
            r.id: stored_state(r) for r in await self._ledger.read(list(kept - self.actions.keys()), brief=True)
        }
        self.shared = {action_id for action_id, state in self.actions.items() if not self._is_own(state)}
        sources = list(self.actions)
        while sources:
            found = {action_id: state for source in sources for action_id, state in derived.pop(source, {}).items()}
            if self._has_audit:
                views = await self._trail.ask(methodcaller("made_of", sources))
                recorded = {view["action"]["id"]: view["action"] for view in views}
                self.in_audit |= recorded
                found |= recorded
            self.shared -= found.keys()
            sources = list(found.keys() - self.actions.keys())
            self.actions = found | self.actions

    async def erased_already(self) -> set[str]:
        """Those of the actions of which nothing is left. A call that has joined one since has left its own details."""
        ids = {
            action_id
            for action_id, state in self.actions.items()
            if "erasure" in state and "erasure" in self.in_audit.get(action_id, state)
        }
        joins = [join async for join in self._redis.joins()] if ids else []
        joins += await self._trail.ask(methodcaller("joins_of", list(ids))) if self._has_audit else []
        return ids - {action_id for action_id, call in joins if call.keys() & _OF_A_JOINER}

    def _joined_for_subject(self) -> set[str]:
        """A call that joins an action has the same arguments, so that action is about the subject too."""
        return {action_id for action_id, _ in self.joins if self._which.subject}

    def _is_own(self, state: State) -> bool:
        runs = runs_of(state)
        return not self.runs.isdisjoint(runs) or self.is_meant(state, runs)

    def _recorded(self, audit: "Reader") -> list[State]:
        states = self._recorded_by_filter(audit)
        if self._which.subject:  # a run's call lacks a subject that the run got later
            views = [
                view
                for ref in map(Ref.read, self.runs)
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

    async def runs_that_saw(self) -> set[str]:
        """The further runs whose conversations may hold what is erased, also in a goal that one handed a delegate."""
        seen = await self._runs_with_calls_or_words()
        delegates = (ref for ref in self._parents if _DELEGATES_ID.fullmatch(Ref.read(ref).id))
        for ref in sorted(delegates, key=lambda ref: len(self.chain(ref))):
            if self._parents[ref] in seen and ref not in self.runs:
                seen.add(ref)
        return seen

    async def _runs_with_calls_or_words(self) -> set[str]:
        """Those that hold the erased calls' arguments or outputs, or the user's words, with their ancestors."""
        which, noted = self._which, {ref for ref, _ in self._noted}
        if which.subject is None:  # a run that only joined their call is not the user's or the run's to erase
            own = (state for state in self.actions.values() if self._is_own(state))
            refs = {ref for state in own for ref in runs_of(state)[:1]} | noted | await self._runs_of_user()
            if not which.user:  # a run without a tenant may have made calls for this one
                refs = {ref for ref in refs if which.tenant and not which.run_id and not Ref.read(ref).tenant}
            return {ref for seen in refs for ref in self.chain(seen)}
        joined = self._joined_for_subject()
        tools = (await self._ledger.submitter.catalog(fresh=True)).tools
        about = {
            action_id: state
            for action_id, state in self.actions.items()
            if (self._is_own(state) and not self._is_common_read(state, tools.get(state["tool"])))
            or (action_id in joined and "cached" not in state)
        }
        refs = {ref for state in about.values() for ref in runs_of(state)} | noted
        refs |= {call["run"] for _, call in self.joins if "run" in call}
        for action_id in (action_id for action_id, state in about.items() if state.get("joined")):
            refs.update(await self._redis.joiners_of(action_id))
        # A conversation stays on record after Redis has forgotten who joined.
        if self._has_audit:
            refs |= await self._trail.ask(methodcaller("joiners", list(about)))
        else:
            refs |= await self._redis.joiners_in_journal(about.keys())
        return {ref for seen in refs | self.runs for ref in self.chain(seen)} - self.runs

    def _is_common_read(self, state: State, spec: ToolSpec | None) -> bool:
        """A cached read that has the subject only from its run. Others who got its answer learned nothing of that."""
        return "cached" in state and not (spec and spec.subject) and not self.runs.isdisjoint(runs_of(state))
