"""After the upgrade, the ledger knows the inner writes that an earlier release has made."""

import json

import pytest

from .load import FORMAT_2
from .upgraded import upgraded

ACTIONS = FORMAT_2.manifest["actions"]


@pytest.fixture(scope="module")
def pool(redis_server, tmp_path_factory):
    def edit(pool):
        """Adds what the pinned data lacks, as format 2 has it."""
        with redis_server.client() as redis:
            prefix, shared = f"{pool.namespace}:", ACTIONS["undoable"]["id"]

            def give(name, **fields):
                key = f"{prefix}action:{ACTIONS[name]['id']}"
                record, rest = redis.get(key).split("\n", 1)
                redis.set(key, f"{json.dumps(json.loads(record) | fields)}\n{rest}", keepttl=True)

            # An `unknown` write in a run.
            give("head-of-line", ru="support/shipping", ri="shipping", te="acme")

            # A run's write that a second run has joined.
            give("undoable", jo=True, pi=2)
            redis.rpush(f"{prefix}joins:{shared}", "run support/joiner")
            redis.set(
                f"{prefix}run:support/joiner", redis.get(f"{prefix}run:support/trip-1").replace("trip-1", "joiner")
            )
            redis.copy(f"{prefix}run-actions:support/trip-1", f"{prefix}run-actions:support/joiner")

    with upgraded(FORMAT_2, redis_server, tmp_path_factory.mktemp("writes"), edit) as pool:
        yield pool


def test_a_write_that_another_run_had_joined_is_undone_only_after_that_run(pool):
    with pool.sync_client("support") as client:
        trip, joiner = (client.run(name, tenant="acme") for name in ("trip-1", "joiner"))
        assert [result.error.code for result in trip.undo(timeout=60)] == ["shared"]
        joiner.undo(timeout=60)
        assert [result.output for result in trip.undo(timeout=60)] == ["Released 1A"]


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
