"""A provider's stream, put together as the response that it would have given in one piece.

One that breaks off has no stop reason, and is marked as failed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ..core.codec import NotJSON, decode
from .deltas import Content, StreamedCalls, dicts, joined, merge, texts_in
from .endings import MISSING, Ending, ending_of
from .formats import Format, Json, Reply, failure_of, with_usage


class Stream(ABC):
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._usage: Json = {}
        self._failure: str | None = None
        self._written: list[str] = []
        """All that the model has produced, reasoning and arguments too."""

    def add(self, chunk: Any) -> None:
        if hasattr(chunk, "model_dump"):
            chunk = chunk.model_dump(by_alias=True, exclude_none=True, warnings=False)
        for each in dicts(chunk if isinstance(chunk, list) else [chunk]):  # Gemini wraps an error in a list
            if each.get("error") or "error" in (each.get("type"), each.get("object")):
                self._failure = failure_of(each.get("error") or each)
            else:
                self._add(each)

    def response(self) -> Json | Reply:
        whole = None if self._failure else self._whole()
        if whole is None:
            return replace(self.so_far(), stop_reason=self._failure or MISSING)
        return {**whole, "usage": self._usage}

    def so_far(self) -> Reply:
        """What the provider bills for, if the stream ends here."""
        return with_usage(Reply("".join(self._written)), self._usage)

    def _count(self, usage: Any) -> None:
        """Each count is a running total. Some servers fill in zeros for those that a chunk does not report."""
        if isinstance(usage, dict):
            self._usage = self._usage | {name: value for name, value in usage.items() if _has_count(value)}

    @abstractmethod
    def _add(self, chunk: Json) -> None: ...

    @abstractmethod
    def _whole(self) -> Json | None:
        """None if the stream did not come to its end."""


class _Chat(Stream):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__(write)
        self._content, self._calls, self._message, self._top = Content(write), StreamedCalls(), Json(), Json()
        self._reason: Any = None

    def _add(self, chunk: Json) -> None:
        choices = [choice for choice in dicts(chunk.get("choices")) if not choice.get("index")]
        for holder in (*choices, *dicts([chunk.get("x_groq")]), chunk):  # Moonshot and Groq have places of their own
            self._count(holder.get("usage"))
        if "system_fingerprint" in chunk:
            self._top["system_fingerprint"] = chunk["system_fingerprint"]
        for choice in choices:
            for delta in dicts([choice.get("delta", choice.get("message"))]):
                self._written += texts_in(delta)
                self._content.add(delta.get("content"))
                for piece in dicts(delta.get("tool_calls")):
                    self._calls.add(piece)
                merge(self._message, {name: delta[name] for name in delta if name not in ("content", "tool_calls")})
            if choice.get("error"):
                self._failure = failure_of(choice["error"])
            reason = choice.get("finish_reason")
            if reason and not (self._reason and ending_of(str(reason)) is Ending.WHOLE):
                self._reason = reason  # a closing "stop" does not undo a "length"

    def _whole(self) -> Json | None:
        if not self._reason:
            return None
        message = {**joined(self._message), "role": "assistant", "content": self._content.whole()}
        if calls := self._calls.whole():
            message["tool_calls"] = calls
        return {**self._top, "choices": [{"message": message, "finish_reason": self._reason}]}


class _Responses(Stream):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__(write)
        self._items: list[Json] = []
        self._response: Json | None = None

    def _add(self, chunk: Json) -> None:
        kind = chunk.get("type")
        if isinstance(delta := chunk.get("delta"), str):
            self._written.append(delta)
            if kind == "response.output_text.delta":
                self._write(delta)
        elif kind == "response.output_item.done":
            self._items += dicts([chunk.get("item")])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            for response in dicts([chunk.get("response")]):
                self._count(response.get("usage"))
                self._response = {"status": kind.removeprefix("response."), **response}

    def _whole(self) -> Json | None:
        """Some servers leave the items out of the last event, since each has had its own."""
        return self._response and {**self._response, "output": self._response.get("output") or self._items}


class _Anthropic(Stream):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__(write)
        self._message: Json = {}
        self._blocks: list[Json] = []
        self._open: dict[str, Json] = {}
        """The latest block of each index."""

    def _add(self, chunk: Json) -> None:
        kind, index = chunk.get("type"), str(chunk.get("index"))
        for part in dicts([chunk.get("message") or chunk.get("content_block") or chunk.get("delta")]):
            if kind in ("message_start", "message_delta"):
                self._message |= part
                self._count(part.get("usage"))
                continue
            if kind == "content_block_start" or index not in self._open:
                self._open[index] = block = Json()
                self._blocks.append(block)
            self._written += texts_in(part)
            merge(self._open[index], {"citations": [part["citation"]]} if "citation" in part else part)
            if part.get("type") in ("text", "text_delta") and isinstance(part.get("text"), str):
                self._write(part["text"])
        self._count(chunk.get("usage"))
        if kind == "content_block_stop" and chunk.get("incomplete"):  # it is no part of the response
            self._blocks = [block for block in self._blocks if block is not self._open.get(index)]

    def _whole(self) -> Json | None:
        if not self._message.get("stop_reason"):
            return None
        blocks = joined(self._blocks)
        for block in blocks:
            if isinstance(text := block.pop("partial_json", None), str) and text:
                try:
                    block["input"] = decode(text)
                except NotJSON:
                    block["input"] = text  # the call is then rejected with the reason
        return {**self._message, "content": blocks}


STREAMS: Mapping[Format, type[Stream]] = {"openai-chat": _Chat, "openai-responses": _Responses, "anthropic": _Anthropic}


def _has_count(value: Any) -> bool:
    return any(map(_has_count, value.values())) if isinstance(value, dict) else bool(value)
