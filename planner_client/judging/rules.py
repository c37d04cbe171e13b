"""The policy's rules, as whoever judges a call gets them with the catalog."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NotRequired, TypedDict

from .conditions import Condition, total_name
from .expressions import Expression, fits


class StoredRule(TypedDict):
    name: str
    id: str
    """It changes with what the rule demands, so that an approval covers only the rule that asked."""
    tools: str
    """Patterns, separated by spaces. So is `planners`."""
    planners: str
    require: str
    otherwise: Literal["deny", "ask", "log"]
    role: NotRequired[str]
    message: NotRequired[str]


class StoredRules(TypedDict):
    digest: str
    tools: str
    """The patterns of all tools that a rule judges or sums."""
    reads_past: bool
    list: Sequence[StoredRule]


def is_named(name: str, patterns: str) -> bool:
    return any(fits(name, pattern) for pattern in patterns.split())


@dataclass(frozen=True)
class Demands:
    """All that the rules want to know of one planner's calls of one tool."""

    conditions: list[tuple[int, Condition]]
    """Each with its rule's number, from 1."""
    amounts: dict[str, Expression]
    """By the name of the total that each adds to."""
    is_covered: bool
    """The ledger accepts no such call that has not been put to the rules."""

    @cached_property
    def arguments(self) -> set[str]:
        readers = [*(condition for _, condition in self.conditions), *self.amounts.values()]
        return {name for reader in readers for name in reader.arguments}


class Rulebook:
    """Says which rules concern a call. Its methods raise `ConfigError` for a rule of a later release."""

    def __init__(self, stored: StoredRules | None, approvals: Iterable[str] = ()) -> None:
        """`approvals` are the tools' `approval` options that ask about the past."""
        self.rules: Sequence[StoredRule] = (stored["list"] or []) if stored else []
        self.digest, self._covered = (stored["digest"], stored["tools"]) if stored else ("", "")
        self._approvals = list(approvals)
        self.reads_past = bool(self._approvals or (stored and stored["reads_past"]))
        self.is_empty = not (self.rules or self._approvals)
        self._demands: dict[tuple[str, str], Demands] = {}

    @cached_property
    def conditions(self) -> list[Condition]:
        return [Condition(rule["require"]) for rule in self.rules]

    @cached_property
    def _totals(self) -> dict[tuple[str, str], Expression]:
        conditions = [*self.conditions, *map(Condition, self._approvals)]
        return {summed: amount for condition in conditions for summed, amount in condition.totals.items()}

    def demands(self, tool: str, planner: str) -> Demands:
        if (found := self._demands.get((tool, planner))) is None:
            conditions = [
                (number, condition)
                for number, (rule, condition) in enumerate(zip(self.rules, self.conditions, strict=True), 1)
                if is_named(tool, rule["tools"]) and is_named(planner, rule["planners"])
            ]
            amounts = {total_name(*summed): amount for summed, amount in self._totals.items() if summed[0] == tool}
            found = self._demands[tool, planner] = Demands(conditions, amounts, is_named(tool, self._covered))
        return found


NO_RULES = Rulebook(None)
