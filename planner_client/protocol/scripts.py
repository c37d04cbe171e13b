"""Lua scripts, put together from their files."""

import hashlib
import re
from functools import cached_property
from pathlib import Path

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


SUBMIT = Script("submit")
WATCH = Script("watch")
CANCEL = Script("cancel")
RUN = Script("run")
OFFER = Script("offer")
