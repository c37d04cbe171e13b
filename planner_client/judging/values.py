"""The values that JSON has several spellings for, and the one spelling that keys and labels use.

A call's values are JSON's own types, with a `Decimal`, `UUID`, `datetime`, `time` or `timedelta` wherever the tool
gets one.
"""

import json
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any
from uuid import UUID

from pydantic_core import SchemaValidator, ValidationError, to_jsonable_python

DECIMAL_PATTERN = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
"""What a tool's schema asks of a decimal that is sent as text."""

READERS: dict[type, SchemaValidator] = {
    Decimal: SchemaValidator({"type": "decimal"}),
    UUID: SchemaValidator({"type": "uuid"}),
    datetime: SchemaValidator({"type": "datetime"}),
    time: SchemaValidator({"type": "time"}),
    timedelta: SchemaValidator({"type": "timedelta"}),
}
"""They read a value as a tool's own model does."""

_BY_FORMAT = {"date-time": datetime, "time": time, "duration": timedelta}
_BY_FORMAT |= dict.fromkeys(("uuid", *(f"uuid{version}" for version in range(1, 9))), UUID)
_UNROUNDED = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_MANY_DIGITS = re.compile(r"[0-9][0-9.]{15}")
_JSON_LEAVES = frozenset((str, int, bool, type(None)))


class LongNumber(float):
    """A JSON number with the text that it was written as, which may have more digits than a float holds."""

    text: str


class ExactObject(dict[str, Any]):
    """A JSON object that may hold a `LongNumber`, and so must not be written and read again."""


def with_long_numbers(text: str | bytes, parsed: Any) -> Any:
    """`parsed`, which is the valid JSON `text`; or, if a number in that may lose digits, the text read exactly."""
    has_many = _MANY_DIGITS.search(text if isinstance(text, str) else text.decode(errors="replace"))
    return json.loads(text, parse_float=_float, object_hook=ExactObject) if has_many else parsed


def _float(text: str) -> float:
    if len(text) < 16:
        return float(text)
    number = LongNumber(text)
    number.text = text
    return number


def kind_of(node: dict[str, Any]) -> type:
    """The type that a tool gets for text that this part of a schema takes."""
    return Decimal if node.get("pattern") == DECIMAL_PATTERN else _BY_FORMAT.get(str(node.get("format")), str)


def read_as(kind: type, value: Any) -> Any:
    """The value as one of `READERS`, or unchanged if it is not one."""
    try:
        return READERS[kind].validate_python(value)
    except ValidationError:
        return value


def canonical(value: Any) -> Any:
    """JSON that is the same for equal values, and differs for all others."""
    if type(value) in _JSON_LEAVES:
        return value
    if isinstance(value, dict):
        return {name: canonical(value[name]) for name in sorted(value)}
    if isinstance(value, list):
        return [canonical(item) for item in value]
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, Decimal):
        return "0" if value.is_zero() else str(value.normalize(_UNROUNDED))
    return to_jsonable_python(_in_utc(value))


def _in_utc(value: Any) -> Any:
    if not isinstance(value, datetime | time) or not value.utcoffset():
        return value
    if isinstance(value, time):
        moment = datetime.combine(day := date(2000, 1, 2), value).astimezone(UTC)
        return moment.timetz() if moment.date() == day else f"{moment.day - day.day:+}d {moment.timetz()}"
    try:
        return value.astimezone(UTC)
    except OverflowError:  # the first or last day that there is
        return value
