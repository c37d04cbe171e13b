"""Which of a server's tools an `mcpServers` file allows. Each program that keeps such a file has its own words."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, Self

from planner_client.core.errors import ConfigError

_log = logging.getLogger(__name__)

_ALLOWING = re.compile(r"(allow(ed)?|enabled?|included?)?tools")
_DENYING = re.compile(r"(block(ed)?|den(y|ied)|disabled?|disallow(ed)?|excluded?)tools")
_RESTRICTS = "allow|blacklist|block|deny|denied|disable|enable|exclude|filter|include|whitelist"
_MAY_RESTRICT_TOOLS = re.compile(f"tool|{_RESTRICTS}")
_RESTRICTS_NOTHING = re.compile("alwaysallow|approve|timeout")
_ABOUT_TOOLS = re.compile("tool|mcp|server|permission")


def plain(key: str) -> str:
    """The same for `disabledTools`, `disabled_tools` and `Disabled-Tools`."""
    return re.sub(r"[\W_]", "", key.lower())


@dataclass(frozen=True)
class ToolFilter:
    """Names, or patterns with `*`. A tool must be in each list of `allowed`, and not in `denied`."""

    allowed: tuple[tuple[str, ...], ...] = ()
    denied: tuple[str, ...] = ()

    @classmethod
    def read(cls, entry: Mapping[str, Any]) -> Self:
        """Takes the keys of a server's entry that have no other meaning. Refuses a filter of an unknown form."""
        allowed, denied = list[tuple[str, ...]](), list[str]()
        for key, value in entry.items():
            if value is None:
                continue
            if _ALLOWING.fullmatch(word := plain(key)):
                allowed.append(_names(key, value))
            elif _DENYING.fullmatch(word):
                denied += _names(key, value)
            elif value not in ([], {}) and _MAY_RESTRICT_TOOLS.search(word) and not _RESTRICTS_NOTHING.search(word):
                raise _not_read(key)
        return cls(tuple(allowed), tuple(denied))

    def apply(self, server: str, tools: Iterable[str]) -> list[str]:
        """The tools that pass. A name that nearly is a tool's is refused, since it was meant to filter that tool."""
        tools = list(tools)

        def matching(patterns: Iterable[str]) -> Iterator[str]:
            for pattern in patterns:
                bare = re.sub(rf"(?i)^(mcp_+)?{re.escape(server)}[_./:-]+", "", pattern)
                found = [tool for tool in tools if _matches(tool, pattern)]
                found = found or [tool for tool in tools if _matches(tool, bare)]
                if not found and (near := get_close_matches(bare[:200], tools, 1, 0.8)):
                    raise ConfigError(f"The file names a tool {pattern!r} that it lacks. Did you mean {near[0]!r}?")
                if not found:
                    _log.warning("MCP server %s: the file names a tool %r that it lacks.", server, pattern)
                yield from found

        passing = set(tools).difference(matching(self.denied)).intersection(*map(matching, self.allowed))
        return [tool for tool in tools if tool in passing]


def refuse_filters_outside_entries(settings: Mapping[str, Any]) -> None:
    """Some programs restrict tools or servers elsewhere in the file, as in `{"mcp": {"excluded": [...]}}`."""
    for key, value in settings.items():
        inner = {f"{key}.{name}": each for name, each in value.items()} if isinstance(value, dict) else {key: value}
        for path, names in inner.items():
            word = plain(path)
            is_filter = _ABOUT_TOOLS.search(word) and re.search(_RESTRICTS, word) and word != "permissionsallow"
            if is_filter and isinstance(names, list) and names:
                raise _not_read(path)


def _matches(tool: str, pattern: str) -> bool:
    return tool == pattern or fnmatchcase(tool.lower(), pattern.lower())


def _names(key: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, dict):
        raise _not_read(key)
    names = value.split(",") if isinstance(value, str) else value
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ConfigError(f'"{key}" must be a list of names.')
    return tuple(name.strip() for name in names)


def _not_read(key: str) -> ConfigError:
    return ConfigError(
        f"{key!r} is not read, so what it forbids would run. In a server's entry, list tools in "
        '"includeTools" or "excludeTools", or set "disabled": true.'
    )
