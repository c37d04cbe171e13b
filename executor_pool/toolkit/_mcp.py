"""An MCP server's tools as tools of the pool."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from planner_client.core import codec
from planner_client.core.errors import ConfigError, did_you_mean
from planner_client.judging.catalog import Effect

from ..tools.account import Account
from ..tools.context import Context
from ..tools.options import ToolOptions
from ..tools.registry import Registry, add_resource, is_taken
from ..tools.signals import OutcomeUnknown, ToolError
from ._common import MAX_BYTES, check_positive, listed, register, require
from ._mcp_config import Endpoint, read_servers
from ._mcp_filters import ToolFilter
from ._mcp_results import error_text, output
from ._mounts import LONGEST_DESCRIPTION, LONGEST_NAME, as_name, check_options, for_each_tool, overridden, tool_names
from ._sandbox import Paths, sandbox_if
from ._secrets import secrets_among

if TYPE_CHECKING:
    from mcp_types import Tool

    from ._mcp_link import ServerLink
    from ._mcp_listing import Listing

_log = logging.getLogger(__name__)


class MountOptions(ToolOptions, total=False):
    """`rate`, `concurrency` and `pace` count a server's tools together; other tool options apply to each."""

    only: Iterable[str]
    overrides: Mapping[str, ToolOptions]
    prefix: str
    trust_hints: bool
    trust_errors: bool
    start_timeout: float
    max_bytes: int
    sandbox: bool
    read: Paths
    network: bool


def mount_mcp(
    registry: Registry,
    server: str,
    /,
    *,
    command: Sequence[str] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
    **options: Unpack[MountOptions],
) -> None:
    """Asks a server for its tools now, and adds each as `{server}_{tool}`."""
    try:
        endpoint = Endpoint(command, env, cwd, url, headers)
    except ValueError as error:
        raise ConfigError(f"MCP server {server!r}: {error}") from None
    _mount(registry, {server: endpoint}, options)


def mount_mcp_file(
    registry: Registry, path: str | Path, server: str | None = None, **options: Unpack[MountOptions]
) -> None:
    """Mounts the servers of an `mcpServers` JSON file, or the one named."""
    servers = read_servers(path, server)
    if len(servers) > 1 and (particular := sorted(options.keys() & {"only", "overrides"})):
        raise ConfigError(f"{particular[0]} is about one server's tools. Name it with server=, one call for each.")
    _mount(registry, servers, options)


def _mount(registry: Registry, servers: dict[str, Endpoint], options: MountOptions) -> None:
    require("mcp", "mcp")
    from ._mcp_link import ServerDown, ServerLink

    check_options(options, MountOptions.__annotations__)
    if options.get("account") and servers:
        options = {**options, "account": _account_for(servers, options["account"])}
    start_timeout = options.get("start_timeout", 60)
    check_positive(start_timeout=start_timeout, max_bytes=options.get("max_bytes", MAX_BYTES))
    if options.get("sandbox") and servers and not any(endpoint.command for endpoint in servers.values()):
        raise ConfigError("sandbox confines a server that the worker starts, so it needs a command and not a url.")
    programs = filter(None, (endpoint.program() for endpoint in servers.values()))
    sandbox = sandbox_if(options.get("sandbox", False), programs, options.get("read", ()), options.get("network"))
    links = [ServerLink(name, endpoint, start_timeout, sandbox) for name, endpoint in servers.items()]
    with ThreadPoolExecutor(8) as threads:  # also because this thread may be running a loop
        listings = [threads.submit(asyncio.run, link.list_tools()) for link in links]
    for link, listing in zip(links, listings, strict=True):
        add = partial(_add_server, registry, link, servers[link.name].tools, options)
        try:
            add(_listing_from(listing.result, link, options))
        except ServerDown as error:
            registry.listings.missing.append(partial(_add_as_before, registry, link, options, str(error), add))
        if not options.get("account"):
            add_resource(registry, link.open)


def _account_for(servers: dict[str, Endpoint], account: Account | None) -> Account | None:
    (endpoint, *others) = servers.values()
    if others or not endpoint.url:
        raise ConfigError("account= is for one server that has a url. In a file of several, name it with server=.")
    is_discovered = isinstance(account, Account) and account.uses_oauth and not account.token_url
    return replace(account, server_url=endpoint.url) if account and is_discovered else account


def _listing_from(ask: Callable[[], "Listing"], link: "ServerLink", options: MountOptions) -> "Listing":
    """What the server answers to `ask`. Raises `ServerDown`, or `ConfigError` if the server refuses."""
    from ._mcp_link import LoginNeeded, ServerDown
    from ._mcp_listing import Listing

    try:
        return ask()
    except ServerDown:
        raise
    except ConnectionError as error:
        has_login = any(secrets_among(link.endpoint.headers or {}))
        if isinstance(error, LoginNeeded) and options.get("account") and not has_login:
            return Listing(needs_login=True)
        raise ConfigError(f"The MCP server {link.name!r} did not list its tools: {error}.") from None


