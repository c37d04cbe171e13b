"""Files as the bodies of HTTP requests and answers."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import Any, NamedTuple

import httpx

from planner_client.core.files import PIECE, UNTYPED, File, given_type, guess_type, name_for, read_part

from ..tools.signals import ToolError


class Part(NamedTuple):
    """One field of a multipart form."""

    name: str
    value: File | str
    media_type: str | None = None


def with_files(body: dict[str, Any]) -> dict[str, Any]:
    """httpx's arguments for a body that may hold files. They serve for one request.

    Beside httpx's own, `body` may have a file as `content` or in `data`, a `media_type`, or a form's `parts`.
    """
    given = {**body, "headers": dict(body.get("headers", {}))}
    media_type, parts = given.pop("media_type", None), list(given.pop("parts", ()))
    if isinstance(file := given.get("content"), File):
        given["content"], given["headers"]["Content-Length"] = _pieces(file), str(file.size)
        media_type = media_type or file.media_type
    if media_type:
        given["headers"]["Content-Type"] = media_type
    if files := [Part(name, one) for name, one in given.get("data", {}).items() if isinstance(one, File)]:
        given["data"] = {name: one for name, one in given["data"].items() if not isinstance(one, File)}
    given["files"] = [
        (name, (one.name, one.open(), one.media_type) if isinstance(one, File) else (None, one.encode(), kind))
        for name, one, kind in (*parts, *files)
    ]
    return given


async def download(reply: httpx.Response, start: bytes, rest: AsyncIterator[bytes], name: str, most: int) -> File:
    too_large = ToolError(f"The answer is a file of over {most:,} bytes, which is the limit.", code="too_large")
    if (stated := reply.headers.get("content-length", "")).isdecimal() and int(stated) > most:
        raise too_large
    with tempfile.TemporaryFile() as copy:
        copy.write(start)
        async for chunk in rest:
            if copy.tell() > most:
                break
            copy.write(chunk)
        if copy.tell() > most:
            raise too_large
        kind = given_type(reply.headers.get("content-type")) or UNTYPED
        kind = guess_type(name) if kind == UNTYPED else kind
        return File(copy, name if "." in name else name_for(name or "download", kind), kind)


def name_of(reply: httpx.Response) -> str:
    """The name of a downloaded file. A server gives it as `filename*`, with `filename` beside it for old clients."""
    headers = Message()
    headers["Content-Disposition"] = reply.headers.get("content-disposition", "")
    names = [value for name, value in headers.get_params([], "content-disposition") if name == "filename"]
    best = next((name for name in names if isinstance(name, tuple)), names[0] if names else "")
    return collapse_rfc2231_value(best).strip() or reply.url.path.rpartition("/")[2]


async def _pieces(file: File) -> AsyncIterator[bytes]:
    for start in range(0, file.size, PIECE):
        yield await asyncio.to_thread(read_part, file, start, PIECE)
