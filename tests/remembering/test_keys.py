"""Keys that outlast their actions, and actions that outlast their retention."""

import pytest

from executor_pool import Registry
from executor_pool.audit.history import PRIVATE
from executor_pool.testing import LocalPool
from planner_client import ConfigError, NotFound, OutputLost
from planner_client.core.calls import Call
from planner_client.judging.submission import Submission
from tests.ledger.rig import DAY, HOUR

from .audited import fail_halfway, registry_of

RUN = [{"planner": "agent", "id": "trip"}]


def test_an_order_is_refunded_once_however_late_it_is_asked_for_again():
    registry, paid = Registry(), []

    @registry.tool(key="{order}")
    def refund(order: int, amount: int = 5) -> str:
        paid.append(order)
        return "paid"

    @registry.tool
    def send(to: str) -> str:
        paid.append(to)
        return "sent"

    with LocalPool(registry) as pool:
        first, sent = pool.call("refund", {"order": 1}), pool.call("send", {"to": "ann"}, key="welcome")
        pool.advance(2 * 86400)
        with pytest.raises(NotFound):
            pool.operator.show(first.id)
        found = pool.sync_client().find("welcome").result(5)
        assert (found.id, found.tool, found.ok) == (sent.id, "send", True)
        pool.advance(1000 * 86400)
        late = pool.call("refund", {"order": 1})
        assert (late.id, late.ok, late.duplicate, late.output_lost) == (first.id, True, True, True)
        assert late.ended_at == first.ended_at
        with pytest.raises(OutputLost):
            late.unwrap()
        assert pool.call("refund", {"order": 1, "amount": 6}).error.code == "key_conflict"
        assert not pool.call("send", {"to": "ann"}, key="welcome").duplicate
    assert paid == [1, "ann", "ann"]


@pytest.mark.parametrize("options", [{}, {"key": "{order}", "effect": "read"}], ids=["no key", "read"])
def test_key_for_needs_a_write_with_a_key(options):
    with pytest.raises(ConfigError, match="key_for says"):
        Registry().add(lambda order: None, name="remind", key_for=5, **options)


@pytest.mark.parametrize("seconds", [60, 3 * 86400])
def test_a_key_lapses_after_key_for_and_the_provider_gets_a_new_one(rig, seconds):
    rig.deploy(registry_of(remind={"key_for": seconds}))
    first = rig.end("remind")
    provider_key = rig.state(first)["idempotency_key"]
    rig.pass_time(seconds * 1000 - 20_000)
    assert rig.again("remind") == (first, "succeeded")
    rig.pass_time(20_000)
    second, status = rig.again("remind")
    assert status == "queued" and rig.state(second)["idempotency_key"] != provider_key


def test_key_for_reaches_the_keys_that_are_remembered_already(rig):
    rig.end("refund")
    rig.pass_time(10 * DAY)
    rig.deploy(registry_of(refund={"key_for": 86400}))
    rig.pass_time(DAY)
    assert (rig.remembered(), rig.again("refund")[1]) == (0, "queued")


@pytest.mark.parametrize(("kind", "status"), [("returned", "succeeded"), ("refused", "failed")])
def test_a_callers_key_of_a_write_holds_for_a_week(rig, kind, status):
    rig.deploy(registry_of(), keep_failed_seconds=60)
    first = rig.end("send", kind=kind, key="k")
    rig.end("look", key="read")
    rig.pass_time(7 * DAY - HOUR)
    assert rig.again("send", key="k") == (first, status)
    assert [rig.again("send", 2, key="k")[1], rig.again("refund", key="k")[1]] == ["key_conflict"] * 2
    assert rig.again("look", key="read")[1] == "queued"
    rig.pass_time(2 * HOUR)
    assert rig.again("send", key="k")[1] == "queued"


def test_a_key_that_joins_late_has_a_week_of_its_own(rig):
    first = rig.end("refund")
    rig.pass_time(20 * DAY)
    assert rig.again("refund", key="late") == (first, "succeeded")
    rig.pass_time(6 * DAY)
    assert rig.again("send", key="late")[1] == "key_conflict"
    rig.pass_time(3 * DAY)
    assert (rig.remembered(), rig.leaks()) == (1, [])


def test_an_unknown_write_stays_until_it_is_settled(rig):
    keyed, plain = rig.end("remind", kind="crashed"), rig.end("send", kind="crashed", runs=RUN, note="x" * 5000)
    for _ in range(3):
        rig.pass_time(200 * DAY)
    assert rig.listed("unknown") == {keyed, plain} and rig.again("remind") == (keyed, "unknown")
    assert rig.add("send", {"order": 1, "note": "x" * 5000}, runs=RUN) == plain
    assert rig.decide(keyed, "failed") and rig.decide(plain, "succeeded")
    assert rig.again("remind")[1] == "queued"
    rig.work()
    for _ in range(3):
        rig.pass_time(10 * DAY)
    assert (rig.read([keyed, plain]), rig.remembered(), rig.leaks()) == ([None, None], 0, [])


@pytest.mark.parametrize(("kind", "status"), [("returned", "succeeded"), ("refused", "unknown")])
def test_only_a_replay_that_succeeds_lets_an_unknown_write_with_a_key_go(rig, kind, status):
    first = rig.end("refund", kind="crashed")
    replay = rig.replay(first, allow_unknown=True)["action"]["id"]
    rig.work(kind)
    rig.pass_time(100 * DAY)
    assert rig.again("refund") == (replay if kind == "returned" else first, status)
    assert bool(rig.state(first)) == (status == "unknown")


