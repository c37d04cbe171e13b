"""What can be kept of an output that is too large or is not all JSON, such as a booking's number beside a huge log."""

import dataclasses
import sys
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic import BaseModel
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import to_json

from planner_client.core import codec

_DEEPEST = 4
_MOST_PARTS = 10_000
_MOST_OPENED = 16  # each is written once more for each level above it
_NULL = "null"


def salvaged(value: Any, most: int) -> str | None:
    """JSON of up to `most` bytes, with null for what is lost and long lists cut short. None if nothing is left."""
    text = _whole(value, most) or _Salvage().in_part(value, min(most, codec.MAX_BYTES), _DEEPEST)
    return None if text == _NULL else text


def _whole(value: Any, most: int) -> str | None:
    with suppress(codec.NotJSON):
        return codec.encode(value, most=most, nan_as_null=True, odd_as_null=True)
    return None


def _size(text: str) -> int:
    return len(text.encode())


class _Salvage:
    def __init__(self) -> None:
        self._parts_left, self._opened = _MOST_PARTS, 0

    def in_part(self, value: Any, room: int, depth: int) -> str:
        """For a value that does not fit as a whole."""
        if isinstance(value, BaseModel) or is_pydantic_dataclass(type(value)):
            value = _as_serialized(value)
        elif dataclasses.is_dataclass(value):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if not (isinstance(value, Mapping | list | tuple) and depth and self._opened < _MOST_OPENED):
            return _NULL
        self._opened += 1
        return (
            self._fields(value, room, depth - 1) if isinstance(value, Mapping) else self._items(value, room, depth - 1)
        )

    def _fields(self, value: Mapping[Any, Any], room: int, depth: int) -> str:
        """The smallest are kept first."""
        items = {
            codec.dumps(codec.valid_text(str(name))): item for name, item in islice(value.items(), self._parts_left)
        }
        self._parts_left -= len(items)
        kept = dict.fromkeys(items, _NULL)
        room -= sum(_size(name) + len(f":{_NULL},") for name in items) + 1
        whole = {name: _whole(item, room) for name, item in items.items()}
        for name in sorted(items, key=lambda name: len(whole[name] or "") or room + 1) if room > 0 else ():
            text = whole[name]
            kept[name] = text if text and _size(text) <= room else self.in_part(items[name], room, depth)
            room -= _size(kept[name]) - len(_NULL)
        return _joined("{}", [f"{name}:{text}" for name, text in kept.items()], kept.values())

    def _items(self, value: list[Any] | tuple[Any, ...], room: int, depth: int) -> str:
        kept: list[str] = []
        for item in value[: self._parts_left]:
            self._parts_left -= 1
            text = _whole(item, room - 2) or self.in_part(item, room - 2, depth)
            if (room := room - _size(text) - 1) < 1 or self._parts_left < 0:
                break
            kept.append(text)
        self._parts_left = max(0, self._parts_left)
        return _joined("[]", kept, kept)


def _as_serialized(model: Any) -> Any:
    """A model as it writes itself, with None for a field that it cannot. Its attributes may show what it hides."""
    if text := _whole(model, sys.maxsize):
        return codec.loads(text)
    fields: dict[str, Any] = {}
    for name in model.__pydantic_fields__:
        try:
            fields |= codec.loads(to_json(model, include={name}, inf_nan_mode="null", fallback=lambda _: None))
        except (TypeError, ValueError):
            fields[name] = None
    return fields


def _joined(brackets: str, members: list[str], values: Any) -> str:
    return _NULL if all(text == _NULL for text in values) else brackets[0] + ",".join(members) + brackets[1]
