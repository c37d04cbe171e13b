"""`executor-pool migrate`."""

import typer

from planner_client.redis.address import Address

from ..ledger import FORMAT, migration
from ..operations.showing import counted
from .options import Namespace, RedisUrl
from .output import say
from .session import on_store

commands = typer.Typer()


@commands.command(rich_help_panel="Operate")
def migrate(redis_url: RedisUrl = None, namespace: Namespace = None) -> None:
    """Upgrade the data of an earlier release in Redis. Stop its workers first. It is safe to run again."""
    converted = on_store(migration.migrate, Address.resolve(redis_url, namespace))
    if converted is None:
        say(f"There is nothing to migrate: the ledger is in format {FORMAT}.")
    else:
        say(f"The ledger is now in format {FORMAT}. Converted {counted(converted, 'action')}.")
