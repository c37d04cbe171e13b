"""JSON within the pool's bounds, and the digests that keys are made of."""

import gc
import hashlib
import json
import operator
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from pydantic_core import SchemaSerializer, from_json, to_json

from .files import File, reference_for_json

MAX_BYTES = 1 << 20
MAX_DEPTH = 64
MASK = "**********"

_ANY = SchemaSerializer({"type": "any"})
_MAY_HOLD_A_LONG_NUMBER = 4000  # bytes; parsers refuse an integer of more than 4,300 digits
_TEXT_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([][{}])')
_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class NotJSON(ValueError):
    """A value cannot be kept. The message completes a sentence such as "The output ..."."""


class TooLarge(NotJSON):
    pass


def dumps(value: object) -> str:
    """JSON for what the pool itself built."""
    return to_json(value).decode()


def loads(data: str | bytes) -> Any:
    return from_json(data)


def encode(
    value: object,
    *,
    most: int = MAX_BYTES,
    reveal: list[str] | None = None,
    nan_as_null: bool = False,
    odd_as_null: bool = False,
) -> str:
    """JSON for a user's value: JSON types, pydantic models, dataclasses, decimals, dates, arrays, data frames.

    A `SecretStr` is written as a mask. With `reveal` it is written out, and added to that list.
    """
    causes: list[TypeError] = []

    def plain(item: Any) -> Any:
        try:
            return _plain(item)
        except TypeError as error:  # pydantic keeps only the text of what is raised here
            causes.append(error)
            if odd_as_null:
                return None
            raise

    try:
        data = to_json(value, fallback=plain, inf_nan_mode="null" if nan_as_null else "constants")
        if reveal is not None and MASK.encode() in data:  # pydantic writes its secrets as the mask
            data = to_json(_revealed(_ANY.to_python(value, by_alias=True), reveal), fallback=plain)
    except ValueError as error:
        cause = causes[0] if causes and not odd_as_null else error
        # pandas.NaT passes for a datetime, so it never reaches `_plain`, and then has no year.
        if cause is error and "pandas" in sys.modules and (timed := _without_nat(value, set())) is not value:
            return encode(timed, most=most, reveal=reveal, nan_as_null=nan_as_null, odd_as_null=odd_as_null)
        raise NotJSON(f"cannot be written as JSON: {cause}") from None
    if len(data) > most:
        raise TooLarge(f"would take {len(data):,} bytes as JSON, and the limit is {most:,}")
    # Parsing is the only sure check, so it is done just where the bytes leave room for doubt.
    if (
        len(data) >= _MAY_HOLD_A_LONG_NUMBER
        or b"NaN" in data
        or b"Infinity" in data
        or data.count(b"[") + data.count(b"{") > MAX_DEPTH
    ):
        decode(data, most=most)
    return data.decode()


def decode(data: str | bytes, depth: int = MAX_DEPTH, most: int = MAX_BYTES) -> Any:
    """Strict JSON from outside."""
    if len(data) > most:
        raise TooLarge(f"would take over {most:,} bytes as JSON, which is the limit")
    too_deep = TooLarge(f"would be nested more than {MAX_DEPTH} levels deep, which is the limit")
    try:
        value = from_json(data, allow_inf_nan=False)
    except TypeError:
        raise NotJSON("cannot be read as JSON: the text is not valid Unicode") from None
    except ValueError as error:
        if _opens_more_than(depth, data):
            raise too_deep from None
        hint = " (JSON has no NaN or Infinity)" if _lacks_only_constants(data) else ""
        raise NotJSON(f"cannot be read as JSON: {error}{hint}") from None
    level = [value]
    for _ in range(depth):
        # The items of the level's lists and objects. A loop in Python would take several times as long as the parsing.
        if not (level := gc.get_referents(*level)):
            break
    if any(isinstance(item, list | dict) for item in level):
        raise too_deep
    return value


def digest(*parts: object) -> str:
    """128 bits that stand for `parts`, whatever the order of the keys in them."""
    return digest_text(_sorted_json(parts))


