"""The API's routers behind their gate, and its OpenAPI description."""

from importlib.metadata import version

from fastapi import FastAPI, Response
from pydantic import TypeAdapter
from starlette.types import ASGIApp

from ..access.pool import Access
from ..access.tokens import Tokens
from . import accounts, approvals, calls, completions, conversations, files, runs, tools, turns, usage
from .gate import Gate, Limits
from .problems import MEDIA_TYPE, Problem, answer_errors

_LIMITS = Limits()
_FILE_LIMITS = Limits(body_bytes=100 << 20, body_seconds=600, open_requests=32, open_bytes=200 << 20)


def make_app(access: Access, tokens: Tokens, limits: Limits = _LIMITS, file_limits: Limits = _FILE_LIMITS) -> ASGIApp:
    app = FastAPI(
        title="executor-pool",
        summary="Tool calls with rate limits, idempotency keys, retries and approvals.",
        version=version("executor-pool"),
        docs_url=None,  # those pages load their scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.access = access
    app.add_middleware(Gate, access=access, tokens=tokens, limits=limits, file_limits=file_limits)
    answer_errors(app)
    for module in (calls, turns, runs, conversations, files, tools, accounts, approvals, completions, usage):
        app.include_router(module.router, responses={"4XX": _problem("Refused"), "5XX": _problem("Failed")})

    @app.get("/healthcheck", include_in_schema=False)
    async def healthcheck() -> Response:
        """It does not ask Redis: in an outage a restart would only drop the requests that wait."""
        return Response("OK", media_type="text/plain")

    description = app.openapi()  # FastAPI keeps it, and serves it with these additions
    description["security"] = [{"token": []}]
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["components"]["schemas"]["Problem"] = Problem.model_json_schema()
    event = TypeAdapter(conversations.RunEvent).json_schema(ref_template="#/components/schemas/{model}")
    description["components"]["schemas"] |= {**event.pop("$defs"), "RunEvent": event}
    return app


def _problem(description: str) -> dict[str, object]:
    retry = {"description": "With 429 and 503: the seconds to let pass first.", "schema": {"type": "integer"}}
    return {
        "description": description,
        "headers": {"Retry-After": retry},
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
