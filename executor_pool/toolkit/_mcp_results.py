"""An MCP server's result as a tool's output. Every block is kept, and whatever is cut says so."""

import base64
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from planner_client.core import codec
from planner_client.core.files import UNTYPED, File, given_type, name_for

from ._secrets import GivenSecrets

if TYPE_CHECKING:
    from mcp_types import CallToolResult

BLOCKS = "mcp_content"
"""The field of an output that holds the blocks which came beside structured content."""


def error_text(result: "CallToolResult", secrets: GivenSecrets) -> str:
    """An error has no output to hold files."""
    lines = [block.text if block.type == "text" else f"[{block.type} block, left out]" for block in result.content]
    if result.structured_content is not None and not _repeats(result):
        lines.append(codec.dumps(secrets.mask_value(result.structured_content)))
    return secrets.mask("\n".join(lines)) or "The tool reported an error."


def output(result: "CallToolResult", secrets: GivenSecrets, most: int) -> Any:
    """`most` bounds the text. Files do not count."""
    structured = secrets.mask_value(result.structured_content)
    if structured is None and all(block.type == "text" for block in result.content):
        text = secrets.mask("\n".join(block.text for block in result.content if block.type == "text"))
        return text if len(text.encode()) <= most else {"truncated": True, "text": _cut(text, most)}
    reader = _Reader(secrets, most)
    if structured is not None:
        whole: dict[str, Any] = {"text": codec.dumps(structured)}
        reader.fit(whole, "output.json")
        structured = whole if "truncated" in whole else structured
    repeated = _repeats(result)
    blocks = [reader.block(block) for block in result.content if not (repeated and block.type == "text")]
    if structured is None or not blocks:
        return blocks if structured is None else structured
    is_open = isinstance(structured, dict) and BLOCKS not in structured
    return {**(structured if is_open else {"result": structured}), BLOCKS: blocks}


def _repeats(result: "CallToolResult") -> bool:
    """Whether the text only says the structured content again, as the SDKs make it do."""
    texts, value = [block.text for block in result.content if block.type == "text"], result.structured_content
    if value is None:
        return False
    inner = value["result"] if isinstance(value, dict) and value.keys() == {"result"} else value
    parsed = list(map(_parsed, texts))
    return any(said in ([value], [inner], inner) for said in (texts, parsed))


def _parsed(text: str) -> Any:
    with suppress(codec.NotJSON):
        return codec.decode(text, most=len(text))
    return text


class _Reader:
    def __init__(self, secrets: GivenSecrets, room: int) -> None:
        self._secrets, self._room = secrets, room

    def block(self, given: Any) -> dict[str, Any]:
        raw = given.model_dump(mode="json", by_alias=True, exclude_none=True)
        encoded = raw["resource"].pop("blob", None) if "resource" in raw else raw.pop("data", None)
        block: dict[str, Any] = self._secrets.mask_value(raw)
        inner = block.get("resource", block)
        name = unquote(str(inner.get("uri", "")).partition("?")[0].rpartition("/")[2])
        if encoded is not None:
            kind = given_type(inner.get("mimeType")) or UNTYPED
            inner |= self._file(encoded, name or name_for(block["type"], kind), kind)
        elif "text" in inner:
            self.fit(inner, name or "text.txt")
        return block

    def fit(self, holder: dict[str, Any], name: str) -> None:
        """A text that is cut comes whole as a file too."""
        text = holder["text"]
        if (size := len(text.encode())) > self._room:
            holder |= {"text": _cut(text, self._room), "truncated": True, "file": File(text, name)}
        self._room = max(0, self._room - size)

    def _file(self, encoded: str, name: str, kind: str) -> dict[str, Any]:
        try:
            file = File(base64.b64decode("".join(encoded.split()), validate=True), name, kind)
        except ValueError:
            return {"truncated": True, "left_out": "Its data is not base64."}
        if self._secrets.are_in(file):
            return {"truncated": True, "left_out": "It holds one of the server's credentials."}
        return {"file": file}


def _cut(text: str, most: int) -> str:
    return text.encode()[:most].decode(errors="ignore")