def _add_as_before(
    registry: Registry,
    link: "ServerLink",
    options: MountOptions,
    trouble: str,
    add: Callable[["Listing"], None],
    earlier: Mapping[str, bytes] | None,
) -> None:
    from ._mcp_listing import Listing

    if listing := Listing.from_text((earlier or {}).get(link.name), link.origin):
        _log.warning("MCP server %s: %s. Its tools are mounted as it listed them last.", link.name, trouble)
        add(listing)
    elif earlier is None:
        raise ConfigError(f"The MCP server {link.name!r} did not list its tools: {trouble}.")
    else:
        _log.warning("MCP server %s: %s. Its tools will be mounted once it answers.", link.name, trouble)
        registry.listings.awaited.append(partial(_add_if_up, link, options, add))
        if isinstance(account := options.get("account"), Account):
            registry.listings.awaited_accounts.append(account)


def _add_if_up(link: "ServerLink", options: MountOptions, add: Callable[["Listing"], None]) -> bool:
    with suppress(ConnectionError):
        if link.is_up or options.get("account"):  # no connection is kept to a server that has an account
            add(_listing_from(lambda: asyncio.run(link.list_tools()), link, options))
            return True
    return False


def _add_server(
    registry: Registry, link: "ServerLink", allowed: ToolFilter, options: MountOptions, listing: "Listing"
) -> None:
    try:
        if listing.needs_login:
            _add_users_own(registry, link, allowed, options)
        else:
            _add_all(registry, link, listing, allowed, options)
    except ConfigError as error:
        raise ConfigError(f"MCP server {link.name!r}: {error}") from None
    registry.listings.given[link.name] = listing.as_text(link.origin)


def _add_all(
    registry: Registry, link: "ServerLink", listing: "Listing", allowed: ToolFilter, options: MountOptions
) -> None:
    known = allowed.apply(link.name, (*listing.tools, *listing.faults))
    overrides = options.get("overrides", {})
    chosen = listed("only", options["only"], "search") if "only" in options else known
    for name in (*chosen, *overrides):
        if name not in known:
            hint = did_you_mean(name, known) or f" It has: {', '.join(known)}."
            raise ConfigError(f"It has no tool {name!r}.{hint}")
    prefix = options.get("prefix", f"{link.name}_")
    names = tool_names(prefix, [name for name in chosen if "name" not in overrides.get(name, {})])
    common = for_each_tool(f"mcp.{link.name}", options)
    for name in chosen:
        fault = listing.faults.get(name)
        if not fault and is_taken(registry, names.get(name)):
            fault = f"The name {names[name]} is taken. Give it another in overrides=."
        if fault:
            shown = link.secrets.mask(f"its tool {codec.clean(name, LONGEST_NAME)!r} is left out. {fault}")
            _log.warning("MCP server %s: %s", link.name, shown)
            continue
        tool, own = listing.tools[name], overrides.get(name, {})
        given: Any = {
            "name": names.get(name),
            "description": codec.clean(tool.description or tool.title or "", LONGEST_DESCRIPTION),
            "effect": _hinted_effect(tool) if options.get("trust_hints") else "write",
            **overridden(common, own),
        }
        register(registry, _handler(link, name, given, options), given, {}, tool.input_schema)


def _add_users_own(registry: Registry, link: "ServerLink", allowed: ToolFilter, options: MountOptions) -> None:
    """Adds two tools, through which a model sees and calls those that the server offers its user."""
    from ._mcp_users import UserLink

    if options.keys() & {"only", "overrides"} or allowed != ToolFilter() or not options.get("account"):
        raise ConfigError(
            "It lists its tools only to somebody who is logged in. To choose among them or set their options, "
            "give a token of your own in headers=."
        )
    prefix, common = options.get("prefix", f"{link.name}_"), for_each_tool(f"mcp.{link.name}", options)
    lister, caller = as_name(f"{prefix}list_tools"), as_name(f"{prefix}call_tool")
    given: Any = {"effect": "write", **common, "name": caller}

    async def list_tools(ctx: Context) -> list[dict[str, Any]]:
        return [
            {"name": tool.name, "description": tool.description, "arguments": tool.input_schema}
            for tool in (await UserLink(link, ctx).listing()).tools.values()
        ]

    async def call_tool(ctx: Context, name: str, arguments: dict[str, Any]) -> Any:
        return await _handler(link, name, given, options)(ctx, arguments)

    kept: Any = {
        name: common[name] for name in ("account", "limits", "queue", "timeout", "untrusted") if name in common
    }
    about = f"List the tools of the user's {link.name} account, with the schemas of their arguments."
    register(registry, list_tools, kept, {"name": lister, "description": about, "effect": "read"})
    register(registry, call_tool, given, {"description": f"Call one of the tools that {lister} gives."})


def _hinted_effect(tool: "Tool") -> Effect:
    hints = tool.annotations
    return "read" if hints and hints.read_only_hint else "idempotent" if hints and hints.idempotent_hint else "write"


def _handler(link: "ServerLink", tool: str, given: ToolOptions, options: MountOptions) -> Any:
    from ._mcp_users import UserLink

    is_rated = bool(given.get("rate") or any(getattr(limit, "rate", None) for limit in given["limits"]))
    # Servers report any exception as a tool's error, also one that came after the effect.
    errors_are_final = options.get("trust_errors") or given["effect"] == "read"

    async def call(ctx: Context, arguments: dict[str, Any]) -> Any:
        own = UserLink(link, ctx) if given.get("account") else link
        result = await own.call(ctx, tool, arguments, is_rated=is_rated)
        if result.is_error:
            said = error_text(result, own.secrets)
            raise ToolError(said, code="mcp_error") if errors_are_final else OutcomeUnknown(said, alone=True)
        return output(result, own.secrets, options.get("max_bytes", MAX_BYTES))

    return call
