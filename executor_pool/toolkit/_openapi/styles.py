"""Writes a value in one of OpenAPI's styles, for a path, a query, a header, a cookie or a form."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from planner_client.core import codec

StyleName = Literal["simple", "label", "matrix", "form", "spaceDelimited", "pipeDelimited", "deepObject"]
Pair = tuple[str, str]

escape = partial(quote, safe="")

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_RESERVED = ":/?@!$'()*,"  # without those that would end the value, and so let it add parameters


class Style(NamedTuple):
    name: StyleName = "form"
    explode: bool = True
    allow_reserved: bool = False

    def joined(self, name: str, value: Any, escaped: Callable[[str], str] = escape) -> str:
        """The value as one text, for a path or a header."""
        if self.name == "matrix":
            return "".join(f";{key}={text}" if text else f";{key}" for key, text in self.pairs(name, value))
        start = "." * (self.name == "label")
        if self.explode and isinstance(value, dict):
            pieces = [f"{escaped(key)}={escaped(as_text(item))}" for key, item in _present(value)]
        else:
            pieces = list(map(escaped, _flat(value)))
        return start + (start if start and self.explode else ",").join(pieces)

    def pairs(self, name: str, value: Any, escaped: Callable[[str], str] | None = None) -> list[Pair]:
        """The value as names and texts, for a query, a cookie or a form. Both are escaped for a URL by default."""
        escaped = escaped or partial(quote, safe=_RESERVED * self.allow_reserved)
        if self.name == "deepObject":
            return [(escaped(key), escaped(text)) for key, text in _deep(name, value)]
        if self.explode and isinstance(value, dict | list):
            is_list = isinstance(value, list)
            return [(escaped(name if is_list else key), escaped(as_text(item))) for key, item in _present(value)]
        delimiter = escaped(_DELIMITERS[self.name]) if self.name in _DELIMITERS else ","
        return [(escaped(name), delimiter.join(map(escaped, _flat(value))))]


def as_text(value: Any) -> str:
    """No style says how to write a list or an object within another, so those are JSON."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:  # a schema takes 5.0 for an integer
        return str(int(value))
    return value if isinstance(value, str) else codec.dumps(value)


def as_query(pairs: list[Pair]) -> str:
    return "&".join(f"{name}={text}" for name, text in pairs)


def _present(value: dict[str, Any] | list[Any]) -> list[tuple[str, Any]]:
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [(str(key), item) for key, item in items if item is not None]


def _flat(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [as_text(each) for pair in _present(value) for each in pair]
    return [as_text(item) for _, item in _present(value)] if isinstance(value, list) else [as_text(value)]


def _deep(name: str, value: Any) -> Iterator[Pair]:
    if isinstance(value, dict | list):
        for key, item in _present(value):
            yield from _deep(f"{name}[{key}]", item)
    else:
        yield name, as_text(value)
