"""A run's whole story: its conversation and its calls, from Redis or the audit alike."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from planner_client._stored_run import StoredRun
from planner_client.agent.states import RunState, loop_view, state_of, steps_of
from planner_client.agent.trace import TraceLine, Tracer
from planner_client.core import codec
from planner_client.core.errors import NotFound
from planner_client.core.files import MARK, Reference, is_reference
from planner_client.core.refs import Ref, meant_tenant
from planner_client.ledger.operations import RunAway

from ..audit.filter import Filter, runs_of
from ..ledger.admin import AdminLedger
from ..ledger.records import ActionRecord, record_of, stored_state
from .finder import Finder, place_of
from .reports import RunSummary, summary_of
from .showing import ref_of
from .trail import Trail

_HAS_ENDED = re.compile(r"\S+ (?:succeeded|failed|rejected|cancelled|expired)\b")


class StoryLine(NamedTuple):
    trace: TraceLine
    text: str
    """Without the references to `files`."""
    files: list[Reference]
    repeats: int | None
    """The turn in which the model had already been told how this call ended."""


class StoryTotals(NamedTuple):
    turns: int
    tokens: int
    cost: float


@dataclass(frozen=True)
class Story:
    run: Ref
    state: RunState | None
    """None if Redis holds no loop of it. Any lines are then the audit's, which lack the calls' outputs."""
    lines: list[StoryLine]
    calls: RunSummary | None
    recorded: StoryTotals | None = None
    """Without `state`: what its models had used when its loop was last saved."""

    @property
    def own_calls(self) -> list[ActionRecord]:
        """Those that the run itself made, and no sub-run or other run."""
        actions = self.calls.actions if self.calls else []
        return [action for action in actions if run_of(action) == self.run]

    @property
    def parent(self) -> Ref | None:
        return next((Ref.read(ref) for action in self.own_calls for ref in runs_of(stored_state(action))[1:]), None)

    @property
    def users(self) -> list[str]:
        users = [*(action.user for action in self.own_calls), *(line.trace.user for line in self.lines)]
        return sorted(set(filter(None, users)))

    @property
    def used(self) -> StoryTotals:
        """The loop's own totals or, failing those, the same from the audit."""
        if self.state:
            return StoryTotals(self.state.turns, self.state.tokens, self.state.cost)
        models = self.recorded or StoryTotals(max((line.trace.turn for line in self.lines), default=0), 0, 0)
        return models._replace(cost=round(models.cost + (self.calls.cost if self.calls else 0), 9))

    def has_made(self, action: ActionRecord) -> bool:
        """Whether the call is this run's or a sub-run's, and was not merely joined."""
        return str(self.run) in runs_of(stored_state(action))


def run_of(action: ActionRecord) -> Ref | None:
    return next(map(Ref.read, runs_of(stored_state(action))), None)


@dataclass(frozen=True)
class Storyteller:
    ledger: AdminLedger
    trail: Trail
    finder: Finder

    async def tell(self, planner: str, run_id: str, tenant: str | None) -> Story:
        """The run's story. Without a tenant, that of the run that has none, or else of the only tenant that has one."""
        run = Ref(planner, run_id, tenant)
        state, trace = await self._kept_trace(run)
        if state:
            run = ref_of(state)
        calls = await self._calls(run, is_exact=bool(state))
        if not (state or tenant) and calls:
            refs = {Ref.read(ref) for action in calls.actions for ref in runs_of(stored_state(action))}
            run = run._replace(tenant=meant_tenant({r.tenant for r in refs if r.name == run.name}, f"a run {run_id!r}"))
        elif not (state or tenant):
            run = run._replace(tenant=await self.trail.try_ask(lambda audit: audit.speaking_tenant(run)))
        totals = None
        if not state:
            totals = await self.trail.try_ask(lambda audit: audit.usage.totals_of_run(str(run)))
            recorded = await self.trail.try_ask(lambda audit: audit.conversation(planner, run_id, run.tenant))
            trace = [TraceLine(run_id, *line) for line in recorded or ()]
        if not (state or trace or calls):
            raise NotFound(f"There is no action of a run {run_id!r} of {planner}, and no conversation.")
        return Story(run, state, list(_lines(trace)), calls, totals and StoryTotals(*totals))

    async def _kept_trace(self, run: Ref) -> tuple[RunState | None, list[TraceLine]]:
        """The run's state and trace in Redis. Messages that the agent has yet to read come last, as UNREAD lines."""
        stored = StoredRun(self.ledger.store, [run.spec if run.tenant else {"planner": run.planner, "id": run.id}])
        with suppress(NotFound, RunAway):
            state, tracer = await state_of(stored), Tracer(run.id)
            view = loop_view(state)
            lines = tracer.lines(await steps_of(stored.store, view["ref"], 0, view["steps"]))
            unread = await stored.unread(view["read"], view["sent"]) or []
            return state, [*lines, *(replace(tracer.line("UNREAD", m["text"]), user=m.get("user")) for m in unread)]
        return None, []

    async def _calls(self, run: Ref, *, is_exact: bool) -> RunSummary | None:
        """The run's calls from the audit, with the open ones as Redis has them now; failing that, from Redis alone."""
        tenant = run.tenant or ("" if is_exact else None)
        recorded = await self.trail.try_ask(lambda audit: audit.run(run.id, run.planner, tenant))
        actions = {view["action"]["id"]: record_of(view) for view in recorded.views} if recorded else {}
        asked = [action.id for action in actions.values() if action.status == "unknown" or not action.status.ended]
        recent = await self.finder.unrecorded(Filter(planner=run.planner, run_id=run.id, tenant=run.tenant))
        for action in await self.ledger.read([*asked, *(match.id for match in recent)], brief=True):
            actions[action.id] = action
        if not run.tenant:
            owners = {a.id: ref.tenant for a in actions.values() if (ref := run_of(a)) and ref.name == run.name}
            meant = None if is_exact else meant_tenant(set(owners.values()), f"a run {run.id!r}")
            actions = {name: action for name, action in actions.items() if owners.get(name, meant) == meant}
        return summary_of(run.id, sorted(actions.values(), key=place_of), recorded) if actions else None


def _lines(trace: Iterable[TraceLine]) -> Iterator[StoryLine]:
    ended_in: dict[str | None, int] = {}
    for line in trace:
        text, files = _split_files(line.text) if line.kind in ("USER", "UNREAD") else (line.text, [])
        yield StoryLine(line, text, files, ended_in.get(line.action_id))
        if line.action_id and _HAS_ENDED.match(line.text):
            ended_in.setdefault(line.action_id, line.turn)


def _split_files(message: str) -> tuple[str, list[Reference]]:
    """A message's words and its files. Each file stands in it as a reference, on a line of its own."""
    words, files = [], []
    for line in message.split("\n"):
        try:
            value = codec.decode(line) if MARK in line else None
        except codec.NotJSON:
            value = None
        if is_reference(value):
            files.append(value)
        else:
            words.append(line)
    return "\n".join(words), files
