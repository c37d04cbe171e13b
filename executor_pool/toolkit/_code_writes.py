"""Tells a model which writes of its failed program happened."""

from collections import Counter
from itertools import groupby

from planner_client.core import codec

from ..tools.programs import Write

_HAPPENED = "These writes happened. Do not repeat them"
_IN_DOUBT = "These may have happened, or may yet. Do not repeat them"
_NOT_HAPPENED = "These did not happen"
_LONGEST_CALL = 160


def account_of(writes: list[Write], room: int) -> str:
    """In about `room` characters. Short lists are given first, so that a long one can be told as all the others."""
    groups: dict[str, list[Write]] = {}
    for write in writes:
        groups.setdefault(_heading(write), []).append(write)
    if not groups.keys() - {_NOT_HAPPENED}:
        return "No write happened."
    lines: list[str] = []
    for heading, group in sorted(groups.items(), key=lambda item: len(item[1])):
        counts = ", ".join(f"{n:,} of {tool}" for tool, n in Counter(_tool(write) for write in group).items())
        head = f"{heading} ({codec.clean(counts, 200)}): "
        lines.append(head + _listed(group, room // (len(groups) - len(lines)) - len(head)))
        room -= len(lines[-1]) + 1
    return "\n".join(lines)


def _heading(write: Write) -> str:
    action = write["action"]
    if action["status"] == "succeeded":
        return _HAPPENED
    return (
        _IN_DOUBT if "ended_at" not in action or action["status"] == "unknown" or "doubt" in action else _NOT_HAPPENED
    )


def _tool(write: Write) -> str:
    return write["action"]["tool"]


def _listed(writes: list[Write], room: int) -> str:
    """In the order of the calls. If they do not fit, the middle is left out."""
    texts = []
    for tool, alike in groupby(writes, _tool):
        first, *others = map(_arguments, alike)
        texts += [tool + first, *others]
    if sum(len(text) + 1 for text in texts) <= room:
        return " ".join(texts)
    last, kept = _tool(writes[-1]) + _arguments(writes[-1]), 0
    room -= len(last) + 40
    while (room := room - len(texts[kept]) - 1) >= 0:
        kept += 1
    return " ".join([*texts[:kept], f"… {len(texts) - kept - 1:,} more, and last", last])


def _arguments(write: Write) -> str:
    arguments = write.get("input", {}).get("arguments")
    if not isinstance(arguments, dict):
        return f"(the call {write['action']['id']})"
    return f"({codec.clean(', '.join(f'{name}={value!r}' for name, value in arguments.items()), _LONGEST_CALL)})"
