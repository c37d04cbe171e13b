"""`executor-pool policy`."""

from pathlib import Path
from typing import Annotated

import typer

from ..ledger.policy import read_policy
from ..operations.operator import Operator
from ..tools.budgets import TENANTS, in_words
from ..tools.policy import APPROVERS, RULES
from .options import By, Namespace, Reason, RedisUrl
from .output import say
from .session import operate

commands = typer.Typer()
policy = typer.Typer(help="Check a policy file, put it in force, or lift the policy.", no_args_is_help=True)
commands.add_typer(policy, name="policy", rich_help_panel="Operate")

File = Annotated[Path, typer.Argument(envvar="EXECUTOR_POOL_POLICY", help="The policy, in TOML.")]


@policy.command()
def check(file: File) -> None:
    """Read a policy file, without Redis, and say what it allows."""
    entries = read_policy(file)
    for role, names in entries.pop(APPROVERS, {}).items():
        say(f"The role {role}: {', '.join(names)}")
    entries.pop(RULES, None)
    for tenant, budget in sorted(entries.pop(TENANTS, {}).items()):
        say(f"The tenant {tenant}: {in_words(budget)}")
    if not entries:
        say("It names no planner, so it changes only the roles, rules and tenants that it has.")
    for planner, rules in sorted(entries.items()):
        tools = ", ".join(rules["tools"].split()) if rules["execute"] else ""
        notes = [word for word in ("read_only", "budget", "delegates") if rules.get(word)]
        say(f"{planner}: {tools or 'no tools'}" + (f" ({', '.join(notes)})" if notes else ""))


@policy.command()
def apply(
    file: File, by: By = None, reason: Reason = None, redis_url: RedisUrl = None, namespace: Namespace = None
) -> None:
    """Put a policy in force for the whole pool, at once."""

    async def put_in_force(operator: Operator) -> None:
        changed = await operator.set_policy(file, by=by, reason=reason)
        say("The policy is now in force." if changed else "This policy was already in force.")
        for refusal in filter(None, (each.refusal for each in await operator.schedules())):
            say(refusal, "yellow")

    operate(put_in_force, redis_url, namespace)


@policy.command()
def lift(by: By = None, reason: Reason = None, redis_url: RedisUrl = None, namespace: Namespace = None) -> None:
    """Remove the policy, so that every planner may call every tool."""
    changed = operate(lambda operator: operator.set_policy(None, by=by, reason=reason), redis_url, namespace)
    say("The policy is lifted." if changed else "There was no policy.")
