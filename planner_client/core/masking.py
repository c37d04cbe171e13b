"""Hides secrets in text and values, however they are spelled there."""

import html
import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Self
from urllib.parse import quote, quote_plus

from . import codec

CLUE = "CLUE"
"""The kind of a conversation's line whose text is a `Clue`."""

_PLAIN = re.compile(r"[\w.-]+", re.ASCII)
_SHORTEST_LINE = 4  # a shorter one, such as a lone brace, gives nothing away and is found everywhere
_PIECE = 8
_MANY_SPELLINGS, _MOST_COMPARISONS = 200, 20_000_000
_ESCAPES: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'"{text}')[2:-1],  # within a longer text that has both kinds of quote
    lambda text: ascii(text)[1:-1],
    lambda text: repr(text.encode(errors="replace"))[2:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
)


class Secrets:
    """For outputs and logs: hides each whole secret."""

    def __init__(self, secrets: list[str]) -> None:
        self._secrets = secrets

    def __iter__(self) -> Iterator[str]:
        return iter(self._secrets)

    def add(self, secret: str) -> None:
        if secret not in self._secrets:
            self._secrets = [*self._secrets, secret]
            vars(self).pop("_spellings", None)

    @cached_property
    def _spellings(self) -> dict[str, None]:
        found = {spelling for secret in set(self._secrets) - {""} for spelling in _spell(secret)}
        return dict.fromkeys(sorted(found, key=len, reverse=True))

    def _is_too_much(self, text: str) -> bool:
        """A search for thousands of secrets in a long text would hold up the worker, so all of that text is masked."""
        return len(self._spellings) > _MANY_SPELLINGS and len(self._spellings) * len(text) > _MOST_COMPARISONS

    def mask(self, text: str) -> str:
        if self._is_too_much(text):
            return codec.MASK
        for spelling in self._spellings:
            if spelling.strip("*"):  # stars would be found in each mask, and multiply it
                text = text.replace(spelling, codec.MASK)
        return text

    def mask_json(self, text: str) -> str:
        """A secret that is a number is masked too."""
        if self._is_too_much(text):
            return codec.dumps(codec.MASK)
        if not any(spelling in text for spelling in self._spellings):
            return text
        return codec.dumps(self.mask_value(codec.loads(text)))

    def mask_value(self, value: Any, depth: int = codec.MAX_DEPTH) -> Any:
        """Any object that shows a secret becomes its masked text."""
        if isinstance(value, str):
            return masked if (masked := self.mask(value)) != value else value
        if type(value) is dict and depth:
            return {self.mask_value(name): self.mask_value(item, depth - 1) for name, item in value.items()}
        if type(value) in (list, tuple) and depth:
            return type(value)(self.mask_value(item, depth - 1) for item in value)
        if value is None or isinstance(value, int | float):
            return codec.MASK if str(value) in self._spellings else value
        for show in (repr, str):
            with suppress(Exception):
                if (masked := self.mask(text := show(value))) != text:
                    return masked
        return value


class Mask:
    """For traces, whose text may have been cut inside a secret: hides any eight characters in a row of one.

    The cost does not grow with the number of secrets.
    """

    def __init__(self) -> None:
        self.secrets: set[str] = set()
        self._pieces: dict[int, set[str]] = {}

    def add(self, secrets: Iterable[str]) -> None:
        for secret in set(secrets) - self.secrets:
            self.secrets.add(secret)
            for spelling in filter(None, {*_spell(secret), secret.strip(), _base64(secret)}):
                size = min(len(spelling), _PIECE)
                pieces = self._pieces.setdefault(size, set())
                pieces.update(spelling[at : at + size] for at in range(len(spelling) - size + 1))

    def __call__(self, text: str) -> str:
        spans = sorted(
            (at, at + size)
            for size, pieces in self._pieces.items()
            for at in range(len(text) - size + 1)
            if text[at : at + size] in pieces
        )
        shown: list[str] = []
        hidden_until = 0
        for start, end in spans:
            if start > hidden_until or not shown:
                shown += text[hidden_until:start], codec.MASK
            hidden_until = max(hidden_until, end)
        return "".join(shown) + text[hidden_until:]


class Clue(NamedTuple):
    """Enough to find a secret in a text that holds it. It tells the recorder what to mask, and is not the secret."""

    first: str
    length: int
    digest: str

    @classmethod
    def to(cls, secret: str) -> Self:
        return cls(secret[0], len(secret), codec.digest_text(secret))

    def mask(self, text: str) -> str:
        at = text.find(self.first)
        while 0 <= at <= len(text) - self.length:
            if codec.digest_text(found := text[at : at + self.length]) == self.digest:
                return text.replace(found, codec.MASK)
            at = text.find(self.first, at + 1)
        return text


def with_base64(secret: str) -> list[str]:
    """The secret, and its part of any base64 text that holds it, such as a header for Basic auth."""
    data = secret.encode(errors="replace")
    # A character stands for six bits, so those at the secret's edges depend on what is around it.
    parts = (
        b64encode(bytes(before) + data).decode()[(before * 8 + 5) // 6 : (before + len(data)) * 8 // 6]
        for before in range(3)
    )
    return [secret, *(part for part in parts if len(part) >= _PIECE)]


def _base64(secret: str) -> str:
    return b64encode(secret.encode(errors="replace")).decode().rstrip("=")


def _spell(secret: str) -> Iterator[str]:
    """As it is, and as a repr, JSON, one within the other, a URL or a page would write it.

    Each line counts by itself too, since tracebacks and logs indent or split what has several.
    """
    if _PLAIN.fullmatch(secret):
        yield secret
        return
    yield from (outer(once) for once in {inner(secret) for inner in _ESCAPES} for outer in _ESCAPES)
    data = secret.encode(errors="replace")
    yield from (quote(data), quote(data, safe=""), quote_plus(data), json.dumps(secret)[1:-1].replace("/", r"\/"))
    yield from (page := html.escape(secret), json.dumps(page, ensure_ascii=False)[1:-1])
    yield from (line for line in map(str.strip, secret.splitlines()) if len(line) >= _SHORTEST_LINE)