def test_an_unknown_write_stays_when_a_cancelled_replay_hands_the_key_back_to_its_own_replay(rig):
    first = rig.end("refund", kind="crashed")
    second = rig.replay(first, allow_unknown=True)["action"]["id"]
    rig.work("crashed")
    rig.cancel(rig.replay(second, allow_unknown=True)["action"]["id"])
    rig.pass_time(100 * DAY)
    assert rig.decide(second, "failed") and rig.again("refund") == (first, "unknown")


def test_a_call_in_doubt_bars_other_arguments_for_good_and_lends_its_provider_key(rig):
    first = rig.add("save", {"order": 1})
    rig.work("crashed")
    replay = rig.replay(first, {"order": 1, "amount": 3})["action"]
    rig.work("crashed")
    rig.pass_time(100 * DAY)
    for _ in range(2):  # a try that comes to nothing leaves the doubt
        assert rig.again("save", amount=2)[1] == "key_conflict"
        again, _ = rig.again("save", amount=3)
        assert rig.state(again)["idempotency_key"] == replay["idempotency_key"]
        rig.cancel(again)


def test_an_undo_frees_a_key_that_only_its_run_still_kept(rig):
    rig.end("refund", runs=RUN)
    rig.pass_time(3 * DAY)
    rig.undo(RUN)
    rig.work()
    rig.pass_time(60 * DAY)
    assert (rig.remembered(), rig.again("refund")[1]) == (0, "queued")


def test_an_outer_calls_undo_frees_the_keys_of_its_inner_writes_for_good(rig):
    outer = rig.add("book", {"order": 1}, runs=RUN)
    lease = rig.start(outer)
    rig.inner(outer, "refund", 7)
    rig.work()
    rig.finish(outer, lease, "returned")
    rig.undo(RUN)
    rig.work()
    for _ in range(3):
        rig.pass_time(10 * DAY)
    assert (rig.remembered(), rig.again("refund", 7)[1]) == (0, "queued")


def test_a_call_that_failed_halfway_joins_its_inner_write_a_year_later(rig):
    outer, charge = fail_halfway(rig)
    for _ in range(3):
        rig.pass_time(120 * DAY)
    assert rig.again("book", amount=2)[1] == "key_conflict"
    second, _ = rig.again("book")
    lease = rig.start(second)
    assert rig.inner(second, "send") == (charge, "succeeded")
    rig.finish(second, lease, "returned")
    for _ in range(3):
        rig.pass_time(10 * DAY)
    assert (rig.read([outer, charge, second]), rig.leaks()) == ([None] * 3, [])
    assert rig.again("book") == (second, "succeeded")


def test_an_erased_write_is_not_made_again(rig):
    first = rig.end("refund", tenant="acme", user="ann")
    rig.store.send("erase", {"ids": [first], "private": PRIVATE, "by": "operator"})
    rig.pass_time(40 * DAY)
    assert rig.again("refund", tenant="acme") == (first, "succeeded")


def test_a_late_repeat_leaves_the_audits_record_as_it_is(rig):
    first = rig.end("refund", output="paid")
    rig.record()
    before = rig.audit.read([first])
    rig.pass_time(40 * DAY)
    rig.again("refund", key="late")
    rig.record()
    assert rig.audit.read([first]) == before and rig.audit.events([first])[first][-1].type == "joined"


def test_the_result_of_a_call_that_waited_is_kept_for_a_week(rig):
    approved, delayed = rig.add("pay", {"order": 1}), rig.add("look", {"order": 1}, delay=1)
    outer = rig.add("book", {"order": 1})
    lease = rig.start(outer)
    inner, _ = rig.inner(outer, "pay")
    at_once = rig.end("send")
    for asked in (approved, inner):
        rig.decide(asked, "approve")
    rig.pass_time(2000)
    rig.work(output='"' + "x" * 5000 + '"')
    rig.finish(outer, lease, "returned")
    rig.pass_time(7 * DAY - HOUR)
    assert all(view["output"] for view in rig.read([approved, delayed, outer])) and not rig.state(at_once)
    rig.pass_time(2 * HOUR)
    assert rig.read([approved, delayed, outer]) == [None] * 3


def test_many_keys_stay_packed_and_each_is_found(rig):
    def calls(amount):
        return [Submission(Call("refund", {"order": order, "amount": amount}), "agent") for order in range(700)]

    firsts = [view["asked"] for view in rig.submit_together(calls(1))]
    while (claim := rig.claim())[1]:
        rig.finish_together(
            [{"id": each["id"], "lease": claim[0], "kind": "returned", "output": "1"} for each in claim[1]]
        )
    rig.pass_time(2 * DAY)
    hashes = rig.redis.keys(rig.prefix + "remembered:*")
    assert {rig.redis.object("encoding", key) for key in hashes} == {"listpack"}
    assert sum(rig.redis.memory_usage(key, samples=0) for key in hashes) <= 120 * len(firsts)
    replies = rig.store.send(
        "submit", {"catalog": rig.catalog.version, "calls": [c.prepare(rig.catalog) for c in calls(1)]}
    )
    assert [reply["action"]["id"] for reply in replies] == firsts
