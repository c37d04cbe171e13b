"""After the upgrade, the ledger knows the inner writes that an earlier release has made."""

from .load import FORMAT_2
from .upgraded import upgraded

ACTIONS = FORMAT_2.manifest["actions"]


def test_outer_calls_are_in_doubt_and_a_second_try_joins_their_inner_writes(redis_server, tmp_path):
    with upgraded(FORMAT_2, redis_server, tmp_path) as pool, pool.sync_client("billing") as another:
        call = ACTIONS["outer-failed"]["call"]
        assert another.call(call["tool"], {**call["arguments"], "then": "ask"}).error.code == "key_conflict"
        assert another.call(call["tool"], call["arguments"], timeout=60).output == "Hello to O1@example.com"
        assert "Hello to O1@example.com" not in [line["output"] for line in pool.effects("done")]

        asking = ACTIONS["outer-in-approval"]["id"]
        pool.seen.deny(asking)
        with pool.sync_client("support") as support:
            denied = support.handle(asking).result(60)
        assert (denied.status, denied.in_doubt) == ("failed", True)
