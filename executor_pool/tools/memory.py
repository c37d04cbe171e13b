"""`ctx.memory`: one attempt's view of its run's memory, and what the attempt has changed in it."""

import hashlib
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NotRequired, Self, TypedDict

from planner_client.core import codec
from planner_client.core.errors import ConfigError
from planner_client.core.memory import MOST_BYTES, Patch, list_patch, read_value

_Path = tuple[str, ...]
_ABSENT: Any = object()


class MemoryChange(TypedDict):
    """What an attempt did to one name, as lua/runs/memory.lua takes it. Texts are JSON."""

    value: str
    """Empty to forget the name."""
    patch: NotRequired[str]
    """If the value follows from the earlier one: what counts in its place, should another call have changed that."""
    seen: NotRequired[tuple[int, str]]
    """The length and the SHA-1 of the stored text that the attempt began with."""
    folded: NotRequired[str]
    """That text as one value, if it had patches."""


class _Number:
    """A number from the memory, which knows how much has been added to it. So parallel additions can all count."""

    path: _Path
    start: float

    def __add__(self, other: Any) -> Any:
        return self._moved(_plain(self) + _plain(other))

    def __radd__(self, other: Any) -> Any:
        return self._moved(other + _plain(self))

    def __sub__(self, other: Any) -> Any:
        return self._moved(_plain(self) - _plain(other))

    def _moved(self, result: Any) -> Any:
        return _watched(result, self.path, self.start) if type(result) in (int, float) else result


class _Int(_Number, int):
    pass


class _Float(_Number, float):
    pass


class _Object(dict[str, Any]):
    """A dict from the memory. A default that stands in for a missing number is watched like the number."""

    path: _Path = ()

    @classmethod
    def at(cls, path: _Path, items: dict[str, Any]) -> Self:
        made = cls({name: _watched(item, (*path, name)) for name, item in items.items()})
        made.path = path
        return made

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else _watched(default, (*self.path, name))

    def setdefault(self, name: str, default: Any = None) -> Any:
        return super().setdefault(name, self.get(name, default))


def _plain(value: Any) -> Any:
    return value.real if isinstance(value, _Int | _Float) else value


def _watched(value: Any, path: _Path, start: float | None = None) -> Any:
    if type(value) in (int, float):
        number = (_Int if type(value) is int else _Float)(value)
        number.path, number.start = path, value if start is None else start
        return number
    return _Object.at(path, value) if type(value) is dict else value


def _patch(before: Any, after: Any, live: Any, path: _Path) -> Patch:
    """What leads from `before` to `after`, which are plain JSON. `live` is the tool's own object for `after`."""
    if isinstance(live, _Number) and live.path == path:
        return ["add", after - live.start, live.start]
    if isinstance(after, list) and (before is _ABSENT or isinstance(before, list)):
        return list_patch([] if before is _ABSENT else before, after)
    if isinstance(after, dict) and (before is _ABSENT or isinstance(before, dict)):
        old, own = {} if before is _ABSENT else before, live if isinstance(live, dict) else {}
        changed = {
            name: _patch(old.get(name, _ABSENT), item, dict.get(own, name), (*path, name))
            for name, item in after.items()
            if name not in old or codec.dumps(old[name]) != codec.dumps(item)
        }
        return ["dict", changed, [name for name in old if name not in after]]
    return ["set", after]


class Memory(MutableMapping[str, Any]):
    """A run's small memory of JSON values, as it was when the attempt started.

    Changes are saved when the call succeeds, also those made in place. They are merged with those of parallel calls.
    """

    def __init__(self, stored: dict[str, str] | None = None) -> None:
        self._stored = stored or {}
        self._names = dict.fromkeys(self._stored)
        self._values: dict[str, Any] = {}
        """Those that the tool has read or set, as the objects that it holds."""
        self._read: set[str] = set()
        """The names that the tool looked at before it set them."""
        self._replaced: set[str] = set()
        """Those that it set or deleted without a look."""

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        if name in self._names and name not in self._values:
            self._values[name] = _watched(read_value(self._stored[name]), (name,))
        return self._values[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else _watched(default, (name,))

    def setdefault(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self[name] = self.get(name, default)
        return self[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if not (isinstance(name, str) and name.isprintable()):
            raise ConfigError("A name in the run's memory must be printable text.")
        text = _encode(value)
        others = (len((other + self._text(other)).encode()) for other in self._names if other != name)
        if sum(others) + len((name + text).encode()) > MOST_BYTES:
            raise ConfigError(f"A run's memory holds at most {MOST_BYTES:,} bytes of JSON.")
        if name not in self._read:
            self._replaced.add(name)
        plain = codec.loads(text)
        self._names[name], self._values[name] = None, value if plain == value else plain

    def __delitem__(self, name: str) -> None:
        del self._names[name]
        self._values.pop(name, None)
        if name not in self._read:
            self._replaced.add(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def replace(self, values: object) -> None:
        """Holds only these from now on. Raises `ConfigError`."""
        if not isinstance(values, Mapping):
            raise ConfigError(f"ctx.memory must be a dict, not {type(values).__name__}.")
        for name in self._names.keys() - values.keys():
            del self[name]
        self.update(values)

    def changes(self) -> dict[str, MemoryChange]:
        """By name, for the pool to save. Raises `ConfigError` if a change in place has left a value that is no JSON."""
        changes = {name: self._change(name) for name in self._replaced | self._read}
        return {name: change for name, change in changes.items() if change}

    def _change(self, name: str) -> MemoryChange | None:
        stored, text = self._stored.get(name, ""), self._text(name) if name in self._names else ""
        if name in self._replaced:
            return MemoryChange(value=text)
        before = read_value(stored) if stored else _ABSENT
        folded = codec.dumps(before) if stored else ""
        if text == folded:
            return None
        if not (text or isinstance(before, list | dict)):
            return MemoryChange(value="")
        after = codec.loads(text) if text else type(before)()  # to pop a list takes out only the items that it saw
        patch = _patch(before, after, self._values.get(name), (name,))
        if patch[0] == "set":  # it needs no merging, and as a patch would take room beside what it replaces
            return MemoryChange(value=text)
        seen = len(stored.encode()), hashlib.sha1(stored.encode(), usedforsecurity=False).hexdigest()
        change = MemoryChange(value=text, patch=codec.dumps(patch), seen=seen)
        if "\n" in stored:
            change["folded"] = folded
        return change

    def _text(self, name: str) -> str:
        return _encode(self._values[name] if name in self._values else read_value(self._stored[name]))


def _encode(value: object) -> str:
    try:
        return codec.encode(value, most=MOST_BYTES)
    except codec.NotJSON as error:
        raise ConfigError(f"A value in the run's memory {error}.") from None
