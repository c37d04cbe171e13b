"""What the pages and the API ask of the pool, beyond `Operator`'s public methods."""

import math
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from planner_client.agent.states import RunState, list_runs
from planner_client.core.calls import Arguments
from planner_client.core.errors import NotFound, did_you_mean
from planner_client.core.files import Reference, ids_in
from planner_client.core.refs import Ref
from planner_client.files.file_store import Owner
from planner_client.judging.catalog import ToolSpec

from ..audit.filter import Filter, Match, Place
from ..audit.history import Event
from ..ledger.admin import signed
from ..ledger.budgets import budgeted_tenants
from ..ledger.figures import Figures, read_figures
from ..ledger.records import ActionRecord, stored_state
from ..settings import Settings
from .failures import Failure
from .operator import Operator
from .search import Hit, search
from .story import Story, Storyteller

_AUDIT_SECONDS = _STORE_SECONDS = 3


@dataclass(frozen=True)
class Outlook:
    risky: list[str]
    """The ids of those that may have taken effect, and so run only with `allow_unknown`."""
    skipped: dict[str, str]
    """Those that would not run even then, each with the reason."""


class Console(Operator):
    """An `Operator` for servers. It goes on with what Redis holds when the audit is down, or slow to answer."""

    def __init__(self, settings: Settings) -> None:
        address = settings.address
        super().__init__(address.url, namespace=address.namespace, database_url=settings.database_url)
        self._trail.patience = _AUDIT_SECONDS

    def audit_trouble(self, since: float) -> str:
        """Why an answer given since then, on the monotonic clock, may lack the audit's part."""
        at, why = self._trail.failure
        return why if at >= since else ""

    async def read(self, ids: list[str]) -> list[ActionRecord]:
        found = await self._finder.read(ids)
        return [found[action_id] for action_id in ids if action_id in found]

    async def replay_once(
        self, action_id: str, arguments: Arguments, allow_unknown: bool, *, by: str | None, reason: str | None
    ) -> tuple[ActionRecord, bool]:
        """The replay, and whether this call made it."""
        return await self._replay(action_id, arguments, allow_unknown, signed(by, reason))

    async def matches(self, which: Filter) -> list[Match]:
        return await self._finder.matches(which)

    async def longest_in(self, index: str, which: Filter, limit: int, after: Place | None) -> list[tuple[Place, str]]:
        """The matches in one of the ledger's lists, by when they came into it."""
        found: list[tuple[Place, str]] = []
        async with aclosing(self._ledger.listed(index, since=after and after[0] / 1000, oldest_first=True)) as pages:
            async for ids in pages:
                matches = await self._finder.in_redis(ids, which)
                times = await self._ledger.listed_at(index, [match.id for match in matches])
                placed = (((at, m.sequence), m.id) for m, at in zip(matches, times, strict=True) if at)
                found += [entry for entry in placed if entry[0] > (after or (0, 0))]
                if len(found) >= limit:
                    break
        return sorted(found)[:limit]

    async def inner_calls(self, action: ActionRecord, most: int) -> list[str]:
        if not stored_state(action).get("has_inner"):
            return []
        recorded = await self._trail.try_ask(lambda audit: audit.made_of([action.id])) or []
        made = [view["action"] for view in recorded if view["action"].get("parent") == action.id]
        places = {state["id"]: (state["submitted_at"], state["order"]) for state in made}
        unrecorded = [each for each in await self._ledger.inner_calls(action.id, most) if each not in places]
        for record in await self._ledger.read(unrecorded, brief=True):
            places[record.id] = (stored_state(record)["submitted_at"], stored_state(record)["order"])
        return sorted(places, key=places.__getitem__)[:most]

    async def programs(self, actions: Sequence[ActionRecord]) -> dict[str, str]:
        """The code of those actions that are programs, and of the programs that made the others, by their ids."""
        outer = await self.read(
            list({stored_state(action)["parent"] for action in actions if "of_program" in stored_state(action)})
        )
        given = {action.id: action.arguments for action in (*actions, *outer) if "program" in stored_state(action)}
        return {each: arguments["code"] for each, arguments in given.items() if arguments and "code" in arguments}

    async def roles(self, login: str | None) -> set[str]:
        by = signed(login, None)["by"]
        return {role for role, names in (await self._ledger.members()).items() if by in names}

    async def newest(self, which: Filter, limit: int, before: Place | None) -> list[ActionRecord]:
        """Brief records of the newest matches that are older than `before`."""
        return await self._finder.newest(which, limit, before)

    async def open_file(self, action: ActionRecord, file_id: str) -> tuple[Reference, AsyncGenerator[bytes]]:
        """One of the files in the action's arguments or output, and its bytes."""
        if file_id not in ids_in([action.arguments, action.output]):
            raise NotFound("This action has no such file.")
        return await self._open(file_id, Owner(action.planner, action.tenant))

    async def open_file_of_run(self, run: Ref, file_id: str) -> tuple[Reference, AsyncGenerator[bytes]]:
        return await self._open(file_id, Owner(run.planner, run.tenant))

    async def _open(self, file_id: str, owner: Owner) -> tuple[Reference, AsyncGenerator[bytes]]:
        files = self._ledger.submitter.files.within(_STORE_SECONDS)
        found = await files.find(file_id, owner, any_tenant=False)
        return found.reference, files.pieces(found)

    async def events(self, ids: list[str]) -> dict[str, list[Event]]:
        return await self._trail.try_ask(lambda audit: audit.events(ids)) or {}

    async def latest_commands(self, limit: int) -> list[Event]:
        return await self._trail.try_ask(lambda audit: audit.commands(limit)) or []

    async def search(
        self, words: str | None, fields: tuple[str, ...], which: Filter, limit: int, below: Place | None
    ) -> list[Hit]:
        return await search(self._finder, words, fields, which, limit, below)

    async def failures_saying(self, which: Filter, words: str | None) -> list[Failure]:
        """The groups, with only the actions whose tool or error has the words."""
        return await self._grouper.failures(which, words)

    async def failures_among(self, ids: list[str]) -> list[Failure]:
        return await self._grouper.failures(Filter(), ids=set(ids))

    async def replay_outlook(
        self, ids: list[str], *, arguments: Arguments = None, skip_repeats: bool = True
    ) -> Outlook:
        """What a replay of these would come to."""
        trial = partial(self.replay_many, ids, arguments=arguments, skip_repeats=skip_repeats, dry_run=True)
        if not (refused := (await trial()).skipped):
            return Outlook([], {})
        forced = await trial(allow_unknown=True)
        return Outlook([action_id for action_id in forced.done if action_id in refused], forced.skipped)

    async def is_lost(self, action: ActionRecord) -> bool:
        """Whether Redis has lost the action, and the audit does not say how it ended."""
        return not (action.status.ended or await self._ledger.read([action.id], brief=True))

    async def kept_files(self, actions: list[ActionRecord]) -> set[str]:
        """The ids of those files in their arguments and outputs that can still be read."""
        kept: set[str] = set()
        for action in actions:
            if ids := ids_in([action.arguments, action.output]):
                kept.update(await self._ledger.submitter.files.find_all(ids, Owner(action.planner, action.tenant)))
        return kept

    async def kept_files_of_run(self, run: Ref, files: list[Reference]) -> set[str]:
        ids = [file["file_id"] for file in files]
        return set(await self._ledger.submitter.files.find_all(ids, Owner(run.planner, run.tenant)) if ids else ())

    async def figures(self, limit: str) -> tuple[Figures, Figures]:
        """A limit's figures in force, and those in the code."""
        return await read_figures(self._ledger.store, limit)

    async def too_heavy(self, limit: str, old: Figures, new: Figures) -> int:
        """How many waiting calls could never start under the limit's new figures."""
        specs = (await self._ledger.submitter.catalog(fresh=True)).tools.values()
        is_weighed = any(use["name"] == limit and "weight" in use for spec in specs for use in spec.limits)
        if not (is_weighed and new.heaviest and new.heaviest < (old.heaviest or math.inf)):
            return 0
        waiting = [stored_state(action) async for action in self._ledger.scan(None) if action.status != "running"]
        return sum(state.get("uses", {}).get(limit, {}).get("weight", 1) > new.heaviest for state in waiting)

    async def spec(self, tool: str) -> ToolSpec:
        tools = (await self._ledger.submitter.catalog(fresh=True)).tools
        if tool not in tools:
            raise NotFound(f"There is no tool named {tool!r}.{did_you_mean(tool, tools)}")
        return tools[tool]

    async def hours(self, tool: str, since: float) -> list[tuple[int, str, int]] | None:
        """How many of the tool's calls of each hour have each status. None without an audit."""
        return await self._trail.try_ask(lambda audit: audit.hours(tool, round(since * 1000)))

    async def budgeted_tenants(self) -> list[str]:
        return await budgeted_tenants(self._ledger.store)

    async def loops(self, planner: str | None, run_id: str | None, limit: int | None) -> list[RunState]:
        return await list_runs(self._ledger.store, planner, run_id=run_id, limit=limit)

    async def runs_that_spoke(self, run_id: str) -> set[Ref]:
        """The runs of this id whose conversation the audit has."""
        return await self._trail.try_ask(lambda audit: audit.runs_that_spoke(run_id)) or set()

    async def story(self, planner: str, run_id: str, tenant: str | None) -> Story:
        return await Storyteller(self._ledger, self._trail, self._finder).tell(planner, run_id, tenant)
