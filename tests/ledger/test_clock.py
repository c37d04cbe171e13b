"""Redis's clock steps back, as after a correction or a failover."""

from datetime import UTC, datetime

from ..limits.simulation import times
from .rig import HOUR, LEASE, SECOND


def step(pool, ms):
    """The simulation goes on counting from where it was."""
    pool.advance(ms)
    pool.began += ms


def starts_within(pool, ms, tick=100):
    starts = []
    for _ in range(ms // tick):
        pool.upkeep()
        lease, claimed = pool.claim()
        pool.finish_together([pool.report(action["id"], lease, "returned") for action in claimed])
        starts += [pool.elapsed] * len(claimed)
        pool.advance(tick)
    return starts


def test_a_limit_neither_stalls_nor_overruns(simulate):
    pool = simulate(search={"rate": "2/s"})
    pool.add_many(8, "search")
    assert times(pool.run(500)) == [0, 0]
    step(pool, -HOUR)
    starts = starts_within(pool, 3500)
    assert len(starts) == 6
    assert all(1000 <= later - earlier <= 1200 for earlier, later in zip([0, 0, *starts], starts, strict=False))


def test_backoffs_deadlines_and_leases_keep_their_lengths(simulate):
    pool = simulate(search={}, send={"effect": "write"}, paused={})
    pool.steer("pause", "paused")
    retried, lost, late = pool.add("search"), pool.add("send"), pool.add("paused", expires_in=5)
    pool.finish(retried, pool.claim()[0], "retry", delay=2 * SECOND)
    pool.upkeep()
    step(pool, -HOUR)
    assert starts_within(pool, 4500, tick=500) == [2500]
    assert (pool.status(late), pool.status(lost)) == ("queued", "running")
    starts_within(pool, LEASE, tick=500)
    assert (pool.status(late), pool.status(lost)) == ("expired", "unknown")
    marks = [entry.at for entry in pool.journal()]
    assert marks == sorted(marks)


def test_a_step_back_that_is_set_right_again_cuts_nothing_short(simulate):
    pool = simulate(search={"rate": "1/min"})
    pool.add_many(2, "search")
    assert len(pool.run()) == 1
    for ms in (-HOUR, HOUR):
        step(pool, ms)
        assert starts_within(pool, 3000, tick=500) == []


def test_after_a_moment_an_hour_ahead_a_date_comes_neither_early_nor_late(simulate):
    pool = simulate(search={})
    half_hour = HOUR // 2
    before = pool.add("search", start_at=datetime.fromtimestamp((pool.now + 3 * half_hour) / 1000, UTC))
    for ms in (HOUR, -HOUR):
        step(pool, ms)
        pool.upkeep()
    after = pool.add("search", start_at=datetime.fromtimestamp((pool.now + half_hour) / 1000, UTC), expires_in=120)
    delayed = pool.add("search", delay=60)

    starts = starts_within(pool, 2 * HOUR, tick=20 * SECOND)

    assert starts == [80 * SECOND, half_hour, 3 * half_hour]  # a delay is on the ledger's clock, which now runs slow
    assert {pool.status(action) for action in (before, after, delayed)} == {"succeeded"}
