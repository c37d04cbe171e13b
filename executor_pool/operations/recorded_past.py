"""A run's past as the audit tells it, for trying rules on calls that have already been made.

It answers the formulas of judging/questions.py as features/rulings.lua does from runs/past.lua. A test holds the two
to the same answers.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from planner_client.core.results import MILLIONTHS
from planner_client.core.wire import Heard
from planner_client.judging.digests import cut
from planner_client.judging.questions import Formula

_INFINITY, _NAN = float("inf"), float("nan")
_SAID, _STORED = "@", "~"
_EXACT: dict[str, Callable[[float, float], float]] = {
    "*": lambda left, right: left * right / MILLIONTHS,
    "/": lambda left, right: left * MILLIONTHS / right if right else _NAN,
}


class RecordedPast:
    def __init__(self) -> None:
        self.is_untrusted = False
        self.succeeded = Counter[str]()
        self._sources = defaultdict[str, set[str]](set)
        self._messages: list[str] = []
        self._sums, self._unknown_amounts = Counter[str](), Counter[str]()

    def hear(self, heard: Heard) -> None:
        self.is_untrusted |= heard.get("files", False)
        self._messages.append(" ".join(words := cut(heard.get("words", ""))))
        for word in words:
            self._sources[word] = self._sources[word] - {_STORED} | {_SAID}

    def note_returned(self, tool: str, values: str, *, is_trusted: bool) -> None:
        for value in cut(values):
            if _STORED not in self._sources[value]:
                self._sources[value].add(tool if is_trusted else f"!{tool}")

    def note_given(self, values: str) -> None:
        lower, _, others = values.partition(" ")
        digests = cut(others)
        pairs = [*((each,) for each in cut(lower)), *zip(digests[::2], digests[1::2], strict=True)]
        for pair in [pair for pair in pairs if not any(map(self._is_vouched_for, pair))]:
            for digest in pair:
                self._sources[digest].add(_STORED)

    def add_amounts(self, amounts: Mapping[str, int], sign: int) -> None:
        for name, amount in amounts.items():
            self._sums[name] += sign * max(0, amount)
            self._unknown_amounts[name] += sign * (amount < 0)

    def total(self, name: str, own: int) -> tuple[float, float]:
        """The least and the most that it can be."""
        least = self._sums[name] + max(0, own)
        return least, _INFINITY if own < 0 or self._unknown_amounts[name] else least

    def has(self, kind: str, sought: str, tool: str = "") -> bool:
        """`kind` is said, returned or trusted."""
        value, *words = cut(sought) or [""]
        if kind == "returned":
            return not self._sources[value].isdisjoint((tool, f"!{tool}"))
        is_said = bool(words) and any(" ".join(words) in message for message in self._messages)
        return is_said or (kind == "trusted" and any(source[0] not in "@~!" for source in self._sources[value]))

    def _is_vouched_for(self, digest: str) -> bool:
        return any(source[0] not in "~!" for source in self._sources[digest])


def answer(formula: Formula, past: RecordedPast | None, amounts: Mapping[str, int]) -> bool | None:
    """None for unknown. `amounts` are those of the call that is being judged."""
    match formula:
        case bool():
            return formula
        case ["not", inner]:
            return None if (found := answer(inner, past, amounts)) is None else not found
        case ["and" | "or" as word, *parts]:
            answers, decisive = [answer(part, past, amounts) for part in parts], word == "or"
            return decisive if decisive in answers else None if None in answers else not decisive
        case ["<" | "<=" | "==" as sign, left, right]:
            return _compare(sign, *_bounds(left, past, amounts), *_bounds(right, past, amounts))
        case ["untrusted"] if past:
            return past.is_untrusted
        case ["said" | "trusted" | "returned" as kind, _, values, *tool] if past:
            return all(past.has(kind, sought, *tool) for sought in values)
    return None


def _bounds(formula: Any, past: RecordedPast | None, amounts: Mapping[str, int]) -> tuple[float, float]:
    match formula:
        case int() | float():
            return formula, formula
        case ["called", tool] if past:
            return (count := past.succeeded[tool] * MILLIONTHS), count
        case ["total", name] if past:
            return past.total(name, amounts.get(name, 0))
        case [sign, left, right]:
            (low, high), (other_low, other_high) = _bounds(left, past, amounts), _bounds(right, past, amounts)
            if sign in "+-":
                return (low + other_low, high + other_high) if sign == "+" else (low - other_high, high - other_low)
            if low == high and other_low == other_high:
                return (exact := _EXACT[sign](low, other_low)), exact
    return _NAN, _NAN


def _compare(sign: str, low: float, high: float, other_low: float, other_high: float) -> bool | None:
    if sign == "==":
        if low == high and other_low == other_high:
            return low == other_low
        return False if high < other_low or other_high < low else None
    holds, fails = (operator.lt, operator.ge) if sign == "<" else (operator.le, operator.gt)
    return True if holds(high, other_low) else False if fails(low, other_high) else None
