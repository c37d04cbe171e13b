"""`executor-pool doctor`."""

import typer

from planner_client.redis.address import Address

from ..ledger.checkup import check_all
from .options import AsJson, Namespace, RedisUrl
from .output import console, print_json, say, table, text
from .session import on_store

commands = typer.Typer()

_STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}


@commands.command(rich_help_panel="Operate")
def doctor(as_json: AsJson = False, redis_url: RedisUrl = None, namespace: Namespace = None) -> None:
    """Check Redis and the workers, and say how to mend what is wrong. Exits with 1 on a problem."""
    address = Address.resolve(redis_url, namespace)
    findings = on_store(check_all, address)
    if as_json:
        print_json(findings)
    else:
        say(f"Namespace {address.namespace} at {address.shown}", "bold")
        rows = [
            (
                text(found.level, _STYLES[found.level]),
                found.check,
                "\n".join(filter(None, (found.message, found.remedy))),
            )
            for found in findings
        ]
        console.print(table(("", "check", "finding"), rows))
    raise typer.Exit(any(found.level == "problem" for found in findings))
