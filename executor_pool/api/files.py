"""Files: bytes in for a reference that calls can take, and a reference in for its bytes."""

import asyncio
from collections.abc import AsyncIterator
from tempfile import TemporaryFile
from typing import Annotated

import fastapi
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect
from typing_extensions import TypedDict

from planner_client import File
from planner_client.core.files import STOWED, UNTYPED, Reference, download_headers, given_type

from .callers import planner_of
from .gate import FILES
from .runs import RunQuery
from .shapes import Json, Label, described

router = APIRouter(tags=["files"])

_BYTES: Json = {"*/*": {"schema": {"type": "string", "format": "binary"}}}
DOWNLOAD: Json = {"response_class": Response, "responses": {200: {"content": _BYTES}}}
_SAYS_NOTHING = (UNTYPED, "application/x-www-form-urlencoded")  # curl sends the second unless it is told another


class UploadQuery(RunQuery):
    name: Label


@described
class FileReference(TypedDict):
    """It stands for the file in arguments and outputs. In arguments, `file_id` is enough."""

    file_id: str
    name: str
    media_type: str
    size: int


@router.post(FILES, openapi_extra={"requestBody": {"content": {UNTYPED: _BYTES["*/*"]}}})
async def upload_file(request: Request, query: Annotated[UploadQuery, fastapi.Query()]) -> FileReference:
    """Stores the body as a file. Its type is the Content-Type, or else follows from its name."""
    files = planner_of(request, takes_query=True).files(query.tenant)
    kind = given_type(request.headers.get("content-type"))
    if kind and (kind.startswith("multipart/") or kind == STOWED):
        raise HTTPException(415, "Send the file's own bytes as the body, with its own type, and not a form.")
    with TemporaryFile() as copy:
        try:
            async for piece in request.stream():
                await asyncio.to_thread(copy.write, piece)
        except ClientDisconnect:
            raise HTTPException(408, "The caller hung up.") from None
        file = File(copy, query.name, None if kind in _SAYS_NOTHING else kind)
    return await files.upload(file)


@router.get(FILES + "/{file_id}", **DOWNLOAD)
async def download_file(request: Request, file_id: str, query: Annotated[RunQuery, fastapi.Query()]) -> Response:
    """Gives a file's bytes. A picture has its own type, and anything else comes as a download."""
    return await download(*await planner_of(request).files(query.tenant).open(file_id))


async def download(reference: Reference, pieces: AsyncIterator[bytes]) -> Response:
    """The response that carries a file's bytes."""
    first = await anext(pieces, b"")  # before the headers, so that a store that is down gives a problem

    async def body() -> AsyncIterator[bytes]:
        yield first
        async for piece in pieces:
            yield piece

    return StreamingResponse(body(), headers=download_headers(reference))
