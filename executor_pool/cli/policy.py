"""`executor-pool policy`."""

from pathlib import Path
from typing import Annotated

import typer

from planner_client.core import codec
from planner_client.core.errors import ConfigError, RedisUnavailable
from planner_client.judging.catalog import Catalog, ToolSpec
from planner_client.judging.rules import StoredRules

from ..ledger.policy import read_policy, rules_in
from ..operations.operator import Operator
from ..operations.showing import counted
from ..settings import Settings
from ..tools.budgets import TENANTS, in_words
from ..tools.policy import APPROVERS, RULES
from ..tools.registry import tools_of
from ..tools.rules import check_rules, idle_patterns
from .filters import moment
from .loading import load_registry
from .options import AsJson, By, Namespace, Reason, RedisUrl
from .output import print_json, say, to_json
from .session import on_store, operate, operating

commands = typer.Typer()
policy = typer.Typer(help="Check or try a policy file, put it in force, or lift the policy.", no_args_is_help=True)
commands.add_typer(policy, name="policy", rich_help_panel="Operate")

File = Annotated[Path, typer.Argument(envvar="EXECUTOR_POOL_POLICY", help="The policy, in TOML.")]
Modules = Annotated[
    list[str] | None, typer.Option(help="A module of tools to check the rules against, in place of the pool's.")
]

_PAST_TENSES = {"deny": "denied", "ask": "asked about", "log": "logged"}


@policy.command()
def check(file: File, tools: Modules = None, redis_url: RedisUrl = None, namespace: Namespace = None) -> None:
    """Read a policy file, and say what it allows. Redis is needed only to check rules without --tools."""
    entries = read_policy(file)
    if rules := rules_in(entries):
        _check_rules(rules, _specs(tools, redis_url, namespace) if rules["list"] else {})
    for role, names in entries.pop(APPROVERS, {}).items():
        say(f"The role {role}: {', '.join(names)}")
    entries.pop(RULES, None)
    for tenant, budget in sorted(entries.pop(TENANTS, {}).items()):
        say(f"The tenant {tenant}: {in_words(budget)}")
    if not entries:
        say("It names no planner, so it changes only the roles, rules and tenants that it has.")
    for planner, entry in sorted(entries.items()):
        allowed = ", ".join(entry["tools"].split()) if entry["execute"] else ""
        notes = [word for word in ("read_only", "budget", "delegates") if entry.get(word)]
        say(f"{planner}: {allowed or 'no tools'}" + (f" ({', '.join(notes)})" if notes else ""))


def _specs(tools: list[str] | None, redis_url: str | None, namespace: str | None) -> dict[str, ToolSpec]:
    if tools:
        return {name: tool.spec for target in tools for name, tool in tools_of(load_registry(target)).items()}
    remedy = "To check the rules without a pool, name the tools' module with --tools."
    try:
        catalog = on_store(Catalog.load, Settings.load(redis_url=redis_url, namespace=namespace).address)
    except RedisUnavailable as error:
        raise ConfigError(f"{error} {remedy}") from None
    if not catalog.tools:
        raise ConfigError(f"No worker has published any tool yet. {remedy}")
    return catalog.tools


def _check_rules(rules: StoredRules, specs: dict[str, ToolSpec]) -> None:
    check_rules(rules, specs)
    for rule in rules["list"]:
        tools = ", ".join(rule["tools"].split())
        say(f"The rule {rule['name']!r} for {tools}: {rule['require']}; otherwise {rule['otherwise']}")
    for name, pattern in idle_patterns(rules, specs):
        say(f"In the rule {name!r}, {pattern!r} fits no tool, so it judges no call yet.", "yellow")


@policy.command("try")
@operating
async def try_(
    operator: Operator,
    file: File,
    since: Annotated[str, typer.Option(help="Calls since: an age such as 2h, or a date and time.")] = "7d",
    as_json: AsJson = False,
) -> None:
    """Say what a policy would have denied or asked, from the audit. Nothing changes."""
    trials = await operator.try_policy(file, since=moment("--since", since))
    if as_json:
        print_json(trials)
        return
    for trial in trials:
        unsure = f" The audit cannot tell for {trial.unsure:,}." if trial.unsure else ""
        verdict = f"would have {_PAST_TENSES[trial.otherwise]} {trial.failed:,} of {counted(trial.judged, 'call')}."
        say(f"{trial.name}: {verdict}{unsure}", "yellow" if trial.failed else "")
        for action_id in trial.examples:
            record = await operator.show(action_id)
            say(f"  {action_id}  {record.tool} {codec.clean(to_json(record.arguments), 200)}")
    if not any(trial.judged for trial in trials):
        say("The audit has no call since then that this policy applies to.")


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
