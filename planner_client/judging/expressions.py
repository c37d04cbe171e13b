"""Expressions and key templates: how a tool's options depend on a call, as data.

They are worked out before the claim, where no tool code is at hand. An expression is a small part
of Python: argument names, `ctx.tenant`, `ctx.user`, `ctx.planner`, `ctx.metadata`, `a.b`, `a[0]`, constants,
arithmetic, comparisons, `in`, `and`, `or`, `not`, comprehensions over a list, and the functions in `_FUNCTIONS`.
A `Condition` can also ask about the run's past.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from fnmatch import fnmatchcase
from string import Formatter
from typing import Any

from ..core.codec import dumps
from ..core.errors import ConfigError, did_you_mean
from .values import DECIMAL_PATTERN, READERS, canonical, read_as

Scope = Mapping[str, Any]
Path = tuple[Any, ...]
"""An argument's name, and the fields and indexes that lead into it."""
Compiled = Callable[[Scope], Any]

CONTEXT_FIELDS = ("tenant", "user", "planner", "metadata")
_NUMERAL = re.compile(DECIMAL_PATTERN)


class Unworkable(ValueError):
    """The expression has no value for these arguments."""


def number(value: Any) -> Decimal:
    """Text counts as a number too, since that is how decimals travel in JSON."""
    if type(value) is int:
        return Decimal(value)
    try:
        found = Decimal(str(value))
    except ArithmeticError:
        raise Unworkable from None
    if not found.is_finite():
        raise Unworkable
    return found


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, Decimal)) and not isinstance(value, bool)


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    """Both as one type: what is compared with a number, a time or a UUID is read as one."""
    if _is_number(left) or _is_number(right):
        return number(left), number(right)
    kind = type(left) if type(left) in READERS else type(right)
    return (read_as(kind, left), read_as(kind, right)) if kind in READERS else (left, right)


def _sortable(left: Any, right: Any) -> tuple[Any, Any]:
    """As `_alike`, and two numerals are numbers too: in metadata, no schema says which text is a decimal."""
    are_numerals = isinstance(left, str) and isinstance(right, str) and _NUMERAL.match(left) and _NUMERAL.match(right)
    return (number(left), number(right)) if are_numerals else _alike(left, right)


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_equal, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_equal(item, right[name]) for name, item in left.items())
    try:
        return bool(operator.eq(*_alike(left, right)))
    except Unworkable:
        return False


def _within(item: Any, box: Any) -> bool:
    if isinstance(box, list):
        return any(_equal(item, other) for other in box)
    return canonical(item) in (box if isinstance(box, dict) else canonical(box))


def _chars(value: Any) -> int:
    spelled = canonical(value)
    return len(spelled if isinstance(spelled, str) else dumps(spelled))


def fits(text: str, pattern: str) -> bool:
    """Whether the text is the pattern, in which * stands for any text."""
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))


def _matches(value: Any, pattern: Any) -> bool:
    if isinstance(value, list):
        return all(_matches(item, pattern) for item in value)
    if not (isinstance(text := canonical(value), str) and isinstance(pattern, str)):
        raise Unworkable
    return fits(text, pattern)


def items_of(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise Unworkable
    return value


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
    ast.Lt: lambda left, right: operator.lt(*_sortable(left, right)),
    ast.LtE: lambda left, right: operator.le(*_sortable(left, right)),
    ast.Gt: lambda left, right: operator.gt(*_sortable(left, right)),
    ast.GtE: lambda left, right: operator.ge(*_sortable(left, right)),
    ast.In: _within,
    ast.NotIn: lambda left, right: not _within(left, right),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "len": lambda value: len(canonical(value) if type(value) in READERS else value or ""),
    "chars": _chars,
    "abs": lambda value: abs(number(value)),
    "min": lambda *values: min(map(number, values)),
    "max": lambda *values: max(map(number, values)),
    "sum": lambda values: sum(map(number, items_of(values))),
    "all": lambda values: all(items_of(values)),
    "any": lambda values: any(items_of(values)),
    "matches": _matches,
}
_ARGUMENT_COUNTS = {"len": 1, "chars": 1, "abs": 1, "sum": 1, "all": 1, "any": 1, "matches": 2}
ABOUT_THE_PAST = ("said", "returned", "trusted", "untrusted", "called", "total")


def _path_of(node: ast.expr) -> Path | None:
    match node:
        case ast.Name(id=name):
            return (name,)
        case ast.Attribute(value=box, attr=step) | ast.Subscript(value=box, slice=ast.Constant(value=step)):
            return (start := _path_of(box)) and (*start, step)
    return None


