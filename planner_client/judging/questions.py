"""Questions about a run's past, which only the ledger can answer.

An expression such as `amount < 100 or trusted(to)` is worked out as far as the arguments allow. What is left is a
formula, which features/rulings.lua answers in the same operation that accepts the call:

    true, false, ["?"]                      ["?"] has no answer
    ["not", f], ["and", f...], ["or", f...]
    ["<", a, b], ["<=", a, b], ["==", a, b]
    ["said" | "trusted", label, values], ["returned", label, values, tool]
    ["untrusted"]

A number is one of millionths, or ["called", tool], ["total", name], or ["+" | "-" | "*" | "/", a, b].
`values` are as `Digests.sought` gives them, and `label` is how the rule spells them.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from ..core.results import MILLIONTHS

Formula = Any
UNKNOWN: Formula = ["?"]


class Question:
    """The value of an expression that depends on the run's past."""

    __slots__ = ("formula", "is_number")

    def __init__(self, *formula: Any, is_number: bool = False) -> None:
        self.formula: Formula = list(formula)
        self.is_number = is_number

    def __bool__(self) -> bool:
        raise TypeError("Only the ledger can answer a question.")


def as_truth(value: Any) -> Formula:
    if not isinstance(value, Question):
        return bool(value)
    return ["not", ["==", value.formula, 0]] if value.is_number else value.formula


def as_number(value: Question | Decimal) -> Formula:
    return value.formula if isinstance(value, Question) else float(value * MILLIONTHS)


def negated(value: Any) -> Question | bool:
    return Question("not", as_truth(value)) if isinstance(value, Question) else not value


def joined(word: str, values: Iterable[Any]) -> Question | bool:
    """The values with "and" or "or" between them."""
    decisive, left = word == "or", []
    for value in values:
        if isinstance(value, Question):
            left.append(as_truth(value))
        elif bool(value) is decisive:
            return decisive
    if not left:
        return not decisive
    return Question(word, *left) if left[1:] else Question(*left[0])
