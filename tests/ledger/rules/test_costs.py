"""What rules cost the ledger."""

import operator
from collections import Counter
from functools import reduce

import pytest

from ...support.processes import RedisServer
from .shop import Ruled, rule, shop


@pytest.fixture(scope="module")
def own_redis(tmp_path_factory):
    """The counts of commands are the whole server's."""
    server = RedisServer(tmp_path_factory.mktemp("rules"))
    with server.client() as client:
        yield client
    server.kill()


def commands_of_a_refund(pool):
    """Those of one read and one refund, from submit to report, by name."""
    pool.returns("look", "warm")
    pool.redis.config_resetstat()
    pool.returns("look", {"id": f"A{pool.now}"})
    pool.returns("refund", "done", order=f"A{pool.now}", amount=1)
    pool.advance(1)
    return {name[8:]: stats["calls"] for name, stats in pool.redis.info("commandstats").items()}


def test_rules_cost_no_request_and_a_few_commands_whatever_the_past_and_the_policy(own_redis):
    def least(pool):
        """The ledger reads its settings again once a second, and INFO ten times a second."""
        tries = [commands_of_a_refund(pool) for _ in range(5)]
        return reduce(operator.and_, map(Counter, tries)) - Counter(info=tries[0].get("info", 0))

    pool = Ruled(own_redis, shop()).policy('[planners."*"]\ntools = ["*"]\n')
    pool.returns("inbox", "hello")
    without = least(pool)
    assert not pool.kinds_of_keys()["run-seen"]
    assert not any({"counted", "ruled", "amounts"} & event.get("action", {}).keys() for event in pool.events())

    pool = Ruled(own_redis, shop())
    requires = (
        "amount < 9",
        "called('look')",
        "returned(order, 'look')",
        "trusted(order)",
        "total('refund', 'amount') < 999",
    )
    pool.policy(*(rule("refund", require) for require in requires))
    short = least(pool)
    assert short["fcall"] == without["fcall"] and sum(short.values()) <= sum(without.values()) + 12

    pool.policy(
        *(rule("refund", require) for require in requires), *(rule("mail", f"len(to) != {n}") for n in range(200))
    )
    for page in range(4):
        pool.returns("look", [f"{page}-{n}" for n in range(2500)])
    assert least(pool) == short
