"""What the ledger does for a program, whatever its worker does."""

import json

import pytest

from executor_pool import Registry, toolkit
from executor_pool.ledger import programs
from planner_client.core import PROTOCOL
from planner_client.core.calls import Call
from planner_client.judging.submission import Submission, Within

from .rig import DAY, SECOND, Rig, complete


@pytest.fixture
def pool(redis):
    registry = Registry()
    toolkit.run_code(registry)
    registry.add(print, schema={}, name="look", effect="read")
    registry.add(print, schema={}, name="pay", approval=True)
    rig = Rig(redis, registry)
    rig.registry = registry
    return rig


def begin(pool):
    program = pool.add("run_code", {"code": "1"})
    lease, _ = pool.claim()
    assert record(pool, program, lease, 1)
    return program, lease


def record(pool, program, lease, number, **read):
    return complete(programs.record_step(pool.store, program, lease, number, {"made": lease}, read))


def make_calls(pool, program, tool, count):
    calls = (Call(tool, {"n": n}, key=f"inner:{tool}{n}") for n in range(count))
    submissions = [Submission(call, "agent", within=Within(program, True, call.key, True, None)) for call in calls]
    return [view["action"]["id"] for view in pool.submit_together(submissions)]


def wait(pool, program, lease, calls, steps=1):
    waits = {"calls": calls, "steps": steps, "snapshot": "saved"}
    pool.finish_together([{"id": program, "lease": lease, "kind": "waits", "waits": waits}])


def test_only_the_latest_attempt_records_steps_and_a_program_that_gets_on_is_never_given_up(pool):
    program, lease = begin(pool)
    pool.store.twice, leases = True, [lease]
    for number in range(2, 10):
        pool.upkeep(abandoned=leases[-1:])
        leases.append(pool.claim()[0])
        assert not record(pool, program, leases[-2], number)
        assert record(pool, program, leases[-1], number)
    assert [step["made"] for step in complete(programs.read_steps(pool.store, program, 0))] == leases
    pool.finish(program, leases[-1], "refused")
    assert (pool.state(program)["status"], pool.state(program).get("doubt")) == ("failed", None)


def test_nothing_is_built_on_what_a_failover_has_lost(pool):
    program, lease = begin(pool)
    (read,) = make_calls(pool, program, "look", 1)
    assert not record(pool, program, lease, 2, **{read: pool.now})
    assert not record(pool, program, lease, 3)
    wait(pool, program, lease, [read], steps=2)
    assert complete(programs.read_snapshot(pool.store, program)) is None and "hold" not in pool.state(program)


def test_a_step_counts_only_once_the_replicas_hold_it(pool):
    program, lease = begin(pool)
    pool.deploy(pool.registry, replicas=1)
    request = json.dumps({"id": program, "lease": lease, "number": 2, "step": "{}", "read": {}})
    for _ in ("sent", "sent again"):
        assert pool.redis.fcall(pool.store.function, 0, "record_step", PROTOCOL, request) == [1, "{}"]


def test_a_call_that_ended_just_before_the_wait_is_not_missed(pool):
    program, lease = begin(pool)
    calls = make_calls(pool, program, "look", 1)
    pool.work()
    wait(pool, program, lease, calls)
    assert [action["id"] for action in pool.claim()[1]] == [program]


def test_what_a_program_has_read_is_kept_through_a_weeks_wait_for_a_person(pool):
    program, lease = begin(pool)
    (read,) = make_calls(pool, program, "look", 1)
    pool.work()
    wait(pool, program, lease, asked := make_calls(pool, program, "pay", 1))
    pool.pass_time(7 * DAY - 10 * SECOND)
    assert pool.claim()[1] == [] and pool.decide(asked[0], "approve")
    lease, claimed = pool.claim()
    assert {action["id"] for action in claimed} == {program, *asked}
    wait(pool, program, lease, asked)
    pool.finish(asked[0], lease, "returned")
    assert [(action["id"], action["attempts"]) for action in pool.claim()[1]] == [(program, 1)]
    assert pool.state(read)["status"] == "succeeded"


def test_a_program_that_loses_every_worker_tells_which_writes_happened(pool):
    program, lease = begin(pool)
    paid, _ = make_calls(pool, program, "pay", 2)
    pool.decide(paid, "approve")
    pool.work()
    while "ended_at" not in pool.state(program):
        pool.upkeep(abandoned=[lease])
        pool.pass_time(10 * SECOND)
        lease, _ = pool.claim()
    message = pool.state(program)["error"]["message"]
    assert 'These writes happened. Do not repeat them: pay({"n":0})' in message and '"n":1' not in message


@pytest.mark.parametrize("is_waiting", [True, False])
def test_no_call_of_a_cancelled_program_starts_even_before_upkeep_has_reached_it(pool, is_waiting):
    program, lease = begin(pool)
    calls = make_calls(pool, program, "look", 70) + make_calls(pool, program, "pay", 70)
    if is_waiting:
        wait(pool, program, lease, calls)
    pool.cancel(program)
    assert pool.claim()[1] == []
    assert pool.state(make_calls(pool, program, "look", 71)[-1])["status"] == "rejected"
    if not is_waiting:
        wait(pool, program, lease, calls)
    pool.pass_time(SECOND)
    assert {pool.state(each)["status"] for each in (program, *calls)} == {"cancelled"}
    assert complete(programs.read_steps(pool.store, program, 0)) == []
