"""Where each part of a JSON Schema is, and which part a `$ref` means. A part is named by its JSON pointer."""

from functools import cached_property
from typing import Any
from urllib.parse import unquote, urldefrag

Node = dict[str, Any]


def step_into(pointer: str, *steps: str | int) -> str:
    return "/".join([pointer, *(str(step).replace("~", "~0").replace("/", "~1") for step in steps)])


class Outline:
    """An index of the parts of one schema, built when it is first needed."""

    def __init__(self, root: Node) -> None:
        self._root = root

    @cached_property
    def nodes(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        ahead: list[tuple[str, Any]] = [("#", self._root)]
        while ahead:
            pointer, node = ahead.pop()
            if isinstance(node, dict | bool):
                found[pointer] = node
            inner = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
            ahead += [(step_into(pointer, step), item) for step, item in inner]
        return found

    def pointer_of(self, reference: str) -> str | None:
        """The part that a reference leads to, by its pointer, `$id` or anchor. None if the schema has none."""
        address, fragment = urldefrag(reference)
        base, fragment = self._named.get(address.rpartition("/")[2], "#"), unquote(fragment)
        pointer = self._named.get(f"#{fragment}", base + fragment)
        return pointer if pointer in self.nodes else None

    def target_of(self, reference: str) -> Any:
        """The part that a reference leads to, or None."""
        return self.nodes.get(self.pointer_of(reference) or "")

    @cached_property
    def _named(self) -> dict[str, str]:
        """Parts by the last step of their `$id`, and by their anchors."""
        return {
            prefix + name.rpartition("/")[2]: pointer
            for pointer, node in self.nodes.items()
            for word, prefix in (("$id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#"))
            if isinstance(node, dict) and isinstance(name := node.get(word), str) and name.rpartition("/")[2]
        }
