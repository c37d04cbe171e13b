"""Conditions: expressions that can ask about a run's past, as rules and `approval=` do."""

import ast
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

from ..core.errors import ConfigError
from .digests import leaves_of
from .expressions import ABOUT_THE_PAST, Compiled, Expression, Scope, Unworkable, number
from .questions import UNKNOWN, Formula, Question, as_number, joined, negated

DIGESTS = "[digests]"
"""The pool's `Digests` stand in a scope under this name, which no expression can read."""

_MOST_SOUGHT = 1000
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_COMPARISONS: dict[type, Callable[[Formula, Formula], Formula]] = {
    ast.Lt: lambda left, right: ["<", left, right],
    ast.LtE: lambda left, right: ["<=", left, right],
    ast.Gt: lambda left, right: ["<", right, left],
    ast.GtE: lambda left, right: ["<=", right, left],
    ast.Eq: lambda left, right: ["==", left, right],
    ast.NotEq: lambda left, right: ["not", ["==", left, right]],
}
_EXAMPLES = {
    "said": "said(to)",
    "trusted": "trusted(to)",
    "returned": "returned(order_id, 'list_orders')",
    "untrusted": "untrusted()",
    "called": "called('log_in')",
    "total": "total('refund', 'amount')",
}


def total_name(tool: str, amount: str) -> str:
    """The ledger reads the tool's name out of it."""
    return f"{tool} {amount}"


def _asks(node: ast.expr) -> bool:
    calls = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
    return any(isinstance(function, ast.Name) and function.id in ABOUT_THE_PAST for function in calls)


def _reads_call(node: ast.expr) -> bool:
    """Whether its value depends on the arguments, on `ctx` or on the pool's salt."""
    functions = {each.func for each in ast.walk(node) if isinstance(each, ast.Call)}
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return any(name not in functions or name.id in ("said", "trusted", "returned") for name in names)


def _or_unknown(compiled: Compiled) -> Compiled:
    """For what Python would skip if the question before it had the right answer."""

    def guarded(scope: Scope) -> Any:
        try:
            return compiled(scope)
        except (ArithmeticError, TypeError, ValueError):
            return Question(*UNKNOWN)

    return guarded


class Condition(Expression):
    """An expression that can ask about the past. Its value is a `Question` unless the arguments decide it."""

    def __init__(self, text: str) -> None:
        self.reads_past = False
        self.tools: set[str] = set()
        """Those that it names."""
        self.totals: dict[tuple[str, str], Expression] = {}
        """What it sums, by the tool and the amount's text."""
        self._is_top = True
        super().__init__(text)

    def _compile(self, node: ast.expr) -> Compiled:
        is_top, self._is_top = self._is_top, False
        return self._truth(node) if is_top else super()._compile(node)

    def _truth(self, node: ast.expr) -> Compiled:
        if not _asks(node):
            return self._compile(node)
        self.reads_past = True
        compiled = self._question(node)
        if not _reads_call(node):  # then it is the same question for every call
            with suppress(ArithmeticError, TypeError, ValueError):
                return _constant(compiled({}))
        return compiled

    def _question(self, node: ast.expr) -> Compiled:
        match node:
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                inner = self._truth(operand)
                return lambda scope: negated(inner(scope))
            case ast.BoolOp(op=op, values=values):
                return self._either("and" if isinstance(op, ast.And) else "or", values)
            case ast.Call(func=ast.Name(id="all" | "any" as name), args=[ast.ListComp() | ast.GeneratorExp() as loop]):
                each, word = self._comprehension(loop, self._truth), "and" if name == "all" else "or"
                return lambda scope: joined(word, each(scope))
            case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _COMPARISONS for op in ops):
                sides, tests = [self._number(side) for side in (left, *others)], [_COMPARISONS[type(op)] for op in ops]

                def compare(scope: Scope) -> Question:
                    pairs = pairwise([as_number(side(scope)) for side in sides])
                    first, *rest = (test(*pair) for test, pair in zip(tests, pairs, strict=True))
                    return Question("and", first, *rest) if rest else Question(*first)

                return compare
            case ast.Call(func=ast.Name(id="said" | "trusted" as name), args=[value], keywords=[]):
                return self._search(name, value)
            case ast.Call(func=ast.Name(id="returned"), args=[value, ast.Constant(value=str() as tool)], keywords=[]):
                self.tools.add(tool)
                return self._search("returned", value, tool)
            case ast.Call(func=ast.Name(id="untrusted"), args=[], keywords=[]):
                return _constant(Question("untrusted"))
            case ast.Call(func=ast.Name(id="said" | "trusted" | "returned" | "untrusted" as name)):
                raise self._misused(name)
        return self._number(node)

    def _either(self, word: str, nodes: list[ast.expr]) -> Compiled:
        first_question = next(at for at, node in enumerate(nodes) if _asks(node))
        parts = [self._truth(node) for node in nodes]
        parts[first_question:] = map(_or_unknown, parts[first_question:])
        return lambda scope: joined(word, (part(scope) for part in parts))

    def _number(self, node: ast.expr) -> Compiled:
        match node:
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _SIGNS and _asks(node):
                sign, sides = _SIGNS[type(op)], (self._number(left), self._number(right))
                return lambda scope: Question(sign, *[as_number(side(scope)) for side in sides], is_number=True)
            case ast.Call(func=ast.Name(id="called"), args=[ast.Constant(value=str() as tool)], keywords=[]):
                self.tools.add(tool)
                return _constant(Question("called", tool, is_number=True))
            case ast.Call(
                func=ast.Name(id="total"),
                args=[ast.Constant(value=str() as tool), ast.Constant(value=str() as amount)],
                keywords=[],
            ):
                self.tools.add(tool)
                self.totals[tool, amount] = Expression(amount)
                return _constant(Question("total", total_name(tool, amount), is_number=True))
            case ast.Call(func=ast.Name(id="called" | "total" as name)):
                raise self._misused(name)
        return self._apply(number, node)

    def _search(self, name: str, node: ast.expr, *tool: str) -> Compiled:
        value, label = self._compile(node), ast.unparse(node)[:80]

        def search(scope: Scope) -> Question | bool:
            found = value(scope)
            leaves = leaves_of(found) if isinstance(found, (list, dict)) else [found]
            if len(leaves) > _MOST_SOUGHT:
                raise Unworkable
            return not leaves or Question(name, label, list(map(scope[DIGESTS].sought, leaves)), *tool)

        return search

    def _misused(self, name: str) -> ConfigError:
        return ConfigError(f"In {self.text!r}, write {name} like {_EXAMPLES[name]}.")


def _constant(question: Question | bool) -> Compiled:
    return lambda scope: question
