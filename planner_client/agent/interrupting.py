"""A chat's Stop button. Whoever presses it cancels the turn's calls at once, and the run's driver then records that."""

import os
from typing import NamedTuple

from .._scope import RunScope
from .._stored_run import StoredRun
from ..core.refs import Ref
from ..judging.submission import caller_key
from ..ledger import loops, operations
from ..turns.turn import call_key
from .acting import calls_in, sub_run_id, turn_name
from .states import no_loop, steps_of
from .steps import Head, Thought, open_thought

_REASON = "the user interrupted the turn"
_STEPS_TO_A_LOOK = 8


class Withdrawn(NamedTuple):
    """What the calls of a turn had led to."""

    action_ids: list[str]
    """For each call; empty if it has none."""
    sub_runs: dict[str, Head]


async def interrupt(run: RunScope) -> bool:
    store = run.connection.store
    if not (answer := await loops.interrupt(store, run.specs, os.urandom(8).hex())):
        raise no_loop(run.ref)
    view = answer["loop"]
    if answer["done"] and "interrupted" in view and (thought := await _open_thought(run, view)):
        await withdraw(run, view["ref"], view["head"], thought)
    return answer["done"]


async def withdraw(run: RunScope, ref: str, head: Head, thought: Thought) -> Withdrawn:
    """Cancels the thought's calls, those that they have submitted and not yet started, and its delegates' runs."""
    store, calls, digests = run.connection.store, calls_in(thought), _keys_of(run, ref, head, thought)
    after = None
    while True:
        page = await loops.turn_calls(store, ref, digests, after)
        if page["open"]:
            await operations.cancel(store, page["open"], run=ref, by=run.planner, reason=_REASON)
        if (after := page.get("after")) is None:
            break

    ids, sub_runs = {sub_run_id(run.id, thought["turn"], position) for position in range(len(calls))}, {}
    async for sub_run in StoredRun(store, [Ref.read(ref).spec]).children():
        view = await sub_run.loop() if sub_run.specs[-1]["id"] in ids else None
        if view and view["head"]["epoch"] == head["epoch"]:
            await sub_run.cancel(_REASON)
            sub_runs[sub_run.specs[-1]["id"]] = view["head"]
    return Withdrawn(page["ids"], sub_runs)


async def actions_of(run: RunScope, ref: str, head: Head, thought: Thought) -> list[str]:
    """For each of the thought's calls, the id of its action; empty if it has none."""
    return (await loops.turn_calls(run.connection.store, ref, _keys_of(run, ref, head, thought), None))["ids"]


def _keys_of(run: RunScope, ref: str, head: Head, thought: Thought) -> list[str]:
    turn = turn_name(head, thought)
    keys = [call_key(run.id, turn, position, call) for position, call in enumerate(calls_in(thought))]
    return [caller_key(run.planner, Ref.read(ref).tenant, key, head.get("user")) for key in keys]


async def _open_thought(run: RunScope, view: loops.LoopView) -> Thought | None:
    """Reads back from the end, since only stops and answers can follow an open thought."""
    till = view["steps"]
    while till:
        after = max(0, till - _STEPS_TO_A_LOOK)
        steps = await steps_of(run.connection.store, view["ref"], after, till)
        if any(step["kind"] not in ("stop", "answer") for step in steps):
            return open_thought(steps)
        till = after
    return None
