"""Planners' and tenants' budgets, between the words that people write and the figures that the ledger holds."""

import math
from collections.abc import Mapping
from typing import Any

from planner_client.core.calls import Budget, amounts_of
from planner_client.core.errors import ConfigError, did_you_mean
from planner_client.core.results import MILLIONTHS
from planner_client.judging.limits import format_window, parse_duration

TENANTS, TENANT = "[tenants]", "[tenant] "
"""Among the policy's entries: the name of the tenants' budgets, and in Redis what comes before each tenant's name."""

Figures = dict[str, int | str]
"""Any of `calls`, `cost` in millionths, `ms` and `period`. False lifts one."""

_MONTH, _EVER = "month", "ever"


def figures_of(calls: float | None, cost: float | None, seconds: float | None, per: str | None) -> Figures:
    """Of those that are given. An infinite amount lifts its figure."""
    given = {"calls": calls, "cost": cost, "ms": seconds}
    if any(isinstance(most, bool) for most in given.values()):
        raise ConfigError("A budget's figures are numbers. To lift one, give math.inf.")
    lifted = {name: False for name, most in given.items() if most == math.inf}
    finite = [None if name in lifted else most for name, most in given.items()]
    amounts = amounts_of(Budget(calls=finite[0], cost=finite[1], seconds=finite[2]))  # type: ignore[arg-type]
    return {**amounts, **lifted, **({} if per is None else {"period": _period(per)})}


def in_words(figures: Mapping[str, Any]) -> str:
    """Like "1,000 calls, 50 in cost per month"."""
    units = (("calls", 1, "calls"), ("cost", MILLIONTHS, "in cost"), ("ms", 1000, "s of tool time"))
    amounts = ", ".join(f"{figures[name] / size:,.14g} {unit}" for name, size, unit in units if name in figures)
    period = figures.get("period")
    return f"{amounts} {f'per {period_name(period)}' if period else 'in all'}" if amounts else "no budget"


def period_name(period: int | str | None) -> str:
    return format_window(1, period).removeprefix("1/") if period and isinstance(period, int) else str(period or _EVER)


def _period(per: str) -> int | str:
    word = str(per).strip().lower()
    if word in (_MONTH, _EVER):
        return word == _MONTH and word
    try:
        return parse_duration(word)
    except ConfigError:
        hint = did_you_mean(word, (_MONTH, "day", "hour", _EVER))
        raise ConfigError(f"{per!r} is not a period.{hint} Write it like 'month', 'day', '10min' or 'ever'.") from None
