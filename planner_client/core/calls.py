"""A call as a planner states it."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict

from .codec import present
from .errors import ConfigError
from .results import MILLIONTHS

Arguments = Mapping[str, Any] | str | None
"""A mapping, or JSON text as a model wrote it."""

MAX_PRIORITY = 1000
MAX_SECONDS = 366 * 86400
_LONGEST_DELAY = 10 * MAX_SECONDS
_LATEST_START = datetime(3000, 1, 1, tzinfo=UTC)
MOST_SUBJECTS = 64
LONGEST_LABEL = 512
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_PLANNER = re.compile(r"[\w.@:-]{1,100}", re.ASCII)


class CallOptions(TypedDict, total=False):
    key: str | None
    priority: int
    expires_in: float | None
    tenant: str | None
    metadata: Mapping[str, Any] | None
    subject: str | Sequence[str] | None
    start_at: datetime | None
    delay: float | timedelta | None
    user: str | None


@dataclass(slots=True)
class Call:
    """One tool call with its options, for `call_many`."""

    tool: str
    arguments: Arguments = None
    _: KW_ONLY
    key: str | None = None
    priority: int = 0
    expires_in: float | None = None
    tenant: str | None = None
    metadata: Mapping[str, Any] | None = None
    subject: str | Sequence[str] | None = None
    start_at: datetime | None = None
    delay: float | timedelta | None = None
    user: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.tool, str):
            raise ConfigError(f"The tool must be given by its name, not as {type(self.tool).__name__}.")
        if self.key is not None:
            check_label("key", self.key)
        if self.tenant is not None:
            check_label("tenant", self.tenant)
        if self.user is not None:
            check_label("user", self.user)
        if type(self.priority) is not int or abs(self.priority) > MAX_PRIORITY:
            raise ConfigError(f"priority must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}.")
        if self.expires_in is not None and not (
            isinstance(self.expires_in, int | float) and 0 < self.expires_in <= MAX_SECONDS
        ):
            raise ConfigError("expires_in must be a number of seconds, above 0 and within a year.")
        if self.metadata is not None and not isinstance(self.metadata, Mapping):
            raise ConfigError("metadata must be a mapping, such as {'ticket': 7}.")
        if self.subject is not None:
            subjects_in(self.subject)
        if self.start_at is not None or self.delay is not None:
            start_of(self)


def start_of(call: Call) -> dict[str, int]:
    """`start_at` or `delay`, as the ledger takes it."""
    if call.start_at is None:
        seconds = call.delay.total_seconds() if isinstance(call.delay, timedelta) else call.delay
        if not (isinstance(seconds, int | float) and 0 <= seconds <= _LONGEST_DELAY):
            raise ConfigError("delay must be a number of seconds or a timedelta, from 0 to ten years.")
        return {"delay": math.ceil(seconds * 1000)}
    if call.delay is not None:
        raise ConfigError("Give start_at or delay, not both.")
    if not (isinstance(call.start_at, datetime) and call.start_at.utcoffset() is not None):
        raise ConfigError("start_at must be a datetime with a time zone, like datetime(2030, 1, 2, 9, tzinfo=UTC).")
    if call.start_at >= _LATEST_START:
        raise ConfigError(f"start_at must be before the year {_LATEST_START.year}.")
    return {"start_at": max(0, math.ceil(call.start_at.timestamp() * 1000))}


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most that may be spent. `seconds` is the time that tools run, summed over attempts."""

    calls: int | None = None
    cost: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, most in vars(self).items():
            if most is not None and not (isinstance(most, int | float) and 0 <= most < 1e8):
                raise ConfigError(f"A budget's {name} must be a number from 0 to 100 million, not {most!r}.")


def amounts_of(budget: Budget) -> dict[str, int]:
    """The budget as the ledger takes it."""
    return present(
        calls=None if budget.calls is None else math.floor(budget.calls),
        cost=None if budget.cost is None else round(budget.cost * MILLIONTHS),
        ms=None if budget.seconds is None else round(budget.seconds * 1000),
    )


def start_time(text: object) -> datetime:
    """`start_at` from the text that JSON and commands give it as."""
    with suppress(ValueError):
        if isinstance(text, str) and (moment := datetime.fromisoformat(text.upper())).tzinfo:
            return moment
    raise ConfigError("start_at must be a time with its zone, like 2030-01-02T09:00:00Z or 2030-01-02T09:00:00+01:00.")


def subjects_in(given: Any) -> list[str]:
    subjects = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if len(subjects) > MOST_SUBJECTS:
        raise ConfigError(f"A call has at most {MOST_SUBJECTS} subjects.")
    for subject in subjects:
        if not (isinstance(subject, str) and subject and subject == as_subject(subject)):
            raise ConfigError(f"subject must be text of 1 to {LONGEST_LABEL} characters, with no control characters.")
    return subjects


def as_subject(text: str) -> str:
    """The nearest text that a subject may be. Subjects hold people's names, so any kind of space is allowed."""
    return _CONTROL.sub(" ", text[:LONGEST_LABEL])


def check_label(name: str, text: object) -> None:
    if not (isinstance(text, str) and 0 < len(text) <= LONGEST_LABEL and text.isprintable()):
        raise ConfigError(f"{name} must be text of 1 to {LONGEST_LABEL} printable characters.")


def check_planner(name: object) -> None:
    if not (isinstance(name, str) and _PLANNER.fullmatch(name)):
        raise ConfigError(f"The planner name {name!r} must be 1 to 100 letters, digits or any of _ . @ : -")
