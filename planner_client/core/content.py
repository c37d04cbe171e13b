"""Reading bytes that come from outside: whether they are text, that text, and JSON with no digit lost."""

import codecs
import json
import re
from decimal import Decimal
from typing import Any

from . import codec
from .files import PDF, given_type, is_picture

TELLING_BYTES = 4096
"""How much of a file's start `is_text` looks at."""

_TEXT_TYPE = re.compile(r"^text/|json|xml$|script$|yaml$|toml$|urlencoded$|graphql$|sql$|csv$")
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def is_text(content_type: str | None, start: bytes) -> bool:
    """Whether a file or a body is text, in any encoding. Types are often wrong, so the bytes count for more.

    Text has no NUL, unless it says that it is UTF-16. Where its type does not say that it is text, it is UTF-8.
    """
    kind, start = given_type(content_type), start[:TELLING_BYTES]
    if kind == PDF or is_picture(kind or "") or start.startswith(b"%PDF-"):
        return False
    if start.startswith(_MARKS) or "utf-16" in (content_type or "").lower():
        return True
    return b"\0" not in start and (kind is None or is_text_type(kind) or is_utf8(start, whole=False))


def is_text_type(media_type: str | None) -> bool:
    return bool(_TEXT_TYPE.search(media_type or ""))


def is_utf8(data: bytes, *, whole: bool = True) -> bool:
    """Unless it is `whole`, the data may end within a character."""
    try:
        codecs.utf_8_decode(data, "strict", whole)
    except UnicodeDecodeError:
        return False
    return True


def text_of(content_type: str | None, body: bytes) -> str:
    """A body's text as a browser reads it. JSON is UTF-8 unless it is labelled otherwise, whatever page it quotes."""
    from w3lib.encoding import html_to_unicode

    if "json" in (label := (content_type or "").lower()) and "charset" not in label:
        content_type = "application/json; charset=utf-8"
    return html_to_unicode(content_type, body)[1]


def exact_json(data: str | bytes, depth: int = codec.MAX_DEPTH) -> Any:
    """A number that a float would round stays text. Raises `NotJSON`, also beyond `depth` levels."""
    try:
        value = json.loads(data, parse_float=_number, parse_constant=str)
        codec.decode(text := codec.dumps(value), depth, len(text))  # which refuses what an output cannot hold
    except (ValueError, RecursionError, ArithmeticError) as error:
        raise codec.NotJSON(f"cannot be read as JSON: {error}") from None
    return value


def _number(digits: str) -> float | str:
    number = float(digits)
    # The second spelling is how C programs print a float.
    return number if Decimal(digits) in (Decimal(repr(number)), Decimal(f"{number:.17g}")) else digits
