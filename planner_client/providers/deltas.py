"""Joining the pieces of a streamed message, in any of the shapes that compatible servers give them."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from ..core.codec import paired
from .formats import Json

_WHOLE_IN_EACH_CHUNK = ("role", "id", "type", "name", "format")


class _Pieces(list[str]):
    """A text that is still growing."""


class Content:
    """A message's `content`. Mistral's reasoning models send lists of parts, and then plain text."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._parts: list[Json] = []
        self._is_list = False

    def add(self, piece: Any) -> None:
        self._is_list |= isinstance(piece, list)
        for part in [{"type": "text", "text": piece}] if piece and isinstance(piece, str) else dicts(piece):
            _extend(self._parts, part)
            if isinstance(part.get("text"), str):
                self._write(part["text"])

    def whole(self) -> list[Json] | str | None:
        parts: list[Json] = joined(self._parts)
        return parts if self._is_list else parts[0]["text"] if parts else None


class _Call:
    def __init__(self, index: Any, *, is_doubtful: bool = False) -> None:
        """A doubtful call may be only an echo of the name of the one before. It counts once it has arguments."""
        self.index, self.is_doubtful = index, is_doubtful
        self.id: Any = None
        self.name, self.arguments, self.rest = "", list[str](), Json()

    def add(self, piece: Json, name: str, arguments: str) -> None:
        self.id = self.id or piece.get("id")
        if name != self.name:
            self.name += name
        self.arguments += [arguments] if arguments else []
        merge(self.rest, {field: piece[field] for field in piece if field not in ("index", "id", "function")})

    def whole(self) -> Json:
        call = {**joined(self.rest), "id": self.id}
        return call if "custom" in call else {**call, "function": {"name": self.name, "arguments": self._text()}}

    def _text(self) -> str:
        """The pieces in a row. If that is no JSON, a server may have begun with `{}`, or said things twice."""
        pieces, text = self.arguments, "".join(self.arguments)
        if len(pieces) > 1 and _value(text) is None:
            *earlier, last = pieces
            said = _value(last)
            if said is not None and (said == _value("".join(earlier)) or all(map(last.startswith, earlier))):
                return paired(last)
            if pieces[0] == "{}":
                return paired(text[2:])
        return paired(text)


class StreamedCalls:
    """A message's `tool_calls`. A piece's `index` and `id` may each be missing, shared by two calls, or repeated."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_index: dict[str, _Call] = {}
        self._by_id: dict[str, _Call] = {}

    def add(self, piece: Json) -> None:
        (function,) = dicts([piece.get("function")]) or [{}]
        name, given = str(function.get("name") or ""), function.get("arguments")
        arguments = given if isinstance(given, str) else "" if given is None else json.dumps(given, ensure_ascii=False)
        call = self._continued(piece, name)
        if call is None or (name and call.name and _begins_another(call, piece.get("id"), name, arguments)):
            is_echo = call is not None and name == call.name and piece.get("id") in (None, "", call.id)
            self._calls.append(call := _Call(piece.get("index"), is_doubtful=is_echo))
        call.add(piece, name, arguments)
        self._by_index[str(call.index)] = self._by_id[str(call.id)] = call

    def whole(self) -> list[Json]:
        return [call.whole() for call in self._calls if call.arguments or not call.is_doubtful]

    def _continued(self, piece: Json, name: str) -> _Call | None:
        index, label = piece.get("index"), piece.get("id")
        by_id, by_index = self._by_id.get(str(label)) if label else None, self._by_index.get(str(index))
        if by_id and (index is None or index == by_id.index):
            return by_id
        if index is None:
            return self._calls[-1] if self._calls and not (label and not self._calls[-1].name) else None
        return by_index or (None if name else by_id)


def _begins_another(call: _Call, label: Any, name: str, arguments: str) -> bool:
    """Whether a piece that has a name is a new call, though its index does not say so."""
    if label and call.id and label != call.id:
        return True
    if name != call.name:
        return bool(call.arguments)  # otherwise it is the rest of the name
    if arguments.lstrip()[:1] not in ("", "{") or not (call.arguments and call.arguments[-1].rstrip().endswith("}")):
        return False
    so_far = _value("".join(call.arguments))
    return so_far is not None and not (call.id and so_far in (_value(arguments), {}))


def merge(whole: Json, delta: Json) -> None:
    """Adds a piece to an object. Texts grow, and so do the objects and lists that hold them."""
    for name, value in delta.items():
        known = whole.get(name)
        if name in _WHOLE_IN_EACH_CHUNK:
            whole[name] = known or value
        elif isinstance(value, str):
            whole[name] = pieces = known if isinstance(known, _Pieces) else _Pieces()
            pieces.append(value)
        elif isinstance(value, dict):
            whole[name] = inner = known if isinstance(known, dict) else {}
            merge(inner, value)
        elif isinstance(value, list):
            whole[name] = items = known if type(known) is list else []
            for item in value:
                if isinstance(item, dict) and (name == "thinking" or "index" in item):
                    _extend(items, item)
                else:
                    items.append(item)
        elif value is not None:
            whole[name] = value


def _extend(items: list[Any], piece: Json) -> None:
    """Adds a piece to the last item if it is of that one, and otherwise as a new item."""
    last = items[-1] if items and isinstance(items[-1], dict) else None
    differs = last is None or any(piece.get(name) not in (None, last.get(name)) for name in ("index", "type"))
    if last is None or differs or (piece.get("id") and last.get("id") not in (None, piece["id"])):
        items.append(last := {})
    merge(last, piece)


def joined(value: Any) -> Any:
    """What `merge` has built, with each text in one piece."""
    if isinstance(value, _Pieces):
        return paired("".join(value))
    if isinstance(value, dict):
        return {name: joined(item) for name, item in value.items()}
    return [joined(item) for item in value] if isinstance(value, list) else value


def texts_in(value: Any) -> Iterator[str]:
    """What the model wrote in a piece, without labels and signatures."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name not in _WHOLE_IN_EACH_CHUNK and "signature" not in name:
                yield from texts_in(item)


def dicts(items: Any) -> list[Json]:
    """The objects in a list, and nothing if it is no list."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _value(text: str) -> Any:
    """None if the text is not whole JSON."""
    try:
        return json.loads(paired(text))
    except (ValueError, RecursionError):
        return None
