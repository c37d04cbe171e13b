"""Where an MCP server is, as code or the `mcpServers` JSON says it."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from planner_client.core.errors import ConfigError, did_you_mean

from ._hosts import checked_headers
from ._mcp_filters import ToolFilter, plain, refuse_filters_outside_entries
from ._mcp_variables import Variables
from ._secrets import secrets_among

_MAX_FILE_BYTES = 16 << 20
_TYPES = {"stdio": "command", "http": "url", "streamablehttp": "url"}
_FIELDS: dict[str, tuple[type, str]] = {
    "type": (str, 'text, like "stdio" or "http"'),
    "command": (str, 'text, like "uvx", with its arguments in "args"'),
    "args": (list, 'a list of texts, like ["--port", "80"]'),
    "env": (dict, 'an object of texts, like {"NAME": "value"}'),
    "cwd": (str, "a folder's path"),
    "url": (str, 'text, like "https://example.com/mcp"'),
    "headers": (dict, 'an object of texts, like {"Authorization": "Bearer ${TOKEN}"}'),
    "disabled": (bool, "true or false, without quotes"),
    "enabled": (bool, "true or false, without quotes"),
    "isActive": (bool, "true or false, without quotes"),
}
_NEAR_MISSES = {plain(name) + ending: name for name in _FIELDS for ending in ("", "s")} | {
    "arg": "args",
    "header": "headers",
    "disable": "disabled",
    "enable": "enabled",
    "active": "isActive",
}


@dataclass(frozen=True, repr=False)
class Endpoint:
    command: Sequence[str] | None = None
    env: Mapping[str, str] | None = None
    cwd: str | Path | None = None
    url: str | None = None
    headers: Mapping[str, str] | None = None
    tools: ToolFilter = field(default_factory=ToolFilter)
    secret_variables: Sequence[str] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ConfigError("Give it either a command or a url.")
        if isinstance(self.command, str):
            raise ConfigError("Its command must be a list of words, like ['uvx', 'mcp-server-time'].")
        if self.url and not _is_web_address(self.url):
            raise ConfigError("Its url must begin with http:// or https:// and a host.")
        if (self.env or self.cwd) if self.url else self.headers:
            raise ConfigError("env and cwd go with a command, and headers with a url.")
        if not all(isinstance(value, str) for value in (self.env or {}).values()):
            raise ConfigError("Each value of its env must be text. Is the variable that it comes from set?")
        checked_headers(self.headers or {})

    def program(self) -> str | None:
        """The full path of the command's program, if there is one."""
        name = str(self.command[0]) if self.command else ""
        found = shutil.which(Path(self.cwd or "", name) if os.sep in name else name, path=(self.env or {}).get("PATH"))
        return found and os.path.abspath(found)

    def secrets(self) -> Iterator[str]:
        yield from (*self.secret_variables, *(self.headers or {}).values(), *secrets_among(self.env or {}))
        words = [*map(str, self.command or ()), self.url or ""]
        for before, word in zip(["", *words], words, strict=False):
            option = before if before.startswith("--") and "=" not in before else ""
            yield from secrets_among({option: word})


def _is_web_address(url: str) -> bool:
    try:
        return url.startswith(("http://", "https://")) and bool(urlsplit(url).hostname)
    except ValueError:  # its text may quote a password
        return False


def read_servers(path: str | Path, only: str | None = None) -> dict[str, Endpoint]:
    """The servers that are not disabled. Other programs' keys are passed over, unless they may forbid something."""
    try:
        entries = _entries(Path(path).expanduser())
        if only is not None and only not in entries:
            hint = did_you_mean(only, entries) or f" It has: {', '.join(entries)}."
            raise ConfigError(f"It has no server {only!r}.{hint}")
        servers = {}
        for name in entries if only is None else [only]:
            try:
                if endpoint := _endpoint(entries[name], Variables(Path(path).expanduser())):
                    servers[name] = endpoint
            except ValueError as error:
                raise ConfigError(f"Server {name!r}: {error}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return servers


def _entries(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise ConfigError(f"It is larger than {_MAX_FILE_BYTES >> 20} MiB.")
        document = json.loads(data, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise ConfigError(f"It cannot be read: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"It is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}. "
            "JSON has straight double quotes, doubled backslashes, no comments and no comma after the last item."
        ) from None
    except UnicodeDecodeError:
        raise ConfigError("It is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError("It is nested too deeply.") from None
    entries = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not (entries and isinstance(entries, dict)):
        raise ConfigError('It names no server. Write {"mcpServers": {"NAME": {"command": "...", "args": []}}}.')
    refuse_filters_outside_entries({key: value for key, value in document.items() if value is not entries})
    return entries


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise ConfigError(f"{name!r} is given twice in one object. Remove or rename one.")
    return found


def _endpoint(entry: object, variables: Variables) -> Endpoint | None:
    if not isinstance(entry, dict):
        raise ConfigError('It must be an object with a "command" or a "url".')
    if entry.get("disabled") is True or entry.get("enabled") is False or entry.get("isActive") is False:
        return None
    if "envFile" in entry:
        raise ConfigError('"envFile" is not read. Name the variables in "env", as {"NAME": "${NAME}"}.')
    given = {}
    for name, value in entry.items():
        if name in _FIELDS:
            given[name] = _checked(name, value)
        elif meant := _NEAR_MISSES.get(plain(name)):
            raise ConfigError(f"{name!r} has no meaning. Did you mean {meant!r}?")
    given = _expanded(given, variables)
    if kind := given.get("type"):
        needs = _TYPES.get(re.sub(r"[\s_-]", "", kind.lower()))
        if needs is None:
            raise ConfigError(f'The type {kind!r} is not spoken. Use "stdio", or "http" for streamable HTTP.')
        if not given.get(needs):
            raise ConfigError(f'The type {kind!r} needs a "{needs}".')
    command = [given["command"].strip(), *(given.get("args") or ())] if given.get("command") else None
    url = given.get("url") and given["url"].strip()
    env = None if url else given.get("env")  # with a url, it only serves the entry's own variables
    tools = ToolFilter.read({name: value for name, value in entry.items() if name not in _FIELDS})
    return Endpoint(command, env, given.get("cwd") or None, url, given.get("headers"), tools, variables.secrets)


def _checked(name: str, value: Any) -> Any:
    kind, form = _FIELDS[name]
    items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    if not isinstance(value, kind | None) or not all(isinstance(item, str | int) for item in items):
        raise ConfigError(f'"{name}" must be {form}.')
    return value


def _expanded(given: dict[str, Any], variables: Variables) -> dict[str, Any]:
    env: dict[str, str] = {}
    for name, value in (given.get("env") or {}).items():
        env[name] = _each_text([value], lambda text: variables.expand(text, env))[0]
    # Desktop clients pass these on as written. The program, such as mcp-remote, fills them in from its own
    # environment, which also keeps a secret off the command line.
    args = _each_text(given.get("args"), lambda text: variables.expand(text, env, left=env))
    rest = {name: value for name, value in given.items() if name not in ("env", "args")}
    expanded = {name: _each_text(value, lambda text: variables.expand(text, env)) for name, value in rest.items()}
    return {**expanded, "env": env or None, "args": args}


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return dict(zip(value, _each_text(list(value.values()), change), strict=True))
    if isinstance(value, list):
        return [change(item) if isinstance(item, str) else json.dumps(item) for item in value]
    return change(value) if isinstance(value, str) else value
