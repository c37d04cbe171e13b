"""Telling a run's relatives of a new secret, since goals and answers carry words between runs.

A run masks only what its own steps list. One that has ended, or that waits for a delegate, adds no step, so its goal
lists the secret instead.
"""

from collections.abc import AsyncIterator, Collection
from contextlib import suppress

from .._stored_run import StoredRun
from ..core.codec import dumps
from ..core.masking import Secrets
from ..ledger import loops
from ..ledger.operations import RunAway
from .acting import turn_of_sub_run
from .states import steps_of
from .trace import clues
from .transcript import Transcript


async def spread(saved: Transcript, secrets: Collection[str]) -> None:
    """Lists the secrets in the run's ancestors, and in the sub-runs of any of them that may hold one."""
    async with saved.root.spreading:
        holder: Transcript | None = saved
        while holder:
            if holder is not saved:
                await _list_in_goal(holder.run.stored, secrets)
            async for sub_run in _sub_runs_that_saw(holder, Secrets(list(secrets))):
                with suppress(RunAway):  # with no recorder to bring it back from the audit, the turn must still go on
                    async for run in sub_run.family():
                        await _list_in_goal(run, secrets)
            holder = holder.parent


async def _sub_runs_that_saw(saved: Transcript, secrets: Secrets) -> AsyncIterator[StoredRun]:
    """Those of the turns in which a goal or an answer has one of the secrets."""
    if not (sub_runs := [each async for each in saved.run.stored.children()]):
        return
    turns, turn = set[str](), ""
    for step in await steps_of(saved.run.connection.store, saved.view["ref"], 0, saved.view["steps"]):
        turn = str(step["turn"]) if step["kind"] == "thought" else turn
        if step["kind"] != "user" and secrets.mask(text := dumps(step)) != text:
            turns |= {seen["id"].partition(".")[0] for seen in step["seen"]} if step["kind"] == "outcome" else {turn}
    for sub_run in sub_runs:
        if turn_of_sub_run(sub_run.specs[-1]["id"]) in turns:
            yield sub_run


async def _list_in_goal(run: StoredRun, secrets: Collection[str]) -> None:
    if (view := await run.loop()) and (steps := await run.steps(0, 1)):
        goal = steps[0] | {"secrets": sorted({*secrets, *steps[0].get("secrets", ())})}
        lines = dumps(clues(secrets, view["head"]["turns"])) if view["head"].get("on_record") else None
        await loops.restate_goal(run.store, run.specs, dumps(goal), lines)
