"""A call that is made again and again, at the times of a cron line."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, NotRequired, TypedDict
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from ..core import codec
from ..core.calls import Arguments, Call, check_label, check_planner
from ..core.errors import ConfigError, did_you_mean
from ..core.refs import Ref
from .catalog import Catalog
from .cron import read_cron
from .schemas import parse_arguments
from .submission import Submission
from .values import ExactObject

_MOST_BYTES = 64 << 10
_MOST_YEARS = 50  # between two occurrences
_FORM = "Write minute, hour, day, month and weekday, like '0 2 * * *' or '*/15 9-17 * * mon-fri'."


class ScheduleOptions(TypedDict, total=False):
    priority: int
    expires_in: float | None
    tenant: str | None
    metadata: Mapping[str, Any] | None
    subject: str | list[str] | None
    user: str | None


class StoredSchedule(TypedDict):
    planner: str
    name: str
    tenant: NotRequired[str]
    user: NotRequired[str]
    tool: str
    call: str
    """{arguments, options, cron, timezone} as JSON."""
    version: str
    times: str
    """A digest of the cron line and its zone."""
    declared: NotRequired[bool]
    since: NotRequired[int]
    next_at: NotRequired[int]
    last: NotRequired[str]


class Timetable:
    """A cron line's times, in Unix milliseconds. As daylight saving changes, a fixed time of day comes just once."""

    def __init__(self, cron: str, timezone: str) -> None:
        try:
            line = read_cron(str(cron))
            # cronsim allows for daylight saving only in lines without seconds, so those are added here.
            self._line, self._seconds = line, _seconds_in(line.seconds)
            next(self._minutes(datetime.now(UTC)))
        except (CronSimError, ValueError) as error:
            raise ConfigError(f"The cron line {cron!r:.200} is wrong, or never fires: {error}. {_FORM}") from None
        except StopIteration:
            raise ConfigError(f"The cron line {cron!r} never fires. {_FORM}") from None
        if line.zone and timezone not in ("UTC", line.zone):
            raise ConfigError(f"The cron line names the zone {line.zone}, and timezone= {timezone}. Give just one.")
        timezone = line.zone or timezone
        try:
            self._zone = ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            hint = did_you_mean(str(timezone), available_timezones())
            raise ConfigError(f"There is no time zone {timezone!r}.{hint} Name one like 'Europe/Oslo'.") from None

    def after(self, at: int) -> int:
        return next(each for each in self._times(at - 60_000) if each > at)

    def latest(self, at: int) -> int:
        latest = next((each for each in self._times(at + 1000, reverse=True) if each <= at), 0)
        # In the hour that comes twice, going back by the clock misses the later times of its first pass.
        while latest and (following := self.after(latest)) <= at:
            latest = following
        return latest

    def _times(self, start: int, *, reverse: bool = False) -> Iterator[int]:
        for minute in self._minutes(self._local(start), reverse=reverse):
            for second in reversed(self._seconds) if reverse else self._seconds:
                yield (round(minute.timestamp()) + second) * 1000

    def _minutes(self, start: datetime, *, reverse: bool = False) -> Iterator[datetime]:
        minutes = CronSim(self._line.minutes, start, reverse=reverse)
        return filter(self._line.is_on, takewhile(lambda each: abs(each.year - start.year) <= _MOST_YEARS, minutes))

    def shown(self, at: int) -> str:
        return self._local(at).isoformat()

    def _local(self, at: int) -> datetime:
        return datetime.fromtimestamp(at // 1000, UTC).astimezone(self._zone)


def _seconds_in(field: str) -> list[int]:
    try:
        return sorted(CronSim(f"{field} * * * *", datetime.now(UTC)).minutes)  # which have the same range
    except CronSimError:
        raise ValueError("Bad second") from None


def occurrence_metadata(metadata: Mapping[str, Any] | None, name: str, due_at: str) -> dict[str, Any]:
    return {**(metadata or {}), "schedule": name, "due_at": due_at}


def schedule_of(
    planner: str, name: str, tool: str, arguments: Arguments, cron: str, timezone: str, options: ScheduleOptions
) -> StoredSchedule:
    check_planner(planner)
    check_label("A schedule's name", name)
    for option in options.keys() - ScheduleOptions.__annotations__.keys():
        raise ConfigError(f"A schedule has no option {option!r}. It has: {', '.join(ScheduleOptions.__annotations__)}.")
    timetable = Timetable(cron, timezone)
    Call(tool, **options)
    stated = {option: value for option, value in options.items() if value}
    secrets: list[str] = []
    try:
        parsed = parse_arguments(arguments, secrets=secrets)
        call = {"arguments": parsed, "options": stated, "cron": cron, "timezone": timezone}
        if isinstance(arguments, str) and isinstance(parsed, ExactObject):
            call["exact"] = arguments  # a decimal in it may have more digits than a float holds
        text = codec.encode(call | codec.present(secrets=secrets or None), most=_MOST_BYTES)
        codec.encode(occurrence_metadata(options.get("metadata"), name, timetable.shown(0)), most=_MOST_BYTES)
    except codec.NotJSON as error:
        raise ConfigError(f"The schedule's arguments and metadata {error}.") from None
    times, version = codec.digest(cron, timezone)[:12], codec.digest(tool, text)[:12]
    whose: Any = codec.present(tenant=options.get("tenant"), user=options.get("user"))
    stored = StoredSchedule(planner=planner, name=name, tool=tool, call=text, version=version, times=times)
    stored.update(whose)
    return stored


def ref_of(schedule: StoredSchedule) -> Ref:
    return Ref(schedule["planner"], schedule["name"], schedule.get("tenant"))


def check_schedule(schedule: StoredSchedule, catalog: Catalog) -> None:
    """Refuses a schedule whose every call would be rejected."""
    call = codec.loads(schedule["call"])
    request = Submission(Call(schedule["tool"], call["arguments"], **call["options"]), schedule["planner"]).prepare(
        catalog
    )
    if rejection := request.get("rejection"):
        raise ConfigError(f"The schedule {schedule['name']!r} cannot run. {rejection['message']}")
