"""More tools than a request can hold: the model finds those that it needs, and calls them through one.

A found tool's definition is loaded into the conversation and not into the request's list of tools. So that list never
changes, which keeps providers' caches warm, and nothing has to remember what was found.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..core.codec import NotJSON
from ..core.errors import ConfigError
from ..judging.catalog import ToolSpec
from ..judging.schemas import parse_arguments
from ..providers.formats import Json, ToolCall

MAX_TOOLS = 128
"""The most that OpenAI takes."""

_FOUND, _LISTED, _STEM, _NAME_WEIGHT = 5, 200, 5, 3
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")

FINDER = ToolSpec(
    "pool_find_tools",
    "You have many more tools than are listed. Search them here, and get the description and parameters of the best "
    "matches. Then call one with pool_call_tool. Search before you say that something cannot be done.",
    {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "Keywords, or a tool's name. Empty text lists all names."},
            "offset": {"type": "integer", "minimum": 0, "description": "How many matches to skip. Default: 0."},
        },
        "required": ["query"],
        "additionalProperties": False,
    },
    effect="read",
)
CALLER = ToolSpec(
    "pool_call_tool",
    f"Call a tool that {FINDER.name} has shown you.",
    {
        "type": "object",
        "properties": {
            "name": {"type": "string", "minLength": 1},
            "arguments": {"type": "object", "additionalProperties": True, "description": "The tool's arguments."},
        },
        "required": ["name"],
        "additionalProperties": False,
    },
)


def check_max_tools(most: int) -> None:
    if not (isinstance(most, int) and most > 0):
        raise ConfigError(f"max_tools must be a whole number above 0, not {most!r}.")


def within(tools: Sequence[ToolSpec], own: Sequence[ToolSpec], most: int) -> list[ToolSpec]:
    """The pool's `tools` and the planner's `own`. If that is over `most`, a search stands in for the pool's.

    One that runs programs stays listed, since no model would think of searching for it.
    """
    if len(tools) + len(own) <= most:
        return [*tools, *own]
    return [FINDER, CALLER, *[tool for tool in tools if tool.program is not None][:1], *own]


def unwrapped(call: ToolCall) -> ToolCall:
    """The call that a well-formed call of CALLER stands for. Any other call is returned as it is."""
    if call.name != CALLER.name:
        return call
    try:
        given = parse_arguments(call.arguments)
    except NotJSON:
        return call
    if not (isinstance(given, dict) and given.keys() <= {"name", "arguments"} and isinstance(given.get("name"), str)):
        return call
    return replace(call, name=given["name"], arguments=given.get("arguments")) if given["name"] != CALLER.name else call


def find(tools: Sequence[ToolSpec], query: str, offset: int) -> Json:
    """A page of the tools that match, best first. Rare words count for more, and so do those of a tool's name."""
    if not (wanted := _stems(query)):
        return {"total": len(tools), "names": [tool.name for tool in tools[offset : offset + _LISTED]]}
    weights = {
        tool.name: dict.fromkeys(
            wanted & _stems(f"{tool.description} {' '.join(tool.schema.get('properties', ()))}"), 1
        )
        | dict.fromkeys(wanted & _stems(tool.name), _NAME_WEIGHT)
        for tool in tools
    }
    holders = Counter(stem for stems in weights.values() for stem in stems)

    def rank(tool: ToolSpec) -> tuple[bool, float, str]:
        score = math.fsum(
            weight * math.log1p(len(tools) / holders[stem]) for stem, weight in weights[tool.name].items()
        )
        return tool.name != query.strip(), -score, tool.name

    matches = sorted((tool for tool in tools if weights[tool.name]), key=rank)
    shown = matches[offset : offset + _FOUND]
    found = [{"name": tool.name, "description": tool.description, "parameters": tool.schema} for tool in shown]
    return {"total": len(matches), "tools": found}


def _stems(text: str) -> set[str]:
    return {word.lower().removesuffix("s")[:_STEM] for word in _WORD.findall(text)}
