"""A provider's stream, put together as the response that it would have given in one piece.

One that breaks off has no stop reason, and is marked as failed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from ..core.codec import NotJSON, decode
from .endings import MISSING
from .formats import Format, Reply

Json = dict[str, Any]

_WHOLE_IN_EACH_CHUNK = ("role", "id", "type", "name", "format")


class Stream(ABC):
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._response: Json = {}

    def add(self, chunk: Any) -> None:
        self._add(chunk if isinstance(chunk, dict) else chunk.model_dump(exclude_none=True, warnings=False))

    def response(self) -> Json | Reply:
        return self._response if self._finish() else Reply(stop_reason=MISSING)

    @abstractmethod
    def _add(self, chunk: Json) -> None: ...

    @abstractmethod
    def _finish(self) -> bool:
        """Whether the stream came to its end."""


class _Chat(Stream):
    def _add(self, chunk: Json) -> None:
        if chunk.get("usage"):
            self._response["usage"] = chunk["usage"]
        for part in chunk.get("choices") or ():
            if part.get("index"):
                continue
            (choice,) = self._response.setdefault("choices", [{"message": {"role": "assistant"}}])
            delta = part.get("delta") or {}
            _merge(choice["message"], delta)
            choice["finish_reason"] = part.get("finish_reason") or choice.get("finish_reason")
            if isinstance(delta.get("content"), str):
                self._write(delta["content"])

    def _finish(self) -> bool:
        (choice,) = self._response.get("choices", [{}])
        _join(choice)
        return bool(choice.get("finish_reason"))


class _Responses(Stream):
    def _add(self, chunk: Json) -> None:
        if chunk.get("type") == "response.output_text.delta":
            self._write(chunk["delta"])
        elif chunk.get("type") in ("response.completed", "response.incomplete", "response.failed"):
            self._response = {"output": [], **chunk["response"]}

    def _finish(self) -> bool:
        return bool(self._response)


class _Anthropic(Stream):
    def _add(self, chunk: Json) -> None:
        kind, response = chunk.get("type"), self._response
        if kind == "message_start":
            response |= {**chunk["message"], "content": []}
        elif kind == "content_block_start":
            response["content"].append(chunk["content_block"])
        elif kind == "content_block_delta":
            block, delta = response["content"][chunk["index"]], chunk["delta"]
            _merge(block, {"citations": [delta["citation"]]} if "citation" in delta else delta)
            if delta.get("type") == "text_delta":
                self._write(delta["text"])
        elif kind == "message_delta":
            response |= {**chunk["delta"], "usage": {**response.get("usage", {}), **chunk.get("usage", {})}}

    def _finish(self) -> bool:
        _join(self._response)
        for block in self._response.get("content", ()):
            if text := block.pop("partial_json", None):
                try:
                    block["input"] = decode(text)
                except NotJSON:
                    block["input"] = text  # the call is then rejected with the reason
        return bool(self._response.get("stop_reason"))


STREAMS: Mapping[Format, type[Stream]] = {"openai-chat": _Chat, "openai-responses": _Responses, "anthropic": _Anthropic}


class _Pieces(list[str]):
    """A text that is still growing."""


def _merge(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        known = whole.get(name)
        if name in _WHOLE_IN_EACH_CHUNK:
            whole[name] = known or value
        elif isinstance(value, str):
            whole[name] = pieces = known if isinstance(known, _Pieces) else _Pieces([known or ""])
            pieces.append(value)
        elif isinstance(value, dict):
            _merge(whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            items = whole.setdefault(name, [])
            for item in value:
                _merge(_continued(items, item), item) if isinstance(item, dict) else items.append(item)
        elif value is not None:
            whole[name] = value


def _continued(items: list[Json], piece: Json) -> Json:
    """The item that a piece belongs to. Some servers give each call the same index, or none, and a new id."""
    for item in reversed(items if "index" in piece else ()):
        if item.get("index") == piece["index"] and (piece.get("id") or item.get("id")) == item.get("id"):
            return item
    items.append({})
    return items[-1]


def _join(value: Any) -> None:
    for name, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        if isinstance(item, _Pieces):
            value[name] = "".join(item)
        else:
            _join(item)
