"""`executor-pool mcp`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from planner_client.core.calls import Call, check_label, check_planner
from planner_client.core.codec import present
from planner_client.core.errors import ConfigError

from ..settings import Settings
from .options import Namespace, RedisUrl
from .output import note

commands = typer.Typer()

_PORT = 8765


@commands.command(rich_help_panel="Run")
def mcp(
    planner: Annotated[str | None, typer.Option(help="Over stdio, the planner to act as. Default: mcp.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Over stdio, the tenant of every call.")] = None,
    user: Annotated[str | None, typer.Option(help="Over stdio, the user of every call.")] = None,
    run: Annotated[str | None, typer.Option(help="Over stdio, the id of the run of every call.")] = None,
    http: Annotated[bool, typer.Option("--http", help="Serve streamable HTTP at /mcp, not stdio.")] = False,
    tokens: Annotated[Path | None, typer.Option(help="For --http: a TOML file of planners' bearer tokens.")] = None,
    host: Annotated[str | None, typer.Option(help="For --http. Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help=f"For --http. Default: {_PORT}.")] = None,
    allowed_host: Annotated[
        list[str] | None, typer.Option(help="For --http: a name that clients reach the server by. Repeatable.")
    ] = None,
    wait: Annotated[float, typer.Option(min=0, max=3600, help="Seconds until a call answers with an id.")] = 25,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
) -> None:
    """Serve the pool's tools over MCP, to planners in any language."""
    from ..access.identity import Identity
    from ..access.tokens import Tokens
    from ..toolkit._common import require
    from ..worker import logs

    if not http and (tokens or host or allowed_host or port is not None):
        raise ConfigError("--tokens, --host, --port and --allowed-host go with --http.")
    if http and (planner or not tokens):
        raise ConfigError("Over HTTP a bearer token names the planner: give --tokens FILE, and no --planner.")
    if http and (tenant, user, run) != (None, None, None):
        raise ConfigError("--run, --tenant and --user are for stdio. Over HTTP, bind the token, and use _meta.")
    if run is not None:
        check_label("A run's id", run)
    Call("", tenant=tenant, user=user)
    check_planner(planner := "mcp" if planner is None else planner)
    settings = Settings.load(redis_url=redis_url, namespace=namespace)
    _ = settings.address  # a wrong one is told now, and not to the first planner
    known = Tokens(tokens) if tokens else None
    require("mcp", "mcp")
    from ..access.pool import Access
    from ..access.serving import listen, serve, url_of
    from ..mcp_server import transports

    logs.configure(settings.log_format)
    access = Access(settings.redis_url, settings.namespace)
    if known is None:
        identity = Identity("planner", planner, (tenant,) if tenant else None)
        asyncio.run(transports.serve_stdio(access, wait, identity, present(user=user, run=run)))
        return
    with listen(host or "127.0.0.1", _PORT if port is None else port) as listener:
        app = transports.http_app(access, wait, known, listener.getsockname()[0], allowed_host or [])
        note(f"Serving MCP at {url_of(listener)}{transports.PATH}")
        serve(app, listener, access, transports.end_streams)
