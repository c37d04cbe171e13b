"""Telling whether two failures have one cause. When in doubt, they do not."""

import re
from collections.abc import Collection, Iterator
from typing import Any

_WORD = r"\w+(?:[-.,]\w+)*"
_PARTS = re.compile(
    rf"""
    (?P<code>(?i:\b(?:HTTP|status|code|errno|error|signal|exit|answered|returned)|_status|_code)\W{{1,4}}\d{{1,6}}\b)
    | (?P<incidental>
        \b[\w.+-]{{1,64}}@{_WORD}                                      # an e-mail address
        | \b\d{{4}}-\d\d-\d\d[T\ ]\d\d:\d\d[\d:.]*(?:Z|[+-]\d\d:?\d\d)?  # a time
        | (?i:\b[\da-f]{{8}}(?:-[\da-f]{{4}}){{3}}-[\da-f]{{12}}\b)      # a UUID
        | \b(?=\d*[a-f])[\da-f]{{12,}}\b | (?<=\ at\ )0x[\da-f]+         # a digest, or an object's address
        | \b[a-z]{{2,8}}[_-](?!(?:[A-Z]?[a-z]{{2,}}+)+\d*\b|[A-Z]+\d*\b)[A-Za-z\d]{{10,}}\b  # cus_NffrFeUfNV, not words
        | \b\d[\d.,]{{0,20}}\ ?(?:ms|s|seconds|tokens|bytes)\b | (?i:\b(?:used|requested)\ \d+)  # a measurement
    )
    | {_WORD}
    """,
    re.VERBOSE,
)
_DIGIT = re.compile(r"\d")
_FRAMES = re.compile(r"^(?:Exception Group )?Traceback \(most recent call last\):\n(?:  .*\n)*", re.MULTILINE)
_GROUP_MARGIN = re.compile(r"^ +(?:\+[-+]{2}.*\n?|[|+] ?)", re.MULTILINE)
_CHAINED = re.compile(r"^(?:The above exception was the direct|During handling of the above).*\n", re.MULTILINE)
_MODULE = re.compile(r"^(?:[\w<>]+\.)+(?=\w+(?::|$))")
_HINT = "\nThis tool is a write, so the action ends unknown."


def pattern(message: str, arguments: Any = None) -> str:
    """The message, with # for what cannot name a cause: ids, times, measurements, and the call's own figures.

    Every other number stays, since it may be a provider's code.
    """
    own = set(_figures_in(arguments))
    return _PARTS.sub(lambda part: "#" if _is_incidental(part, own) else part[0], message)


def may_quote_arguments(message: str) -> bool:
    """Whether the call's arguments can make a difference to the message's `pattern`."""
    return bool(_DIGIT.search(message))


def exceptions_in(traceback: str) -> str:
    """A traceback without its frames: the exception, and then each one that led to it."""
    texts = _CHAINED.split(_GROUP_MARGIN.sub("", traceback.partition(_HINT)[0]))
    exceptions = (_MODULE.sub("", _FRAMES.sub("", text).strip()) for text in reversed(texts))
    return "\nCaused by ".join(dict.fromkeys(exceptions))


def _is_incidental(part: re.Match[str], own: Collection[str]) -> bool:
    return not part["code"] and bool(part["incidental"] or part[0] in own)


def _figures_in(value: Any) -> Iterator[str]:
    """The arguments' words that hold a digit. A number like 503 counts only as a whole value, and not within a text."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _figures_in(item)
    elif _DIGIT.search(text := str(value)):
        words = re.findall(_WORD, text)
        yield from (w for w in words if _DIGIT.search(w) and (w == text or not (w.isdecimal() and 3 <= len(w) <= 6)))
