"""Tool names as model providers allow them."""

import re
from collections.abc import Iterable

from ..core.codec import digest

_LONGEST, _SUFFIX = 64, 6
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]")


class Names:
    """Maps the pool's names to those a model is shown, and back.

    A name that must change always gets a suffix from its own digest. Adding one only on a collision
    would let a newly published tool take over a name that saved turns already use.
    """

    def __init__(self, tools: Iterable[str], reserved: Iterable[str] = ()) -> None:
        tools, reserved = set(tools), set(reserved)
        taken = tools | reserved
        self.changed: dict[str, str] = {}
        for tool in sorted(tools):
            if tool in reserved or len(tool) > _LONGEST or _FORBIDDEN.search(tool):
                stem, shown = _FORBIDDEN.sub("_", tool)[: _LONGEST - _SUFFIX - 1], tool
                while shown in taken:
                    shown = f"{stem}_{digest(shown)[:_SUFFIX]}"
                taken.add(shown)
                self.changed[tool] = shown
        self._back = {shown: tool for tool, shown in self.changed.items()}

    def shown(self, tool: str) -> str:
        return self.changed.get(tool, tool)

    def tool(self, shown: str) -> str:
        return self._back.get(shown, shown)


def allowed(name: str) -> str:
    """A name that a model made up, as providers take it back."""
    return _FORBIDDEN.sub("_", name[:_LONGEST]) or "unnamed"
