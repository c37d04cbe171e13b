"""How a value of a run's memory is stored, so that parallel calls can change it and the ledger need not read it.

The stored text is the value's JSON. A call that finds it changed by another adds a line with a patch, which
says what the call did. Readers apply the patches in order, and the next change stores one value again.
"""

from collections import Counter
from typing import Any

from .codec import digest, loads

MOST_BYTES = 64 << 10

Patch = list[Any]
"""One of:

["set", value]
["add", amount, the number to start from if there is none]
["dict", {name: patch}, the names to delete]
["list", the digests of the items to take out, [index, item] for each to put in]. The index null means the end.
"""


def read_value(stored: str) -> Any:
    value, *patches = map(loads, stored.split("\n"))
    for patch in patches:
        value = _patched(value, patch)
    return value


def list_patch(before: list[Any], after: list[Any]) -> Patch:
    """Items are told apart by their value, so an item that was changed is taken out and put in."""
    left, added = Counter(map(_mark, before)), list[list[Any]]()
    last_kept = -1
    for index, item in enumerate(after):
        if left[mark := _mark(item)]:
            left[mark], last_kept = left[mark] - 1, index
        else:
            added.append([index, item])
    return ["list", list(left.elements()), [[index if index < last_kept else None, item] for index, item in added]]


def _mark(item: Any) -> str:
    return digest(item)[:12]


def _patched(value: Any, patch: Patch) -> Any:
    """A value of another type than the patch expects counts as missing."""
    match patch:
        case ["add", amount, start]:
            return (value if type(value) in (int, float) else start) + amount
        case ["dict", changed, deleted]:
            kept = value if isinstance(value, dict) else {}
            for name in deleted:
                kept.pop(name, None)
            kept.update({name: _patched(kept.get(name), inner) for name, inner in changed.items()})
            return kept
        case ["list", taken, added]:
            items = value if isinstance(value, list) else []
            if taken:
                items = _without(items, Counter(taken))
            for index, item in added:
                items.insert(len(items) if index is None else index, item)
            return items
    return patch[1]


def _without(items: list[Any], taken: Counter[str]) -> list[Any]:
    kept = []
    for item in items:
        if taken[mark := _mark(item)]:
            taken[mark] -= 1
        else:
            kept.append(item)
    return kept
