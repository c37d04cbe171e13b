"""A worker of this release starts on the pinned data, and nothing of it is lost."""

import asyncio
import hashlib
from dataclasses import asdict

import pytest

from tests.planners.chats import serving
from tests.support.processes import wait_for

from .format_1.agent import agent
from .load import FORMAT_1, RELEASES
from .upgraded import upgraded, wait_until_nothing_is_open


@pytest.fixture(scope="module", params=RELEASES, ids=str)
def pool(request, redis_server, tmp_path_factory):
    with upgraded(request.param, redis_server, tmp_path_factory.mktemp("pool")) as pool:
        yield pool


def ended(pool):
    return {name: each for name, each in pool.actions.items() if "then" not in each and each["status"] != "queued"}


def repeat(pool, call):
    with pool.sync_client(call["planner"]) as client:
        handle = client.submit(call["tool"], call["arguments"], **call["options"])
        if any(spec.by_worker for spec in client.catalog() if spec.name == call["tool"]):
            wait_for(lambda: handle.state().status.ended or handle.duplicate)  # a worker finds out that it is a repeat
        return handle


def test_what_had_ended_reads_as_it_did(pool):
    for name, pinned in ended(pool).items():
        record = pool.seen.show(pinned["id"])
        now = {field: getattr(record, field) for field in ("status", "attempts", "idempotency_key", "output")}
        now["code"] = record.error and record.error.code
        now["output"] = pinned["output"] if name == "stowed-output" else now["output"]  # test_features.py reads it
        assert now == {field: pinned[field] for field in now}, name
    with pool.sync_client("support") as client:
        assert (
            client.handle(pool.actions["large-output"]["id"]).result(60).output
            == pool.actions["large-output"]["output"]
        )
    assert pool.seen.show(pool.actions["denied"]["id"]).decisions["approval"].reason == "offer a voucher"


def test_every_key_still_leads_to_its_action(pool):
    keyed = [case for case in pool.release.digests["cases"] if case["caller_key"] or case["tool_key"]]
    named = (
        "failed",
        "unknown",
        "resolved",
        "reconciled",
        "ended-join-1",
        "paused-join-3",
        "awaiting",
        "running-write",
    )
    for pinned in [*keyed, *map(pool.actions.get, named)]:
        handle = repeat(pool, pinned["call"])
        assert (handle.id, handle.duplicate) == (pinned["id"], True), pinned["call"]
    corrected = {**pool.actions["replayed"]["call"], "arguments": {"order_id": "B4"}}
    assert repeat(pool, corrected).id == pool.actions["replay"]["id"]
    with pool.sync_client("billing") as client:
        assert client.find("join-1").id == pool.actions["ended-holder"]["id"]
        assert client.call("refund", {"order_id": "A1", "amount": "6"}, timeout=60).error.code == "key_conflict"


def test_the_policy_and_the_runs_keep_their_rules(pool):
    with pool.sync_client("Researcher") as client:
        assert "It has one for researcher" in client.call("send", {"to": "x"}, timeout=60).error.message
    with pool.sync_client("researcher") as client:
        assert client.call("send", {"to": "x"}, timeout=60).error.code == "forbidden"
    with pool.sync_client("support") as client:
        run = client.run("ticket-7")
        assert run.memory() == pool.runs["ticket-7"]["memory"]
        assert asdict(client.run("ticket-6").spent()) == pool.runs["ticket-6"]["spent"]
        assert run.call("send", {"to": "x"}, timeout=60).error.code == "forbidden"
        child = run.child("ticket-7-research", planner="researcher")
        assert child.call("echo", timeout=60).error.code == "over_budget"
        assert run.submit("note", {"text": "called back"}, key="in-run").id == pool.actions["in-run"]["id"]
        for name in ("ticket-7", "loop-1"):
            assert client.run(name, tenant="acme").spent().calls > client.run(name, tenant="globex").spent().calls == 0


