"""Approvals, for whoever holds an approver's token."""

from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Request, Response
from pydantic import Field
from typing_extensions import TypedDict

from planner_client import Status

from ..ledger.records import ActionRecord
from .callers import approver_of
from .files import DOWNLOAD, download
from .shapes import Body, Json, Label, Query, described

router = APIRouter(tags=["approvals"])


class ApprovalsQuery(Query):
    tenant: Label | None = None
    tool: Label | None = None
    limit: Annotated[int, Field(ge=1, le=100)] = 50


class Verdict(Body):
    request: Annotated[int, Field(ge=1, le=10**9)] = 1
    """The `request` of the approval that was seen. If the call has asked anew since, the answer is 409."""
    reason: Annotated[str, Field(max_length=2000)] | None = None
    """It is recorded, and the model is told the reason for a denial."""


class Consent(Verdict):
    arguments: Json | None = None
    """They replace the arguments of the same names, and the call is checked again like a new one."""


class Decision(TypedDict):
    approved: bool
    by: str | None
    reason: str | None
    at: float | None


class Ruling(TypedDict):
    rule: str
    facts: list[str]
    """Sentences that say where each value came from that the rule asks about."""


@described
class Approval(TypedDict):
    """A call that awaits a person's decision, or has had one. Times are Unix seconds."""

    id: str
    request: int
    """A call may ask several times. This counts its requests from 1, and a decision names the one that it answers."""
    summary: str | None
    """What the tool itself asks to have approved."""
    role: str | None
    """Who may decide, while the call waits."""
    rules: list[Ruling]
    """Those that ask for the approval."""
    status: Status
    tool: str
    arguments: Any
    """Secret arguments are masked."""
    abridged: bool
    """Large arguments stand here as references. Get this one approval to see them."""
    planner: str
    tenant: str | None
    run: str | None
    metadata: Json
    submitted_at: float
    decision: Decision | None


@described
class Approvals(TypedDict):
    approvals: list[Approval]
    more: bool
    """Older ones are waiting too."""


@router.get("/v1/approvals")
async def list_approvals(request: Request, query: Annotated[ApprovalsQuery, fastapi.Query()]) -> Approvals:
    """Lists the calls that you may decide, newest first."""
    records, more = await approver_of(request).waiting(query.tenant, query.tool, query.limit)
    return Approvals(approvals=[_approval(record) for record in records], more=more)


@router.get("/v1/approvals/{id}")
async def get_approval(request: Request, id: str) -> Approval:
    """Shows one call, with its decision if it has had one."""
    return _approval(await approver_of(request).show(id))


@router.get("/v1/approvals/{id}/files/{file_id}", **DOWNLOAD)
async def download_approval_file(request: Request, id: str, file_id: str) -> Response:
    """Gives the bytes of a file among the call's arguments."""
    return await download(*await approver_of(request).open_file(id, file_id))


@router.post("/v1/approvals/{id}/approve")
async def approve(request: Request, id: str, body: Consent | None = None) -> Approval:
    """Lets the call run. The first decision stands, and a later one gets 409."""
    body = body or Consent()
    return _approval(await approver_of(request).approve(id, body.request, body.reason, body.arguments))


@router.post("/v1/approvals/{id}/deny")
async def deny(request: Request, id: str, body: Verdict | None = None) -> Approval:
    """Rejects the call. The first decision stands, and a later one gets 409."""
    body = body or Verdict()
    return _approval(await approver_of(request).deny(id, body.request, body.reason))


def _approval(record: ActionRecord) -> Approval:
    made = record.decisions.get("approval")
    decision = (
        Decision(approved=made.verdict == "approve", by=made.by, reason=made.reason, at=made.at) if made else None
    )
    return Approval(
        id=record.id,
        request=record.request or 1,
        summary=record.summary,
        role=record.role,
        rules=[Ruling(rule=each.rule, facts=each.facts) for each in record.rulings if each.otherwise == "ask"],
        status=record.status,
        tool=record.tool,
        arguments=record.arguments,
        abridged=record.abridged,
        planner=record.planner,
        tenant=record.tenant,
        run=record.run_id,
        metadata=record.metadata,
        submitted_at=record.submitted_at,
        decision=decision,
    )
