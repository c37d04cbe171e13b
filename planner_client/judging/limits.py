"""Rates, lengths of time and limits, from what users write to what the ledger takes."""

import re
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from ..core.codec import present
from ..core.errors import ConfigError, did_you_mean

Rate = str | Sequence[str]

_UNITS = {
    **dict.fromkeys(("ms",), 1),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1000),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60_000),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3_600_000),
    **dict.fromkeys(("d", "day", "days"), 86_400_000),
}
_DURATION = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)?\s*([a-z]+)\s*", re.ASCII | re.IGNORECASE)
_COUNT = re.compile(r"\s*(\d{1,12}|\d{1,3}([,_]\d{3}){1,3})\s*", re.ASCII)


@runtime_checkable
class LimitFields(Protocol):
    """An `executor_pool.Limit`, which this package may not import."""

    @property
    def name(self) -> str: ...
    @property
    def rate(self) -> Rate | None: ...
    @property
    def concurrency(self) -> int | None: ...
    @property
    def per(self) -> str | None: ...
    @property
    def weight(self) -> str | int | None: ...
    @property
    def pace(self) -> bool: ...
    @property
    def ordered(self) -> bool: ...


def limit_figures(limit: LimitFields) -> dict[str, Any]:
    """What the limit allows, as the ledger takes it. All who share the limit must agree on this."""
    return present(
        windows=parse_rate(limit.rate),
        concurrency=1 if limit.ordered else limit.concurrency,
        pace=limit.pace,
        keyed=limit.per is not None,
        ordered=limit.ordered or None,
    )


def limit_use(limit: LimitFields) -> dict[str, str]:
    """How one tool or agent counts against the limit: its name, and the expressions of its key and its weight."""
    return present(name=limit.name, per=limit.per, weight=None if limit.weight is None else str(limit.weight))


def parse_duration(text: str) -> int:
    """Milliseconds in "90s", "10 min", "day" and the like."""
    found = _DURATION.fullmatch(text)
    unit = found[2].lower() if found else ""
    if not found or unit not in _UNITS:
        hint = did_you_mean(unit, _UNITS)
        raise ConfigError(f"{text!r} is not a length of time.{hint} Write it like '30s', '10min', '2h' or '7d'.")
    ms = round(float(found[1] or 1) * _UNITS[unit])
    if ms < 1:
        raise ConfigError(f"{text!r} is shorter than a millisecond.")
    return ms


def parse_rate(rate: Rate | None) -> list[dict[str, int]]:
    """The windows of "10/s" or ["5/s", "100/min"], as {count, ms}."""
    windows: dict[int, int] = {}
    for text in rate if isinstance(rate, list | tuple) else [] if rate is None else [rate]:
        count, slash, window = text.partition("/") if isinstance(text, str) else ("", "", "")
        most = int(re.sub("[,_]", "", count)) if _COUNT.fullmatch(count) else 0
        if not slash or most < 1:
            raise ConfigError(
                f"The rate {text!r} must be a whole number from 1 up, a slash and a window, "
                "like '10/s', '100/min' or '1/2s'."
            )
        try:
            ms = parse_duration(window)
        except ConfigError as error:
            raise ConfigError(f"In the rate {text!r}: {error}") from None
        windows[ms] = min(most, windows.get(ms, most))
    return [{"count": windows[ms], "ms": ms} for ms in sorted(windows)]


def format_window(count: int, ms: int) -> str:
    unit = next(name for name in ("day", "h", "min", "s", "ms") if ms % _UNITS[name] == 0)
    return f"{count}/{ms // _UNITS[unit] if ms != _UNITS[unit] else ''}{unit}"