def test_a_limit_keeps_its_counts_under_names_that_hide_their_keys(pool, redis_server):
    redis, start = redis_server.client(), f"{pool.namespace}:gate:tokens"
    moved = [f"{start}#{hashlib.sha1(tenant).hexdigest()}" for tenant in (b"acme", b"globex")]
    assert (redis.keys(f"{start}|*"), [redis.hlen(key) > 1 for key in moved]) == ([], [True, True])


def test_what_waited_goes_on_waiting_and_then_ends_as_it_should(pool):
    operator = pool.seen
    for prefix, reason in (
        ("rate-parked", "rate limit search"),
        ("tokens-parked", "rate limit tokens"),
        ("paused", "paused"),
    ):
        for pinned in (each for name, each in pool.actions.items() if name.startswith(prefix)):
            wait_for(lambda: reason in operator.show(pinned["id"]).waiting)  # noqa: B023
    asking = {each["id"] for each in pool.actions.values() if each["status"] == "awaiting_approval"}
    of_chats = {chat["pending"][0] for chat in pool.chats.values() if chat["stop"] == "awaiting_approval"}
    assert {each.id for each in operator.actions(status="awaiting_approval")} == asking | of_chats
    # Both releases' data has these. test_features.py follows what only format 2 has.
    shared = {name: pool.actions[name] for name in FORMAT_1.manifest["actions"]}
    assert "secret-0815" not in repr(operator.show(pool.actions["awaiting"]["id"]))

    operator.resume("publish")
    for limit in ("search", "tokens"):
        operator.set_limit(limit, rate="1000/h")
    for name in ("awaiting", "awaiting-untold", "in-loop"):
        operator.approve(shared[name]["id"])
    for name, pinned in shared.items():
        if then := pinned.get("then"):
            wait_for(lambda: operator.show(pinned["id"]).status == then["status"], 30)  # noqa: B023
            assert operator.show(pinned["id"]).output == then["output"], name

    async def served():
        async with pool.client("support") as client, serving(client, agent):
            return await client.run("loop-1").wait(60)

    assert asyncio.run(served()).answer == pool.runs["loop-1"]["loop"]["then"]
    with pool.sync_client("support") as client:
        assert client.run("loop-1").resume(agent).answer == pool.runs["loop-1"]["loop"]["then"]
    done = [(line["action"], line["idempotency_key"]) for line in pool.effects("done")]
    done = [each for each in done if pool.release is FORMAT_1 or each[0] in {one["id"] for one in shared.values()}]
    writes = ("open-in-run", "in-loop", "awaiting", "awaiting-untold", "paused-holder", "with-deadline")
    assert sorted(done) == sorted((pool.actions[name]["id"], pool.actions[name]["idempotency_key"]) for name in writes)
    if pool.release is FORMAT_1:
        wait_until_nothing_is_open(operator)


def test_the_journal_that_was_not_yet_recorded_reaches_the_audit(pool):
    pool.cli("recorder", "--once")

    recorded = {each.id: each.status for each in pool.seen.recorded(limit=1000)}
    assert pool.seen.gaps() == []
    assert all(recorded[each["id"]] == pool.seen.show(each["id"]).status for each in ended(pool).values())
    assert [event.type for event in pool.seen.history(pool.actions["unrecorded"]["id"]).events] == [
        "submitted",
        "started",
        "ended",
    ]


def test_old_failures_can_be_replayed_and_resolved(pool):
    replay = pool.seen.replay(pool.actions["failed"]["id"], arguments={"order_id": "B1"})
    assert pool.seen.wait(replay.id, timeout=60).output == "Booked B1"
    assert pool.seen.resolve(pool.actions["unknown"]["id"], "failed").status == "failed"
    with pool.sync_client("support") as client:
        assert client.find("failed").id == replay.id
        assert client.call("book", {"order_id": "B2"}, timeout=60).output == "Booked B2"
