"""The policy file: what each planner may do, who approves, the rules for calls and tenants' budgets."""

import re
import tomllib
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from planner_client.core.calls import check_label, check_planner
from planner_client.core.codec import present
from planner_client.core.errors import ConfigError, did_you_mean

from .budgets import TENANTS, Figures, figures_of
from .limits import NAME
from .rules import PATTERN, check_planners, parse_rules

APPROVERS, RULES = "[approvers]", "[rules]"
"""The roles and the rules stand among the planners' entries under these names, which no planner can have."""

_Shape = TypeVar("_Shape", bound=BaseModel)
_Amount = Annotated[float, Field(ge=0, lt=1e8)]
# tomllib takes memory by the square of a key's length.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){100}""")
_REMEDIES = {
    "tools": 'a list of names, like ["search", "crm_*"]',
    "delegates": 'a list of planners, like ["researcher"]',
    "read_only": "true or false, without quotes",
    "execute": "true or false, without quotes",
    "weight": "a number from 0.01 to 1000",
    "budget": 'a table, like { calls = 1000, per = "day" }',
    "calls": "a whole number from 0 up, without quotes",
    "cost": "a number from 0 up, without quotes",
    "seconds": "a number from 0 up, without quotes",
    "per": 'a period, like "month", "day" or "10min"',
}


class _Budget(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    calls: Annotated[int, Field(ge=0, lt=10**8)] | None = None
    cost: _Amount | None = None
    seconds: _Amount | None = None
    per: str | None = None


class _Tenant(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    budget: _Budget | None = None


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    tools: list[str] | None = None
    read_only: bool = False
    execute: bool = True
    delegates: list[str] = []
    weight: Annotated[float, Field(ge=0.01, le=1000)] = 1
    budget: _Budget | None = None


def parse_policy(text: str) -> dict[str, dict[str, Any]]:
    """Each planner's rules, as policy.lua and budgets.lua read them, and any roles, rules and tenants."""
    too_deep = ConfigError(
        "It is nested too deeply. A policy has [planners.NAME] headings, and plain rules under each."
    )
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"It is not valid TOML: {error}. {_syntax_hint(text, str(error))}") from None
    except ValueError:
        raise ConfigError("It holds a number that is too long to read.") from None
    for name in document.keys() - {"planners", "approvers", "rules", "tenants"}:
        raise ConfigError(
            f"{name!r} has no meaning at the top. "
            "Each entry is headed [planners.NAME], [tenants.NAME], [approvers] or [[rules]]."
        )
    planners = document.get("planners", {})
    if ("planners" in document or not document) and not (planners and isinstance(planners, dict)):
        raise ConfigError('It names no planner. Add [planners.NAME], or [planners."*"] for all others.')
    rules = {APPROVERS: _roles(document["approvers"])} if "approvers" in document else {}
    if "rules" in document:
        stored = parse_rules(document["rules"], rules.get(APPROVERS, ()))
        check_planners(stored, planners)
        rules[RULES] = dict(stored)
    if "tenants" in document:
        rules[TENANTS] = _tenants(document["tenants"])
    for name, given in planners.items():
        try:
            rules[name] = _rules(name, given)
        except ConfigError as error:
            raise ConfigError(f"In [planners.{name}]: {error}") from None
    return rules


def _tenants(given: object) -> dict[str, Figures]:
    """An entry without a budget has none, whatever "*" has."""
    if not isinstance(given, dict) or (isinstance(given.get("budget"), dict) and "budget" not in given["budget"]):
        raise ConfigError('Head each tenant\'s budget [tenants.NAME], or [tenants."*"] for all others.')
    budgets = {}
    for name, entry in given.items():
        try:
            check_label("a tenant", name)
            if name != name.strip() or ("*" in name and name != "*"):
                raise ConfigError('write the name whole, with no space around it. Only "*" stands for others.')
            budget = _entry(_Tenant, "tenants", entry).budget
            budgets[name] = _budget(budget) if budget else {}
        except ConfigError as error:
            raise ConfigError(f"In [tenants.{name}]: {error}") from None
    return budgets


def _roles(given: object) -> dict[str, Any]:
    if not (isinstance(given, dict) and given):
        raise ConfigError('[approvers] must name at least one role, like finance = ["on-call"].')
    for role, names in given.items():
        if role == "user":
            raise ConfigError("In [approvers]: 'user' stands for each call's own user. Give this role another name.")
        if role.lower() in _Entry.model_fields:
            raise ConfigError(f"In [approvers]: {role!r} is a planner's rule. Move it under its [planners.NAME].")
        if not (
            NAME.fullmatch(role)
            and isinstance(names, list)
            and names
            and all(isinstance(name, str) and name.strip() for name in names)
        ):
            raise ConfigError(
                f'In [approvers]: {role!r} must be a name with a list of people, like finance = ["on-call"].'
            )
    return {role: [name.strip() for name in names] for role, names in given.items()}


def _syntax_hint(text: str, error: str) -> str:
    """Quotes the line with escapes, which shows up a curly quote or a no-break space."""
    if at := re.search(r"at line (\d+)", error):
        line = text.split("\n")[int(at[1]) - 1]
        return f'The line is {line[:200]!a}. Write rules as name = ["text"], with plain spaces and straight quotes.'
    return "A bracket or a quote is left open."


def _rules(name: str, given: object) -> dict[str, Any]:
    if name != "*":
        check_planner(name)
    entry = _entry(_Entry, "planners", given)
    if entry.tools is None and entry.execute and not entry.read_only:
        raise ConfigError('it allows nothing. Give it tools = ["..."], read_only = true or execute = false.')
    if entry.tools and not entry.execute:
        raise ConfigError("it lists tools, but execute = false lets it call none. Remove one of the two.")
    for pattern in (*(entry.tools or ()), *entry.delegates):
        if not PATTERN.fullmatch(pattern):
            raise ConfigError(f"{pattern!r} is not a name. Put each in quotes of its own; * stands for any text.")
    return present(
        tools="*" if entry.tools is None else " ".join(entry.tools),
        delegates=" ".join(entry.delegates),
        execute=entry.execute,
        read_only=entry.read_only,
        weight=entry.weight,
        budget=entry.budget and _budget(entry.budget),
    )


def _entry(shape: type[_Shape], heading: str, given: object) -> _Shape:
    try:
        return shape.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
    path = [step for step in fault["loc"] if isinstance(step, str)]
    if not path:
        raise ConfigError("it must be a table of rules, under a heading of its own.")
    if fault["type"] != "extra_forbidden":
        raise ConfigError(f"{'.'.join(path)} must be {_REMEDIES[path[-1]]}.")
    known = (_Budget if len(path) > 1 else shape).model_fields
    dotted = f' A name with a dot needs quotes: [{heading}."a.b"].' if isinstance(fault["input"], dict) else ""
    hint = did_you_mean(path[-1], known) or dotted or f" The rules are: {', '.join(known)}."
    raise ConfigError(f"there is no rule {'.'.join(path)!r}.{hint}")


def _budget(budget: _Budget) -> Figures:
    figures = figures_of(budget.calls, budget.cost, budget.seconds, budget.per)
    if figures.keys() <= {"period"}:
        raise ConfigError("its budget limits nothing. Give it calls, cost or seconds.")
    return figures
