"""The policy's [[rules]]: reading them, and checking them against the tools."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from planner_client.core import codec
from planner_client.core.errors import ConfigError, did_you_mean
from planner_client.judging.catalog import ToolSpec
from planner_client.judging.conditions import Condition
from planner_client.judging.expressions import ABOUT_THE_PAST, CONTEXT_FIELDS, Expression, fits
from planner_client.judging.rules import Rulebook, StoredRule, StoredRules, is_named

from .limits import NAME

PATTERN = re.compile(r"[A-Za-z0-9_.@:*-]{1,128}")
"""A name of a tool or a planner, in which * stands for any text."""

_MOST_RULES = 1000
_Patterns = Annotated[list[Annotated[str, StringConstraints(pattern=f"^{PATTERN.pattern}$")]], Field(min_length=1)]
_REMEDIES = {
    "name": "text of up to 100 characters on one line",
    "tools": 'a list of names, like ["send_email", "crm_*"]',
    "planners": 'a list of planners, like ["support"]',
    "require": 'an expression in quotes, like "amount <= 100"',
    "otherwise": '"deny", "ask" or "log"',
    "role": 'a role under [approvers], like "finance"',
    "message": "text of up to 1,000 characters",
}
_ELSEWHERE = " If it is another registry's, start that one's worker first, without the policy."


class _Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, str_strip_whitespace=True, defer_build=True)

    name: Annotated[str, StringConstraints(pattern=r"^[^\p{C}]{1,100}$")]
    tools: _Patterns
    planners: _Patterns = ["*"]
    require: Annotated[str, Field(min_length=1, max_length=10_000)]
    otherwise: Literal["deny", "ask", "log"] = "deny"
    role: Annotated[str, StringConstraints(pattern=f"^{NAME.pattern}$")] | None = None
    message: Annotated[str, Field(min_length=1, max_length=1000)] | None = None


def parse_rules(given: object, roles: Collection[str]) -> StoredRules:
    """`roles` are those of the same file."""
    if not (isinstance(given, list) and all(isinstance(entry, dict) for entry in given)):
        raise ConfigError("Head each rule with [[rules]], in double brackets.")
    if len(given) > _MOST_RULES:
        raise ConfigError(f"It has {len(given):,} rules, and the limit is {_MOST_RULES:,}.")
    rules: dict[str, StoredRule] = {}
    conditions = []
    for number, entry in enumerate(given, 1):
        try:
            rule = _rule(entry, roles)
            conditions.append(Condition(rule["require"]))
            if rules.setdefault(rule["name"], rule) is not rule:
                raise ConfigError("an earlier rule has this name. Give each a name of its own.")
        except ConfigError as error:
            which = f"the rule {entry['name'][:100]!r}" if isinstance(entry.get("name"), str) else f"rule {number}"
            raise ConfigError(f"In {which}: {error}") from None
    summed = [tool for condition in conditions for tool, _ in condition.totals]
    return StoredRules(
        digest=codec.digest(list(rules.values()))[:8] if rules else "",
        tools=" ".join([*(rule["tools"] for rule in rules.values()), *summed]),
        reads_past=any(condition.reads_past for condition in conditions),
        list=list(rules.values()),
    )


def _rule(entry: dict[str, object], roles: Collection[str]) -> StoredRule:
    try:
        rule = _Rule.model_validate(entry)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        name = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            hint = did_you_mean(name, _REMEDIES) or f" A rule has: {', '.join(_REMEDIES)}."
            raise ConfigError(f"there is no setting {name!r}.{hint}") from None
        raise ConfigError(
            f"{name} {'is missing. It ' * (fault['type'] == 'missing')}must be {_REMEDIES[name]}."
        ) from None
    if rule.role and rule.otherwise == "deny":
        raise ConfigError('role says who is asked, so it needs otherwise = "ask".')
    if rule.role and rule.role not in (*roles, "user"):
        raise ConfigError(f'there is no role {rule.role!r}. Add {rule.role} = ["name"] under [approvers].')
    require = " ".join(line.strip() for line in rule.require.splitlines())
    stored = StoredRule(
        name=rule.name,
        id=codec.digest(rule.name, require, rule.role)[:12],
        tools=" ".join(rule.tools),
        planners=" ".join(rule.planners),
        require=require,
        otherwise=rule.otherwise,
    )
    stored.update(codec.present(role=rule.role, message=rule.message))  # type: ignore[typeddict-item]
    return stored


def check_planners(stored: StoredRules, planners: Collection[str]) -> None:
    """Raises `ConfigError` for a rule that names a planner which can make no call, and so would judge nobody."""
    for rule in stored["list"] if planners and "*" not in planners else ():
        for pattern in rule["planners"].split():
            if not any(fits(planner, pattern) for planner in planners):
                hint = did_you_mean(pattern, planners) or " Give it an entry under [planners.NAME], or take it out."
                raise ConfigError(f"In the rule {rule['name']!r}: there is no planner {pattern!r}.{hint}")


def check_rules(stored: StoredRules, tools: Mapping[str, ToolSpec], others: Collection[str] = ()) -> None:
    """Raises `ConfigError` for a rule that names a missing tool or field. `others` are the names of further tools."""
    book, known = Rulebook(stored), [*(name for name, spec in tools.items() if not spec.hidden), *others]
    for rule, condition in zip(book.rules, book.conditions, strict=True):
        named = {*condition.tools, *(name for name in rule["tools"].split() if "*" not in name)}
        for fault in _missing_tools(named, known, _ELSEWHERE):
            raise ConfigError(f"In the rule {rule['name']!r}: {fault}")
    for fault in misfits(stored, tools):
        raise ConfigError(fault)


def misfits(stored: StoredRules, tools: Mapping[str, ToolSpec]) -> Iterator[str]:
    """A sentence for each field that a rule reads and one of these tools lacks."""
    book = Rulebook(stored)
    for rule, condition in zip(book.rules, book.conditions, strict=True):
        judged = (spec for name, spec in tools.items() if not spec.hidden and is_named(name, rule["tools"]))
        for fault in chain(*(_unreadable(condition, spec) for spec in judged), _missing_amounts(condition, tools)):
            yield f"In the rule {rule['name']!r}: {fault}"


def idle_patterns(stored: StoredRules, tools: Collection[str]) -> list[tuple[str, str]]:
    """The rule's name and the pattern, for each pattern that fits none of the tools."""
    patterns = ((rule["name"], pattern) for rule in stored["list"] for pattern in rule["tools"].split())
    return [(name, pattern) for name, pattern in patterns if not any(fits(tool, pattern) for tool in tools)]


