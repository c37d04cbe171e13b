"""What rules cost the ledger."""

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
    def usual_cost(pool):
        pool.store.stop_real_time()
        return [commands_of_a_refund(pool) for _ in range(3)][-1]  # the first two fill the ledger's caches

    pool = Ruled(own_redis, shop()).policy('[planners."*"]\ntools = ["*"]\n')
    pool.returns("inbox", "hello")
    without = usual_cost(pool)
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
    short = usual_cost(pool)
    assert short["fcall"] == without["fcall"] and sum(short.values()) <= sum(without.values()) + 12

    pool.policy(
        *(rule("refund", require) for require in requires), *(rule("mail", f"len(to) != {n}") for n in range(200))
    )
    for page in range(4):
        pool.returns("look", [f"{page}-{n}" for n in range(2500)])
    assert usual_cost(pool) == short
