"""`executor-pool doctor`."""

import asyncio

import typer

from planner_client.protocol.address import Address
from planner_client.protocol.store import Store

from ..ledger.checkup import Finding, check_all
from .options import AsJson, Namespace, RedisUrl
from .output import console, print_json, say, table, text

commands = typer.Typer()

_STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}


@commands.command(rich_help_panel="Operate")
def doctor(as_json: AsJson = False, redis_url: RedisUrl = None, namespace: Namespace = None) -> None:
    """Check Redis and the workers, and say how to mend what is wrong. Exits with 1 on a problem."""
    address = Address.resolve(redis_url, namespace)
    findings = asyncio.run(_examine(Store(address)))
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


async def _examine(store: Store) -> list[Finding]:
    try:
        return await check_all(store)
    finally:
        await store.close()