def check_approval(spec: ToolSpec, tools: Mapping[str, ToolSpec]) -> None:
    """Raises `ConfigError` if the tool's `approval` asks about a missing tool or field."""
    if spec.reads_past and (condition := spec.parsed.approval):
        for fault in (*_missing_tools(condition.tools, tools, ""), *_missing_amounts(condition, tools)):
            raise ConfigError(f"Tool {spec.name!r}: in its approval, {fault}")


def _missing_tools(names: Collection[str], tools: Collection[str], remedy: str) -> Iterator[str]:
    for name in sorted(set(names).difference(tools)):
        yield f"there is no tool {name!r}.{did_you_mean(name, tools) or remedy}"


def _missing_amounts(condition: Condition, tools: Mapping[str, ToolSpec]) -> Iterator[str]:
    for (tool, _), amount in condition.totals.items():
        yield from _unreadable(amount, tools[tool]) if tool in tools else ()


def _unreadable(expression: Expression, spec: ToolSpec) -> Iterator[str]:
    names = spec.parsed.schema.names
    for name in sorted(expression.arguments - names):
        meant = f"ctx.{name}" if name in CONTEXT_FIELDS else f"{name}()" if name in ABOUT_THE_PAST else None
        hint = f" Did you mean {meant!r}?" if meant else did_you_mean(name, names)
        yield f"{spec.name} has no argument {name!r}.{hint or ' It has: ' + (', '.join(sorted(names)) or 'none') + '.'}"
    for path in sorted((path for path in expression.paths if path[0] in names), key=str):
        if fault := spec.parsed.schema.fault_in_path(path):
            yield f"in {spec.name}, {fault}"
