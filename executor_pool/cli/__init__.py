"""The `executor-pool` command."""

import io
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from planner_client.core.errors import PoolError

from ..settings import check_environment

_SERVERS = ("demo", "dev", "worker", "flower", "api", "mcp")
"""Each of these modules has one command, of its own name."""
_MODULES = (
    *_SERVERS,
    *("calls", "actions", "status", "runs", "waits", "doctor", "migrate"),
    *("audit", "decisions", "removal", "steering", "usage", "policy"),
)


def make_app(modules: Sequence[str] = _MODULES) -> typer.Typer:
    """The command, with the subcommands of these modules in this order."""
    app = typer.Typer(
        help="Run AI agents' tool calls on a pool of Celery workers.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name in modules:
        app.add_typer(import_module(f".{name}", __name__).commands)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(version("executor-pool"))
        raise typer.Exit


def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the release.")] = False,
) -> None:
    check_environment()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # or a locale that lacks a character would cost a result
        sys.stdout.reconfigure(encoding="utf-8")
    server = [word for word in sys.argv[1:2] if word in _SERVERS]  # which starts sooner without the other commands
    try:
        make_app(server or _MODULES)(prog_name="executor-pool")
    except PoolError as error:
        from .output import complain

        complain(str(error))
        sys.exit(1)