class Expression:
    """A compiled expression. Called with a call's values, it gives its own or raises `Unworkable`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.paths: set[Path] = set()
        """What it reads of the arguments."""
        self._loops: dict[str, Path | None] = {}
        """While a comprehension is compiled: its variable, and where in the arguments the items are."""
        try:
            self._compiled = self._compile(ast.parse(text.strip(), mode="eval").body)
        except SyntaxError as error:
            raise ConfigError(f"{text!r} is not an expression: {error.msg}. Write it like 'amount > 100'.") from None
        except (RecursionError, MemoryError):  # the second is how Python's parser says it
            raise ConfigError(f"The expression {text[:40]!r}... is nested too deeply.") from None
        except UnicodeError:
            raise ConfigError(f"The expression {text!r} is not valid Unicode.") from None
        self.arguments: set[str] = {path[0] for path in self.paths}

    def __call__(self, scope: Scope) -> Any:
        try:
            return self._compiled(scope)
        except (ArithmeticError, TypeError, ValueError):
            raise Unworkable(self.text) from None

    def _compile(self, node: ast.expr) -> Compiled:
        if (path := self._argument_path(node)) and path[0] != "ctx":
            self.paths.add(path)
        match node:
            case ast.Constant(value=str() | int() | float() | None as value):
                return lambda scope: value
            case ast.Attribute(value=ast.Name(id="ctx"), attr=field) if field not in CONTEXT_FIELDS:
                raise ConfigError(f"In {self.text!r}, ctx has only {', '.join(CONTEXT_FIELDS)}.")
            case ast.Name(id=name):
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
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _COMPARISONS:
                return self._apply(_COMPARISONS[type(op)], left, right)
            case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _COMPARISONS for op in ops):
                tests = [_COMPARISONS[type(op)] for op in ops]
                return self._apply(lambda *v: all(test(v[i], v[i + 1]) for i, test in enumerate(tests)), left, *others)
            case ast.BoolOp(op=op, values=[head, *tail]):
                first, rest = self._compile(head), self._compile(ast.BoolOp(op, tail) if tail[1:] else tail[0])
                if isinstance(op, ast.And):
                    return lambda scope: first(scope) and rest(scope)
                return lambda scope: first(scope) or rest(scope)
            case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]) if name in _FUNCTIONS:
                if len(operands) != (count := _ARGUMENT_COUNTS.get(name, len(operands))):
                    raise ConfigError(f"In {self.text!r}, {name} takes {count} argument{'s' * (count > 1)}.")
                return self._apply(_FUNCTIONS[name], *operands)
            case ast.ListComp() | ast.GeneratorExp():
                return self._comprehension(node, self._compile)
            case ast.Call(func=ast.Name(id=name)) if name in ABOUT_THE_PAST:
                raise ConfigError(
                    f"In {self.text!r}, {name}() cannot stand here. Only a rule and approval= can ask about the run's "
                    "past, with and, or, not, all and any. called() and total() also go with + - * / and comparisons."
                )
            case ast.Call(func=ast.Name(id=name)) if hint := did_you_mean(name, [*_FUNCTIONS, *ABOUT_THE_PAST]):
                raise ConfigError(f"In {self.text!r}, {ast.unparse(node)!r} is not allowed.{hint}")
        raise ConfigError(
            f"In {self.text!r}, {ast.unparse(node)!r} is not allowed. Use argument names, ctx.tenant, constants, "
            f"+ - * /, comparisons, and, or, not, and {', '.join(_FUNCTIONS)}."
        )

    def _argument_path(self, node: ast.expr) -> Path | None:
        """A comprehension's variable stands for the first item of its list."""
        path = _path_of(node)
        if path is None or path[0] not in self._loops:
            return path
        return (item := self._loops[path[0]]) and (*item, *path[1:])

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp, build: Callable[[ast.expr], Compiled]) -> Compiled:
        """`build` compiles what it makes of each item."""
        loop, *more = node.generators
        if more or loop.is_async or not isinstance(loop.target, ast.Name) or loop.target.id == "ctx":
            raise ConfigError(f"In {self.text!r}, write a comprehension like [item.id for item in items if item.paid].")
        name, source, outside = loop.target.id, self._compile(loop.iter), self._loops
        self._loops = {**outside, name: (path := self._argument_path(loop.iter)) and (*path, 0)}
        made, tests = build(node.elt), [self._compile(test) for test in loop.ifs]
        self._loops = outside

        def each(scope: Scope) -> list[Any]:
            scopes = ({**scope, name: item} for item in items_of(source(scope)))
            return [made(inner) for inner in scopes if all(test(inner) for test in tests)]

        return each

    def _apply(self, function: Callable[..., Any], *nodes: ast.expr) -> Compiled:
        operands = [self._compile(node) for node in nodes]
        return lambda scope: function(*[operand(scope) for operand in operands])


class Template:
    """Text with expressions in braces, such as "{order_id}"."""

    def __init__(self, text: str) -> None:
        try:
            pieces = list(Formatter().parse(text))
        except ValueError as error:
            raise ConfigError(f"{text!r} is not a template: {error}. Write it like '{{order_id}}'.") from None
        self.text = text
        self._fields = [Expression(field) for _, field, _, _ in pieces if field is not None]
        if not self._fields or any(spec or conversion for _, _, spec, conversion in pieces):
            raise ConfigError(f"The template {text!r} must name arguments in plain braces, like '{{order_id}}'.")
        self.paths = {path for field in self._fields for path in field.paths}
        self.arguments: set[str] = {path[0] for path in self.paths}

    def __call__(self, scope: Scope) -> list[Any]:
        """The values in braces. They stay apart, so ("a-b", "c") and ("a", "b-c") make different keys."""
        return [field(scope) for field in self._fields]
