"""Where runs stand, read without driving them."""

import asyncio
import os
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import TypeVar

from .._stored_run import StoredRun
from ..core.errors import ConfigError, NotFound
from ..core.refs import Ref
from ..core.results import MILLIONTHS
from ..ledger import loops
from ..ledger.loops import LoopView
from ..redis.store import Store
from .steps import Head, Step, Stop

PAUSES = (Stop.NEEDS_INPUT, Stop.AWAITING_APPROVAL, Stop.WAITING)

T = TypeVar("T")


@dataclass(frozen=True)
class RunState:
    """Where a run's loop stands. The totals cover the whole run; `tokens` and `cost` include its delegates."""

    id: str
    planner: str
    agent: str
    stop: Stop | None
    """None while it is under way or has a message to read, and after its process died."""
    detail: str
    answer: str | None
    question: str | None
    pending: list[str]
    """The actions that await approval, that the run waits for, or that were still under way at the time cap."""
    running: bool
    ready: bool
    """Nobody drives it, and `resume` would get further without a message."""
    turns: int
    seconds: float
    tokens: int
    cost: float
    updated_at: float
    _view: LoopView = field(repr=False, compare=False)

    def answer_as(self, answer_type: type[T]) -> T:
        """The answer of an agent that has this `answer_type`."""
        if self.answer is None:
            raise NotFound(
                f"The run {self.id!r} has no answer: it is {self.stop or 'under way'}. {self.detail}".strip()
            )
        from pydantic import TypeAdapter  # slow to import, and most planners need none

        return TypeAdapter(answer_type).validate_json(self.answer)


def run_state_of(view: LoopView) -> RunState:
    head, (planner, run_id, _) = view["head"], Ref.read(view["ref"])
    stop = head["stop"] if head["stop"] and view["sent"] == view["read"] else {}
    is_driven = view["state"] == "driven"
    if is_driven and stop.get("reason") in (Stop.AWAITING_APPROVAL, Stop.WAITING):
        stop = {}  # it has been resumed, and has saved nothing since
    if _awaits_record_of_interrupt(view):
        stop = {"reason": Stop.INTERRUPTED}
    if view["cancelled"] and stop.get("reason") in (None, *PAUSES):
        stop = {"reason": Stop.CANCELLED, "detail": "the run was cancelled"}
    return RunState(
        id=run_id,
        planner=planner,
        agent=view["agent"],
        stop=Stop(stop["reason"]) if stop else None,
        detail=stop.get("detail", ""),
        answer=stop.get("answer"),
        question=stop.get("question"),
        pending=stop.get("pending", []),
        running=is_driven,
        ready=view["state"] in ("ready", "model") and not view["cancelled"],
        turns=head["turns"],
        seconds=head["seconds"],
        tokens=head["tokens"],
        cost=round(head["model_cost"] + view["tool_costs"][0] / MILLIONTHS, 9),
        updated_at=view["saved_at"] / 1000,
        _view=view,
    )


class RunLister:
    """The part of a client that finds its planner's loops."""

    planner: str
    _store: Store

    async def runs(self, *, ready: bool = False, limit: int | None = 100) -> list[RunState]:
        """The runs that have a loop, the latest first. With `ready`, those to resume, the oldest first."""
        return await list_runs(self._store, self.planner, ready=ready, limit=limit)

    async def follow_ready(self, *, interval: float = 0.5) -> AsyncGenerator[RunState]:
        """Yields each run that is ready to resume, once for each time that it becomes so. It never ends."""
        told: set[tuple[str, int]] = set()
        while True:
            ready = {
                (state._view["ref"], state._view["drives"]): state for state in await self.runs(ready=True, limit=None)
            }
            for mark, state in ready.items():
                if mark not in told:
                    yield state
            told = set(ready)
            await asyncio.sleep(interval)


def loop_view(state: RunState) -> LoopView:
    """The ledger's own account of the run, from which the state was made."""
    return state._view


def new_head(epoch: str | None = None) -> Head:
    """The head of a run that has yet to begin. A delegate's is given its parent's epoch."""
    epoch = os.urandom(6).hex() if epoch is None else epoch
    return Head(epoch=epoch, turns=0, seconds=0, tokens=0, model_cost=0, stop=None)


def _awaits_record_of_interrupt(view: LoopView) -> bool:
    return view.get("interrupted") == view["sent"] and view["state"] != "driven"


def is_at_rest(view: LoopView) -> bool:
    """Whether the run has stopped, and nothing that has happened so far will have it go on."""
    if view["cancelled"]:
        return view["state"] != "driven"
    has_stopped = bool(view["head"]["stop"]) and view["sent"] == view["read"] and view["state"] in ("idle", "calls")
    return has_stopped or _awaits_record_of_interrupt(view)


def no_loop(ref: str) -> NotFound:
    planner, run_id, _ = Ref.read(ref)
    return NotFound(f"The planner {planner} has started no loop in the run {run_id!r}, or it is no longer kept.")


async def state_of(run: StoredRun) -> RunState:
    if view := await run.loop():
        return run_state_of(view)
    raise no_loop(run.ref)


async def steps_of(store: Store, ref: str, after: int, count: int) -> list[Step]:
    run, steps = StoredRun(store, [Ref.read(ref).spec]), list[Step]()
    while after + len(steps) < count:
        if not (more := await run.steps(after + len(steps), count)):
            raise no_loop(ref)
        steps += more
    return steps


async def list_runs(
    store: Store, planner: str | None, *, ready: bool = False, limit: int | None = 100, run_id: str | None = None
) -> list[RunState]:
    """The latest first or, of one planner's ready runs, the oldest first."""
    if limit is not None and limit < 1:
        raise ConfigError("limit must be at least 1.")
    states: dict[str, RunState] = {}
    start: int | None = 0
    while start is not None and (limit is None or len(states) < limit):
        page = await loops.list_page(store, start, planner=planner, run_id=run_id, ready=ready)
        states |= {view["ref"]: run_state_of(view) for view in page["loops"]}
        start = page.get("next")
    return list(states.values())[:limit]
