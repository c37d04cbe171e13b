"""The `executor-pool` command."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from planner_client.core.errors import PoolError

from ..settings import check_environment
from . import (
    actions,
    api,
    audit,
    calls,
    decisions,
    demo,
    dev,
    doctor,
    flower,
    mcp,
    migrate,
    policy,
    removal,
    runs,
    status,
    steering,
    usage,
    waits,
    worker,
)
from .output import complain

app = typer.Typer(
    help="Run AI agents' tool calls on a pool of Celery workers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (
    demo,
    dev,
    worker,
    flower,
    api,
    mcp,
    calls,
    actions,
    status,
    runs,
    waits,
    doctor,
    migrate,
    audit,
    decisions,
    removal,
    steering,
    usage,
    policy,
):
    app.add_typer(module.commands)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("executor-pool"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the release.")] = False,
) -> None:
    check_environment()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # or a locale that lacks a character would cost a result
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="executor-pool")
    except PoolError as error:
        complain(str(error))
        sys.exit(1)