def digest_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def clean(text: str, most: int) -> str:
    """`text` as valid Unicode, cut to about `most` characters."""
    if len(text) > most:
        text = f"{text[:most]}… [{len(text) - most:,} more characters]"
    return valid_text(text)


def valid_text(text: str) -> str:
    """Text that can be stored and sent. A lone surrogate, which is half of a character, is spelled as its escape."""
    return text if text.isascii() else paired(text).encode(errors="backslashreplace").decode()


def paired(text: str) -> str:
    """Makes one character of an emoji whose two surrogates came in separate chunks."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def with_valid_text(value: Any) -> Any:
    """JSON values, with `valid_text` for each text in them."""
    if isinstance(value, dict):
        return {with_valid_text(name): with_valid_text(item) for name, item in value.items()}
    if isinstance(value, list):
        return [with_valid_text(item) for item in value]
    return valid_text(value) if isinstance(value, str) else value


def present(**fields: Any) -> dict[str, Any]:
    """The fields that have a value: the scripts would take a JSON null for one."""
    return {name: value for name, value in fields.items() if value is not None}


def _opens_more_than(depth: int, data: str | bytes) -> bool:
    brackets = filter(None, _TEXT_OR_BRACKET.findall(data if isinstance(data, str) else data.decode(errors="replace")))
    return any(level > depth for level in accumulate(1 if bracket in "[{" else -1 for bracket in brackets))


def _lacks_only_constants(data: str | bytes) -> bool:
    try:
        from_json(data, allow_inf_nan=True)
    except ValueError:
        return False
    return True


def _plain(value: Any) -> Any:
    """What data and database libraries return, in Python's own types. None of them is imported."""
    if isinstance(value, File):
        return reference_for_json(value)
    library, kind = type(value).__module__.partition(".")[0], type(value).__name__
    if library == "pandas" and kind == "NAType":
        return None
    if library == "pandas" and kind in ("DataFrame", "Series"):
        is_labelled = any(value.index.names) or value.index.dtype.kind != "i"
        if kind == "DataFrame" and is_labelled:
            value = value.reset_index(drop=set(value.index.names) <= set(value.columns))
        if kind == "DataFrame" and not value.columns.is_unique:
            raise TypeError("it holds a DataFrame in which two columns have one name")
        value = value.astype(object).where(value.notna(), None)
        if kind == "DataFrame":
            return value.to_dict("records")
        if is_labelled:
            return value.to_dict() if value.index.is_unique else list(value.items())
    if library == "numpy" and getattr(value, "dtype", None) in ("datetime64[ns]", "timedelta64[ns]"):
        value = value.astype(f"{value.dtype.kind}8[us]")  # or they would become counts of nanoseconds
    for method in ("tolist", "to_pylist", "to_dicts", "_asdict"):  # numpy and pandas, Arrow, Polars, SQLAlchemy
        if hasattr(type(value), method):
            return getattr(value, method)()
    if isinstance(value, Mapping | Sequence):
        return dict(value) if isinstance(value, Mapping) else list(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _without_nat(value: Any, within: set[int]) -> Any:
    """`value` itself if it holds no missing time. `within` are the ids of the values that hold it."""
    if isinstance(value, dict | list | tuple) and id(value) not in within and len(within) < MAX_DEPTH:
        within = within | {id(value)}
        items = list(value.values() if isinstance(value, dict) else value)
        new = [_without_nat(item, within) for item in items]
        if any(map(operator.is_not, new, items)):
            return dict(zip(value, new, strict=True)) if isinstance(value, dict) else new
    return None if type(value).__name__ == "NaTType" else value


def _revealed(value: Any, found: list[str]) -> Any:
    """The value with what its secrets stand for, which is also added to `found`."""
    if isinstance(value, dict):
        return {name: _revealed(item, found) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_revealed(item, found) for item in value]
    if not hasattr(value, "get_secret_value"):
        return value
    secret = value.get_secret_value()
    found += (text for text in _texts_in(_ANY.to_python(secret, mode="json")) if text and text not in found)
    return secret


def _texts_in(value: Any) -> Iterator[str]:
    """Each string and number in a JSON value."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
    elif not isinstance(value, bool | None):
        yield str(value)
