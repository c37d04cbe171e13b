"""`executor-pool usage` and `budget`."""

import math
from datetime import UTC, datetime
from typing import Annotated

import typer

from planner_client.core.errors import ConfigError

from ..audit.usage import Usage, groupings, total_of
from ..ledger.budgets import TenantBudget
from ..operations.operator import Operator
from ..operations.reports import exact
from ..operations.showing import month_span, spent_in_words
from .filters import moment
from .options import AsJson, By, Reason
from .output import note, print_json, print_rows, say, when
from .session import operating

commands = typer.Typer()

_LONGEST_LAG_SECONDS = 5


@commands.command(rich_help_panel="Call and look")
@operating
async def usage(
    operator: Operator,
    by: Annotated[
        list[str] | None, typer.Option("--by", help="tenant (the default), user, planner, tool or day; or several.")
    ] = None,
    month: Annotated[str | None, typer.Option(help="A month in UTC, like 2030-01. Default: this one.")] = None,
    since: Annotated[str | None, typer.Option(help="In place of a month: an age such as 7d, or a date.")] = None,
    until: Annotated[str | None, typer.Option(help="Before this: an age, or a date and time.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    planner: Annotated[str | None, typer.Option(help="Only this planner's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Sum up calls, tokens and cost from the audit, for tools and models together."""
    names = groupings([word.strip().lower() for words in by or ["tenant"] for word in words.split(",")])
    began, ended = _span(month, since, until)
    groups = await operator.usage(by=names, since=began, until=ended, tenant=tenant, user=user, planner=planner)
    if as_json:
        print_json(groups)
    elif groups:
        rows = [[*(getattr(each, name) or "-" for name in names), *_amounts(each)] for each in groups]
        total = ["total", *[""] * (len(names) - 1), *_amounts(total_of(groups))]
        print_rows([*names, "calls", "tokens", "cost", "of models"], [*rows, total])
    else:
        say("The audit has no usage in that time.")
    note(f"From {_in_utc(began) or 'the start'} until {_in_utc(ended) or 'now'}.")
    await _note_what_is_missing(operator, began or 0, ended or math.inf)


@commands.command(rich_help_panel="Operate")
@operating
async def budget(
    operator: Operator,
    tenant: Annotated[str | None, typer.Argument(help="A tenant, or '*' for each that the policy lacks.")] = None,
    calls: Annotated[str | None, typer.Option(metavar="N", help="The most calls; 'none' lifts it.")] = None,
    cost: Annotated[str | None, typer.Option(metavar="N", help="The most cost, of tools and models.")] = None,
    seconds: Annotated[str | None, typer.Option(metavar="N", help="The most time in tools.")] = None,
    per: Annotated[str | None, typer.Option(help="The period: month, day, 10min and so on, or ever.")] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the policy's figures.")] = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Show tenants' budgets, or change one at once. A change outlasts the policy's, until --reset."""
    changes = any(given is not None for given in (calls, cost, seconds, per))
    if changes and reset:
        raise ConfigError("--reset takes no new figures. Give one or the other.")
    if not (changes or reset):
        budgets = await operator.budgets(None if tenant is None else [tenant])
    elif tenant is None:
        raise ConfigError("Name the tenant, like: executor-pool budget acme --cost 50 --per month")
    elif reset:
        budgets = [await operator.reset_budget(tenant, by=by, reason=reason)]
    else:
        most = {name: _most(name, given) for name, given in (("calls", calls), ("cost", cost), ("seconds", seconds))}
        budgets = [await operator.set_budget(tenant, **most, per=per, by=by, reason=reason)]
    if as_json:
        print_json(budgets)
    elif budgets:
        print_rows(("tenant", "budget", "spent", "renews", "notes"), map(_budget_row, budgets))
    else:
        say("No tenant has a budget.")


def _span(month: str | None, since: str | None, until: str | None) -> tuple[float | None, float | None]:
    if since is None and until is None:
        began, ended = month_span(month or f"{datetime.now(UTC):%Y-%m}")
        return began.timestamp(), ended.timestamp()
    if month:
        raise ConfigError("Give --month, or --since and --until, and not both.")
    return None if since is None else moment("--since", since), None if until is None else moment("--until", until)


def _in_utc(seconds: float | None) -> str:
    return "" if seconds is None else f"{datetime.fromtimestamp(max(0, seconds), UTC):%Y-%m-%d %H:%M} UTC"


def _amounts(used: Usage) -> list[str]:
    return [f"{used.calls:,}", f"{used.tokens:,}", exact(used.cost), exact(used.model_cost)]


async def _note_what_is_missing(operator: Operator, began: float, ended: float) -> None:
    status = await operator.audit_status()
    if status.behind_seconds > _LONGEST_LAG_SECONDS and (status.recorded_until or 0) < ended:
        note(f"What came after {when(status.recorded_until) or 'the start'} is not recorded yet.", "yellow")
    if any((gap.since or 0) < ended and gap.until > began for gap in status.gaps):
        note("The audit has a gap in that time, so more may have been used. See `audit status`.", "yellow")


def _most(name: str, given: str | None) -> float | None:
    try:
        return None if given is None else math.inf if given.lower() == "none" else float(given)
    except ValueError:
        raise ConfigError(f"--{name} takes a number such as 1000 or 2.5, or 'none', not {given!r}.") from None


def _budget_row(budget: TenantBudget) -> tuple[str, ...]:
    notes = ["used up"] * ((budget.share or 0) >= 1) + ["overridden"] * budget.overridden
    return budget.tenant, budget.summary, spent_in_words(budget), _in_utc(budget.renews_at), ", ".join(notes)
