"""Errors as problem details (RFC 9457)."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.routing import compile_path

from planner_client import PoolError
from planner_client.core.codec import clean

from ..access.trouble import Code, explain

MEDIA_TYPE = "application/problem+json"

_STATUSES: dict[Code, int] = {
    "invalid_request": 422,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "too_large": 413,
    "pool_full": 429,
    "unavailable": 503,
}
_CODES = {401: "unauthorized", 404: "not_found", 413: "too_large", 429: "too_many_requests", 500: "internal_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_KEY_FIELDS = ("key", "idempotency_key", "idempotencyKey")
_MOST_FAULTS = 5


class Problem(BaseModel):
    """The request failed. A call that failed is no problem: its answer has a `status` and an `error`."""

    type: str
    title: str
    status: int
    detail: str
    code: str = Field(description=f"One of: {', '.join(dict.fromkeys([*_STATUSES, *_CODES.values()]))}.")
    in_doubt: bool = Field(description="The request may have taken effect all the same.")


def problem(
    status: int,
    detail: str,
    code: str | None = None,
    *,
    in_doubt: bool = False,
    headers: Mapping[str, str] | None = None,
) -> Response:
    body = Problem(
        type="about:blank",
        title=HTTPStatus(status).phrase,
        status=status,
        detail=clean(detail, 2000),
        code=code or _CODES.get(status, "invalid_request"),
        in_doubt=in_doubt,
    )
    return Response(body.model_dump_json(), status, {**_HEADERS.get(status, {}), **(headers or {})}, MEDIA_TYPE)


def problem_of(error: PoolError) -> Response:
    trouble = explain(error)
    return problem(_STATUSES[trouble.code], trouble.message, trouble.code, in_doubt=trouble.in_doubt)


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(PoolError)
    async def from_the_pool(_: Request, error: PoolError) -> Response:
        return problem_of(error)

    @app.exception_handler(HTTPException)
    async def from_the_server(request: Request, error: HTTPException) -> Response:
        if error.status_code == 404:
            return problem(404, "There is no such path. /openapi.json lists them.")
        if error.status_code == 405:  # Starlette would name the methods of just the first route with this path
            paths, asked = app.openapi()["paths"].items(), request.scope["path"]
            found = [method for path, methods in paths if compile_path(path)[0].match(asked) for method in methods]
            allowed = ", ".join(found or ["get"]).upper()
            return problem(405, f"This path takes {allowed}.", headers={"Allow": allowed})
        return problem(error.status_code, error.detail, headers=error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            return problem(415, "Send the body as JSON, with the header Content-Type: application/json.")
        faults = error.errors()
        if (first := faults[0])["type"] == "json_invalid":
            return problem(400, f"The body is not JSON: {first['ctx']['error']}, at character {first['loc'][1]}.")
        return problem(422, " ".join(map(_sentence, faults[:_MOST_FAULTS])))

    @app.exception_handler(Exception)
    async def unexpected(_: Request, __: Exception) -> Response:
        return problem(500, "The server failed, and its log says why.", in_doubt=True)


def _sentence(fault: dict[str, Any]) -> str:
    """One fault of a request, in words. It never quotes the value, which may be a secret."""
    place = ".".join(clean(str(step), 60) for step in fault["loc"])
    if fault["type"] != "extra_forbidden":
        return f"{place}: {fault['msg']}."
    hint = " Send a key as the header Idempotency-Key." if fault["loc"][-1] in _KEY_FIELDS else ""
    return f"{place}: There is no such field.{hint}"
