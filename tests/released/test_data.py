"""The pinned data loads whole, and today's code gives providers the keys that it pins."""

import json
import sqlite3
import time
from contextlib import closing

from executor_pool.ledger import library
from planner_client import Status

from .load import FORMAT_1, FORMAT_2, RELEASES


def test_the_data_loads_as_if_just_made(pool, redis_server, tmp_path):
    redis, actions = redis_server.client(), FORMAT_1.manifest["actions"]
    FORMAT_1.load(redis, tmp_path / "audit.db", namespace=pool.namespace, seconds_ago=3600)

    assert {action["status"] for action in actions.values()} == set(Status)
    for action in actions.values():
        state = json.loads(redis.hget(f"{pool.namespace}:action:{action['id']}", "state") or "null")
        if state is None:  # kept for an hour
            assert Status(action["status"]).ended and not action.get("call", {}).get("options", {}).get("key")
        else:
            assert state["status"] == action["status"]
            assert 3600 <= time.time() - state["submitted_at"] / 1000 < 3800
    with closing(sqlite3.connect(tmp_path / "audit.db")) as audit:
        text = "\n".join(audit.iterdump())
    assert all((action["id"] in text) == action["in_audit"] for action in actions.values())
    for case in FORMAT_1.digests["cases"]:
        for digest in filter(None, (case["caller_key"], case["tool_key"])):
            assert redis.get(f"{pool.namespace}:key:{digest}") == case["id"]


def test_a_keyed_call_without_secrets_has_the_idempotency_key_that_it_had(pool):
    cases = [case for case in FORMAT_1.digests["cases"] if case["idempotency_key"]]
    cases = [case for case in cases if case["call"]["tool"] not in ("unlock", "pay")]  # theirs depend on the salt
    pool.worker(FORMAT_1.tools)
    with pool.sync_client("support") as client:
        for call in (case["call"] for case in cases):
            assert client.call(call["tool"], call["arguments"], timeout=60, **call["options"]).ok
    assert [line["idempotency_key"] for line in pool.effects("done")] == [case["idempotency_key"] for case in cases]


def test_the_data_of_format_2_has_every_kind_of_hold():
    held = {json.loads(stored["value"].partition("\n")[0]).get("h", {}).get("reason") for stored in FORMAT_2.actions()}
    assert held == {None, "backoff", "approval", "review", "later", "ordered", "deferred", "poll"}


def test_the_lua_changes_only_together_with_its_revision():
    """Of two libraries with one revision, each worker would put its own in force."""
    released = {release.library for release in RELEASES if release.library}
    assert (library.REVISION, library.digest()) in released or max(released)[0] + 1 == library.REVISION
