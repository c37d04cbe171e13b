"""Runs: their rights, their budgets, their end and their undoing."""

import time
from typing import Annotated

import fastapi
from fastapi import APIRouter, Request
from pydantic import Field
from typing_extensions import TypedDict

import planner_client
from planner_client import Error, Result, Status
from planner_client._run import scope_of

from .callers import access_of, planner_of, while_connected
from .shapes import USUAL_WAIT, Body, Call, Query, Reason, Subject, Tenant, Wait, call_of, described

router = APIRouter(tags=["runs"])

_Amount = Annotated[float, Field(ge=0, lt=1e8)]
_ToolPattern = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.@:*-]{1,128}$")]


class Budget(Body):
    """The most that the run may spend."""

    calls: Annotated[int, Field(ge=0, lt=10**8)] | None = None
    cost: _Amount | None = None
    seconds: _Amount | None = None
    """The time that tools run, summed over attempts."""


class RunRules(Body):
    allow: Annotated[list[_ToolPattern], Field(max_length=1000, fail_fast=True)] | None = None
    """Tool names, in which * stands for any text."""
    read_only: bool = False
    budget: Budget | None = None
    subject: Subject = None
    tenant: Tenant = None


class RunQuery(Query):
    tenant: Tenant = None


class CloseRun(Body):
    tenant: Tenant = None


class CancelRun(CloseRun):
    reason: Reason = None


class Heard(CloseRun):
    text: Annotated[str, Field(min_length=1)]
    """The user's own words, and never a model's."""


class UndoRun(CloseRun):
    wait: Wait = USUAL_WAIT


@described
class Undo(TypedDict):
    write: str
    """The id of the call that is undone."""
    tool: str
    undo: Call
    """It is `rejected`, and has no `id`, if nothing was undone."""


@described
class Undos(TypedDict):
    undos: list[Undo]
    """One for each write, the latest first."""
    pending: bool
    """Some undo has not ended. Send the request again to wait for it."""


class Spent(TypedDict):
    calls: int
    cost: float
    seconds: float


@described
class Run(TypedDict):
    id: str
    spent: Spent
    """What the run has used, in the units of its budget."""


@router.put("/v1/runs/{run_id}")
async def open_run(request: Request, run_id: str, rules: RunRules) -> Run:
    """Opens a run, or narrows it. Rights and budgets that were given earlier still hold."""
    budget = planner_client.Budget(**rules.budget.model_dump()) if rules.budget else None
    run = await planner_of(request).run(
        run_id, allow=rules.allow, read_only=rules.read_only, budget=budget, tenant=rules.tenant, subject=rules.subject
    )
    await scope_of(run).stored.change()
    return await _answer(run)


@router.get("/v1/runs/{run_id}")
async def get_run(request: Request, run_id: str, query: Annotated[RunQuery, fastapi.Query()]) -> Run:
    """Says what the run has spent, which is nothing if it was never opened."""
    return await _answer(await planner_of(request).run(run_id, tenant=query.tenant))


@router.post("/v1/runs/{run_id}/heard")
async def hear(request: Request, run_id: str, body: Heard) -> Run:
    """Tells the policy's rules what the user has said, where the loop is your own."""
    run = await planner_of(request).run(run_id, tenant=body.tenant)
    await run.heard(body.text)
    return await _answer(run)


@router.post("/v1/runs/{run_id}/close")
async def close_run(request: Request, run_id: str, body: CloseRun | None = None) -> Run:
    """Says that the run is over: its outcomes and conversation are kept for one more day. A new call reopens it."""
    run = await planner_of(request).run(run_id, tenant=(body or CloseRun()).tenant)
    await run.close()
    return await _answer(run)


@router.post("/v1/runs/{run_id}/cancel")
async def cancel_run(request: Request, run_id: str, body: CancelRun | None = None) -> Run:
    """Cancels the run's calls, and refuses any further ones."""
    body = body or CancelRun()
    run = await planner_of(request).run(run_id, tenant=body.tenant)
    await run.cancel(body.reason)
    return await _answer(run)


@router.post("/v1/runs/{run_id}/undo")
async def undo_run(request: Request, run_id: str, body: UndoRun | None = None) -> Undos:
    """Undoes the run's succeeded writes by their tools' undo functions. Sending it again undoes nothing twice."""
    body, planner, undos = body or UndoRun(), planner_of(request), []
    writes = await planner.undo(await planner.run(run_id, tenant=body.tenant))
    deadline = time.monotonic() + body.wait
    with while_connected(request):
        for write, tool, undo in writes:
            if isinstance(undo, Error):
                result = Result("", tool, Status.REJECTED, error=undo, in_doubt=undo.code == "outcome_unknown")
                call = call_of("", result, False)
            else:
                outcome = await access_of(request).waits.outcome(undo, max(0, deadline - time.monotonic()))
                call = call_of(undo.id, outcome, False)
            undos.append(Undo(write=write, tool=tool, undo=call))
    return Undos(undos=undos, pending=any("waiting" in each["undo"] for each in undos))


async def _answer(run: planner_client.Run) -> Run:
    spent = await run.spent()
    return Run(id=run.id, spent=Spent(calls=spent.calls, cost=spent.cost, seconds=spent.seconds))
