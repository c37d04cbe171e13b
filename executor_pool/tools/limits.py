"""Limits as users write them."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from planner_client.core.codec import present
from planner_client.core.errors import ConfigError, did_you_mean
from planner_client.judging.expressions import Expression

Rate = str | Sequence[str]

NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)
_UNITS = {
    **dict.fromkeys(("ms",), 1),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1000),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60_000),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3_600_000),
    **dict.fromkeys(("d", "day", "days"), 86_400_000),
}
_DURATION = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)?\s*([a-z]+)\s*", re.ASCII | re.IGNORECASE)
_COUNT = re.compile(r"\s*(\d{1,12}|\d{1,3}([,_]\d{3}){1,3})\s*", re.ASCII)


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


@dataclass(frozen=True)
class Limit:
    """A pool-wide limit, shared by every tool that lists one of this name in `limits=`.

    `per` keeps a separate limit for each value of an expression, such as "ctx.tenant". `weight`
    makes a call count for more than one start, such as "len(prompt) / 4 + max_tokens". Tools that
    share a limit may differ in these two. `pace` spreads starts evenly over the window.
    With `ordered`, the calls of each key run one at a time, in the order of their submission.
    """

    name: str
    _: KW_ONLY
    rate: Rate | None = None
    concurrency: int | None = None
    per: str | None = None
    weight: str | int | None = None
    pace: bool = False
    ordered: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and NAME.fullmatch(self.name)):
            raise ConfigError(f"A limit's first argument is its name (letters, digits, _ . -), not {self.name!r}.")
        if self.concurrency is not None and (type(self.concurrency) is not int or self.concurrency < 1):
            raise ConfigError(f"concurrency must be a whole number from 1 up, not {self.concurrency!r}.")
        if self.ordered and self.concurrency not in (None, 1):
            raise ConfigError(f"The ordered limit {self.name} runs one call at a time. Remove its concurrency.")
        if not parse_rate(self.rate) and (self.pace or self.weight is not None):
            raise ConfigError(f"The limit {self.name} needs a rate, since pace and weight apply to one.")
        for part, text in (("per", self.per), ("weight", self.weight)):
            if callable(text) or "{" in str(text):
                raise ConfigError(f"{part} is an expression in text, without braces, like 'ctx.tenant' or 'len(q)'.")
            if text is not None:
                Expression(str(text))

    # planner_client calls these two as well, for a model's limits: see `ModelLimit`.

    def _figures(self) -> dict[str, Any]:
        return present(
            windows=parse_rate(self.rate),
            concurrency=1 if self.ordered else self.concurrency,
            pace=self.pace,
            keyed=self.per is not None,
            ordered=self.ordered or None,
        )

    def _use(self) -> dict[str, str]:
        return present(name=self.name, per=self.per, weight=None if self.weight is None else str(self.weight))


def limit_name(limit: Limit | str) -> str:
    return limit.name if isinstance(limit, Limit) else str(limit)
