"""Expressions and key templates: how a tool's options depend on a call, as data.

They are worked out before the claim, where no tool code is at hand. An expression is a small part
of Python: argument names, `ctx.tenant`, `ctx.user`, `ctx.planner`, `ctx.metadata`, `a.b`, `a[0]`, constants,
arithmetic, comparisons, `in`, `and`, `or`, `not`, `min`, `max`, `abs`, `len`, and `chars`, which
is the length of any value as text.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from decimal import Decimal
from string import Formatter
from typing import Any

from ..core.codec import dumps
from ..core.errors import ConfigError

Scope = Mapping[str, Any]
_Compiled = Callable[[Scope], Any]

CONTEXT_FIELDS = ("tenant", "user", "planner", "metadata")


class Unworkable(ValueError):
    """The expression has no value for these arguments."""


def number(value: Any) -> Decimal:
    """Text counts as a number too, since that is how decimals travel in JSON."""
    try:
        found = Decimal(str(value))
    except ArithmeticError:
        raise Unworkable from None
    if not found.is_finite():
        raise Unworkable
    return found


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    return (number(left), number(right)) if _is_number(left) or _is_number(right) else (left, right)


def _equal(left: Any, right: Any) -> bool:
    try:
        return bool(operator.eq(*_alike(left, right)))
    except Unworkable:
        return False


def _within(item: Any, box: Any) -> bool:
    return any(_equal(item, other) for other in box) if isinstance(box, list) else item in box


def _part(box: Any, name: Any) -> Any:
    try:
        return box[name]
    except (LookupError, TypeError):
        return None


_ARITHMETIC: dict[type, Callable[[Decimal, Decimal], Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: _equal,
    ast.NotEq: lambda left, right: not _equal(left, right),
    ast.Lt: lambda left, right: operator.lt(*_alike(left, right)),
    ast.LtE: lambda left, right: operator.le(*_alike(left, right)),
    ast.Gt: lambda left, right: operator.gt(*_alike(left, right)),
    ast.GtE: lambda left, right: operator.ge(*_alike(left, right)),
    ast.In: _within,
    ast.NotIn: lambda left, right: not _within(left, right),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "len": lambda value: len(value or ""),
    "chars": lambda value: len(value if isinstance(value, str) else dumps(value)),
    "abs": lambda value: abs(number(value)),
    "min": lambda *values: min(map(number, values)),
    "max": lambda *values: max(map(number, values)),
}


class Expression:
    def __init__(self, text: str) -> None:
        self.text = text
        self.arguments: set[str] = set()
        """The names of the arguments that it reads."""
        try:
            self._compiled = self._compile(ast.parse(text.strip(), mode="eval").body)
        except SyntaxError as error:
            raise ConfigError(f"{text!r} is not an expression: {error.msg}. Write it like 'amount > 100'.") from None
        except (RecursionError, MemoryError):  # the second is how Python's parser says it
            raise ConfigError(f"The expression {text[:40]!r}... is nested too deeply.") from None
        except UnicodeError:
            raise ConfigError(f"The expression {text!r} is not valid Unicode.") from None

    def __call__(self, scope: Scope) -> Any:
        try:
            return self._compiled(scope)
        except (ArithmeticError, TypeError, ValueError):
            raise Unworkable(self.text) from None

    def _compile(self, node: ast.expr) -> _Compiled:
        match node:
            case ast.Constant(value=str() | int() | float() | None as value):
                return lambda scope: value
            case ast.Attribute(value=ast.Name(id="ctx"), attr=field) if field not in CONTEXT_FIELDS:
                raise ConfigError(f"In {self.text!r}, ctx has only {', '.join(CONTEXT_FIELDS)}.")
            case ast.Name(id=name):
                self.arguments |= {name} - {"ctx"}
                return lambda scope: scope.get(name)
            case ast.Attribute(value=box, attr=field):
                return self._apply(lambda found: _part(found, field), box)
            case ast.Subscript(value=box, slice=ast.Constant(value=index)):
                return self._apply(lambda found: _part(found, index), box)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return self._apply(lambda *values: list(values), *items)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._apply(operator.not_, operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._apply(lambda found: -number(found), operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                calculate = _ARITHMETIC[type(op)]
                return self._apply(lambda a, b: calculate(number(a), number(b)), left, right)
            case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _COMPARISONS for op in ops):
                tests = [_COMPARISONS[type(op)] for op in ops]
                return self._apply(lambda *v: all(test(v[i], v[i + 1]) for i, test in enumerate(tests)), left, *others)
            case ast.BoolOp(op=op, values=[head, *tail]):
                first, rest = self._compile(head), self._compile(ast.BoolOp(op, tail) if tail[1:] else tail[0])
                if isinstance(op, ast.And):
                    return lambda scope: first(scope) and rest(scope)
                return lambda scope: first(scope) or rest(scope)
            case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]) if name in _FUNCTIONS:
                return self._apply(_FUNCTIONS[name], *operands)
        raise ConfigError(
            f"In {self.text!r}, {ast.unparse(node)!r} is not allowed. Use argument names, ctx.tenant, constants, "
            f"+ - * /, comparisons, and, or, not, and {', '.join(_FUNCTIONS)}."
        )

    def _apply(self, function: Callable[..., Any], *nodes: ast.expr) -> _Compiled:
        operands = [self._compile(node) for node in nodes]
        return lambda scope: function(*[operand(scope) for operand in operands])


class Template:
    """Text with expressions in braces, such as "{order_id}"."""

    def __init__(self, text: str) -> None:
        try:
            pieces = list(Formatter().parse(text))
        except ValueError as error:
            raise ConfigError(f"{text!r} is not a template: {error}. Write it like '{{order_id}}'.") from None
        self._text = text
        self._fields = [Expression(field) for _, field, _, _ in pieces if field is not None]
        if not self._fields or any(spec or conversion for _, _, spec, conversion in pieces):
            raise ConfigError(f"The template {text!r} must name arguments in plain braces, like '{{order_id}}'.")
        self.arguments = {name for field in self._fields for name in field.arguments}

    def __call__(self, scope: Scope) -> list[Any]:
        """The values in braces. They stay apart, so ("a-b", "c") and ("a", "b-c") make different keys."""
        values = [field(scope) for field in self._fields]
        try:
            return [str(value.normalize()) if isinstance(value, Decimal) else value for value in values]
        except ArithmeticError:
            raise Unworkable(self._text) from None
