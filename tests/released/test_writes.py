"""After the upgrade, the ledger knows the inner writes that an earlier release has made."""

import json

import pytest

from .load import FORMAT_2
from .upgraded import upgraded

ACTIONS = FORMAT_2.manifest["actions"]


@pytest.fixture(scope="module")
def pool(redis_server, tmp_path_factory):
    def put_in_a_run(pool):
        """The pinned `unknown` writes have no run, so one gets the fields that say so in format 2."""
        with redis_server.client() as redis:
            key = f"{pool.namespace}:action:{ACTIONS['head-of-line']['id']}"
            record, rest = redis.get(key).split("\n", 1)
            record = json.loads(record) | {"ru": "support/shipping", "ri": "shipping", "te": "acme"}
            redis.set(key, f"{json.dumps(record)}\n{rest}", keepttl=True)

    with upgraded(FORMAT_2, redis_server, tmp_path_factory.mktemp("writes"), put_in_a_run) as pool:
        yield pool


def test_a_runs_repeat_of_an_unknown_write_joins_it(pool):
    unknown = ACTIONS["head-of-line"]
    with pool.sync_client("support") as client:
        run = client.run("shipping", tenant="acme")
        assert run.submit("label", unknown["call"]["arguments"]).id == unknown["id"]
        assert not run.submit("label", {"parcel": "X"}).duplicate


def test_outer_calls_are_in_doubt_and_a_second_try_joins_their_inner_writes(pool):
    with pool.sync_client("billing") as another:
        call = ACTIONS["outer-failed"]["call"]
        assert another.call(call["tool"], {**call["arguments"], "then": "ask"}).error.code == "key_conflict"
        assert another.call(call["tool"], call["arguments"], timeout=60).output == "Hello to O1@example.com"
        assert "Hello to O1@example.com" not in [line["output"] for line in pool.effects("done")]

        asking = ACTIONS["outer-in-approval"]["id"]
        pool.seen.deny(asking)
        with pool.sync_client("support") as support:
            denied = support.handle(asking).result(60)
        assert (denied.status, denied.in_doubt) == ("failed", True)
