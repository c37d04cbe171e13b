"""How one set of arguments differs from another, in words."""

import json
from collections.abc import Iterator
from typing import Any

from planner_client.core import codec

from ..ledger.records import ActionRecord, stored_state

_ABSENT = object()
_SHOWN_CHARACTERS, _LEAD_IN = 200, 40


def differences(old: Any, new: Any, defaults: dict[str, Any] | None = None) -> list[str]:
    """A line for each field that differs. `defaults` are what a top-level field becomes if it is left out."""
    lines = []
    for path, before, after in _changed(old if isinstance(old, dict) else {}, new, ()):
        line = f"{'.'.join(path)}: {_from_to(before, after)}"
        if after is _ABSENT and len(path) == 1 and (default := (defaults or {}).get(path[0])) is not None:
            line += f", so its default applies: {_cut(_written(default), 0)}"
        lines.append(line)
    return lines


def changed_by_approver(action: ActionRecord) -> list[str]:
    """How the arguments that the call has differ from those that its planner sent."""
    sent = stored_state(action).get("input", {}).get("submitted")
    if sent is None or not isinstance(action.arguments, dict):
        return []
    names = codec.loads(stored_state(action).get("changed", "{}"))
    old, new = ({name: each[name] for name in names if name in each} for each in (sent, action.arguments))
    return differences(old, new) or [f"{name}: a secret was changed" for name in names]


def _changed(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _changed(old.get(name, _ABSENT), new.get(name, _ABSENT), (*path, name))
    elif _written(old) != _written(new):
        yield path, old, new


def _from_to(old: Any, new: Any) -> str:
    """Writes "old → new". Long values are shown from shortly before where they part."""
    texts = [_written(old), _written(new)]
    alike = next((at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), min(map(len, texts)))
    start = max(0, alike - _LEAD_IN) if max(map(len, texts)) > _SHOWN_CHARACTERS else 0
    return " → ".join(_cut(text, start) for text in texts)


def _written(value: Any) -> str:
    return "left out" if value is _ABSENT else json.dumps(value, ensure_ascii=False)


def _cut(text: str, start: int) -> str:
    end = start + _SHOWN_CHARACTERS
    more = f"… ({len(text) - end:,} more characters)" if len(text) > end else ""
    return f"{'…' if start else ''}{text[start:end]}{more}"
