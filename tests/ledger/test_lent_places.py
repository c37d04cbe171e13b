"""An inner call that its outer call waits for gets that call's place and share, and overtakes nothing else."""

import pytest

from executor_pool import Limit, Registry

from .nesting import call_within, start, wait_for
from .rig import SECOND, Rig

LINE = {"effect": "write", "limits": [Limit("account", per="account", ordered=True)]}


def isolated() -> None: ...


@pytest.fixture
def pool(simulate):
    return simulate(step=LINE, part=LINE, free={"effect": "write"})


def begin(pool):
    """A running call, its lease, and the call behind it."""
    outer, behind = pool.add("step"), pool.add("step", {"size": 2})
    return outer, start(pool, outer), behind


def test_calls_three_deep_in_one_line_keep_their_order(pool):
    outer, lease, behind = begin(pool)
    middle = call_within(pool, outer, "part")
    its_lease = start(pool, middle)
    sibling, deepest = call_within(pool, outer, "part"), call_within(pool, middle, "part")
    deepest_lease = start(pool, deepest)
    pool.finish(middle, its_lease, "returned")
    pool.finish(outer, lease, "returned")
    start(pool)  # the deepest has outlasted both, and holds their places
    pool.finish(deepest, deepest_lease, "returned")
    pool.finish(sibling, start(pool, sibling), "returned")
    start(pool, behind)


def test_a_place_in_one_line_is_no_place_in_another(simulate):
    both = {"effect": "write", "limits": [Limit(name, per=name, ordered=True) for name in ("account", "size")]}
    pool = simulate(step=both)
    outer, other = pool.add("step"), pool.add("step", {"account": "other", "size": 2})
    lease = start(pool, outer, other)
    middle = call_within(pool, outer, "step")
    start(pool, middle)
    deepest = call_within(pool, middle, "step", {"size": 2})
    start(pool)
    pool.finish(other, lease, "returned")
    start(pool, deepest)


@pytest.mark.parametrize("has_outer_ended", [False, True])
@pytest.mark.parametrize("limits", [["account"], ["account", "size"], ["size", "account"]], ids="-".join)
def test_the_replay_of_an_unknown_inner_write_comes_before_the_calls_behind_it(simulate, limits, has_outer_ended):
    pool = simulate(step=LINE, part={**LINE, "limits": [Limit(name, per=name, ordered=True) for name in limits]})
    outer, lease, behind = begin(pool)
    first, second = call_within(pool, outer, "part"), call_within(pool, outer, "part", {"size": 2})
    pool.finish(first, start(pool, first), "crashed")
    if has_outer_ended:
        pool.finish(outer, lease, "refused")
    start(pool)
    replay = pool.replay(first, allow_unknown=True)["action"]["id"]
    pool.finish(replay, start(pool, replay), "crashed")
    replay = pool.replay(replay, allow_unknown=True)["action"]["id"]
    for action in (replay, second):
        pool.finish(action, start(pool, action), "returned")
    if not has_outer_ended:
        pool.finish(outer, lease, "returned")
    start(pool, behind)


def test_a_call_that_a_deeper_call_comes_to_wait_for_moves_behind_that(pool):
    outer, lease, behind = begin(pool)
    middle = call_within(pool, outer, "part")
    its_lease = start(pool, middle)
    sibling = call_within(pool, outer, "part")
    start(pool)
    assert wait_for(pool, middle, sibling) is None
    pool.finish(sibling, start(pool, sibling), "returned")
    pool.finish(middle, its_lease, "returned")
    pool.finish(outer, lease, "returned")
    start(pool, behind)
    assert not [name for name in pool.keys() if "\n" in name]  # noqa: SIM118


def test_waiting_for_a_call_twice_or_while_it_runs_starts_it_once(pool):
    outer, _, _ = begin(pool)
    inner = call_within(pool, outer, "part", awaited=False)
    assert wait_for(pool, outer, inner) is None
    start(pool, inner)
    assert wait_for(pool, outer, inner) is None
    start(pool)


def test_a_waited_for_call_does_not_bring_along_those_of_other_lines(pool):
    blocker = pool.add("step", {"account": "other"})
    start(pool, blocker)
    outer, _, _ = begin(pool)
    call_within(pool, outer, "part", {"account": "other"}, awaited=False)
    start(pool, call_within(pool, outer, "part"))


def test_a_queued_call_gets_its_outer_calls_share_once_that_waits_for_it(simulate):
    pool = simulate(step={"effect": "write", "limits": [Limit("one", concurrency=1)]})
    outer, _, _ = begin(pool)
    inner = call_within(pool, outer, "step", awaited=False)
    start(pool)
    assert wait_for(pool, outer, inner) is None
    start(pool, inner)


def test_a_call_cannot_wait_for_one_that_it_is_part_of(pool):
    outer = pool.add("free")
    start(pool, outer)
    inner = call_within(pool, outer, "free")
    start(pool, inner)
    assert "part of" in wait_for(pool, inner, outer)["message"]


