"""`executor-pool demo`: a troublesome HTTP service, tools that call it, and planners that call those."""

from typing import Annotated

import typer

commands = typer.Typer()


@commands.command(rich_help_panel="Try")
def demo(
    stay: Annotated[bool, typer.Option("--stay", help="Stay up afterwards, with Flower, until Ctrl-C.")] = False,
    flower_port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 5555, or a free one.")] = None,
) -> None:
    """Watch real workers cope with a flaky, rate-limited service. Uses its own Redis, and leaves nothing behind."""
    from .play import run_demo

    raise typer.Exit(not run_demo(stay=stay, flower_port=flower_port))
