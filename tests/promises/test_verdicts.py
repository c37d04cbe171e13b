"""Nothing frees a key while an attempt may still take effect."""

import signal
import time

import pytest

from tests.faults.conftest import LEASE
from tests.support.processes import wait_for

from .conftest import TOOLS, opened


@pytest.fixture
def pool(redis_server, tmp_path):
    with opened(redis_server.url, tmp_path, lease_seconds=LEASE) as pool:
        yield pool


def orders(pool, name):
    return [line["order_id"] for line in pool.effects(name)]


def begin(pool, tool, order_id):
    handle = pool.planner.submit(tool, {"order_id": order_id})
    wait_for(lambda: order_id in orders(pool, "begun"))
    return handle


def status(pool, handle):
    return pool.ops.show(handle.id).status


def test_a_frozen_workers_write_stays_in_doubt_and_its_late_success_outranks_a_person(pool):
    frozen = pool.worker(TOOLS)
    resolved, replayed = begin(pool, "plain_charge", "resolved"), begin(pool, "plain_charge", "replayed")
    reconciled, overtaken = begin(pool, "patient_charge", "reconciled"), begin(pool, "plain_charge", "overtaken")
    frozen.freeze()
    pool.worker(TOOLS)
    assert {each.result(60).status for each in (resolved, replayed, reconciled, overtaken)} == {"unknown"}
    pool.ops.pause("plain_charge")
    for handle in (resolved, overtaken):
        pool.ops.resolve(handle.id, "failed")
    successors = [pool.ops.replay(replayed.id, allow_unknown=True)]
    successors.append(pool.planner.submit("plain_charge", {"order_id": "overtaken"}))

    wait_for(lambda: len(orders(pool, "asked")) >= 2)
    assert status(pool, reconciled) == "unknown"
    assert pool.planner.submit("patient_charge", {"order_id": "reconciled"}).id == reconciled.id
    names = ["overtaken", "reconciled", "replayed", "resolved"]
    for name in names:
        pool.release(name)
    frozen.signal(signal.SIGCONT)

    wait_for(lambda: {status(pool, each) for each in (resolved, replayed, reconciled, overtaken)} == {"succeeded"})
    pool.ops.resume("plain_charge")
    assert [status(pool, each) for each in successors] == ["cancelled"] * 2
    for name in names:
        again = pool.planner.call(
            "patient_charge" if name == "reconciled" else "plain_charge", {"order_id": name}, timeout=60
        )
        assert again.ok and again.duplicate, name
    assert sorted(orders(pool, "charged")) == names


def test_a_killed_workers_write_is_found_to_have_failed_and_then_runs_once(pool):
    killed = pool.worker(TOOLS)
    lost = begin(pool, "patient_charge", "A1")
    killed.kill()
    pool.worker(TOOLS)

    wait_for(lambda: status(pool, lost) == "failed")

    pool.release("A1")
    assert pool.planner.call("patient_charge", {"order_id": "A1"}, timeout=60).output == "charged"
    assert orders(pool, "charged") == ["A1"]


def test_a_write_that_outlasts_its_timeout_is_not_judged_while_its_thread_runs(pool):
    pool.worker(TOOLS)
    slow = begin(pool, "charge", "A1")
    given_up = begin(pool, "charge_on_a_thread", "A2")
    assert slow.result(60).status == given_up.result(60).status == "unknown"

    time.sleep(2.5)  # here the passing of time is the fault: reconcile would have been asked by now
    assert pool.planner.submit("charge", {"order_id": "A1"}).id == slow.id
    assert status(pool, given_up) == "unknown"
    pool.release("A1")
    pool.release("A2")

    wait_for(lambda: status(pool, slow) == status(pool, given_up) == "succeeded")
    assert sorted(orders(pool, "charged")) == ["A1", "A2"]
