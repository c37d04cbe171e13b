"""`executor-pool worker`."""

import os
from enum import StrEnum
from typing import Annotated

import typer

from planner_client.core.errors import ConfigError

from ..settings import Settings
from .loading import load_registry
from .options import Namespace, RedisUrl, Tools

commands = typer.Typer()


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@commands.command(rich_help_panel="Run")
def worker(
    tools: Tools,
    concurrency: Annotated[int | None, typer.Option("--concurrency", "-c", min=1, help="Slots. Default: 64.")] = None,
    queues: Annotated[str, typer.Option("--queues", "-Q", help="Serve these queues' tools, as a,b.")] = "default",
    processes: Annotated[
        int | None, typer.Option(min=1, help="Processes for isolation='process' tools. Default: one for each core.")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Serve only tools with effect='read'.")] = False,
    grace: Annotated[
        float | None,
        typer.Option(min=0, help="Seconds to finish calls on SIGTERM; a write gets its timeout. Default: 25."),
    ] = None,
    name: Annotated[str | None, typer.Option("--name", "-n", help="The Celery node's name.")] = None,
    loglevel: Annotated[LogLevel, typer.Option("--loglevel", "-l", case_sensitive=False)] = LogLevel.INFO,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
    isolated: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run a Celery worker that serves a registry's tools. Start more to share the load."""
    from ..worker.app import create_app
    from ..worker.node import select_tools
    from ..worker.second_node import SecondNode, follow_first_node

    # Through the environment, so that the tools module and a second node see them too.
    flags = {"redis_url": redis_url, "namespace": namespace, "grace_seconds": grace, "read_only": read_only or None}
    os.environ.update({f"EXECUTOR_POOL_{key.upper()}": str(flag) for key, flag in flags.items() if flag is not None})
    settings = Settings.load()
    registry = load_registry(tools, settings.address)
    names = [queue.strip() for queue in queues.split(",")]
    in_threads, in_processes = (select_tools(registry, names, settings, isolated=apart) for apart in (False, True))
    if not (in_threads or in_processes):
        kind = "read tool" if settings.read_only else "tool"
        raise ConfigError(f"{tools} has no {kind} in the queue {queues}. Register one, or choose others with --queues.")
    name = name or f"pool-{os.getpid()}"
    prefork = isolated or not (in_threads or registry.listings.awaited)  # only a node with threads can gain tools
    if isolated:
        follow_first_node()
    app = create_app(registry)
    node = app.Worker(
        hostname=_node_name(name),
        pool_cls="prefork" if prefork else "threads",
        concurrency=(processes or os.cpu_count()) if prefork else concurrency,
        queues=names,
        loglevel=loglevel.upper(),
        quiet=True,
        without_mingle=True,
        without_gossip=True,
        has_second_node=True,
    )
    second = [tools, "--isolated", "-Q", queues, "-n", f"isolated-{name}", "-l", loglevel]
    second += ["--processes", str(processes)] if processes else []
    assert app.pool_node
    with SecondNode(second, app.pool_node.departure) as second_node:
        app.pool_node.on_more_isolated = second_node.renew
        if in_processes and not prefork:
            second_node.renew()
        node.start()
    raise typer.Exit(node.exitcode or int(second_node.has_failed))


def _node_name(name: str) -> str:
    from celery.utils.nodenames import gethostname, host_format

    return str(host_format(name if "@" in name else f"{name}@{gethostname()}"))
