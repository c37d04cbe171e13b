"""The body of a provider's webhook as a call's output."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request

from planner_client import File
from planner_client.core import codec
from planner_client.core.content import exact_json, is_text, text_of
from planner_client.core.files import UNTYPED, given_type, name_for

_MOST_BYTES = 4 << 20
_MOST_FIELDS = 1000
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


async def output_of(request: Request) -> Any:
    """JSON, whatever its label; a form's fields; any other text as it is; and the rest as a file."""
    if request.headers.get("x-amz-sns-message-type", "Notification") != "Notification":
        raise HTTPException(422, "This is about an SNS subscription, and is no job's result. The call still waits.")
    label = request.headers.get("content-type")
    kind = given_type(label) or UNTYPED
    if kind == "multipart/form-data":
        return await _multipart(request)
    if not (body := _unpacked(await request.body(), request.headers.get("content-encoding", ""))):
        return None
    is_json = kind.endswith(("/json", "+json"))
    if not (is_json or is_text(label, body)):
        return File(body, name_for("body", kind), kind)
    text = text_of(label, body)
    try:
        if is_json or text.lstrip().startswith(("{", "[")):  # as plain text, 1.10 is no number
            return exact_json(text)
    except codec.NotJSON as error:
        if is_json:
            raise HTTPException(400, f"The body {error}.") from None
    if kind == "application/x-www-form-urlencoded" and not text.lstrip().startswith("<"):
        with suppress(ValueError):  # many clients give this label to any body
            return _fields(parse_qsl(text.strip(), True, True, errors="strict", max_num_fields=_MOST_FIELDS))
    return text


def _unpacked(body: bytes, coding: str) -> bytes:
    if not body or (coding := coding.strip().lower()) not in ("gzip", "x-gzip", "deflate", "br", "zstd"):
        return body
    unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
    with suppress(zlib.error):
        if len(body := unpacker.decompress(body, _MOST_BYTES + 1)) > _MOST_BYTES:
            raise HTTPException(413, f"A request's body takes at most {_MOST_BYTES:,} bytes, also once unpacked.")
        if unpacker.eof and not unpacker.unused_data:
            return body
    raise HTTPException(400, f"The body cannot be unpacked as {coding}. Send it plain, or in one piece of gzip.")


async def _multipart(request: Request) -> dict[str, Any]:
    async with request.form(max_fields=_MOST_FIELDS, max_part_size=_MOST_BYTES) as form:
        fields = list[tuple[str, str | File]]()
        for name, part in form.multi_items():
            if isinstance(part, str):
                fields.append((name, part))
            else:
                fields.append((name, File(await part.read(), part.filename or name, given_type(part.content_type))))
        return _fields(fields)


def _fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A field that comes several times is a list."""
    fields: dict[str, list[Any]] = {}
    for name, value in pairs:
        fields.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}
