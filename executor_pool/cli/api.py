"""`executor-pool api`."""

from pathlib import Path
from typing import Annotated

import typer

from planner_client.core.errors import ConfigError

from ..settings import Settings
from .options import Namespace, RedisUrl
from .output import note

commands = typer.Typer()


@commands.command(rich_help_panel="Run")
def api(
    tokens: Annotated[Path, typer.Option(help="A TOML file of planners' and approvers' bearer tokens.")],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    mcp: Annotated[bool, typer.Option("--mcp", help="Also serve MCP, at /mcp.")] = False,
    allowed_host: Annotated[
        list[str] | None, typer.Option(help="For --mcp: a name that clients reach the server by. Repeatable.")
    ] = None,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
) -> None:
    """Serve calls, runs and approvals over HTTP, to programs in any language."""
    from ..access.tokens import Tokens
    from ..toolkit._common import require
    from ..worker import logs

    if allowed_host and not mcp:
        raise ConfigError("--allowed-host goes with --mcp.")
    settings = Settings.load(redis_url=redis_url, namespace=namespace)
    _ = settings.address  # a wrong one is told now, and not to the first planner
    logs.configure(settings.log_format)
    known = Tokens(tokens)
    require("fastapi", "api")
    if mcp:
        require("mcp", "mcp")
    from ..access.pool import Access
    from ..access.serving import listen, serve, url_of
    from ..api.app import make_app
    from ..api.shapes import USUAL_WAIT

    access = Access(settings.redis_url, settings.namespace)
    app, on_leave = make_app(access, known), None
    with listen(host, port) as listener:
        url = url_of(listener)
        if mcp:
            from ..mcp_server import transports

            mcp_app = transports.http_app(access, USUAL_WAIT, known, listener.getsockname()[0], allowed_host or [])
            app, on_leave = transports.beside(mcp_app, app), transports.end_streams
            note(f"Serving MCP at {url}{transports.PATH}")
        note(f"Serving the API at {url}, described at {url}/openapi.json")
        serve(app, listener, access, on_leave)
