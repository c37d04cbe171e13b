"""The rig's keys expire by the test's clock alone."""

from . import lives
from .releases import Release, registry_of
from .rig import LEASE, Rig


def test_only_the_test_takes_time_off_the_life_of_a_key(redis):
    rig = Rig(redis, registry_of(Release()))
    rig.upkeep()
    set_with_a_life, given_one = f"{rig.prefix}worker:worker", f"{rig.prefix}group:{rig.group}"
    assert min(redis.pttl(set_with_a_life), redis.pttl(given_one)) > 1_000_000 * LEASE
    lives.age(redis, rig.prefix, LEASE - 1)
    assert [lives.call(redis, "PTTL", key) for key in (set_with_a_life, given_one)] == [1, 5 * LEASE + 1]
    lives.age(redis, rig.prefix, 1)
    assert [redis.exists(key) for key in (set_with_a_life, given_one)] == [0, 1]
    rig.clear()
