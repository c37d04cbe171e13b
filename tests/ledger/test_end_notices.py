"""Functions that are told of the ends of calls do not set each other off for ever."""

from executor_pool import Registry

from .nesting import call_within, start
from .rig import Rig


def test_two_functions_that_each_make_a_watched_call_come_to_rest(redis):
    registry, told = Registry(), []
    registry.add(lambda: None, name="send")
    for name in ("first", "second"):
        registry.on_end(tools="send", name=name)(lambda ctx, result: None)
    pool = Rig(redis, registry)
    pool.add("send")
    for _ in range(10):
        lease, started = pool.claim()
        for action in started:
            if "end_of" in action:
                told.append(action["tool"])
                call_within(pool, action["id"], "send", awaited=False)
            pool.finish(action["id"], lease, "returned")
    start(pool)
    assert sorted(told) == ["first", "first", "second", "second"]  # of the planner's call, and of the other's
    pool.clear()
