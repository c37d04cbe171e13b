"""Schedules on the pool's side: submitting what has fallen due, and showing them."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from planner_client.core import codec
from planner_client.core.calls import Call
from planner_client.core.errors import Refused
from planner_client.judging.catalog import Catalog
from planner_client.judging.schedules import StoredSchedule, Timetable, occurrence_metadata, ref_of
from planner_client.judging.schemas import mask_all
from planner_client.judging.secrets import masked
from planner_client.judging.submission import Submission
from planner_client.redis.store import Store
from planner_client.submitting.submitter import Submitter

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Secret arguments are masked."""

    name: str
    planner: str
    tool: str
    arguments: Any
    cron: str
    timezone: str
    tenant: str | None
    user: str | None = None
    declared: bool
    """It is in a registry's code, so a worker that starts brings it back."""
    next_at: float | None
    """Unix seconds; None until a worker has seen it."""
    last_action_id: str | None
    refusal: str | None = None
    """Why its calls would be rejected, if the policy does not allow them."""


def shown_schedule(stored: StoredSchedule, catalog: Catalog, allowed: Collection[str]) -> Schedule:
    """A schedule as an operator sees it. `allowed` are the tools that its planner may call."""
    call, spec = codec.loads(stored["call"]), catalog.tools.get(stored["tool"])
    return Schedule(
        name=stored["name"],
        planner=stored["planner"],
        tool=stored["tool"],
        arguments=masked(spec, call["arguments"], call.get("secrets", ())) if spec else mask_all(call["arguments"]),
        cron=call["cron"],
        timezone=call["timezone"],
        tenant=stored.get("tenant"),
        user=stored.get("user"),
        declared=stored.get("declared", False),
        next_at=stored["next_at"] / 1000 if "next_at" in stored else None,
        last_action_id=stored.get("last"),
        refusal=None if stored["tool"] in allowed or not spec else _refusal(stored),
    )


def _refusal(schedule: StoredSchedule) -> str:
    return (
        f"The policy does not let the planner {schedule['planner']} call {schedule['tool']}, "
        f"so each call of the schedule {schedule['name']} is rejected."
    )


async def submit_due(store: Store, submitter: Submitter, due: list[StoredSchedule], now: int, seconds: float) -> bool:
    """Every worker may do this for the same schedules: the ledger takes one submit for each occurrence.

    It is part of upkeep, so it takes at most `seconds` and raises nothing. Says whether any has moved on.
    """
    submits = (asyncio.wait_for(_submit(store, submitter, schedule, now), seconds) for schedule in due)
    try:
        errors = await asyncio.gather(*submits, return_exceptions=True)
    finally:
        await submitter.close()  # which drops what is unsent, and keeps its catalog for the next round
    if failed := [(schedule, error) for schedule, error in zip(due, errors, strict=True) if error]:
        schedule, error = failed[0]
        _log.warning("The schedule %s is due, and will be tried again: %r", schedule["name"], error)
    return len(failed) < len(due)


async def _submit(store: Store, submitter: Submitter, schedule: StoredSchedule, now: int) -> None:
    call, ref = codec.loads(schedule["call"]), str(ref_of(schedule))
    timetable = Timetable(call["cron"], call["timezone"])
    occurrence = codec.present(
        ref=ref, version=schedule["version"], due_at=schedule.get("next_at"), next_at=timetable.after(now)
    )
    missed = schedule.get("next_at") or timetable.after(schedule["since"])
    if missed > now:  # it is new, and only needs its first time
        await store.run("schedule", {"occurrence": occurrence})
        return
    occurrence["at"] = at = max(missed, timetable.latest(now))
    metadata = occurrence_metadata(call["options"].get("metadata"), schedule["name"], timetable.shown(at))
    options = call["options"] | {"metadata": metadata}
    with suppress(Refused):  # another worker was first
        made, secrets = Call(schedule["tool"], call.get("exact", call["arguments"]), **options), call.get("secrets", [])
        view = await submitter.submit(Submission(made, schedule["planner"], occurrence=occurrence, secrets=secrets))
        if view and (error := view["action"].get("error")) and error["code"] != "skipped":  # nobody waits to hear it
            _log.warning("The call of the schedule %s was rejected. %s", schedule["name"], error["message"])
