"""Figures and users' values as the pages write them. The templates escape all of it."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from tornado.escape import xhtml_escape

# Controls, and what is invisible or reorders its neighbours: an approver must see every character.
_UNSEEN = re.compile(r"[^\n -~]")
_BLANK_LETTERS = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0\ufe00-\ufe0e\U000e0100-\U000e01ef]")
_STRING = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")')
_BEYOND_ASCII = re.compile(r"([^ -~]+(?: +[^ -~]+)*)")
_LATEST = datetime.max.replace(microsecond=0, tzinfo=UTC).timestamp()
_DECIDED = {
    "approve": "Approved",
    "deny": "Denied",
    "succeeded": "Resolved as succeeded",
    "failed": "Resolved as failed",
    "cancel": "Cancelled",
    "replay": "Replayed",
    "dismissal": "Dismissed",
    "erasure": "Erased",
}
_TONES = {
    "final_answer": "success",
    "success": "success",
    "needs_input": "warning",
    "succeeded": "success",
    "failed": "danger",
    "unknown": "doubt",
    "running": "active",
    "awaiting_approval": "warning",
    "held": "warning",
    "deferred": "active",
    "retrying": "warning",
    "fell_back": "warning",
    "rejected": "warning",
}


def plain(value: object) -> str:
    return _UNSEEN.sub(_spelled_out, "" if value is None else str(value))


def _spelled_out(found: re.Match[str]) -> str:
    character = found[0]
    return character if character.isprintable() and not _BLANK_LETTERS.match(character) else json.dumps(character)[1:-1]


def as_json(value: Any) -> str:
    """Still JSON for the same value."""
    return plain(json.dumps(value, indent=2, ensure_ascii=False))


def json_html(value: Any, most: int | None = None) -> str:
    """Markup, on one line if it is cut to `most` characters.

    Each text runs in its own direction, and cannot draw the names and numbers around it into another order.
    """
    written = as_json(value) if most is None else plain(cut(json.dumps(value, ensure_ascii=False), most))
    return _isolated(_STRING.split(written))


def lines_html(code: str) -> str:
    """Markup with a list item for each line. As in `json_html`, no text can reorder what stands around it."""
    lines = re.split(r"\r\n?|\n", code.rstrip())
    return "".join(f"<li>{_isolated(_BEYOND_ASCII.split(plain(line.expandtabs(4))))}</li>" for line in lines)


def _isolated(parts: list[str]) -> str:
    return "".join(xhtml_escape(part) if part.isascii() else f"<bdi>{xhtml_escape(part)}</bdi>" for part in parts)


def cut(value: str, most: int) -> str:
    return value if len(value) <= most else value[:most] + "…"


def number(value: float | None) -> str:
    if value is None:
        return "\u2013"
    return f"{value:,.0f}" if value >= 10 or value == int(value) else f"{value:.1f}"


def span(seconds: float | None) -> str:
    if seconds is None:
        return "\u2013"
    for unit, size, below in (("ms", 0.001, 1), ("s", 1, 120), ("min", 60, 7200), ("h", 3600, 172_800)):
        if seconds < below:
            return f"{number(round(max(0, seconds) / size, 1))} {unit}"
    return f"{number(round(seconds / 86400, 1))} days"


def moment(seconds: float, *, exact: bool = False) -> str:
    at = datetime.fromtimestamp(min(seconds, _LATEST), UTC)
    return f"{at:%Y-%m-%d %H:%M:%S}{f'.{at.microsecond // 1000:03}' if exact else ''} UTC"


def sentence(clause: str) -> str:
    return plain(clause[:1].upper() + clause[1:])


def label(status: str) -> str:
    return status.replace("_", " ")


def decided(kind: str, verdict: str | None) -> str:
    """What a person did, to go before "by"."""
    return _DECIDED.get(verdict or kind, "Decided")


def tone(status: str) -> str:
    return _TONES.get(status, "muted")


def nth(asked: int) -> str:
    """Ends the ids of a call's second and later requests for approval."""
    return f"-{asked}" if asked > 1 else ""
