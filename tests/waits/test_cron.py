"""The times of cron lines."""

from datetime import UTC, datetime

import pytest

from executor_pool import Registry
from executor_pool.testing import LocalPool
from planner_client import ConfigError
from planner_client.judging.schedules import Timetable
from tests.support.processes import wait_for


def ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def times(cron, zone="UTC", start="2027-01-01T00:00Z", count=40):
    timetable, at = Timetable(cron, zone), ms(start)
    return [at := timetable.after(at) for _ in range(count)]


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        ("0 9 * * sat-sun", "0 9 * * 6,0"),
        ("0 9 * * Friday - Monday", "0 9 * * 5,6,0,1"),
        ("0 9 * * mon-sun", "0 9 * * *"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 9 * * tues, thurs  # standup", "0 9 * * 2,4"),
        ("0 22-2/2 * * *", "0 22,0,2 * * *"),
        ("0 0 30-2 nov\N{EN DASH}february *", "0 0 30,31,1,2 11,12,1,2 *"),
        ("0 0 1 april,jul ?", "0 0 1 4,7 *"),
        ("0 0 * * FRIL", "0 0 * * 5L"),
        ("/15 * * * *", "0,15,30,45 * * * *"),
        ("0 0 9 ? * MON#2 *", "0 9 * * 1#2"),
        ("cron(0 9 ? * MON-FRI *)", "0 9 * * 1-5"),
        ("CRON_TZ=Asia/Tokyo 0 9 * * *", "0 0 * * *"),
        ("@yearly", "0 0 1 1 *"),
        ("@annually", "0 0 1 1 *"),
        (" @Midnight\n", "0 0 * * *"),
    ],
)
def test_any_spelling_with_one_meaning_is_taken(spelling, plain):
    assert times(spelling) == times(plain)


@pytest.mark.parametrize(
    ("cron", "said"),
    [
        ("0 0 9 ? * 2", "name the weekday"),
        ("0 12 * * ? *", "Bad month"),
        ("0 0 28-4/2 * *", "month's length"),
        ("0 0 9 * * ? 2030", "year"),
        ("60 * * * * *", "Bad second"),
        ("0 25-2 * * *", "Bad hour"),
        ("0 0 30W 2 *", "never fires"),
        ("0 0 15W * mon", "weekday must be"),
        ("@reboot", "five fields"),
        ("TZ=Asia/Tokyo 0 9 * * *", "just one"),
    ],
)
def test_any_other_is_refused_with_its_cause(cron, said):
    with pytest.raises(ConfigError, match=said):
        Timetable(cron, "Europe/Oslo")


@pytest.mark.parametrize(
    ("day", "days"),
    [("1W", "01-01 02-01 03-01 04-01 05-03"), ("31W", "01-29 03-31 05-31 07-30 08-31"), ("L-2", "01-29 02-26 03-29")],
)
def test_a_day_may_move_with_the_month(day, days):
    assert times(f"0 0 9 {day} * ?", count=len(days.split())) == [ms(f"2027-{each}T09:00Z") for each in days.split()]


@pytest.mark.parametrize(("start", "hour"), [("2027-11-06T12:00Z", 1), ("2027-03-13T12:00Z", 2)])
def test_a_line_with_seconds_comes_once_when_the_clocks_change(start, hour):
    plain = times(f"30 {hour} * * *", "America/New_York", start, 3)
    with_seconds = times(f"10,40 30 {hour} * * *", "America/New_York", start, 6)
    assert with_seconds == [minute + second for minute in plain for second in (10_000, 40_000)]


def test_the_latest_time_is_found_from_within_the_hour_that_comes_twice():
    timetable = Timetable("5 30 1 * * *", "America/New_York")
    assert timetable.latest(ms("2027-11-07T01:10-05:00")) == ms("2027-11-07T01:30:05-04:00")


def test_a_missed_occurrence_expires_from_its_own_time():
    registry = Registry()
    registry.add(lambda: "sent", name="remind")
    with LocalPool(registry) as pool:
        in_two_days = (datetime.now(UTC).isoweekday() + 2) % 7
        pool.sync_client().schedule("weekly", "remind", cron=f"0 9 * * {in_two_days}", expires_in=600)
        pool.advance(5 * 86400)
        (action,) = wait_for(lambda: pool.operator.actions(tool="remind", status="expired"))
        assert action.attempts == 0


def test_metadata_must_leave_room_for_what_an_occurrence_adds():
    with pytest.raises(ConfigError, match="metadata"):
        Registry().schedule("n" * 200, "t", cron="@daily", metadata={"a": "x" * 65_300})
