"""JSON within the pool's bounds, and the digests that keys are made of."""

import hashlib
import json
from typing import Any, NoReturn

from pydantic_core import SchemaSerializer, from_json, to_json

MAX_BYTES = 1 << 20
MAX_DEPTH = 64
MASK = "**********"

_ANY = SchemaSerializer({"type": "any"})
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * 4000  # parsers refuse an integer of more than 4,300 digits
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


def encode(value: object, *, most: int = MAX_BYTES, reveal: bool = False) -> str:
    """JSON for a user's value: JSON types, pydantic models, dataclasses, decimals, dates."""
    try:
        data = to_json(value, fallback=_refuse)
        if reveal and MASK.encode() in data:  # pydantic writes its secrets as the mask
            data = to_json(_revealed(_ANY.to_python(value, by_alias=True)), fallback=_refuse)
    except ValueError as error:
        cause = str(error).rpartition("TypeError: ")[2].removeprefix("Error serializing to JSON: ")
        raise NotJSON(f"cannot be written as JSON: {cause}") from None
    if len(data) > most:
        raise TooLarge(f"would take {len(data):,} bytes as JSON, and the limit is {most:,}")
    # Parsing is the only sure check, so it is done just where the bytes leave room for doubt.
    if (
        b"NaN" in data
        or b"Infinity" in data
        or data.count(b"[") + data.count(b"{") > MAX_DEPTH
        or (len(data) >= len(_LONG_NUMBER) and _LONG_NUMBER in data.translate(_DIGITS_TO_ZERO))
    ):
        decode(data)
    return data.decode()


def decode(data: str | bytes) -> Any:
    """Strict JSON from outside."""
    if len(data) > MAX_BYTES:
        raise TooLarge(f"would take over {MAX_BYTES:,} bytes as JSON, which is the limit")
    too_deep = TooLarge(f"would be nested more than {MAX_DEPTH} levels deep, which is the limit")
    try:
        value = from_json(data, allow_inf_nan=False)
    except TypeError:
        raise NotJSON("cannot be read as JSON: the text is not valid Unicode") from None
    except ValueError as error:
        if "recursion limit" in str(error):
            raise too_deep from None
        hint = " (JSON has no NaN or Infinity)" if "expected value" in str(error) and _has_constant(data) else ""
        raise NotJSON(f"cannot be read as JSON: {error}{hint}") from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, list | dict)]
        if not containers:
            return value
        level = [item for box in containers for item in (box.values() if isinstance(box, dict) else box)]
    raise too_deep


def digest(*parts: object) -> str:
    """128 bits that stand for `parts`, whatever the order of the keys in them."""
    return digest_text(_sorted_json(parts))


def digest_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def clean(text: str, most: int) -> str:
    """`text` as valid Unicode, cut to about `most` characters."""
    if len(text) > most:
        text = f"{text[:most]}… [{len(text) - most:,} more characters]"
    return text.encode(errors="replace").decode()


def present(**fields: Any) -> dict[str, Any]:
    """The fields that have a value: the scripts would take a JSON null for one."""
    return {name: value for name, value in fields.items() if value is not None}


def _has_constant(data: str | bytes) -> bool:
    text = data if isinstance(data, str) else data.decode(errors="replace")
    return "NaN" in text or "Infinity" in text


def _refuse(value: object) -> NoReturn:
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _revealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _revealed(item) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_revealed(item) for item in value]
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value
