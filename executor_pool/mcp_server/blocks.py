"""An output's files as MCP's content blocks. The blocks of a mounted server go on as they came."""

import base64
from typing import Any
from urllib.parse import quote

import mcp_types as types
from pydantic import TypeAdapter, ValidationError

from planner_client import Handle, NotFound
from planner_client._handle import files_of
from planner_client.core import codec
from planner_client.core.content import is_text, is_utf8
from planner_client.core.files import PICTURES, ids_in, is_reference
from planner_client.files.file_store import FileStore, Found

from ..toolkit._mcp_results import BLOCKS

_MOST_BYTES = 8 << 20
"""Of the files in one result."""
_KINDS = ("text", "image", "audio", "resource", "resource_link")
_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)


async def blocks_of(output: Any, text: str, handle: Handle) -> list[types.ContentBlock]:
    """`text` is the output as a whole. It comes first, unless the output is nothing but blocks."""
    given = output.get(BLOCKS) if isinstance(output, dict) else output
    given = given if isinstance(given, list) and all(map(_is_block, given)) else []
    if given and given is not output:
        text = codec.dumps({name: value for name, value in output.items() if name != BLOCKS})
    blocks: list[types.ContentBlock] = [] if given and given is output else [types.TextContent(text=text)]
    ids = ids_in(output)
    files = _Files(*await files_of(handle, ids))
    blocks += [await files.restored(block) for block in given]
    return blocks + [await files.block(file_id) for file_id in ids if file_id not in files.sent]


def _is_block(value: Any) -> bool:
    if not (isinstance(value, dict) and value.get("type") in _KINDS):
        return False
    inner = value.get("resource", value)
    if not isinstance(inner, dict):
        return False
    is_without_its_data = "left_out" in inner or is_reference(inner.get("file"))
    try:
        block = _BLOCK.validate_python(_filled(value, "") if is_without_its_data else value)
    except ValidationError:
        return False
    # Any other field is the tool's own, and would be lost.
    return value.keys() <= {*block.model_dump(by_alias=True), "file", "truncated", "left_out"}


def _filled(block: dict[str, Any], data: str) -> dict[str, Any]:
    resource = block.get("resource")
    if isinstance(resource, dict) and "text" not in resource:
        return {**block, "resource": {"blob": data, **resource}}
    return {"data": data, **block} if block["type"] in ("image", "audio") else block


class _Files:
    def __init__(self, store: FileStore, found: dict[str, Found]) -> None:
        self._store, self._found, self._room = store, found, _MOST_BYTES
        self.sent: set[str] = set()

    async def restored(self, block: dict[str, Any]) -> types.ContentBlock:
        inner = block.get("resource", block)
        if "left_out" in inner:
            return _left_out(f"A block of the type {block['type']}", str(inner["left_out"]))
        if not is_reference(reference := inner.get("file")):
            return _BLOCK.validate_python(block)
        if isinstance(data := await self._read(reference["file_id"]), types.TextContent):
            return data
        if "text" in inner:  # it was cut, and the file has all of it
            whole = {**inner, "text": data.decode(errors="replace")}
            return _BLOCK.validate_python(whole if inner is block else {**block, "resource": whole})
        return _BLOCK.validate_python(_filled(block, _encoded(data)))

    async def block(self, file_id: str) -> types.ContentBlock:
        if isinstance(data := await self._read(file_id), types.TextContent):
            return data
        reference = self._found[file_id].reference
        kind, uri = reference["media_type"], f"executor-pool://files/{file_id}/{quote(reference['name'])}"
        if kind in PICTURES:
            return types.ImageContent(data=_encoded(data), mime_type=kind)
        if kind.startswith("audio/"):
            return types.AudioContent(data=_encoded(data), mime_type=kind)
        if is_text(kind, data) and is_utf8(data):
            text = data.decode()
            return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, mime_type=kind, text=text))
        return types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri, mime_type=kind, blob=_encoded(data)))

    async def _read(self, file_id: str) -> bytes | types.TextContent:
        self.sent.add(file_id)
        found = self._found.get(file_id)
        if found and found.reference["size"] > self._room:
            why = f"One result holds at most {_MOST_BYTES:,} bytes of files. Tools still take its file_id."
            return _left_out(f"The file {file_id}", why)
        try:
            data = await self._store.read(found) if found else None
        except NotFound:
            data = None
        if data is None:
            return _left_out(f"The file {file_id}", "It is not kept for this caller.")
        self._room -= len(data)
        return data


def _left_out(what: str, why: str) -> types.TextContent:
    return types.TextContent(text=f"[{what} is left out. {why}]")


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
