"""The tools that a planner or a run may call, in the pool's terms or a model provider's."""

from typing import Annotated

import fastapi
from fastapi import APIRouter, Request
from pydantic import Field
from typing_extensions import TypedDict

from planner_client import ToolSpec
from planner_client.providers.formats import Format

from .callers import planner_of
from .shapes import Json, Query, Tenant, described

router = APIRouter(tags=["tools"])


class ToolsQuery(Query):
    format: Format | None = None
    """A model provider's format. Without it, each tool has `name`, `description`, `schema` and `effect`."""
    strict: bool = False
    """With a format, has the provider hold the model to each schema that allows it."""


class RunToolsQuery(ToolsQuery):
    tenant: Tenant = None
    pager: bool = False
    """With a format, adds `read_output`, with which a model reads on where an output was cut."""
    max_tools: Annotated[int, Field(ge=1)] | None = None
    """With a format: past this many, the model gets a search in their place. By default, the provider's limit."""


@described
class Tools(TypedDict):
    tools: list[Json]


@router.get("/v1/tools")
async def list_tools(request: Request, query: Annotated[ToolsQuery, fastapi.Query()]) -> Tools:
    """Lists the tools that the planner may call."""
    planner = planner_of(request)
    return Tools(
        tools=await planner.tools(query.format, query.strict) if query.format else _plain(await planner.catalog())
    )


@router.get("/v1/runs/{run_id}/tools")
async def list_run_tools(request: Request, run_id: str, query: Annotated[RunToolsQuery, fastapi.Query()]) -> Tools:
    """Lists the tools that the run may call."""
    run = await planner_of(request).run(run_id, tenant=query.tenant)
    if query.format:
        return Tools(
            tools=await run.tools(query.format, pager=query.pager, strict=query.strict, max_tools=query.max_tools)
        )
    return Tools(tools=_plain(await run.catalog()))


def _plain(specs: list[ToolSpec]) -> list[Json]:
    return [{"name": s.name, "description": s.description, "schema": s.schema, "effect": s.effect} for s in specs]
