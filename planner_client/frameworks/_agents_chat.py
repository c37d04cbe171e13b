"""Getting a Chat Completions stop reason through OpenAI Agents, which drops it before any hook or tool can see it.

So the one method that receives the completion is wrapped. Where a turn did not end whole, the arguments of its calls
to the pool are replaced by the reason, as valid JSON. Requests without the pool's tools are left alone.
"""

import json
from collections.abc import AsyncIterator, Iterable
from functools import cache, wraps
from typing import Any

from agents import FunctionTool, OpenAIChatCompletionsModel

from ..core.codec import NotJSON
from ..judging.schemas import parse_arguments
from ..providers.endings import MISSING, Ending, ending_of
from ._agents_files import for_chat

_MARK = "_not_whole"


class PoolTool(FunctionTool):
    pass


def disowned(arguments: str) -> str | None:
    """The stop reason that stands in place of the arguments, if one does."""
    try:
        given = parse_arguments(arguments)
    except NotJSON:
        return None
    return str(given[_MARK]) if isinstance(given, dict) and _MARK in given else None


@cache
def watch_chat_models() -> None:
    fetch = OpenAIChatCompletionsModel._fetch_response

    @wraps(fetch)
    async def watched(
        model: Any, instructions: Any, items: Any, settings: Any, tools: Any, *args: Any, **kw: Any
    ) -> Any:
        names = {tool.name for tool in tools if isinstance(tool, PoolTool)}
        items = for_chat(items) if names else items
        fetched = await fetch(model, instructions, items, settings, tools, *args, **kw)
        if not names:
            return fetched
        if isinstance(fetched, tuple):
            return fetched[0], _Stream(fetched[1], names)
        for choice in fetched.choices or ():
            if choice.message:
                reason = "refusal" if choice.message.refusal else choice.finish_reason
                _mark(([call] for call in choice.message.tool_calls or ()), names, reason)
        return fetched

    OpenAIChatCompletionsModel._fetch_response = watched  # type: ignore[method-assign,assignment]


class _Stream:
    """Holds back the chunks from the first call on, until the stream says how the turn ended."""

    def __init__(self, chunks: Any, names: set[str]) -> None:
        self._chunks, self._names = chunks, names

    def __getattr__(self, name: str) -> Any:
        return getattr(self._chunks, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        held, calls, reason, refused = [], dict[int, list[Any]](), None, False
        async for chunk in self._chunks:
            for choice in chunk.choices or ():
                reason, refused = choice.finish_reason or reason, refused or bool(choice.delta and choice.delta.refusal)
                for piece in (choice.delta and choice.delta.tool_calls) or ():
                    calls.setdefault(piece.index, []).append(piece)
            if calls:
                held.append(chunk)
            else:
                yield chunk
        _mark(calls.values(), self._names, "refusal" if refused else reason)
        for chunk in held:
            yield chunk


def _mark(calls: Iterable[list[Any]], names: set[str], reason: str | None) -> None:
    """Each of `calls` is the pieces that one call came in."""
    for pieces in calls:
        functions = [piece.function for piece in pieces if getattr(piece, "function", None)]
        if not any(function.name in names for function in functions):
            continue
        cause = reason or MISSING
        if ending_of(cause) is Ending.WHOLE:
            try:
                parse_arguments("".join(function.arguments or "" for function in functions))
                continue
            except NotJSON:  # a strict server would refuse these in every later request
                cause = "incomplete: its arguments were not valid JSON"
        for function in functions:
            function.arguments = ""
        functions[0].arguments = json.dumps({_MARK: cause})
