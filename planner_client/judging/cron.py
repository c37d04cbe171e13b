"""Cron lines in the spellings of crontab, Kubernetes, Quartz and AWS, brought to the one that cronsim reads."""

import re
from calendar import SATURDAY, SUNDAY, monthrange
from dataclasses import dataclass
from datetime import date

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_LONGEST_LINE = 1000
_ZONE = re.compile(r"(?:CRON_)?TZ=(\S+)\s+(.*)", re.IGNORECASE | re.DOTALL)
_MOVING_DAY = re.compile(r"([1-9]|[12]\d|3[01])w|l-(\d|[12]\d|30)", re.ASCII)
_RANGE = re.compile(r"(\d+)-(\d+)(?:/(\d+))?", re.ASCII)


@dataclass(frozen=True)
class CronLine:
    seconds: str
    minutes: str
    """The five fields from the minute to the weekday."""
    zone: str | None
    """What the line itself names, with `CRON_TZ=`."""
    moving_day: str | None
    """`15w`, the working day nearest the 15th, or `l-2`, two days before the last. `minutes` has each day it may be."""

    def is_on(self, day: date) -> bool:
        """Whether a day that `minutes` allows is really one of the line's."""
        if not self.moving_day:
            return True
        last = monthrange(day.year, day.month)[1]
        if self.moving_day.startswith("l"):
            return day.day == last - int(self.moving_day[2:])
        if (near := int(self.moving_day[:-1])) > last:
            return False
        moves = {SATURDAY: 2 if near == 1 else -1, SUNDAY: -2 if near == last else 1}  # never to another month
        return day.day == near + moves.get(day.replace(day=near).weekday(), 0)


def read_cron(line: str) -> CronLine:
    """Raises `ValueError`. cronsim checks the values."""
    if len(line) > _LONGEST_LINE:
        raise ValueError(f"it has over {_LONGEST_LINE} characters")
    zone, text = None, re.sub(r"\s#.*", "", line).strip()
    if named := _ZONE.fullmatch(text):
        zone, text = named.groups()
    text = re.sub(r"\s*([,-])\s*", r"\1", text.lower().replace("\N{EN DASH}", "-"))
    if is_from_aws := text.startswith("cron(") and text.endswith(")"):
        text = f"0 {text[5:-1]}"
    fields = _NICKNAMES.get(text, text).split()
    is_from_quartz = is_from_aws or len(fields) == 7 or (len(fields) == 6 and "?" in fields)
    if len(fields) == 7 and fields.pop() != "*":
        raise ValueError("its year must be *")
    if len(fields) not in (5, 6):
        raise ValueError("it must have five fields, or six with seconds first")
    second, minute, hour, day, month, weekday = fields if len(fields) == 6 else ["0", *fields]
    if is_from_quartz and re.search(r"(?<![#/\d])\d", weekday):
        raise ValueError("in this form some programs count Sunday as 1 and others Monday, so name the weekday")
    if moving := _MOVING_DAY.fullmatch(day):
        if weekday not in ("*", "?"):
            raise ValueError(f"with the day {day.upper()}, its weekday must be *")
        middle = int(moving[1]) if moving[1] else 30 - int(moving[2])
        day = f"{max(1, middle - 2)}-{min(31, middle + 2)}"
    five = (
        _field(minute, range(60)),
        _field(hour, range(24)),
        _field(day.replace("?", "*"), range(1, 32)),
        _field(_numbered(month, _MONTHS, 1), range(1, 13)),
        _field(_numbered(weekday.replace("?", "*"), _WEEKDAYS, 0), range(7)),
    )
    return CronLine(_field(second, range(60)), " ".join(five), zone, moving[0] if moving else None)


def _numbered(field: str, names: tuple[str, ...], first: int) -> str:
    """Any three or more of a name's first letters stand for it. An `l` after them means the month's last."""
    numbers = {name[:end]: at for at, name in enumerate(names, first) for end in range(3, len(name) + 1)}
    known = {f"{name}l": f"{at}l" for name, at in numbers.items()} | {name: str(at) for name, at in numbers.items()}
    return re.sub("[a-z]+", lambda word: known.get(word[0], word[0]), field)


def _field(field: str, cycle: range) -> str:
    return ",".join(_term(term, cycle) for term in field.split(","))


def _term(term: str, cycle: range) -> str:
    """Spells out a range that passes the end of its cycle, such as Friday to Monday."""
    if term.startswith("/"):
        return f"*{term}"
    if not (found := _RANGE.fullmatch(term)):
        return term
    start, end, step = int(found[1]), int(found[2]), int(found[3] or 1)
    is_sunday = cycle == range(7) and start == 7
    if start <= end or not (step and end in cycle and (start in cycle or is_sunday)):
        return term
    if step > 1 and cycle == range(1, 32):
        raise ValueError(f"the days of {term} depend on the month's length, so list them")
    return ",".join(map(str, [*range(start, cycle.stop), *range(cycle.start, end + 1)][::step]))
