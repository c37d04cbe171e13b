"""Puts one call to the rules, as far as its arguments decide them. The ledger answers the rest."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.results import MILLIONTHS
from ..core.wire import Checks
from .catalog import Catalog, ToolSpec
from .conditions import DIGESTS, Condition
from .expressions import Expression, Unworkable, number
from .questions import UNKNOWN, Formula, Question, as_truth, negated
from .terms import Judge

_APPROVAL = 0  # stands for the tool's own `approval` among the rules' numbers
_LARGEST_AMOUNT = 10**15


def left_to_worker(catalog: Catalog, spec: ToolSpec, action: Mapping[str, Any]) -> set[str]:
    """The arguments that rules read, and whose values only the tool's own code can tell."""
    if catalog.rules.is_empty or not spec.interpreted:
        return set()
    read = (name for tool in _tools_of(action) for name in catalog.rules.demands(tool, action["planner"]).arguments)
    return set(spec.interpreted).intersection(read)


def _tools_of(action: Mapping[str, Any]) -> tuple[str, ...]:
    """A call that has fallen back is held to the rules of both tools."""
    return (action["tool"], action["via"]) if "via" in action else (action["tool"],)


def checks_of(catalog: Catalog, action: Mapping[str, Any], judges: Sequence[Judge]) -> Checks | None:
    """None if no rule concerns the call. The first judge has the catalog's terms; of the others, `approval` counts."""
    book, judge = catalog.rules, judges[0]
    checks, amounts, is_covered = [], {}, False
    for tool in _tools_of(action):
        demands, spec = book.demands(tool, action["planner"]), catalog.tools.get(tool, judge.spec)
        is_covered = is_covered or demands.is_covered or bool(spec.reads_past)
        for rule, condition in demands.conditions:
            if (formula := _formula(condition, judge, spec.parsed.schema.names)) is not True:
                checks.append((rule, formula))
        for name, amount in demands.amounts.items():
            amounts[name] = _amount(amount, judge)
    for each in [each for each in judges if each.spec.reads_past]:
        is_covered = True
        if isinstance(question := each.approval_question(), Question):
            checks.append((_APPROVAL, as_truth(negated(question))))
    may_store = book.reads_past and judge.spec.effect != "read" and judge.spec.program is None and "run_id" in action
    if not (is_covered or amounts or may_store):
        return None
    found = Checks(version=book.digest + action.get("via", ""))
    if checks:
        found["checks"] = checks
    if amounts:
        found["amounts"] = amounts
    if may_store:
        found["given"] = judge.scope[DIGESTS].given(judge.values.values())
    return found


def _formula(condition: Condition, judge: Judge, names: set[str]) -> Formula:
    if not condition.arguments <= names:  # a deploy has renamed what the rule reads
        return UNKNOWN
    try:
        return as_truth(condition(judge.scope))
    except Unworkable:
        return UNKNOWN


def _amount(expression: Expression, judge: Judge) -> int:
    """In millionths, or -1 for what cannot be summed. A negative amount would make room under a total."""
    try:
        amount = number(expression(judge.scope))
    except Unworkable:
        return -1
    is_fit = 0 <= amount < _LARGEST_AMOUNT and not judge.secret_names & expression.arguments
    return math.ceil(amount * MILLIONTHS) if is_fit else -1
