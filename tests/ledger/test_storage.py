"""What Redis holds for how long: retention, purges and large payloads."""

import json

import pytest

from executor_pool.ledger.journal import read_stretch

from ..limits.simulation import registry_of
from .rig import DAY, HOUR, complete

TOOLS = {"search": {}, "send": {"effect": "write"}, "refund": {"effect": "write", "key": "{account}"}}
LARGE = "x" * 200_000


def purge(pool, *ids):
    return pool.store.send("purge", {"ids": ids, "by": "on-call"})


def ended(pool, tool, arguments=None, kind="returned", output=None, **options):
    action = pool.add(tool, arguments, **options)
    pool.work(kind, **({"output": json.dumps(output)} if output else {}))
    return action


def test_a_shorter_retention_reaches_what_is_stored(simulate):
    pool = simulate(**TOOLS)
    run = [{"planner": "agent", "id": "ticket"}]
    old = [ended(pool, "search", kind="refused"), ended(pool, "send", key="k"), ended(pool, "search", runs=run)]
    old += [ended(pool, "refund", {"account": LARGE}, output=LARGE)]
    for number in range(40):
        assert pool.add("refund", {"account": LARGE}, key=f"joined-{number}") == old[-1]
    unknown = ended(pool, "send", kind="crashed")
    pool.pass_time(HOUR // 2)
    recent = ended(pool, "send", key="recent")
    pool.steer("pause", "search")
    waiting = pool.add("search", key="waiting")

    pool.deploy(
        registry_of(**TOOLS), **{f"keep_{name}_seconds": 600 for name in ("succeeded", "keyed", "failed", "idle_run")}
    )
    for _ in range(30 + pool.store.redis.dbsize() // 100):  # the walk passes other tests' keys too
        pool.pass_time(10)
    assert pool.read(old) == [None] * 4
    assert (pool.find("recent"), pool.find("waiting"), pool.status(unknown)) == (recent, waiting, "unknown")
    assert (pool.kinds_of_keys()["key"], pool.kinds_of_keys()["payload"], pool.kinds_of_keys()["run-actions"]) == (
        2,
        0,
        0,
    )
    assert pool.listed("failed") == set()


def test_a_purged_action_frees_its_payloads_and_its_keys_still_guard(simulate):
    pool = simulate(**TOOLS)
    by_tool = ended(pool, "refund", {"account": LARGE}, output=LARGE)
    by_caller = ended(pool, "send", {"account": LARGE}, output=LARGE, key="k")
    plain = ended(pool, "search", output=LARGE)
    assert purge(pool, by_tool, by_caller, plain) == ["purged"] * 3
    assert pool.bytes_used() < len(LARGE) / 4 and pool.state(plain) is None

    for tool, key, action in (("refund", None, by_tool), ("send", "k", by_caller)):
        again = pool.submit(tool, {"account": LARGE}, key=key)
        assert (again["action"]["id"], again["duplicate"]) == (action, True)
        assert "no longer kept" in again["output"]["notice"]
        other = pool.submit(tool, {"account": LARGE, "size": 2}, key=key)
        assert other["action"]["error"]["code"] == "key_conflict"
    assert pool.run() == []
    pool.pass_time(DAY + HOUR)
    assert pool.read([by_tool, by_caller]) == [None, None]
    pool.pass_time(8 * DAY)
    assert pool.leaks() == []


def test_a_purged_key_guards_across_a_deploy(simulate):
    pool = simulate(**TOOLS)
    purge(pool, action := ended(pool, "refund"))
    pool.deploy(registry_of(refund={**TOOLS["refund"], "cost": 2}))
    assert pool.add("refund") == action


def test_a_purge_leaves_what_is_open_or_unknown(simulate):
    pool = simulate(**TOOLS)
    unknown, waiting = ended(pool, "refund", kind="crashed"), pool.add("send")
    assert purge(pool, unknown, waiting, "nothing") == ["unknown", "open", "missing"]
    assert [view["input"]["arguments"] for view in pool.read([unknown, waiting])] == [{}, {}]


@pytest.mark.parametrize("part", ["arguments", "output"])
def test_a_large_payload_is_stored_once_and_reaches_the_journal_and_the_planner(simulate, part):
    pool = simulate(**TOOLS)
    arguments, output = ({"account": LARGE}, "done") if part == "arguments" else ({}, LARGE)
    action = pool.add("search", arguments)
    pool.watch(action)
    pool.work(output=json.dumps(output))
    assert len(LARGE) < pool.bytes_used() < 1.5 * len(LARGE)

    events = {event["type"]: event for entry in complete(read_stretch(pool.store, "0")) for event in entry.events}
    assert (events["submitted"]["input"]["arguments"], events["ended"]["output"]) == (arguments, output)
    (news,) = pool.heard("agent")
    assert (news.get("fetch", False), pool.watch(action)["output"]) == (part == "output", output)


def test_long_outputs_go_beside_the_request_and_each_reaches_its_own_action(simulate):
    pool = simulate(**TOOLS)
    ids = [pool.add("search", {"account": str(number)}) for number in range(3)]
    lease, _ = pool.claim()
    outputs = ["é" * 5000, "short", f"secret {LARGE}"]
    reports = [
        pool.report(each, lease, "returned", output=f'"{text}"') for each, text in zip(ids, outputs, strict=True)
    ]
    reports[2]["shown_output"] = f'"*** {LARGE}"'
    pool.finish_together(reports)

    assert len(json.dumps(pool.store.last[1])) < 1000 and "output" in reports[0]
    assert [pool.watch(each)["output"] for each in ids] == outputs
    assert [view["output"] for view in pool.read(ids)] == [*outputs[:2], f"*** {LARGE}"]


def test_a_large_output_that_is_purged_while_it_is_fetched_gives_a_notice(simulate, monkeypatch):
    pool = simulate(**TOOLS)
    action, command = ended(pool, "send", output=LARGE, key="k"), pool.store.command

    async def too_late(*words):
        purge(pool, action)
        return await command(*words)

    monkeypatch.setattr(pool.store, "command", too_late)
    assert "no longer kept" in pool.watch(action)["output"]["notice"]


def test_large_payloads_push_no_event_out_of_the_journal(simulate):
    pool = simulate(**TOOLS)
    pool.deploy(registry_of(**TOOLS), journal_mb=0.25)
    first = ended(pool, "send")
    for _ in range(20):
        ended(pool, "search", {"account": LARGE}, output=LARGE)
    assert [event["type"] for event in pool.events() if event["action"]["id"] == first] == [
        "submitted",
        "started",
        "ended",
    ]


def test_a_planner_too_old_for_an_option_is_told_so_and_may_call_other_tools(simulate):
    pool = simulate(**TOOLS)
    before = ended(pool, "send", key="k")
    pool.publish_option("send", two_person_rule=True)
    refused = pool.submit("send")["action"]
    assert (refused["status"], refused["error"]["code"]) == ("rejected", "planner_too_old")
    assert "two_person_rule" in refused["error"]["message"]
    assert pool.add("send", key="k") == before
    pool.add("search")
    assert [start.tool for start in pool.run()] == ["search"]
