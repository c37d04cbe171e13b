"""What waits for a time, on a clock that the test moves."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from executor_pool import Context, Deferred, Limit, Registry
from executor_pool.testing import LocalPool
from planner_client import Call, ConfigError
from planner_client.judging.schedules import Timetable
from tests.support.processes import wait_for

HOUR, DAY = 3600, 86400
OSLO = ZoneInfo("Europe/Oslo")


@pytest.fixture
def registry():
    registry = Registry()
    registry.seen = []

    @registry.tool(effect="read", cache_for=30)
    def clock(ctx: Context, note: str = ""):
        registry.seen.append(ctx.metadata)
        return ctx.now().timestamp()

    def job():
        raise Deferred(timeout=2 * DAY)

    registry.add(job, name="write_job")
    registry.add(job, name="read_job", effect="read")
    return registry


def test_a_call_starts_at_its_time_and_expires_from_then(registry):
    with LocalPool(registry) as pool:
        began = pool.call("clock").output
        delayed = pool.submit("clock", delay=HOUR, expires_in=600)
        dated = pool.submit("clock", start_at=datetime.fromtimestamp(began, ZoneInfo("Asia/Tokyo")) + timedelta(days=1))
        pool.advance(HOUR - 300)
        assert (delayed.state().status, "start time" in delayed.state().waiting) == ("queued", True)
        assert "start time" in next(tool for tool in pool.operator.status().tools if tool.name == "clock").waiting
        pool.advance(300)
        assert delayed.result(30).output >= began + HOUR and dated.state().status == "queued"
        pool.advance(DAY)
        assert dated.result(30).output >= began + DAY


def test_a_cached_read_goes_stale(registry):
    with LocalPool(registry) as pool:
        first = pool.call("clock")
        assert pool.call("clock").id == first.id
        pool.advance(31)
        assert pool.call("clock").id != first.id


def test_at_its_timeout_a_deferred_write_is_unknown_and_a_read_has_failed(registry):
    with LocalPool(registry) as pool:
        handles = [pool.submit(tool) for tool in ("write_job", "read_job")]
        wait_for(lambda: all("outside" in handle.state().waiting for handle in handles))
        pool.advance(2 * DAY + 1)
        assert [handle.result(30).status for handle in handles] == ["unknown", "failed"]


def test_only_the_latest_missed_occurrence_runs_and_an_overlap_is_recorded(registry):
    later = datetime.now(UTC) + timedelta(hours=12)  # so that no occurrence comes by the real clock
    registry.schedule("nightly", "clock", cron=f"0 {later.astimezone(OSLO).hour} * * *", timezone=OSLO.key)
    with LocalPool(registry) as pool:
        client = pool.sync_client()
        client.schedule("jobs", "write_job", cron=f"0 {later.hour} * * *")
        pool.advance(5 * DAY)
        (about,) = wait_for(lambda: registry.seen)
        due_at = datetime.fromisoformat(about["due_at"])
        assert about["schedule"] == "nightly" and due_at > datetime.now(UTC) + timedelta(days=3.9)

        (first,) = wait_for(lambda: pool.operator.actions(tool="write_job", status="running"))
        pool.advance(DAY)
        (skipped,) = wait_for(lambda: pool.operator.actions(tool="write_job", status="rejected"))
        assert skipped.error.code == "skipped"
        assert [client.unschedule("jobs"), client.unschedule("jobs")] == [True, False]
        pool.advance(DAY)
        assert [each.id for each in pool.operator.actions(tool="write_job")] == [first.id]


@pytest.mark.parametrize("start", ["2027-03-26", "2027-10-29"])
@pytest.mark.parametrize("late_minutes", [0, 45])
def test_a_time_of_day_comes_once_on_the_days_when_clocks_change(start, late_minutes):
    timetable, at = (
        Timetable("30 2 * * *", "Europe/Oslo"),
        round(datetime.fromisoformat(f"{start}T12:00Z").timestamp() * 1000),
    )
    times = [at := timetable.after(at + late_minutes * 60_000) for _ in range(4)]
    assert all(23 <= (later - earlier) / 3.6e6 <= 25 for earlier, later in pairwise(times))
    assert len({timetable.shown(each)[:10] for each in times}) == 4


def test_three_workers_make_one_call_for_each_occurrence_and_a_deploy_drops_the_schedule(pool):
    code = "from executor_pool import Registry\nfrom tests.support.effects import record\nregistry = Registry()\n"
    code += "@registry.tool\ndef tick(ctx): record('ticks', due=ctx.metadata['due_at'])\n"
    (pool.folder / "old.py").write_text(code + "registry.schedule('often', 'tick', cron='* * * * * *')")
    (pool.folder / "new.py").write_text(code)
    pool.workers(3, "old", cwd=pool.folder)
    wait_for(lambda: len(pool.effects("ticks")) > 2)
    assert "often" in pool.cli("schedules").stdout
    pool.worker("new", cwd=pool.folder)
    assert "no schedules" in pool.cli("schedules").stdout
    due = [line["due"] for line in pool.effects("ticks")]
    assert len(set(due)) == len(due)


def _tool(count: int = 0): ...


@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda registry: registry.add(_tool, cache_for=5), "effect='read'"),
        (lambda registry: registry.add(_tool, undo=lambda ctx: None), "ctx, arguments, output"),
        (lambda registry: registry.schedule("s", "clock", cron="0 0 30 2 *"), "never fires"),
        (lambda registry: registry.schedule("s", "clock", cron="nightly"), "minute, hour"),
        (lambda registry: registry.schedule("s", "clock", cron="@daily", timezone="Europe/Olso"), "Europe/Oslo"),
        (lambda registry: registry.schedule("s", "clock", {"note": 5}, cron="@daily"), "'note' must be string"),
        (lambda registry: registry.schedule("s", "clok", cron="@daily"), "no tool named"),
        (lambda registry: registry.add(_tool, approval=True, approvers="legal"), r"legal.*\[approvers\]"),
        (lambda registry: Limit("order", ordered=True, concurrency=2), "one call at a time"),
        (lambda registry: Call("clock", start_at=datetime(2030, 1, 1)), "time zone"),
        (lambda registry: Call("clock", delay=-1), "from 0"),
    ],
)
def test_what_cannot_work_is_refused_where_it_is_declared(registry, declare, said):
    with pytest.raises(ConfigError, match=said):
        declare(registry)
        LocalPool(registry).__enter__()
