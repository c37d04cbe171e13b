"""A database's values as JSON. What JSON has no type for is the database's own text, so nothing is rounded or lost."""

import math
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from planner_client.core import codec
from planner_client.core.content import exact_json

if TYPE_CHECKING:
    import psycopg

_JSON_HAS = ("bool", "int2", "int4", "int8", "oid", "float4", "float8", "record")
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d) ([\d:.]+)(?:([+-]\d\d)(:[\d:]+)?)?")
_DEEPEST = codec.MAX_DEPTH - 10  # the output, its rows and a cell's arrays are around it


def cell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [cell(item) for item in value]
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def text_or_bytes(data: bytes) -> str | bytes:
    """SQLite, and PostgreSQL with the encoding SQL_ASCII, keep any bytes as text."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def load_as_text(connection: "psycopg.Connection[Any]") -> None:
    """Python's own types hold no infinite date, no year past 9999 and no interval of months."""
    from psycopg.adapt import Loader

    class Text(Loader):
        def load(self, data: Any) -> Any:
            return text_or_bytes(bytes(data))

    class Timestamp(Loader):
        def load(self, data: Any) -> str:
            if not (found := _TIMESTAMP.fullmatch(text := bytes(data).decode())):
                return text
            day, time, hours, minutes = found.groups()
            return f"{day}T{time}{hours + (minutes or ':00') if hours else ''}".replace("+00:00", "Z")

    class Json(Text):
        def load(self, data: Any) -> Any:
            with suppress(codec.NotJSON):
                return exact_json(bytes(data), _DEEPEST)
            return super().load(data)

    special: dict[str, type[Loader]] = {"timestamp": Timestamp, "timestamptz": Timestamp, "json": Json, "jsonb": Json}
    connection.adapters.register_loader(0, Text)  # for the types that psycopg does not know
    for kind in connection.adapters.types:
        if kind.name not in _JSON_HAS:
            connection.adapters.register_loader(kind.oid, special.get(kind.name, Text))
