"""What takes the place of a call whose outcome was in doubt, and what happens when that doubt is settled."""

import pytest

from executor_pool import Registry
from executor_pool.audit.history import PRIVATE

from ..limits.simulation import registry_of
from .rig import LEASE, SECOND

WRITE = {"effect": "write"}
KEYED = {**WRITE, "key": "{account}"}
PUT = {"effect": "idempotent", "key": "{account}", "max_attempts": 1}


def look_up(size: int = 1, account: str = "") -> None: ...


def lose(pool, tool, **options):
    """A write whose worker has gone silent, and its lease."""
    action = pool.add(tool, **options)
    lease, _ = pool.claim()
    for _ in range(3):
        pool.upkeep()
        pool.advance(LEASE // 2)
    assert pool.status(action) == "unknown"
    return action, lease


def replay(pool, action, **options):
    return pool.replay(action, **options)["action"]["id"]


def in_doubt(pool):
    action = pool.add("put")
    pool.work("timeout")
    assert (pool.status(action), pool.state(action)["doubt"]) == ("failed", True)
    return action


def test_a_callers_key_leads_to_the_late_success_and_not_to_the_replay_that_it_cancelled(simulate):
    pool = simulate(refund=KEYED)
    action, lease = lose(pool, "refund", key="k")
    successor = replay(pool, action, allow_unknown=True)
    pool.finish(action, lease, "returned")
    assert (pool.status(successor), pool.find("k")) == ("cancelled", action)
    assert replay(pool, successor) == action
    assert pool.find("k") == pool.add("refund", key="k") == action


def test_a_late_success_cancels_the_replay_of_a_replay(simulate):
    pool = simulate(send=WRITE)
    action, lease = lose(pool, "send")
    first = replay(pool, action, allow_unknown=True)
    pool.work("refused")
    second = replay(pool, first)
    pool.finish(action, lease, "returned")
    assert pool.status(second) == "cancelled"


@pytest.mark.parametrize("kind", ["retry", "unstarted"])
def test_a_replay_that_runs_during_a_late_success_gets_no_further_attempt(simulate, kind):
    pool = simulate(refund=KEYED)
    action, lease = lose(pool, "refund")
    successor = replay(pool, action, allow_unknown=True)
    its_lease, _ = pool.claim()
    pool.finish(action, lease, "returned")
    pool.finish(successor, its_lease, kind)
    assert (pool.status(successor), pool.add("refund")) == ("cancelled", action)


def test_a_late_success_keeps_its_key_from_a_successor_that_had_borrowed_it_elsewhere(simulate):
    pool = simulate(refund=KEYED)
    action, lease = lose(pool, "refund")
    pool.decide(action, "failed")
    second = pool.add("refund")
    pool.work("crashed")
    third = replay(pool, second, allow_unknown=True)
    its_lease, _ = pool.claim()
    pool.finish(action, lease, "returned")
    pool.decide(second, "failed")
    pool.finish(third, its_lease, "refused")
    assert pool.add("refund") == action


@pytest.mark.parametrize("by", ["reconcile", "a person"])
def test_any_word_that_a_write_happened_cancels_its_waiting_replay(simulate, by):
    pool = simulate(refund={**KEYED, "reconcile": look_up})
    action = pool.add("refund")
    pool.work("crashed")
    pool.steer("pause", "refund")
    successor = replay(pool, action, allow_unknown=True)
    pool.run(2 * SECOND) if by == "reconcile" else pool.decide(action, "succeeded")
    assert (pool.status(action), pool.status(successor)) == ("succeeded", "cancelled")


def test_a_call_that_joins_a_replayed_write_gets_the_same_answer_each_time(simulate):
    pool = simulate(refund=KEYED)
    action, _ = lose(pool, "refund")
    replay(pool, action, arguments={"account": "another"}, allow_unknown=True)
    assert [pool.add("refund", key="k") for _ in range(2)] == [action] * 2


def test_a_cancelled_question_is_not_asked_again(simulate):
    pool = simulate(refund={**KEYED, "reconcile": look_up})
    lose(pool, "refund")
    pool.upkeep()
    lease, (asker,) = pool.claim()
    pool.cancel(asker["id"])
    pool.finish(asker["id"], lease, "refused")
    assert pool.status(asker["id"]) == "cancelled"


@pytest.mark.parametrize("again", ["the same call", "a replay"])
def test_the_successor_of_a_change_in_doubt_does_not_fall_back(simulate, again):
    pool = simulate(put={**PUT, "fallback": "spare"}, spare={"effect": "idempotent"})
    action = in_doubt(pool)
    pool.add("put") if again == "the same call" else replay(pool, action)
    pool.outcome = lambda start: {"kind": "retry"}
    assert [start.tool for start in pool.run()] == ["put"]


def test_the_successor_of_a_change_in_doubt_does_not_start_once_the_tool_is_a_write(simulate):
    pool = simulate(put=PUT)
    in_doubt(pool)
    pool.add("put")
    pool.deploy(registry_of(put={**PUT, **WRITE}))
    assert pool.run() == []


def test_a_change_in_doubt_is_replayed_as_a_write_only_by_one_who_allows_for_that(simulate):
    pool = simulate(put=PUT)
    action = in_doubt(pool)
    pool.deploy(registry_of(put={**PUT, **WRITE}))
    assert pool.replay(action).get("refused") == "not_replayable"
    replay(pool, action, allow_unknown=True)
    assert len(pool.run()) == 1


def test_a_borrowed_key_is_not_shown_to_the_provider_with_another_default(simulate):
    def put(size: int = 2, account: str = "") -> None: ...

    pool, later = simulate(put=PUT), Registry()
    action = in_doubt(pool)
    later.add(put, **PUT)
    pool.deploy(later)
    again = pool.add("put")
    (given,) = [view["input"] for view in pool.read([again])]
    runs_with = {path[0]: value for path, value in given["defaults"]["put"]} | given["arguments"]
    assert runs_with["size"] == 1
    assert pool.state(again)["idempotency_key"] == pool.state(action)["idempotency_key"]


def test_a_submit_that_arrives_again_after_a_purge_repeats_no_write(simulate):
    pool = simulate(send=WRITE)
    action, sent = pool.add("send"), pool.store.last
    pool.work()
    assert pool.store.send("purge", {"ids": [action], "by": "on-call"}) == ["purged"]
    pool.store.send(*sent)
    assert pool.run() == []


def erase(pool, action):
    return pool.store.send("erase", {"ids": [action], "private": PRIVATE, "by": "on-call"})[0]


def test_a_write_is_not_erased_before_it_is_settled(simulate):
    pool = simulate(refund=KEYED)
    action = pool.add("refund", {"account": "ann"})
    assert erase(pool, action) == "open"
    pool.work("crashed")
    assert erase(pool, action) == "unknown"
    assert pool.read([action])[0]["input"]["arguments"] == {"account": "ann"}


def test_a_late_success_of_an_erased_write_takes_its_key_back_and_stores_nothing(simulate):
    pool = simulate(refund=KEYED)
    action, lease = lose(pool, "refund")
    pool.decide(action, "failed")
    assert erase(pool, action) == "erased"
    pool.finish(action, lease, "returned", output='"ann@example.com"', report='{"logs": ["ann@example.com"]}')
    assert (pool.status(action), pool.add("refund")) == ("succeeded", action)
    assert "ann@" not in f"{pool.read([action], unmasked=True)} {pool.journal()}"


def test_a_late_success_is_charged_what_it_reports(simulate):
    pool, runs = simulate(refund={**KEYED, "cost": 1}), [{"planner": "agent", "id": "trip"}]
    action, lease = lose(pool, "refund", runs=runs)
    pool.finish(action, lease, "returned", cost=3 * 10**6)
    assert pool.state(action)["cost"] == 3 * 10**6


def test_a_late_success_takes_back_the_key_of_the_tool_that_it_fell_back_to(simulate):
    pool = simulate(refund={**KEYED, "max_attempts": 1, "fallback": "spare"}, spare=KEYED)
    action = pool.add("refund")
    pool.finish(action, pool.claim()[0], "retry")
    lease, _ = pool.claim()
    for _ in range(5):
        pool.pass_time(LEASE // 2 - 1)
    assert pool.decide(action, "failed")
    successor = pool.add("spare")
    pool.finish(action, lease, "returned")
    assert (pool.status(successor), pool.add("spare"), pool.add("refund")) == ("cancelled", action, action)


def test_a_key_goes_back_past_lenders_that_came_to_nothing(simulate):
    pool = simulate(refund=KEYED)
    action, _ = lose(pool, "refund")
    successor = action
    for _ in range(3):
        successor = replay(pool, successor, allow_unknown=True)
        pool.work("crashed")
    lenders = [pool.state(successor)["replay_of"]]
    lenders.append(pool.state(lenders[0])["replay_of"])
    for each in (*lenders, successor):
        assert pool.decide(each, "failed")
    assert pool.add("refund") == action


def test_a_call_that_can_no_longer_start_in_time_gives_its_key_to_the_next(simulate):
    pool = simulate(refund=KEYED)
    late = pool.add("refund", expires_in=1)
    pool.advance(2 * SECOND)
    fresh = pool.add("refund")
    assert pool.status(late) == "expired" and [start.id for start in pool.run()] == [fresh]


def test_a_claim_that_is_sent_again_hands_over_no_write_that_has_ended_since(simulate):
    pool = simulate(send=WRITE)
    ended, running = pool.add_many(2, "send")
    lease, _ = pool.claim()
    claim = pool.store.last
    pool.finish(ended, lease, "timeout", lingering=True)
    reply = str(pool.store.send(*claim))
    assert running in reply and ended not in reply
