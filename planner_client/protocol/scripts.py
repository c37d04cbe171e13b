"""Lua scripts, put together from their files, and the forms in which they answer."""

import hashlib
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from .codec import loads

_SHARED = Path(__file__).parent / "lua"
_INCLUDE = re.compile(r"^--@include (\w+)$", re.MULTILINE)
_COMMENT_OR_INDENT = re.compile(r"^[ ]*(--.*)?", re.MULTILINE)


class Script:
    """`<folder>/<name>.lua`. A line `--@include x` brings in `lib/x.lua`, once, ahead of it."""

    def __init__(self, name: str, folder: Path = _SHARED) -> None:
        self.name, self._folder = name, folder

    @cached_property
    def source(self) -> str:
        parts: dict[Path, str] = {}

        def add(path: Path) -> None:
            text = path.read_text(encoding="utf-8")
            for name in _INCLUDE.findall(text):
                own = self._folder / "lib" / f"{name}.lua"
                library = own if own.exists() else _SHARED / "lib" / f"{name}.lua"
                if library not in parts:
                    add(library)
            parts[path] = _COMMENT_OR_INDENT.sub("", text)

        add(self._folder / f"{self.name}.lua")
        return "".join(parts.values())

    @cached_property
    def sha(self) -> str:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


def read_reply(reply: bytes | list[bytes]) -> Any:
    """JSON, whole or in pieces."""
    return loads(b"".join(reply) if isinstance(reply, list) else reply)


def read_items(flat: list[bytes], opener: bytes) -> list[dict[bytes, bytes]]:
    """The fields of a stream entry as items, each from one field named `opener` to the next."""
    items: list[dict[bytes, bytes]] = []
    item: dict[bytes, bytes] = {}
    for name, value in zip(flat[::2], flat[1::2], strict=True):
        if name == opener:
            items.append(item := {})
        item[name] = value
    return items


SUBMIT = Script("submit")
WATCH = Script("watch")
CANCEL = Script("cancel")
RUN = Script("run")
OFFER = Script("offer")