def test_an_isolated_tool_may_submit_another_and_not_wait_for_it(redis):
    registry = Registry()
    registry.add(isolated, name="free", isolation="process")
    pool = Rig(redis, registry)
    outer = pool.add("free")
    start(pool, outer)
    assert pool.state(call_within(pool, outer, "free"))["error"]["code"] == "would_deadlock"
    submitted = call_within(pool, outer, "free", awaited=False)
    assert wait_for(pool, outer, submitted)["code"] == "would_deadlock"
    assert pool.status(submitted) == "queued"
    pool.clear()


def test_the_replay_of_an_inner_write_holds_the_line_that_it_has_borrowed(simulate):
    limits = [Limit(name, per=name, ordered=True) for name in ("account", "size")]
    pool = simulate(step=LINE, part={**LINE, "limits": limits})
    outer, lease, behind = begin(pool)
    inner = call_within(pool, outer, "part")
    pool.finish(inner, start(pool, inner), "crashed")
    pool.finish(outer, lease, "refused")
    replay = pool.replay(inner, allow_unknown=True)["action"]["id"]
    pool.finish(replay, start(pool, replay), "returned")
    start(pool, behind)


def test_a_waited_for_call_keeps_to_its_own_rate_limit(simulate):
    limits = [*LINE["limits"], Limit("provider", rate="1/min")]
    pool = simulate(step=LINE, part={**LINE, "limits": limits})
    outer, _, _ = begin(pool)
    first, second = call_within(pool, outer, "part"), call_within(pool, outer, "part")
    pool.finish(first, start(pool, first), "returned")
    start(pool)
    pool.advance(61 * SECOND)
    pool.upkeep()
    start(pool, second)


def test_a_waited_for_call_that_was_cancelled_does_not_start(pool):
    outer, _, _ = begin(pool)
    first, second = call_within(pool, outer, "part"), call_within(pool, outer, "part")
    pool.cancel(first)
    start(pool, second)


def test_a_line_goes_on_if_redis_has_dropped_its_next_call(pool):
    outer, lease, dropped = begin(pool)
    last = pool.add("step")
    pool.redis.delete(f"{pool.prefix}action:{dropped}")
    pool.finish(outer, lease, "returned")
    pool.upkeep()
    start(pool, last)


@pytest.fixture
def fragile(simulate):
    """A call that loses its worker here runs apart from all others that have."""
    return simulate(step={"max_attempts": 2}, part={"max_attempts": 2})


def test_a_call_that_runs_apart_can_join_an_inner_call_that_does(fragile):
    outer = fragile.add("step")
    lease = start(fragile, outer)
    inner = call_within(fragile, outer, "part")
    fragile.finish(inner, start(fragile, inner), "lost", delay=SECOND)
    fragile.finish(outer, lease, "lost")
    start(fragile, outer)
    wait_for(fragile, outer, inner)
    fragile.pass_time(SECOND)
    start(fragile, inner)


def test_a_call_that_runs_apart_does_not_hold_up_an_inner_call_that_is_lost_later(fragile):
    outer = fragile.add("step")
    fragile.finish(outer, start(fragile, outer), "lost")
    start(fragile, outer)
    inner = call_within(fragile, outer, "part")
    fragile.finish(inner, start(fragile, inner), "lost")
    start(fragile, inner)


def test_an_inner_call_borrows_what_its_fallback_needs(simulate):
    pool = simulate(step=LINE, part={"effect": "write", "max_attempts": 1, "fallback": "spare"}, spare=LINE)
    outer, _, _ = begin(pool)
    inner = call_within(pool, outer, "part")
    pool.finish(inner, start(pool, inner), "retry")
    start(pool, inner)


def test_an_inner_call_borrows_what_an_approvers_change_makes_it_need(simulate):
    pool = simulate(step=LINE, part={**LINE, "approval": True})
    outer, _, _ = begin(pool)
    inner = call_within(pool, outer, "part", {"account": "other"})
    pool.approve_with(inner, {"account": ""})
    assert [each["id"] for _ in range(2) for each in pool.claim()[1]] == [inner]


def test_a_breakers_trial_can_wait_for_a_call_of_its_own_tool(simulate):
    pool = simulate(step={"effect": "write", "breaker": (1, 5)})
    pool.add("step")
    pool.work("crashed")
    pool.pass_time(6 * SECOND)
    outer = pool.add("step", {"size": 2})
    lease = start(pool, outer)
    inner, behind = call_within(pool, outer, "step", {"size": 3}), pool.add("step", {"size": 4})
    pool.finish(inner, start(pool, inner), "returned")
    start(pool)
    pool.finish(outer, lease, "returned")
    start(pool, behind)


def test_a_borrower_falls_back_while_the_breaker_is_open(simulate):
    pool = simulate(step=LINE, part={**LINE, "breaker": (1, 60), "fallback": "spare"}, spare={"effect": "write"})
    pool.add("part", {"account": "other"})
    pool.work("crashed")
    outer, _, _ = begin(pool)
    inner = call_within(pool, outer, "part")
    assert [(each["id"], each["via"]) for _ in range(2) for each in pool.claim()[1]] == [(inner, "spare")]
